"""Finds the members of a zip file that can be read in place."""

import struct
import zipfile
from typing import IO

from repro_audit.storage.reading.base import fingerprint
from repro_audit.storage.tensor import CHUNK_BYTES

_LOCAL_HEADER = struct.Struct("<4s22xHH")


def data_offset(file: IO[bytes], member: zipfile.ZipInfo) -> int | None:
    """Where the member's bytes lie in the file, or None if they are compressed or encrypted."""
    if member.compress_type != zipfile.ZIP_STORED or member.flag_bits & 1:
        return None
    file.seek(member.header_offset)
    signature, name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    offset: int = member.header_offset + _LOCAL_HEADER.size + name_length + extra_length
    if signature != b"PK\x03\x04" or member.file_size != member.compress_size:
        raise ValueError(f"the record of {member.filename!r} is damaged")
    if offset + member.file_size > file.seek(0, 2):
        raise ValueError(f"{member.filename!r} claims {member.file_size:,} bytes, more than the file holds")
    return offset


def member_fingerprint(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> str:
    with archive.open(member) as stream:
        return fingerprint(iter(lambda: stream.read(CHUNK_BYTES), b""))
