"""Hints about what arithmetic did to the values."""

import math

import numpy as np

from repro_audit.compare.hints.evidence import Evidence, Test, both_ways, distinct
from repro_audit.compare.histogram import percentile
from repro_audit.compare.results import SMALL_DIFFERENCE, Hint
from repro_audit.floats.convert import largest, widen
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.floats.tables import spacing
from repro_audit.storage.tensor import Array

# Fewer elements than this show a pattern by chance.
ENOUGH = 8
# Narrower formats by their mantissa bits. float16 has the same ten as TF32.
_NARROWER = ((7, "bfloat16"), (10, "TF32"), (23, "float32"))


def noise_limit(dtype: DType) -> int:
    """The ULPs by which another order of operations typically moves a result. Narrow formats add up in wider ones."""
    bits = dtype.component.mantissa_bits
    return 64 if bits >= 23 else 4 if bits >= 10 else 2 if bits >= 7 else 1


def noise(evidence: Evidence) -> Hint | None:
    """Only the size is known. A doubled epsilon gives such a difference too, so this never calls it harmless."""
    result, limit = evidence.result, noise_limit(evidence.dtype)
    if result.no_distance or not result.max_ulp or result.max_scale_ulp is None:
        return None
    # One huge element makes any change in the others look small, so the typical mismatch must be small too.
    typical = percentile([entry for entry in result.histogram if entry[0]], 0.5)
    if typical > limit or result.max_scale_ulp > 4 * limit or not _small_beside_its_peers(evidence, 4 * limit):
        return None
    text = (
        f"the typical mismatch is {typical} ULP, and none exceeds {result.max_scale_ulp:.3g} ULP of A's largest value. "
        "Only float64 shadows (`run --shadow`, or `explain`) tell the two apart"
    )
    return Hint(SMALL_DIFFERENCE, "a small difference, which rounding or a bug could make", text)


