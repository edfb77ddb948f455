"""Reads and writes captures: `manifest.json` beside headerless tensor files."""

import functools
import os
from collections.abc import Callable
from copy import replace
from pathlib import Path

import msgspec

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES
from repro_audit.protocol.manifest import FORMAT, MANIFEST, Entry, Manifest
from repro_audit.protocol.records import fields_of, to_json
from repro_audit.storage.excerpts import Excerpt, read_excerpts
from repro_audit.storage.tensor import Array, ArrayTensor, Bundle, FileTensor, Tensor

MAX_MANIFEST_BYTES = 1 << 28


class DigestTensor(Tensor):
    """A tensor of which a capture kept the digest alone, or, in a baseline, the digest and an excerpt."""

    excerpt: Excerpt | None = None

    def __init__(self, entry: Entry, folder: Path) -> None:
        super().__init__(DTYPES[entry.dtype], entry.shape)
        self.stored_digest: str = entry.digest
        self._where = f"{entry.name} in {folder}"

    def read(self, start: int, stop: int) -> Array:
        raise AuditError(f"only the digest of {self._where} was stored, not its values.")

    def digest(self) -> str:
        return self.stored_digest


class _Header(msgspec.Struct):
    format: int
    tool: str


def is_capture(folder: Path) -> bool:
    """Whether `folder` is ours, as opposed to another tool's folder with a manifest of its own."""
    try:
        msgspec.json.decode(_manifest_text(folder), type=_Header)
    except OSError, ValueError, RecursionError, msgspec.DecodeError:
        return False
    return True


def read_manifest(folder: Path) -> Manifest:
    try:
        text = _manifest_text(folder)
        header = msgspec.json.decode(text, type=_Header)
        if not 1 <= header.format <= FORMAT:
            raise AuditError(
                f"{folder} is a capture of format {header.format}, written by repro-audit {header.tool}.\n"
                f"This version reads formats up to {FORMAT}: upgrade repro-audit."
            )
        return msgspec.json.decode(text, type=Manifest)
    except FileNotFoundError:
        raise AuditError(f"{folder} is not a capture: it has no {MANIFEST}.") from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise AuditError(f"{folder / MANIFEST} is not a valid manifest: {error}") from None


def open_capture(folder: Path) -> Bundle:
    manifest = read_manifest(folder)
    return Bundle(
        str(folder),
        _with_excerpts(folder, open_entries(folder, manifest.tensors)),
        others=manifest.others,
        notes=[*precision_notes(manifest), *_left_out_notes(manifest), *_emulator_notes(manifest)],
        manifest=manifest,
        folder=folder,
        inputs=open_entries(folder, manifest.inputs),
    )


def precision_notes(manifest: Manifest) -> list[str]:
    if (places := manifest.printed_decimals) is None:
        return []
    return [
        f"Printed numbers are compared at their printed precision (the coarsest to {float(f'1e{-places}'):g}), "
        "so a change below the last digit is not seen."
    ]


def _left_out_notes(manifest: Manifest) -> list[str]:
    reasons = ", ".join(sorted(set(manifest.left_out.values()) - {"cache"}))
    return (
        [f"Some of what was printed or written is not compared ({reasons}). `run` and `check --all` list it."]
        if reasons
        else []
    )


def _emulator_notes(manifest: Manifest) -> list[str]:
    """An emulated run's notes say where the emulator is unlike the CPU, which may be the whole of a difference."""
    return manifest.notes if "cpu.emulated" in manifest.environment else []


def open_entries(folder: Path, entries: list[Entry]) -> dict[str, Tensor]:
    real_folder = functools.cache(lambda subfolder: os.path.realpath(os.path.join(folder, subfolder)))
    tensors: dict[str, Tensor] = {}
    for entry in entries:
        if entry.name in tensors:
            raise AuditError(f"{folder / MANIFEST} lists {entry.name!r} twice.")
        if entry.dtype not in DTYPES:
            raise AuditError(f"{folder / MANIFEST} gives {entry.name!r} the unknown dtype {entry.dtype!r}.")
        if entry.file is None:
            tensors[entry.name] = DigestTensor(entry, folder)
            continue
        size = _size_inside(folder, entry.file, real_folder)
        tensor = FileTensor(folder / entry.file, DTYPES[entry.dtype], entry.shape, stored_digest=entry.digest)
        if size != tensor.nbytes:
            raise AuditError(f"{tensor.path} is damaged: it holds {size:,} bytes, not {tensor.nbytes:,}.")
        tensors[entry.name] = tensor
    return tensors


def _with_excerpts(folder: Path, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    digests = {name: tensor for name, tensor in tensors.items() if isinstance(tensor, DigestTensor)}
    for name, excerpt in read_excerpts(folder, digests).items():
        tensor = digests[name]
        tensor.excerpt = excerpt
        # Text drops a NaN's sign and payload, so the values stand for the tensor only if they have its digest.
        if excerpt.values.size == tensor.size:
            whole = ArrayTensor(excerpt.values.reshape(tensor.shape), tensor.dtype)
            tensors[name] = whole if whole.digest() == tensor.stored_digest else tensor
    return tensors


def _size_inside(folder: Path, file: str, real_folder: Callable[[str], str]) -> int:
    """The size of a regular file of the capture. Thousands share a subfolder, whose links are resolved once."""
    subfolder, name = os.path.split(file)
    path = "" if "\0" in file else os.path.normpath(os.path.join(real_folder(subfolder), name))
    if os.path.islink(path):
        path = os.path.realpath(path)
    if not path.startswith(real_folder("") + os.sep):
        raise AuditError(f"{folder / MANIFEST} points outside its folder, to {file!r}.")
    if not os.path.isfile(path):
        raise AuditError(f"the capture {folder} is incomplete: {file} is missing.")
    return os.path.getsize(path)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """The last step of writing a capture. The manifest appears whole or not at all."""
    draft = folder / f".{MANIFEST}"
    # A reader of format 1 would take chunked digests for a difference in the workload.
    manifest = replace(manifest, format=2 if manifest.trace_digests == "chunked" else 1)
    draft.write_bytes(msgspec.json.format(to_json(fields_of(manifest, defaults=True)), indent=1) + b"\n")
    draft.replace(folder / MANIFEST)


def _manifest_text(folder: Path) -> str:
    path = folder / MANIFEST
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_MANIFEST_BYTES >> 20} MiB")
    return path.read_text("utf-8-sig")
