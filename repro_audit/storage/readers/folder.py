"""A plain folder. Its tensors are named by relative path without the suffix, so that `x.raw` pairs with `x.npy`."""

import os
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from repro_audit.errors import AuditError
from repro_audit.storage.readers import raw
from repro_audit.storage.reading import formats
from repro_audit.storage.reading.base import NotTensors, absorb, file_fingerprint, parsing, put
from repro_audit.storage.tensor import Bundle

MAX_DEPTH = 100
MAX_FILES = 1_000_000
MAX_NOTES = 3


class _File(NamedTuple):
    path: Path
    name: str
    stem: str
    format: formats.Format | None


def read(folder: Path) -> Bundle:
    bundle = Bundle(str(folder), {})
    files = list(islice(_walk(folder, "", (), bundle), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise AuditError(f"{folder} holds more than {MAX_FILES:,} files, which is the limit.")
    indexed = {member for file in files for member in _members(file)}
    parts: list[tuple[_File, Bundle]] = []
    reasons = []
    for file in files:
        if indexed and file.path in indexed:
            continue
        try:
            part = _read(file)
        except NotTensors as error:
            if file.path.is_dir():
                raise
            part = None
            reasons.append(str(error).partition("\n")[0])
        if part:
            parts.append((file, part))
        else:
            put(bundle, file.name, file_fingerprint(file.path))
    taken = Counter([*bundle.others, *(name for file, _ in parts for name in {file.stem, file.name})])
    for file, part in parts:
        absorb(bundle, part, file.stem if taken[file.stem] == 1 else file.name, ":")
    bundle.notes = _first_few(bundle.notes, f"{folder} has {{}} more notes: `show` each file to see its own.")
    bundle.notes += _first_few(
        [f"Compared as bytes, since {reason}" for reason in reasons], "{} more files are compared as bytes."
    )
    return bundle


def _first_few(notes: list[str], rest: str) -> list[str]:
    hidden = len(notes) - MAX_NOTES
    return notes[:MAX_NOTES] + [rest.replace("{}", f"{hidden:,}")] * (hidden > 0)


def _walk(folder: Path, prefix: str, above: tuple[str, ...], bundle: Bundle) -> Iterator[_File]:
    """Links are followed: a model in the Hugging Face cache is a folder of them."""
    real = os.path.realpath(folder)
    if real in above:
        put(bundle, prefix.rstrip("/"), f"link to the folder {len(above) - above.index(real)} up")
        return
    if len(above) > MAX_DEPTH:
        raise AuditError(f"{bundle.label} is nested more than {MAX_DEPTH} folders deep, which is the limit.")
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        name = prefix + entry.name
        if entry.is_dir() and (whole := formats.folder_format(folder / entry.name)) is not formats.FOLDER:
            yield _File(folder / entry.name, name, name, whole)
        elif entry.is_dir():
            yield from _walk(folder / entry.name, f"{name}/", (*above, real), bundle)
        elif entry.is_file():
            stem, row = formats.split_name(entry.name)
            yield _File(folder / entry.name, name, prefix + stem, row and formats.identify(folder / entry.name, row))
        elif not os.path.exists(entry.path):
            raise AuditError(f"{entry.path} is a link to {os.readlink(entry.path)}, which does not exist.")
        else:
            put(bundle, name, "pipe, socket or device")


def _members(file: _File) -> list[Path]:
    if not (file.format and file.format.is_index):
        return []
    with parsing(file.path, file.format.kind):
        return list(file.format.reader().members(file.path))


def _read(file: _File) -> Bundle | None:
    """None for a file that was never meant to hold tensors. A damaged tensor file stays an error."""
    row = file.format
    if row is None or (row is formats.JSON and not row.reader().is_polygraphy(formats.head_of(file.path))):
        return None
    if row is formats.RAW:
        return raw.read(file.path, in_folder=True)
    if row is formats.TEXT and not file.path.stat().st_size:
        return None
    return formats.read_file(file.path, row)
