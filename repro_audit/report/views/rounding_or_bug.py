"""Rounding or logic: the answer in plain words, its origins, and the steps."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec

from repro_audit.report.document import Block, Heading, Plot, Table, Text
from repro_audit.report.text import count, library_line, some
from repro_audit.shadow.allow_rounding import SMALL_ELEMENTS
from repro_audit.shadow.result import Argument, Curve, Judgement, Origin, Rearranged, Reason

SHOWN = 4
CURVE_ROWS = 8
_TITLES = {"logic": "BUG, not rounding", "random": "RANDOM, not rounding", "data": "DATA, not rounding"}
_STEPS = {"optimizer": "optimiser step", "token": "generated token, or argmax,", "series": "recorded value"}
# What frameworks call an operand that is a plain number. The program has no such name.
_UNNAMED = ("other", "self", "scalar", "constant")
# Gaps are drawn on a logarithmic scale from here up.
_SMALLEST = 1e-17

_CLAIMS: dict[Reason, str] = {
    "other-op": "{side} runs {op} where {other} runs {other_op}",
    "operands": "{op} gets other operands",
    "one-sided": "only {side} runs {op}",
    "missing": "{side} lacks the {other_op} that {other} has here",
    "other-values": "from values that both sides have, {op} in {side} computes one that {other} never has",
    "indices": "{op} looks up other rows, since its indices differ",
    "alias": "{side} keeps an array without copying it, and {op} then changes it in place",
    "order": "{op} in {side} joins its operands in another order than {other} uses them in",
    "input": "the sides read other values",
    "draw": "{op} draws other random numbers",
    "no-shadow": "{op} has no float64 form",
    "unfollowed": "{op} gives other values, which may be other data or another calculation",
    "compiled": "{op} gives another result than its ops do one by one",
    "rounded-constant": "{op} gets a rounded form of the other side's values",
    "hidden": "{op} gives another result from what seem to be the same inputs",
    "creep": "the shadows creep apart",
    "leak": "the rounding of {op} depends on inputs that differ, though in exact arithmetic the outputs do not",
    "overflow": "{op} overflows in {side}",
    "error": "the error of {side} enters at {op}",
}


def headline(found: Judgement) -> str:
    if found.nature is None:
        return "IDENTICAL: A and B give the same bits, and their float64 shadows agree"
    if found.nature == "undecided":
        return f"UNDECIDED: {found.reason}"
    first = found.origins[0] if found.origins else None
    if found.nature != "rounding":
        size = SMALL_ELEMENTS if found.in_small_elements else f" by {_figure(found.shadow_gap)}"
        what = _sentence(first) if first else f"the float64 shadows differ{size}"
        return f"{_TITLES[found.nature]}: {what}"
    if worse := found.worse:
        times = worse.error / worse.other_error if worse.other_error else math.inf
        how = f"{times:,.0f}x" if times < 1e9 else "much"
        entry = f": {_sentence(first)}" if first and first.reason != "tie" else ""
        return f"ROUNDING, but {worse.side.upper()} is {how} further from the float64 result{entry}"
    if found.rearranged:
        return f"ROUNDING, apart from sign or order: {_rearranged(found.rearranged[0])}"
    if found.refusal and not first:
        return "ROUNDING so far: it grows until the float64 shadows differ too, so a later bug would not show"
    if first:
        return f"ROUNDING{' that flipped a decision' if first.reason == 'tie' else ', not a bug'}: {_sentence(first)}"
    gap, shadow_gap = _figure(found.gap), _figure(found.shadow_gap)
    return f"ROUNDING, not a bug: the outputs differ by {gap}, and in float64 by {shadow_gap}"


def blocks(found: Judgement, everything: bool) -> list[Block]:
    if found.nature is None:
        return []
    texts = [*map(Text, _facts(found, everything)), *(Text(note, "warn") for note in found.notes)]
    result: list[Block] = [Heading("Rounding or logic"), *texts] if texts else []
    result += _origin_blocks(found.origins, everything)
    for curve in found.curves[: None if everything else 1]:
        result += _curve_blocks(curve, found.first_step)
    return result


def resume_text(found: Judgement) -> str:
    assert found.resumed
    side, step = found.resumed
    return f"{side.upper()} resumes {'A' if side == 'b' else 'B'}'s run after {count(step, 'optimiser step')}"


def _facts(found: Judgement, everything: bool) -> Iterator[str]:
    if found.gap is not None and found.shadow_gap is not None:
        gap, shadow_gap = _figure(found.gap), _figure(found.shadow_gap)
        yield f"The outputs differ by {gap}, and their float64 shadows by {shadow_gap} (relative RMS)."
    if found.in_small_elements:
        yield f"The shadows differ only{SMALL_ELEMENTS}."
    if numbers := found.numbers:
        yield f"{_argument(Argument(numbers.output, numbers.a, numbers.b))}."
    if worse := found.worse:
        side, other = ("B", "A") if worse.side == "b" else ("A", "B")
        errors = f"{_figure(worse.error)} from its shadow in {side}, and {_figure(worse.other_error)} in {other}"
        yield f"{worse.output} is {errors}. Keep {other}'s arithmetic."
    yield from (f"{_rearranged(each)}." for each in found.rearranged[: None if everything else SHOWN])
    if found.resumed:
        yield f"{resume_text(found)}."
    if found.first_step is not None and found.step_kind:
        yield f"The first {_STEPS[found.step_kind]} that differs is number {found.first_step:,}, counting from 0."


def data(found: Judgement) -> dict[str, Any]:
    fields = {
        "nature": found.nature,
        "gap": _finite(found.gap),
        "shadow_gap": _finite(found.shadow_gap),
        "reason": found.reason or None,
        "first_step": found.first_step,
        "step_kind": found.step_kind,
        "resumed": found.resumed
        and {"side": found.resumed[0], "step": found.resumed[1], "not_compared": found.outside_overlap},
        "worse": found.worse
        and {
            "side": found.worse.side,
            "output": found.worse.output,
            "error": _finite(found.worse.error),
            "other_error": _finite(found.worse.other_error),
        },
        "rearranged": msgspec.to_builtins(found.rearranged),
        "series": [
            {
                "name": curve.name or None,
                "steps": curve.steps,
                "gap": list(map(_finite, curve.gaps)),
                "shadow_gap": list(map(_finite, curve.shadow_gaps)),
            }
            for curve in found.curves
        ],
        "rounding_allowed": found.allowed,
        "shadow_notes": found.notes,
    }
    return fields | {"origins": [_origin_data(origin) for origin in found.origins]} if found.origins else fields


def _origin_data(origin: Origin) -> dict[str, Any]:
    fields = {name: None if value == "" else value for name, value in msgspec.to_builtins(origin).items()}
    return fields | {"phase": origin.phase or "forward"}


def _origin_blocks(origins: list[Origin], everything: bool) -> list[Block]:
    shown = origins if everything else origins[:SHOWN]
    result: list[Block] = [Heading("Origins" if len(origins) > 1 else "Origin")] if origins else []
    for number, origin in enumerate(shown, 1):
        phase = f" ({origin.phase})" if origin.phase else ""
        times = f", {origin.count:,} times," if origin.count > 1 else ""
        place = f" in {origin.module}" * bool(origin.module) + f" at {origin.source}" * bool(origin.source)
        result.append(Text(f"{number}. {origin.op}{phase}{times}{place}".removesuffix(",")))
        details = [_claim(origin)]
        if origin.inner_source:
            details.append(f"run by {library_line(origin.inner_source)}")
        if origin.called_at:
            details.append(f"it is made on that line, and run at {origin.called_at}")
        if origin.used_at:
            details.append(f"that first changes a value at {origin.used_at}")
        if origin.other_source not in ("", origin.source):
            details.append(f"{'A' if origin.side == 'b' else 'B'}'s line is {origin.other_source}")
        if origin.reason == "alias":
            details.append(f"it is changed at {origin.or_sources[0]}")
        elif origin.or_sources:
            details.append(f"the sides compute this in different ways, so check {some(origin.or_sources, 3)} too")
        if not origin.by_value:
            details.append("its inputs differ already, so this was found from its arguments alone")
        result += [Text(f"   {line}", "dim") for line in details]
    if rest := len(origins) - len(shown):
        result.append(Text(f"{count(rest, 'more origin')}. --all shows them.", "dim"))
    return result


def _sentence(origin: Origin) -> str:
    module = f", in {origin.module}" if origin.module and (origin.inner_source or not origin.source) else ""
    # A model file's node may have no line, where the program that it is compared with has one.
    line = origin.source or library_line(origin.inner_source) or origin.other_source
    if origin.used_at and origin.reason not in ("alias", "order"):
        return f"{_claim(origin)}{module}, from an integer that is computed at {line}"
    return f"{_claim(origin)}{module}{', at ' * bool(line)}{line}"


def _claim(origin: Origin) -> str:
    side, other = ("B", "A") if origin.side == "b" else ("A", "B")
    if origin.reason == "loader":
        rows = origin.arguments[0]
        return f"{origin.op} serves {rows.a:,} rows in A and {rows.b:,} in B, of a data set of {origin.amount:,.0f}"
    if origin.reason == "absorbed":
        loss = f"rounds away {origin.amount:.0%} of the smaller operand"
        return f"most of the error enters at {origin.op} in {side}, which {loss}"
    if origin.reason == "scaled":
        return f"{origin.op} makes {side}'s values {origin.amount:.6g} times {other}'s"
    if origin.reason == "tie":
        how = f", whose candidates are {origin.amount:.1e} apart" if origin.amount else ""
        return f"in {side}, {origin.op} falls the other way on a near tie{how}"
    if origin.arguments:
        text = ", and ".join(_argument(each, origin.op) for each in origin.arguments[:3])
        return f"{origin.op} takes other rows: {text}" if origin.reason == "rows" else text
    text = _CLAIMS[origin.reason].format(side=side, other=other, op=origin.op, other_op=origin.other_op)
    return f"{text}, in the {origin.label}" if origin.label else text


def _argument(argument: Argument, op: str = "") -> str:
    a, b = (f"{value:.6g}" if type(value) is float else repr(value) for value in (argument.a, argument.b))
    if a == b:
        a, b = repr(argument.a), repr(argument.b)
    name = f"the number that {op} gets" if op and argument.name in _UNNAMED else f"`{argument.name}`"
    return f"{name} is {a} in A and {b} in B"


def _rearranged(found: Rearranged) -> str:
    changes = [
        f"{some(list(map(str, numbers)), 6)} changed {what}"
        for numbers, what in ((found.negated, "sign"), (found.moved, "order"))
        if numbers
    ]
    return f"{found.output} has the same {found.axis}, but {' and '.join(changes)}"


def _curve_blocks(curve: Curve, first_step: int | None) -> list[Block]:
    name, last = curve.name or "the parameters", len(curve.steps) - 1
    if last < 1:
        return []
    picked = {round(last * row / (CURVE_ROWS - 1)) for row in range(CURVE_ROWS)}
    if first_step in curve.steps:
        at = curve.steps.index(first_step)
        picked |= {max(at - 1, 0), at}
    rows = [
        [f"{curve.steps[at]:,}", *_with_bar(curve.gaps[at]), *_with_bar(curve.shadow_gaps[at])] for at in sorted(picked)
    ]
    plots = [
        Plot(
            title,
            [(step, _digits(gap)) for step, gap in zip(curve.steps, gaps, strict=True)],
            "step",
            "log10 of the relative gap",
        )
        for title, gaps in ((f"{name}: A against B", curve.gaps), (f"{name}: their float64 shadows", curve.shadow_gaps))
    ]
    return [Heading(f"The gap in {name}, by step"), Table([">step", ">gap", "", ">shadow gap", ""], rows), *plots]


def _with_bar(gap: float) -> list[str]:
    return [_figure(gap), "#" * round(_digits(gap) - math.log10(_SMALLEST))]


def _digits(gap: float) -> float:
    return math.log10(min(max(gap, _SMALLEST), 10))


def _figure(gap: float | None) -> str:
    return "an unknown amount" if gap is None else f"{gap:.1e}" if gap else "0"


def _finite(gap: float | None) -> float | None:
    return gap if gap is not None and math.isfinite(gap) else None
