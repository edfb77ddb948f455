"""Turns what the user typed into bundles, and settles each untyped tensor against the other sides."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from repro_audit.errors import AuditError, suggest
from repro_audit.storage.capture import MANIFEST, is_capture, open_capture
from repro_audit.storage.readers import table
from repro_audit.storage.readers.base import Untyped
from repro_audit.storage.readers.options import ReadOptions
from repro_audit.storage.tensor import Bundle, Tensor

NO_OPTIONS = ReadOptions()

Rename = Callable[[str], str]


def open_bundle(spec: str, options: ReadOptions = NO_OPTIONS, like: Bundle | None = None) -> Bundle:
    """Open a path or FILE:NAME. Headerless and text files take what `options` leaves open from `like`."""
    bundle = _scan(spec, options)
    _settle([bundle], [like] if like else [], options, str)
    return bundle


def open_all(specs: Sequence[str], options: ReadOptions = NO_OPTIONS, rename: Rename = str) -> list[Bundle]:
    """Open the sides of a comparison, each like the others. Two names also pair if `rename` makes them equal."""
    bundles = [_scan(spec, options) for spec in specs]
    _settle(bundles, [], options, rename)
    return bundles


def format_name(spec: str, options: ReadOptions = NO_OPTIONS) -> str:
    """What `spec` is read as, in words."""
    path, _ = _locate(spec)
    if path.is_dir():
        return "capture" if _claims_to_be_capture(path) else "folder"
    return _format_of(path, options).kind


def _scan(spec: str, options: ReadOptions) -> Bundle:
    path, name = _locate(spec)
    if not path.is_dir():
        bundle = table.read_file(path, _format_of(path, options))
    elif _claims_to_be_capture(path):
        bundle = open_capture(path)
    else:
        from repro_audit.storage.readers.folder import read_folder

        bundle = read_folder(path)
    bundle.label = spec
    if name is not None:
        bundle = _pick(bundle, name, path)
    if bundle.bare and options.dtype:
        from repro_audit.storage.readers.opaque import retype

        bundle.tensors = {name: retype(tensor, options.dtype) for name, tensor in bundle.tensors.items()}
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
    import msgspec

    from repro_audit.storage.capture import MAX_MANIFEST_BYTES
    from repro_audit.storage.manifest import Manifest

    if path.stat().st_size > MAX_MANIFEST_BYTES:
        return True
    try:
        fields = msgspec.json.decode(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError, msgspec.DecodeError):
        return True
    # Another tool may use a few of our field names, but not most of them.
    ours = Manifest.__struct_fields__
    return not fields or (isinstance(fields, dict) and 2 * len(fields.keys() & ours) > len(ours))


def _format_of(path: Path, options: ReadOptions) -> table.Format:
    if not path.is_file():
        raise AuditError(f"{path} is a pipe or a device, and tensors are read more than once. Save it to a file first.")
    if row := table.identify(path, table.split_name(path.name)[1]):
        return row
    if re.fullmatch(rb"(\xef\xbb\xbf)?[\t\n\r -~]*[0-9][\t\n\r -~]*", table.head_of(path)):
        return table.TEXT
    if options.dtype or not path.stat().st_size:
        return table.RAW
    known = ", ".join(suffix for row in table.FORMATS for suffix in row.suffixes if suffix.count(".") == 1)
    raise AuditError(f"{path} is not in a known format. If it is headerless data, pass --dtype.\nKnown: {known}.")


def _pick(bundle: Bundle, name: str, path: Path) -> Bundle:
    if name in bundle.others:
        raise AuditError(f"{name!r} in {path} is not a tensor: it is {bundle.others[name][:80]}.")
    if name not in bundle.tensors:
        choices = suggest(name, bundle.tensors) if bundle.tensors else "It holds no tensors."
        raise AuditError(f"{path} has no tensor named {name!r}. {choices}")
    return Bundle(bundle.label, {name: bundle.tensors[name]}, notes=bundle.notes, bare=True)


def _settle(bundles: list[Bundle], more: list[Bundle], options: ReadOptions, rename: Rename) -> None:
    if not any(isinstance(tensor, Untyped) for bundle in bundles for tensor in bundle.tensors.values()):
        bundles[0].notes += _unused(options, bundles)
        return
    sides = [*bundles, *more]
    for last in (False, True):
        # All are paired before any settles, so that one side's assumption never passes for a fact about another.
        likes = [_likes(bundle, sides, last, rename) for bundle in bundles]
        for bundle, pending in zip(bundles, likes, strict=True):
            said: defaultdict[str, list[str]] = defaultdict(list)
            for name, tensor, like in pending:
                bundle.tensors[name], phrases = tensor.settle(options, like)
                for phrase in phrases:
                    said[phrase].append(name)
            bundle.notes += [f"{_where(bundle, names)}: {phrase}" for phrase, names in said.items()]


def _unused(options: ReadOptions, bundles: list[Bundle]) -> list[str]:
    dtypes = {tensor.dtype for bundle in bundles for tensor in bundle.tensors.values()} if options.dtype else {None}
    given = {
        "--dtype": options.dtype not in dtypes,
        "--shape": options.shape is not None,
        "--byte-order": options.byte_order != "little",
    }
    return [f"{flag} had no effect: it is for files that do not state their own." for flag in given if given[flag]]


def _likes(own: Bundle, sides: list[Bundle], last: bool, rename: Rename) -> list[tuple[str, Untyped, Tensor | None]]:
    """The tensors whose turn it is to settle, each with the best of its counterparts."""
    due = {name: t for name, t in own.tensors.items() if isinstance(t, Untyped) and t.settles_last == last}
    others = [_counterparts(own, side, rename) for side in sides if due and side is not own]
    return [
        (name, tensor, min((other[name] for other in others if name in other), key=_vagueness, default=None))
        for name, tensor in due.items()
    ]


def _counterparts(own: Bundle, side: Bundle, rename: Rename) -> dict[str, Tensor]:
    if len(own.tensors) == len(side.tensors) == 1 and (own.bare or side.bare):
        return dict(zip(own.tensors, side.tensors.values(), strict=True))
    renamed = {rename(name): tensor for name, tensor in side.tensors.items()}
    found = ((name, side.tensors.get(name) or renamed.get(rename(name))) for name in own.tensors)
    return {name: tensor for name, tensor in found if tensor}


def _vagueness(tensor: Tensor) -> int:
    """A side that states its dtype comes first. Of text files, one with fractions comes before one without."""
    return 2 - tensor.dtype.inexact if isinstance(tensor, Untyped) else 0


def _where(bundle: Bundle, names: list[str]) -> str:
    if bundle.bare:
        return bundle.label
    return f"{bundle.label} ({names[0]}{f' and {len(names) - 1:,} more' if len(names) > 1 else ''})"
