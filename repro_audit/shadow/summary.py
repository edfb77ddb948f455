"""What a baseline keeps of a shadowed capture: a few numbers for each output, which are enough for the gate.

A projection of a shadow on a random direction moves by about as much as the shadow does, whichever elements changed.
Those of `small_elements.py` show a change in elements that are far smaller than the rest.
"""

import math
from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from repro_audit.compare.naming import match_names
from repro_audit.compare.tolerance import NO_RULES, Rules
from repro_audit.protocol.digests import short_hex
from repro_audit.shadow.allow_rounding import refusal_of
from repro_audit.shadow.output_distance import (
    Accuracy,
    OutputGap,
    accuracy_of,
    only_in_small_elements,
    scale_of,
    unseen_text,
)
from repro_audit.shadow.outputs import Output, Run
from repro_audit.shadow.precision import less_accurate
from repro_audit.shadow.python_ties import decides_against_shadow
from repro_audit.shadow.result import Judgement, undecided
from repro_audit.shadow.rms import Values, compressed
from repro_audit.shadow.small_elements import Band, ElementGaps, bands_differ, bands_of
from repro_audit.storage.tensor import Array, Bundle

PROJECTIONS = 4
_BLOCK = 1 << 16
_LARGEST = 1e300


class OutputSummary(Struct, omit_defaults=True):
    shape: tuple[int, ...]
    digest: str
    is_float: bool = True
    # The projections of the output and of its shadow, each scaled to the size of one element. Empty if there is none.
    actual: tuple[float, ...] = ()
    shadow: tuple[float, ...] = ()
    # For integers, whose shadows have to be equal.
    shadow_digest: str = ""
    scale: float = 0.0
    accuracy: Accuracy | None = None
    # It is a Python number, whose shadow was looked up by its value.
    from_python: bool = False
    # None for a single number, and in a summary that was written before there were bands.
    bands: list[Band] | None = None

    @property
    def lacks_bands(self) -> bool:
        needs_them = self.is_float and self.shadow and self.scale and math.prod(self.shape) > 1 and not self.from_python
        return bool(needs_them) and self.bands is None


class ShadowSummary(Struct, omit_defaults=True):
    outputs: dict[str, OutputSummary]
    # Digests of the entries that are not tensors.
    others: dict[str, str] = {}
    # Python, or a library, may have decided a near tie in another way than the shadows would.
    has_flip: bool = False


@np.errstate(all="ignore")
def summarise(bundle: Bundle, rules: Rules = NO_RULES) -> ShadowSummary:
    run = Run(bundle)
    outputs = {name: _summary_of(run.output(name)) for name in bundle.tensors if rules.selects(name)}
    others = {
        name: short_hex(text.encode(errors="replace")) for name, text in bundle.others.items() if rules.selects(name)
    }
    return ShadowSummary(outputs, others, decides_against_shadow(run.graph))


def judge_summaries(baseline: ShadowSummary, now: ShadowSummary, rules: Rules = NO_RULES) -> Judgement:
    """With no graph for the baseline there are no origins, and `logic` stands for other data and draws too."""
    gaps, unseen = [], []
    for match in match_names(baseline.outputs, now.outputs, rules.rename):
        if match.a is not None and match.b is not None:
            gaps.append(gap := _gap(match.a, baseline.outputs[match.a], now.outputs[match.b]))
            if not (gap.shadowed or gap.same_bits):
                unseen.append(unseen_text(gap))
        elif rules.selects(*match.names):
            unseen.append(f"only {'the baseline' if match.b is None else 'this run'} has the output {match.names[0]}")
    names = {name for name in (*baseline.others, *now.others) if rules.selects(name)}
    unseen += [
        f"{name} differs, and is not a number"
        for name in sorted(names)
        if baseline.others.get(name) != now.others.get(name)
    ]

    beyond = [gap for gap in gaps if gap.beyond_noise]
    if beyond and all(map(_is_noise, beyond)):
        found = undecided(f"the program amplifies rounding so much that the shadow of {beyond[0].name} is noise")
    elif beyond and (baseline.has_flip or now.has_flip):
        found = undecided(f"rounding flipped a decision, so {beyond[0].name} may differ because of that, or of a bug")
    elif beyond:
        found = Judgement(nature="logic")
    elif unseen or not gaps:
        found = undecided(unseen[0] if unseen else "the sides have no output in common")
    elif all(gap.same_bits for gap in gaps):
        found = Judgement(nature=None)
    else:
        found = Judgement(nature="rounding", worse=less_accurate(gaps))
    found.gap = max((gap.gap for gap in gaps if gap.gap is not None), default=None)
    found.shadow_gap = max((gap.shadow_gap for gap in gaps if gap.shadow_gap is not None), default=None)
    found.in_small_elements = only_in_small_elements(gaps)
    found.refusal = refusal_of(found, unseen, shadows_differ=False)
    return found


