"""Where a difference begins."""

from typing import Any

from repro_audit.compare.origins import Origin, Origins, Reason
from repro_audit.report.document import Block, Heading, Text
from repro_audit.report.text import count, some

SHOWN = 6

_REASONS: dict[Reason, str] = {
    "same-inputs": "same inputs, different output",
    "random": "different random numbers",
    "other-ops": "{other} computes this with other ops, shapes or dtypes",
    "unwritten": "its memory is read by {reader} before anything writes it",
    "arguments": "same inputs, but other arguments or weights",
    "inputs": "its input differs already, and no traced op made it",
}


def origin_blocks(found: Origins, everything: bool) -> list[Block]:
    origins = found.origins if everything else found.origins[:SHOWN]
    blocks: list[Block] = []
    if origins:
        blocks.append(Heading("Origins, in order of execution" if len(found.origins) > 1 else "Origin"))
    for number, origin in enumerate(origins, 1):
        blocks.append(Text(f"{number}. {_title(origin)}"))
        blocks.append(Text(f"   {_figures(origin)}", "dim"))
    if rest := found.origins[len(origins) :]:
        ops = list(dict.fromkeys(origin.op for origin in rest))
        blocks.append(Text(f"{count(len(rest), 'more origin')}: {some(ops, 4)}. --all shows them.", "dim"))
    if origins and found.inherited:
        blocks.append(Text(f"{count(found.inherited, 'later op')} only inherited a difference.", "dim"))
    for special in found.specials:
        step = special.step
        place = _place(step.op, step.source, step.phase, [step.module] if step.module else [])
        blocks.append(Text(f"First {special.value} in {special.side.upper()}: {place}", "warn"))
    return blocks


def origins_data(found: Origins) -> dict[str, Any]:
    firsts: dict[str, list[dict[str, Any]]] = {"first_inf": [], "first_nan": []}
    for special in found.specials:
        step = special.step
        place = {"side": special.side, "op": step.op, "source": step.source or None, "module": step.module or None}
        firsts[f"first_{special.value.lower()}"].append(place)
    return {"origins": [_origin_data(origin) for origin in found.origins], "inherited": found.inherited, **firsts}


def _origin_data(origin: Origin) -> dict[str, Any]:
    gap = origin.gap
    return {
        "op": origin.op,
        "source": origin.source or None,
        "module": origin.step.module or None,
        "phase": origin.step.phase or "forward",
        "reason": origin.reason,
        "count": origin.count,
        "modules": origin.modules,
        "rank": origin.step.rank,
        **{
            name: gap and getattr(gap, name)
            for name in ("elements", "mismatches", "max_ulp", "median_ulp", "scale_ulp")
        },
        "closer": _closer(origin),
    }


def _title(origin: Origin) -> str:
    op = f"{origin.op}, {origin.count:,} times," if origin.count > 1 else origin.op
    return _place(op, origin.source, origin.step.phase, origin.module_patterns)


def _place(op: str, source: str, phase: str, modules: list[str]) -> str:
    parts = [op, f"({phase})" if phase else "", f"in {some(modules, 2)}" if modules else "", source and f"at {source}"]
    return " ".join(filter(None, parts)).removesuffix(",")


def _figures(origin: Origin) -> str:
    gap, other = origin.gap, "A" if origin.side == "b" else "B"
    reason = _REASONS[origin.reason].format(other=other, reader=f"{origin.step.op} at {origin.step.source}")
    if gap is None or gap.max_ulp is None:
        return reason
    figures = f"{gap.mismatches:,} of {gap.elements:,} differ; ULP median {gap.median_ulp:,}, max {gap.max_ulp:,}"
    if gap.scale_ulp is not None:
        figures += f", scale {gap.scale_ulp:.3g}"
    if closer := _closer(origin):
        times = f" {max(origin.closer_a, origin.closer_b)} of {origin.count} times" if origin.count > 1 else ""
        figures += (
            "; equally close to float64" if closer == "neither" else f"; {closer.upper()} closer to float64{times}"
        )
    return figures if origin.reason == "same-inputs" else f"{reason}: {figures}"


def _closer(origin: Origin) -> str | None:
    if origin.closer_a != origin.closer_b:
        return "a" if origin.closer_a > origin.closer_b else "b"
    return "neither" if origin.closer_a or (origin.gap and origin.gap.errors) else None
