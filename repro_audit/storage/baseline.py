"""A baseline: a capture without what varies from run to run, plus `audit.json`. docs/ci.md specifies it."""

import gzip
import os
from collections.abc import Callable, Iterator, Sequence
from copy import replace
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES
from repro_audit.protocol.manifest import FORMAT as CAPTURE_FORMAT
from repro_audit.protocol.manifest import MANIFEST, Entry, Manifest
from repro_audit.protocol.records import to_json
from repro_audit.protocol.trace import TRACE, Step
from repro_audit.storage.atomic_move import swap_in
from repro_audit.storage.capture import is_capture, open_capture, write_manifest
from repro_audit.storage.config import read_text
from repro_audit.storage.excerpts import write_excerpts
from repro_audit.storage.tensor import Bundle, FileTensor
from repro_audit.storage.trace import digests_in
from repro_audit.storage.writer import TensorWriter

# Format 2 added excerpts, the versions of all imported libraries, and what a script prints and writes.
FORMAT = 2
RECORD = "audit.json"
# The folder of a baseline that holds for every class.
ANY_CLASS = "any"
# The folder of a baseline that is still being written.
DRAFT = "draft"

_PART = "[a-z]{1,20}-[0-9a-f]{8}"
CLASS_NAME = rf"{_PART}(\+{_PART}){{0,7}}"


# Whatever the repository's own rules, git has to commit every file of a baseline and leave its bytes alone.
_FOR_GIT = {
    ".gitattributes": b"* -text\n",
    ".gitignore": b"!.git*\n!*.json\n!*.jsonl\n!*.gz\n!*.raw\n!tensors/\n",
}
_LFS_POINTER = b"version https://git-lfs."
_MAX_POINTER_BYTES = 1024


class IntactError(AuditError):
    """A baseline that cannot be read here, and is not damaged. It must not be written over."""


class Fingerprint(Struct, frozen=True):
    """A numerical class, and the digests that it was named from."""

    name: Annotated[str, Meta(pattern=rf"^{CLASS_NAME}\Z")]
    version: int
    probes: dict[str, str]


class _Header(Struct):
    format: int


class Record(Struct, kw_only=True, omit_defaults=True):
    format: int
    audit: str
    fingerprint: Fingerprint = msgspec.field(name="class")
    # False only in a kept capture, which can then never become a baseline.
    repeatable: bool = True


class Recorded(NamedTuple):
    """A baseline, or a run that could become one."""

    record: Record
    capture: Bundle

    @property
    def manifest(self) -> Manifest:
        assert self.capture.manifest
        return self.capture.manifest


def open_recorded(folder: Path) -> Recorded:
    path = folder / RECORD
    _refuse_pointers(folder)
    try:
        text = read_text(path)
        _refuse_newer(folder, msgspec.json.decode(text, type=_Header).format, FORMAT)
        if is_capture(folder):
            header = msgspec.json.decode((folder / MANIFEST).read_text("utf-8-sig"), type=_Header)
            _refuse_newer(folder, header.format, CAPTURE_FORMAT)
        return Recorded(msgspec.json.decode(text, type=Record), open_capture(folder))
    except FileNotFoundError:
        raise AuditError(f"{folder} is not a whole baseline: it has no {RECORD}.") from None
    except (RecursionError, msgspec.DecodeError) as error:
        raise AuditError(f"{path} is not valid: {error}") from None


def write_recorded(
    draft: Path, source: Recorded, manifest: Manifest, with_values: Callable[[str], bool], steps: Sequence[Step]
) -> None:
    """Write `manifest` into a new folder, with the values of the tensors that `with_values` picks.

    The other tensors get excerpts.
    """
    draft.mkdir()
    writer = TensorWriter(draft, "tensors")
    tensors = [
        writer.add(entry.name, source.capture.tensors[entry.name])
        if entry.file and with_values(entry.name)
        else replace(entry, file=None)
        for entry in manifest.tensors
    ]
    left_out = (entry.name for entry in manifest.tensors if entry.file and not with_values(entry.name))
    write_excerpts(draft, {name: source.capture.tensors[name] for name in left_out})
    input_writer = TensorWriter(draft, "inputs")
    inputs = [input_writer.add(e.name, source.capture.inputs[e.name]) if e.file else e for e in manifest.inputs]
    trace = _write_trace(draft / TRACE, steps) if steps else None
    digests = digests_in(steps) if steps else manifest.trace_digests
    lookalikes = {
        name: replace(found, values=found.values and replace(found.values, file=None))
        for name, found in manifest.lookalikes.items()
    }
    manifest = replace(manifest, lookalikes=lookalikes)
    write_manifest(draft, replace(manifest, tensors=tensors, inputs=inputs, trace=trace, trace_digests=digests))
    (draft / RECORD).write_bytes(msgspec.json.format(msgspec.json.encode(source.record), indent=1) + b"\n")


def mark_for_git(draft: Path) -> None:
    for name, text in _FOR_GIT.items():
        (draft / name).write_bytes(text)


def files_of(folder: Path) -> Iterator[Path]:
    """A baseline's files, less hidden ones: a file browser may leave those in a folder that git has emptied."""
    return (path for path in folder.rglob("[!.]*") if path.is_file())


def install(draft: Path, folder: Path) -> None:
    """Put `draft` at `folder` in one step. If two commands do so at once, the later one wins."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():
            raise
        swap_in(draft, folder.resolve())


def _refuse_pointers(folder: Path) -> None:
    for path in files_of(folder):
        if path.stat().st_size < _MAX_POINTER_BYTES and path.read_bytes().startswith(_LFS_POINTER):
            raise IntactError(f"{path} is a Git LFS pointer, and not the file.\nFetch it with: git lfs pull")


def _refuse_newer(folder: Path, version: int, known: int) -> None:
    if version > known:
        raise IntactError(
            f"{folder} is a baseline of format {version}, and this version reads formats up to {known}.\n"
            "Upgrade repro-audit."
        )


def _write_trace(path: Path, steps: Sequence[Step]) -> Entry:
    # A file outside the project is in another place on each machine.
    moved = (replace(s, source=os.path.basename(s.source)) if os.path.isabs(s.source) else s for s in steps)
    size = path.write_bytes(gzip.compress(b"".join(to_json(step) + b"\n" for step in moved), mtime=0))
    return Entry("trace", "uint8", (size,), FileTensor(path, DTYPES["uint8"], (size,)).digest(), TRACE)
