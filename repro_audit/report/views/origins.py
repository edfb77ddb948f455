"""Where a difference begins."""

import re
from typing import Any

from repro_audit.align.origins import Origin, Origins, Reason
from repro_audit.report.document import Block, Heading, Text
from repro_audit.report.text import count, some
from repro_audit.report.views import compiled
from repro_audit.report.views.diff_words import share_text, short_figure

SHOWN = 6

_REASONS: dict[Reason, str] = {
    "same-inputs": "same inputs, different output",
    "random": "different random numbers",
    "other-ops": "{other} computes this with other ops, shapes or dtypes",
    "unwritten": "its memory is read by {reader} before anything writes it",
    "arguments": "its traced inputs are the same, but an argument or a weight from outside the trace differs",
    "inputs": "its input differs already, and no traced op made it",
    "unseen": "different output; the inputs that the trace can see are the same",
    "compiled": "other bits compiled than op by op",
}


def first_bits_blocks(found: Origins, everything: bool) -> list[Block]:
    """For two programs, whose first op that differs is nearly always innocent."""
    caveat = "Two correct programs also differ at such ops, so these need not be at fault."
    return [*origin_blocks(found, everything, "The bits first differ"), *[Text(caveat, "dim")] * bool(found.origins)]


def origin_blocks(found: Origins, everything: bool, title: str = "") -> list[Block]:
    origins = found.origins if everything else found.origins[:SHOWN]
    blocks: list[Block] = []
    if origins:
        blocks.append(Heading(title or ("Origins, in order of execution" if len(found.origins) > 1 else "Origin")))
    for number, origin in enumerate(origins, 1):
        blocks.append(Text(f"{number}. {_title(origin)}"))
        blocks += (Text(f"   {line}", "dim") for line in _details(origin))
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
        "compiled": compiled.data(origin),
        **({"inner_source": origin.group.ops[-1].inner_source or None} if origin.group else {}),
    }


def _title(origin: Origin) -> str:
    return _place(origin.op, origin.source, origin.step.phase, origin.modules, origin.count)


def _shortened(modules: list[str]) -> list[str]:
    """Repeated blocks by what follows their number: h.0.mlp.c_proj and h.1.mlp.c_proj are mlp.c_proj."""
    tails = list(dict.fromkeys(re.sub(r"^.*\d[./](?=.)", "", module) for module in modules))
    return tails if len(tails) < len(modules) else modules


def _place(op: str, source: str, phase: str, modules: list[str], times: int = 1) -> str:
    names = _shortened(modules)
    text = op + f" ({phase})" * (not op.endswith(phase)) + f", {times:,} times," * (times > 1)
    text += f" {'all in' if times > 1 and len(names) == 1 else 'in'} {some(names, 3)}" * bool(names)
    return (text + f" at {source}" * bool(source)).removesuffix(",")


def _details(origin: Origin) -> list[str]:
    inside, measured = compiled.lines(origin), _reason_and_figures(origin)
    return [*inside, *measured[1:]] if origin.group else [*measured, *inside]


def _reason_and_figures(origin: Origin) -> list[str]:
    gap, other = origin.gap, "A" if origin.side == "b" else "B"
    reason = _REASONS[origin.reason].format(other=other, reader=f"{origin.step.op} at {origin.step.source}")
    if gap is None or origin.reason in ("unwritten", "random"):
        return [reason]
    dtypes = {output.dtype for output in origin.step.outputs}
    unit = f"{dtypes.pop()} ULP" if dtypes in ({"float16"}, {"bfloat16"}) else "ULP"
    worst = "at worst " * (origin.count > 1)
    figures = f"{worst}{share_text(gap.mismatches, gap.elements)} differ"
    if gap.max_ulp is not None:
        figures += f", max {short_figure(gap.max_ulp)} {unit}"
    if gap.scale_ulp is not None:
        figures += f", {short_figure(gap.scale_ulp)} scale ULP"
    if (closer := _closer(origin)) == "neither":
        figures += "; equally close to float64"
    elif closer:
        share = f" in {max(origin.closer_a, origin.closer_b)} of {origin.reruns}" * (origin.reruns > 1)
        figures += f"; {closer.upper()} closer to float64{share}"
    return [figures] if origin.reason == "same-inputs" else [reason, figures]


def _closer(origin: Origin) -> str | None:
    if not origin.reruns:
        return None
    return "neither" if origin.closer_a == origin.closer_b else "a" if origin.closer_a > origin.closer_b else "b"
