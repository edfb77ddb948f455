"""The digest of a file's content, without the dates that archives and documents put in it."""

import gzip
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from repro_audit.protocol.digests import new_hasher
from repro_audit.results.printed.volatile import Volatile

_BLOCK = 1 << 20
# A larger document or member is digested as it is.
_MAX_DOCUMENT = 1 << 26
_PDF_STAMPS = re.compile(rb"/(?:CreationDate|ModDate) ?\([^)]*\)|/ID ?\[[^\]]*\]")
_PNG_TIME = re.compile(rb"\0\0\0\x07tIME.{11}", re.DOTALL)
# Matplotlib names an SVG's clip paths and markers at random.
_SVG_IDS = re.compile(rb"""(?:(?<=id=")|(?<=#))(?:[pmh]|image|C[0-9a-f]+_[0-9a-f]+_)[0-9a-f]{10}\b""")
_XML_DATES = re.compile(rb"(?<=>)\d{4}-\d\d-\d\dT[\d:.]+Z?(?=</(?:dc:date|dcterms:))")


def content_digest(path: Path, volatile: Volatile, offset: int = 0) -> str:
    try:
        return _digest(_content(path, volatile, offset))
    except zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError, struct.error:
        with path.open("rb") as file:
            file.seek(offset)
            return _digest(_blocks(file))


def _digest(parts: Iterator[bytes]) -> str:
    hasher = new_hasher()
    for part in parts:
        hasher.update(part)
    return str(hasher.hexdigest())


def _content(path: Path, volatile: Volatile, offset: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        head = b"" if offset else file.read(512)
        file.seek(offset)
        if ".tfevents." in path.name:
            yield from _events(file)
        elif head.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(file) as archive:
                members = [(name, _digest(_undated(archive.open(name)))) for name in archive.namelist()]
            yield _listing(members, volatile)
        elif head[257:262] == b"ustar" or re.search(r"\.(?:tar\.\w+|tgz)$", path.name):
            with tarfile.open(fileobj=file) as tar:
                contents = ((member, tar.extractfile(member) if member.isfile() else None) for member in tar)
                members = [(each.name, _digest(_undated(data)) if data else each.linkname) for each, data in contents]
            yield _listing(members, volatile)
        elif head.startswith(b"\x1f\x8b"):
            with gzip.GzipFile(fileobj=file) as unpacked:
                yield from _undated(unpacked)
        else:
            yield from _undated(file)


def _listing(members: list[tuple[str, str]], volatile: Volatile) -> bytes:
    return ascii(sorted((volatile.masked_path(name), digest) for name, digest in members)).encode()


def _undated(file: IO[bytes] | gzip.GzipFile) -> Iterator[bytes]:
    head = file.read(512)
    if head.startswith(b"%PDF"):
        head = _PDF_STAMPS.sub(b"", head + file.read(_MAX_DOCUMENT))
    elif head.startswith(b"\x89PNG"):
        head = _PNG_TIME.sub(b"", head)
    elif re.match(rb"<\?xml|<svg|<cp:coreProperties", head):
        head = _SVG_IDS.sub(b"", _XML_DATES.sub(b"", head + file.read(_MAX_DOCUMENT)))
    yield head
    yield from _blocks(file)


def _events(file: IO[bytes]) -> Iterator[bytes]:
    """TensorBoard's records. Each starts with the time at which it was written, as a tag and eight bytes."""
    while header := file.read(12):
        record = file.read(min(struct.unpack("<Q4x", header)[0], 1 << 31))
        file.read(4)
        yield record[9:] if record.startswith(b"\x09") else record


def _blocks(file: IO[bytes] | gzip.GzipFile) -> Iterator[bytes]:
    return iter(lambda: file.read(_BLOCK), b"")
