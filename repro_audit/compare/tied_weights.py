"""Tied weights. A PyTorch file has one tensor under two names, and safetensors and GGUF keep only one of them."""

from collections.abc import Mapping

from repro_audit.compare.naming import Match
from repro_audit.compare.tolerance import Rules
from repro_audit.storage.tensor import Bundle, Tensor

Tensors = Mapping[str, Tensor]

# How many tensors that only one side has are checked for being copies.
_MAX_CHECKED = 3


def with_tied_weights(matches: list[Match], a: Tensors, b: Tensors) -> list[Match]:
    """Pair a name that only one side has with the tensor that the other side stores for its twin.

    The file has to show the tie, by storing both names as one tensor. Equal values are not enough: a bias of zeros
    that was lost equals every other bias of zeros.
    """
    pairs = [(left, right) for left, right in matches if left is not None and right is not None]
    if len(pairs) == len(matches):
        return matches
    in_b = {a[left].storage_key: right for left, right in pairs if a[left].storage_key and b[right].stores_ties_once}
    in_a = {b[right].storage_key: left for left, right in pairs if b[right].storage_key and a[left].stores_ties_once}
    return [
        Match(
            in_a.get(b[right].storage_key) if left is None and right is not None else left,
            in_b.get(a[left].storage_key) if right is None and left is not None else right,
        )
        for left, right in matches
    ]


def tie_notes(matches: list[Match], a: Bundle, b: Bundle, rules: Rules) -> list[str]:
    """Name the ties that were paired, and the copies that may be ties in a file that cannot show one."""
    notes: list[str] = []
    for own, other, pairs in ((a, b, [tuple(match) for match in matches]), (b, a, [match[::-1] for match in matches])):
        if not any(tensor.stores_ties_once for tensor in other.tensors.values()):
            continue
        names: dict[str, list[str]] = {}
        for name, partner in pairs:
            if name is not None and partner is not None:
                names.setdefault(partner, []).append(name)
        notes += (
            f"{' and '.join(tied)} are one tensor in {own.label}, which {other.label} stores once, as {partner}."
            for partner, tied in names.items()
            if len(tied) > 1
        )
        lone = [name for name, partner in pairs if name is not None and partner is None and rules.selects(name)]
        for name in lone if len(lone) <= _MAX_CHECKED else []:
            if twin := _only_copy(own.tensors, name, [tied[0] for tied in names.values()]):
                notes.append(f"{name} equals {twin} in {own.label}. If they are tied, pass --ignore {name}.")
    return notes


def _only_copy(tensors: Tensors, name: str, candidates: list[str]) -> str | None:
    lone = tensors[name]
    alike = [each for each in candidates if (tensors[each].dtype, tensors[each].shape) == (lone.dtype, lone.shape)]
    digest = lone.digest() if alike else None
    copies = [each for each in alike if tensors[each].digest() == digest]
    return copies[0] if len(copies) == 1 else None
