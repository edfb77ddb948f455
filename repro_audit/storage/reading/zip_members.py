"""Reads the members of a zip file: in place where they are not compressed, and otherwise a piece at a time."""

import functools
import struct
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from repro_audit.storage.reading.base import fingerprint
from repro_audit.storage.reading.tiling import Pieces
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


def member_pieces(path: Path, member: zipfile.ZipInfo, element: np.dtype[Any], skip: int = 0) -> Pieces:
    """The values of a compressed member, after its first `skip` bytes."""
    stat = path.stat()
    with _opened(path, (stat.st_ino, stat.st_mtime_ns, stat.st_size)).open(member) as stream:
        stream.read(skip)
        for number, chunk in enumerate(iter(lambda: stream.read(CHUNK_BYTES), b"")):
            yield number * CHUNK_BYTES // element.itemsize, np.frombuffer(chunk, element)


@functools.lru_cache(maxsize=8)
def _opened(path: Path, version: object) -> zipfile.ZipFile:
    """Opening an archive reads its whole directory, so it is done once. `version` is only a part of the cache's key."""
    return zipfile.ZipFile(path)
