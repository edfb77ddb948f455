"""Turns what the user typed into bundles."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from repro_audit.errors import AuditError, suggest
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.protocol.manifest import MANIFEST, Manifest
from repro_audit.storage.capture import MAX_MANIFEST_BYTES, is_capture, open_capture
from repro_audit.storage.reading import formats
from repro_audit.storage.reading.base import parsing
from repro_audit.storage.reading.infer_dtype import Rename, infer_dtypes
from repro_audit.storage.reading.options import ReadOptions
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.values import BARE_NAME

NO_OPTIONS = ReadOptions()


@keep_subnormals()
def open_bundle(spec: str, options: ReadOptions = NO_OPTIONS, like: Bundle | None = None) -> Bundle:
    """Open a path or FILE:NAME. What `options` does not say of a headerless or text file is taken from `like`."""
    bundle = _scan(spec, options)
    infer_dtypes([bundle], [like] if like else [], options, str)
    return bundle


@keep_subnormals()
def open_identified(path: Path, row: formats.Format, content: bytes | None = None) -> Bundle:
    """Open a file whose format is known. If its reader has `read_bytes`, the `content` spares reading it again."""
    if content is None:
        bundle = formats.read_file(path, row)
    else:
        with parsing(path, row.kind):
            bundle = row.reader().read_bytes(content, str(path))
    infer_dtypes([bundle], [], NO_OPTIONS, str)
    return bundle


@keep_subnormals()
def open_all(specs: Sequence[str], options: ReadOptions = NO_OPTIONS, rename: Rename = str) -> list[Bundle]:
    """Open the sides of a comparison. A file with no dtype takes that of its counterpart, found through `rename`."""
    bundles = [_scan(spec, options) for spec in specs]
    infer_dtypes(bundles, [], options, rename)
    if len(bundles) > 1 and any(bundle.comments for bundle in bundles):
        from repro_audit.storage.reading.comments import compare_comments

        compare_comments(bundles)
    return bundles


def format_name(spec: str, options: ReadOptions = NO_OPTIONS) -> str:
    """What `spec` is read as, in words."""
    path, _ = _locate(spec)
    if path.is_dir():
        return "capture" if _claims_to_be_capture(path) else formats.folder_format(path).kind
    return _format_of(path, options).kind


def _scan(spec: str, options: ReadOptions) -> Bundle:
    path, name = _locate(spec)
    if not path.is_dir():
        bundle = formats.read_file(path, _format_of(path, options))
    elif _claims_to_be_capture(path):
        bundle = open_capture(path)
    else:
        bundle = formats.read_file(path, formats.folder_format(path))
    bundle.label = spec
    if name is not None:
        bundle = _pick(bundle, name, path)
    if bundle.bare and options.dtype:
        from repro_audit.storage.reading.unknown_floats import retype

        bundle.tensors = {name: retype(tensor, options.dtype) for name, tensor in bundle.tensors.items()}
    # A workload that returned one tensor gave it no name.
    bundle.bare |= bundle.manifest is not None and list(bundle.tensors) == [BARE_NAME]
    return bundle


def _locate(spec: str) -> tuple[Path, str | None]:
    """The path, and the name after it. Both may hold colons, so the longest path that exists wins."""
    for end in (len(spec), *(colon.start() for colon in reversed(list(re.finditer(":", spec))))):
        # A TensorFlow checkpoint is known by the prefix that its files share.
        prefix = re.sub(r"\.data-\d{5}-of-\d{5}$", "", spec[:end])
        for text in (f"{prefix}.index", spec[:end]) if prefix != spec[:end] else (prefix, f"{prefix}.index"):
            if prefix and os.path.exists(text):
                path = Path(text)
                if path.name == MANIFEST and is_capture(path.parent):
                    path = path.parent
                return path, spec[end + 1 :] if end < len(spec) else None
    raise AuditError(f"{spec or repr(spec)}: no such file or folder.")


def _claims_to_be_capture(folder: Path) -> bool:
    """A capture with a damaged manifest must fail as one, not pass as a folder of headerless files."""
    if not (folder / MANIFEST).is_file():
        return False
    return is_capture(folder) or ((folder / "tensors").is_dir() and _is_damaged_manifest(folder / MANIFEST))


def _is_damaged_manifest(path: Path) -> bool:
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        return True
    try:
        fields = msgspec.json.decode(path.read_text("utf-8-sig"))
    except ValueError, RecursionError, msgspec.DecodeError:
        return True
    # Another tool may use a few of our field names, but not most of them.
    ours = Manifest.__dataclass_fields__
    return not fields or (isinstance(fields, dict) and 2 * len(fields.keys() & ours) > len(ours))


def _format_of(path: Path, options: ReadOptions) -> formats.Format:
    if not path.is_file():
        raise AuditError(f"{path} is a pipe or a device, and tensors are read more than once. Save it to a file first.")
    if row := formats.identify(path, formats.split_name(path.name)[1]):
        return row
    if re.fullmatch(rb"(\xef\xbb\xbf)?[\t\n\r -~]*[0-9][\t\n\r -~]*", formats.head_of(path)):
        return formats.TEXT
    if options.dtype or not path.stat().st_size:
        return formats.RAW
    known = ", ".join(suffix for row in formats.FORMATS for suffix in row.suffixes if suffix.count(".") == 1)
    raise AuditError(f"{path} is not in a known format. If it is headerless data, pass --dtype.\nKnown: {known}.")


def _pick(bundle: Bundle, name: str, path: Path) -> Bundle:
    if name in bundle.others:
        raise AuditError(f"{name!r} in {path} is not a tensor: it is {bundle.others[name][:80]}.")
    if name not in bundle.tensors:
        choices = suggest(name, bundle.tensors) if bundle.tensors else "It holds no tensors."
        raise AuditError(f"{path} has no tensor named {name!r}. {choices}")
    return Bundle(bundle.label, {name: bundle.tensors[name]}, notes=bundle.notes, bare=True)
