"""Joins the two kinds of origin that `explain` finds: where the shadows part, and where the traced bits do."""

from typing import Any

from repro_audit.audit.explain.result import Explanation
from repro_audit.report.document import Block, Text
from repro_audit.report.views import rounding_or_bug
from repro_audit.report.views.origins import first_bits_blocks, origin_blocks, origins_data
from repro_audit.shadow.result import Judgement

# Every origin has every field, whichever way it was found.
_UNKNOWN: dict[str, Any] = dict.fromkeys(
    ("inner_source", "rank", "elements", "mismatches", "max_ulp", "median_ulp", "scale_ulp", "closer", "compiled")
) | {"arguments": [], "modules": []}


def nature_leads(result: Explanation) -> bool:
    """Whether the question is about two programs. Between two settings, rounding is what the user expects."""
    if result.judgement is None or result.instability or result.verdict == "identical":
        return False
    if result.sources and not result.causes:
        return False
    return result.judgement.is_fault or result.allow_rounding or any(cause.in_program for cause in result.causes)


def blocks(result: Explanation, everything: bool) -> list[Block]:
    judgement = None if result.instability else result.judgement
    shadowed = rounding_or_bug.blocks(judgement, everything) if judgement else []
    if not result.origins or (judgement and judgement.is_fault and judgement.origins):
        return shadowed
    programs = _are_programs(result)
    if programs and not result.origins_complete:
        explained = judgement is not None and judgement.nature == "rounding" and bool(judgement.origins)
        hidden = (explained or _are_unrelated(result)) and not everything
        return [*shadowed, *(() if hidden else first_bits_blocks(result.origins, everything))]
    titled = programs or (judgement and judgement.origins)
    traced = origin_blocks(result.origins, everything, "The bits first differ" if titled else "")
    if result.origins_complete:
        # The replay puts a compiled function right as a whole, and only its first call that differs is searched.
        grouped = any(origin.group for origin in result.origins.origins)
        values = "the values of these ops and compiled functions" if grouped else "these ops' values"
        traced.append(Text(f"That is all: with {values} made equal, the outputs are the same.", "dim"))
    elif result.origins.origins and not result.instability:
        traced.append(Text("There may be more: an inherited difference can hide an origin.", "dim"))
    return [*shadowed, *traced] if nature_leads(result) else [*traced, *shadowed]


def data(result: Explanation) -> dict[str, Any]:
    by_bits = origins_data(result.origins) if result.origins else {}
    judgement = result.judgement or Judgement(nature=None)
    by_shadow = rounding_or_bug.data(judgement)
    traced, shadowed = [] if _are_unrelated(result) else by_bits.get("origins", []), by_shadow.get("origins", [])
    first, rest = (shadowed, traced) if nature_leads(result) else (traced, shadowed)
    # An origin that both found keeps the figures of one and the arguments of the other.
    origins = [_UNKNOWN | next((other for other in rest if _same(origin, other)), {}) | origin for origin in first]
    # After a fault, ops that only round differently are beside the point.
    if not (judgement.is_fault and shadowed):
        origins += (_UNKNOWN | other for other in rest if not any(_same(origin, other) for origin in first))
    return by_bits | by_shadow | {"origins": origins}


def _are_programs(result: Explanation) -> bool:
    return not result.instability and any(cause.in_program for cause in result.causes)


def _are_unrelated(result: Explanation) -> bool:
    """Two targets, such as a model and its export, differ from their first op on, and the shadows have the answer."""
    decided = result.judgement is not None and result.judgement.nature != "undecided"
    return decided and not result.origins_complete and any(cause.key == "target" for cause in result.causes)


def _same(origin: dict[str, Any], other: dict[str, Any]) -> bool:
    return all(origin[field] == other[field] for field in ("source", "phase"))