def _small_beside_its_peers(evidence: Evidence, ulps: int) -> bool:
    """Whether no mismatch is small only beside a few huge elements, such as those of a mask."""
    dtype = evidence.dtype.component
    sizes = np.sort(np.nan_to_num(np.abs(evidence.a)))
    usual = ulps * spacing(min(16 * float(sizes[sizes.size * 9 // 10]), largest(dtype)), dtype)
    relative = 4 * ulps * 2.0**-dtype.mantissa_bits
    return (evidence.result.max_abs or 0) <= usual or evidence.everywhere(
        lambda a, b: ~(np.abs(a - b) > np.maximum(np.abs(a) * relative, usual))
    )


def all_zero(evidence: Evidence) -> Hint | None:
    pair = evidence.pair
    if pair.size < ENOUGH or 2 * evidence.mismatches < pair.size or (evidence.a.any() and evidence.b.any()):
        return None
    # As stored: a value may be zero only in the narrower format.
    sides = {"A": pair.a, "B": pair.b}
    zero = [side for side, own in sides.items() if not any(widen(part, own.dtype).any() for part in own.chunks())]
    if len(zero) != 1:
        return None
    return Hint("all-zero", f"{zero[0]} is all zeros", f"each of its {pair.size:,} elements is zero")


def saturated(evidence: Evidence) -> Hint | None:
    dtype = evidence.dtype
    if dtype.kind != "float" or not evidence.result.no_distance:
        return None
    formats = [dtype, DTYPES["float16"]] if dtype.itemsize > 2 else [dtype]
    for clamped in formats:
        for side, other, test in both_ways(_clamped_to(largest(clamped), dtype)):
            if 2 * (count := evidence.count(test)) >= evidence.result.no_distance:
                limit = f"the largest {clamped.name}, {largest(clamped):.5g}"
                text = (
                    f"{count:,} of {evidence.mismatches:,} mismatches overflowed in {other} and are {limit}, in {side}"
                )
                return Hint("saturation", f"{side} saturates where {other} overflows", text)
    return None


def _clamped_to(limit: float, dtype: DType) -> Test:
    if dtype.encoding in ("ieee", "tapered"):
        return lambda free, held: np.isinf(free) & (held == np.copysign(limit, free))
    return lambda free, held: np.isnan(free) & (np.abs(held) == limit)


def flushed(evidence: Evidence) -> Hint | None:
    dtype = evidence.dtype
    if dtype.kind != "float" or dtype.encoding in ("tapered", "fnu"):
        return None

    def subnormal(values: Array) -> Array:
        return np.asarray((np.abs(values) < math.ldexp(1, 1 - dtype.bias)) & (values != 0))

    # Where most values are simply wrong, some that were subnormal are zero by chance.
    result = evidence.result
    slight = not result.no_distance and (result.max_scale_ulp or 0) <= 4 * noise_limit(dtype)
    # A value of a step or two could have been rounded to zero.
    beyond_rounding = 2 * spacing(0, dtype)
    for side, other, sign in both_ways(
        lambda kept, lost: (lost == 0) & subnormal(kept) & (abs(kept) > beyond_rounding)
    ):
        if sign(evidence.a, evidence.b).any():
            count = evidence.count(lambda a, b: ((a == 0) & subnormal(b)) | ((b == 0) & subnormal(a)))
            has_none = evidence.everywhere(lambda a, b, side=side: ~subnormal(a if side == "A" else b))  # type: ignore[misc]
            if has_none and count >= min(ENOUGH, evidence.mismatches) and (slight or 2 * count >= evidence.mismatches):
                text = f"{count:,} of {evidence.mismatches:,} mismatches are subnormal in {other} and zero in {side}"
                return Hint("flushed-subnormals", f"{side} flushes subnormals to zero", f"{text}, which has none")
    return None


def narrowed(evidence: Evidence) -> Hint | None:
    result = evidence.result
    if evidence.dtype.kind != "float" or not result.rms_a or (result.rms_error or 0) > result.rms_a / 4:
        return None
    for bits, name in _NARROWER:
        if bits >= evidence.dtype.mantissa_bits:
            break
        for side, mine, theirs in (("B", evidence.b, evidence.a), ("A", evidence.a, evidence.b)):
            # Whole numbers and other short values fit any format, but leave its last bit unused.
            if not _fits(mine, bits).all() or _fits(theirs, bits).mean() > 0.5 or _fits(mine, bits - 1).mean() > 0.8:
                continue
            if distinct(mine) >= ENOUGH and (hint := _confirm_narrowed(evidence, side, bits, name)):
                return hint
    return None


def _confirm_narrowed(evidence: Evidence, side: str, bits: int, name: str) -> Hint | None:
    def holds(test: Test) -> bool:
        return evidence.everywhere(test if side == "B" else lambda a, b: test(b, a))

    def rounded(floor: float) -> bool:
        return holds(lambda wide, short: ~(np.abs(wide - short) > np.maximum(np.abs(wide) * 2.0**-bits, floor)))

    if not holds(lambda _, short: _fits(short, bits)):
        return None
    floor = spacing(0, DTYPES["float32"]) * 2 ** (23 - bits)
    if bits == 10 and holds(lambda _, short: (short.astype(np.float16) == short) | np.isnan(short)):
        name, floor = ("float16 or TF32", floor) if rounded(floor) else ("float16", spacing(0, DTYPES["float16"]))
    other = "A" if side == "B" else "B"
    text = f"every value of {side} fits in {bits} mantissa bits"
    if rounded(floor):
        return Hint("lower-precision", f"{side} is {other} rounded to {name}", f"{text} and is next to that of {other}")
    return Hint("lower-precision", f"{side} was computed or rounded in {name}", f"{text}, and those of {other} do not")


def _fits(values: Array, bits: int) -> Array:
    spare = (1 << (np.finfo(values.dtype).nmant - bits)) - 1
    return np.asarray((values.view(f"i{values.itemsize}") & spare == 0) | np.isnan(values))


def scaled_or_offset(evidence: Evidence) -> Hint | None:
    dtype, result = evidence.dtype, evidence.result
    if dtype.kind in ("complex", "bool") or result.no_distance:
        return None
    if dtype.inexact and (result.max_scale_ulp or 0) <= 4 * noise_limit(dtype):
        return None
    a, b = evidence.a.astype(np.float64), evidence.b.astype(np.float64)
    if distinct(a) < ENOUGH // 2:
        return None
    epsilon, floor = (2.0**-dtype.mantissa_bits, spacing(0, dtype)) if dtype.inexact else (2.0**-52, 0.0)
    # The largest element gives the most precise factor, and the smallest the most precise offset.
    top, bottom = np.nan_to_num(np.abs(a)).argmax(), np.nan_to_num(np.abs(a), nan=math.inf).argmin()
    factor, offset = float(b[top] / a[top]), float(b[bottom] - a[bottom])

    def follows(factor: float, offset: float, slack: float) -> bool:
        def test(a: Array, b: Array) -> Array:
            a, b = a.astype(np.float64), b.astype(np.float64)
            return ~(np.abs(a * factor + offset - b) > 2 * epsilon * (np.abs(b) + slack) + floor) | np.isinf(a)

        return math.isfinite(factor + offset) and evidence.everywhere(test)

    scaled, shifted = follows(factor, 0, 0), follows(1, offset, abs(b[bottom]))
    digits = min(7, max(3, int(-math.log10(epsilon))))
    text = f"it holds, to within rounding, for all {result.elements:,} elements"
    if scaled and factor and not shifted:
        return Hint("constant-scale", "a constant scale", f"B = A * {factor:.{digits}g}; {text}")
    if shifted and not scaled:
        sign = "-" if offset < 0 else "+"
        return Hint("constant-offset", "a constant offset", f"B = A {sign} {abs(offset):.{digits - 1}g}; {text}")
    return None
