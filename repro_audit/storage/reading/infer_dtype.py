"""Gives each untyped tensor a dtype and a shape, from the options and from the other sides."""

from collections import defaultdict
from collections.abc import Callable

from repro_audit.storage.reading.base import Untyped
from repro_audit.storage.reading.options import ReadOptions
from repro_audit.storage.tensor import Bundle, Tensor

Rename = Callable[[str], str]
# An untyped tensor, with its name and its counterpart on another side.
Pending = tuple[str, Untyped, Tensor | None]


def infer_dtypes(bundles: list[Bundle], more: list[Bundle], options: ReadOptions, rename: Rename) -> None:
    """Replace the untyped tensors of `bundles`. The bundles in `more` only provide counterparts."""
    sides = [*bundles, *more]
    if any(tensor.is_column for bundle in bundles for tensor in bundle.tensors.values()):
        from repro_audit.storage.reading.columns import join_columns

        # Each table is judged against the other sides as they were read, not against another table's matrix.
        as_read = [Bundle(side.label, dict(side.tensors), bare=side.bare) for side in sides]
        for place, bundle in enumerate(bundles):
            always = options.join_columns or options.shape is not None
            join_columns(bundle, as_read[:place] + as_read[place + 1 :], always)
    if not any(isinstance(tensor, Untyped) for bundle in bundles for tensor in bundle.tensors.values()):
        bundles[0].notes += _unused(options, bundles) if options.note_if_unused else []
        return
    for last in (False, True):
        # Find every counterpart first. Otherwise a dtype that was only assumed for one side would look stated.
        likes = [_likes(bundle, sides, last, rename) for bundle in bundles]
        assumed = [_infer_bundle(bundle, pending, options) for bundle, pending in zip(bundles, likes, strict=True)]
        for bundle, phrases in zip(bundles, assumed, strict=True):
            for phrase, names in phrases.items():
                # Equal notes are shown once.
                shared = len(bundles) > 1 and all(other.get(phrase) == names for other in assumed)
                bundle.notes.append(f"{_where('each side' if shared else bundle.label, bundle, names)}: {phrase}")


def _infer_bundle(bundle: Bundle, pending: list[Pending], options: ReadOptions) -> dict[str, list[str]]:
    """Returns what was assumed, with the names of the tensors that it was assumed of."""
    assumed: defaultdict[str, list[str]] = defaultdict(list)
    for name, tensor, like in pending:
        bundle.tensors[name], phrases = tensor.infer(options, like)
        for phrase in phrases:
            assumed[phrase].append(name)
    return assumed


def _unused(options: ReadOptions, bundles: list[Bundle]) -> list[str]:
    dtypes = {tensor.dtype for bundle in bundles for tensor in bundle.tensors.values()} if options.dtype else {None}
    given = {
        "--dtype": options.dtype not in dtypes,
        "--shape": options.shape is not None,
        "--byte-order": options.byte_order != "little",
    }
    return [f"{flag} had no effect: it is for files that do not state their own." for flag in given if given[flag]]


def _likes(own: Bundle, sides: list[Bundle], last: bool, rename: Rename) -> list[Pending]:
    """The untyped tensors of this pass, each with the counterpart that says most about its dtype."""
    due = {name: t for name, t in own.tensors.items() if isinstance(t, Untyped) and t.inferred_last == last}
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


def _where(label: str, bundle: Bundle, names: list[str]) -> str:
    if bundle.bare:
        return label
    return f"{label} ({names[0]}{f' and {len(names) - 1:,} more' if len(names) > 1 else ''})"