def _is_noise(gap: OutputGap) -> bool:
    within = gap.a and gap.b and gap.is_float and gap.distance < gap.a.noise + gap.b.noise
    return bool(within and not gap.elements.beyond_noise)


def _summary_of(output: Output) -> OutputSummary:
    summary = OutputSummary(output.shape, output.digest, output.is_float, from_python=bool(output.candidates))
    if output.actual is None:
        return summary
    summary.actual = _projections(output.actual)
    actual = Values(output.actual)
    shadow = actual if output.shadow is None else Values(output.shadow)
    summary.scale = scale_of(actual, shadow)
    if output.shadow is not None:
        summary.shadow = _projections(output.shadow)
        summary.shadow_digest = "" if output.is_float else short_hex(output.shadow.astype(np.int64).data)
        error, finite_error, unit = accuracy_of(output, actual, shadow, summary.scale)
        summary.accuracy = Accuracy(float(f"{min(error, _LARGEST):.3g}"), float(f"{finite_error:.3g}"), unit)
        if summary.lacks_bands:
            summary.bands = bands_of(output, summary.scale, _weights(output.shadow.size))
    return summary


def _projections(values: Array) -> tuple[float, ...]:
    if values.size <= PROJECTIONS:
        return tuple(compressed(values).tolist())
    sums = np.zeros(PROJECTIONS)
    for block, weights in _weights(values.size):
        sums += compressed(values[block]) @ weights
    return tuple((sums / math.sqrt(values.size)).tolist())


def _weights(size: int) -> Iterator[tuple[slice, Array]]:
    """Random directions, block by block. A fixed hash of the position, so that no library's version can change them."""
    for start in range(0, size, _BLOCK):
        block = slice(start, min(start + _BLOCK, size))
        bits = np.arange(block.start + 1, block.stop + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(multiplier)
        # Odd numbers, so that no element has the weight 0. Their RMS is 1.
        weights = (2.0 * (bits ^ (bits >> np.uint64(31))).astype("<u8").view("<i2").reshape(-1, PROJECTIONS) + 1) * (
            math.sqrt(3) / 65536
        )
        yield block, weights


def _gap(name: str, a: OutputSummary, b: OutputSummary) -> OutputGap:
    same_shape = a.shape == b.shape and len(a.actual) == len(b.actual)
    gap = OutputGap(
        name=name,
        size=math.prod(a.shape),
        is_float=a.is_float or b.is_float,
        same_bits=same_shape and a.digest == b.digest,
        same_shape=same_shape,
    )
    scale = a.scale or b.scale or 1.0
    if same_shape and a.actual:
        gap.gap = math.dist(a.actual, b.actual) / math.sqrt(len(a.actual)) / scale
    if same_shape and a.shadow and b.shadow and not (gap.same_bits and (a.from_python or b.from_python)):
        gap.shadow_gap = math.dist(a.shadow, b.shadow) / math.sqrt(len(a.shadow)) / scale
        gap.distance = gap.shadow_gap if gap.is_float else float(a.shadow_digest != b.shadow_digest)
        gap.a, gap.b = a.accuracy, b.accuracy
        if a.bands is not None and b.bands is not None and gap.a and gap.b:
            differ = bands_differ(a.bands, b.bands, min(a.scale, b.scale), max(gap.a.unit, gap.b.unit))
            gap.elements = ElementGaps(differ, differ)
    return gap
