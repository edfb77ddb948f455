"""How far apart two outputs are, how far apart their shadows are, and how much of that float64's rounding explains."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from repro_audit.shadow.graph import FLOAT32_UNIT, FLOAT64_UNIT
from repro_audit.shadow.outputs import Output
from repro_audit.shadow.python_numbers import UNKNOWN
from repro_audit.shadow.rms import Values
from repro_audit.shadow.small_elements import ElementGaps, element_gaps
from repro_audit.storage.tensor import Array

# Shadows this close agree, whatever the program. A rewrite of a transformer moves them by 1e-16 to 1e-14.
AGREEMENT = 1e-11
# A shadow's rounding error is about the program's own, scaled by the ratio of their precisions. This is the margin.
MARGIN = 64
# The same for an exporter's float32 constants, which err as much as the program's own float32 ops do.
CONSTANTS_MARGIN = 4
# Where a shadow's own noise would be larger than this, it says nothing.
_USELESS = 1e-2


class Accuracy(NamedTuple):
    """One side's distance from its shadow."""

    # Relative RMS. It is infinite if the program has a NaN or an Inf that the shadow has not.
    error: float
    # The same over the elements that are finite, in the measure in which shadows are runs.
    finite_error: float
    unit: float

    @property
    def noise(self) -> float:
        """What float64's rounding may do to the shadow. The error of a float64 program is that noise itself."""
        return MARGIN * self.finite_error * (1.0 if self.unit <= FLOAT64_UNIT else FLOAT64_UNIT / FLOAT32_UNIT)

    @property
    def constants_noise(self) -> float:
        """What rounding the constants and the weights to float32 may do to the shadow."""
        scaled = self.finite_error * FLOAT32_UNIT / self.unit if self.unit >= FLOAT32_UNIT else 0.0
        return CONSTANTS_MARGIN * max(scaled, FLOAT32_UNIT)


class OutputGap(Struct, kw_only=True):
    name: str
    size: int
    is_float: bool
    same_bits: bool
    # None where it cannot be measured: the shapes differ, or a side has no values or no shadow.
    gap: float | None = None
    shadow_gap: float | None = None
    # The shadows' gap in the measure of `compressed`.
    distance: float = 0.0
    # What `distance` is too coarse to show.
    elements: ElementGaps = ElementGaps()
    a: Accuracy | None = None
    b: Accuracy | None = None
    same_shape: bool = True
    # It is a Python number, whose shadow was looked up by its value.
    from_python: bool = False
    # The two values, if it has one element.
    values: tuple[float, float] | None = None
    # For a series of Python numbers: the step, the gap and the shadows' gap of each.
    points: list[tuple[int, float, float]] = []
    nodes: tuple[list[int], list[int]] = ([], [])

    @property
    def shadowed(self) -> bool:
        return self.shadow_gap is not None

    @property
    def parted(self) -> bool:
        return self.distance > AGREEMENT or bool(self.elements.beyond_noise)

    @property
    def beyond_noise(self) -> bool:
        noise = self.a.noise + self.b.noise if self.a and self.b and self.is_float else 0.0
        return self.parted and (self.distance > noise or noise > _USELESS or bool(self.elements.beyond_noise))

    @property
    def constants_noise(self) -> float:
        return self.a.constants_noise + self.b.constants_noise if self.a and self.b and self.is_float else 0.0

    @property
    def beyond_constants(self) -> bool:
        unexplained = self.distance > self.constants_noise or bool(self.elements.beyond_constants)
        return self.beyond_noise and (unexplained or self.constants_noise > _USELESS)


def only_in_small_elements(gaps: list[OutputGap]) -> bool:
    return any(gap.parted for gap in gaps) and all(gap.distance <= AGREEMENT for gap in gaps)


def measure(a: Output, b: Output) -> OutputGap:
    same_shape = a.shape == b.shape
    found = OutputGap(
        name=a.name,
        size=0 if a.actual is None else a.actual.size,
        is_float=a.is_float or b.is_float,
        same_bits=same_shape and a.digest == b.digest,
        same_shape=same_shape,
        nodes=(a.nodes, b.nodes),
        from_python=bool(a.candidates or b.candidates),
    )
    if not same_shape or a.actual is None or b.actual is None or a.actual.size != b.actual.size:
        return found
    found.values = (a.actual.item(), b.actual.item()) if a.actual.size == 1 else None
    actual_a, actual_b = Values(a.actual), Values(b.actual)
    found.gap = actual_a.relative_gap(actual_b)
    if a.shadow is None or b.shadow is None:
        return found
    first, second = _closest(a, b)
    # A number that came from no tensor has no shadow. If the sides have the same, that is all there is to know.
    unknown = _unknown(a) | _unknown(b)
    if (found.same_bits and found.from_python) or (unknown.any() and (unknown & (a.actual != b.actual)).any()):
        found.nodes = [], []
        return found
    second = np.where(unknown, first, second) if unknown.any() else second
    shadow_a, shadow_b = Values(first), Values(second)
    scale = scale_of(actual_a, shadow_a, shadow_b) or scale_of(actual_b, shadow_b)
    found.shadow_gap = shadow_a.relative_gap(shadow_b, actual_a.finite_rms)
    found.distance = shadow_a.compressed_distance(shadow_b) / scale if scale else 0.0
    if not found.is_float:
        found.distance = float(not np.array_equal(first, second))
    if a.is_series or b.is_series:
        gaps = (
            np.nan_to_num(np.abs(x - y) / np.abs(x), posinf=np.inf).tolist()
            for x, y in ((np.asarray(a.actual, np.float64), b.actual), (first, second))
        )
        found.points = list(zip(range(len(first)), *gaps, strict=True))
    found.a, found.b = accuracy_of(a, actual_a, shadow_a, scale), accuracy_of(b, actual_b, shadow_b, scale)
    # Shadows that are equal have no elements apart.
    if found.is_float and not (found.from_python or found.beyond_constants) and shadow_a.distance(shadow_b):
        found.elements = element_gaps(a, b)
    return found


def unseen_text(gap: OutputGap) -> str:
    return f"{gap.name} differs, and has {'no shadow' if gap.same_shape else 'another shape'}"


def _unknown(output: Output) -> Array:
    return np.array([each[0].node == UNKNOWN for each in output.candidates] if output.candidates else False)


def scale_of(actual: Values, shadow: Values, other: Values | None = None) -> float:
    """The size of the values. A gradient that should be zero has a shadow of 1e-17, so the program's own counts too."""
    size = shadow.compressed_rms if other is None else shadow.compressed_rms_beside(other)
    return max(size, min(actual.finite_rms, 1.0))


def accuracy_of(output: Output, actual: Values, shadow: Values, scale: float) -> Accuracy:
    """`actual` and `shadow` are the output's own, with what has been measured of them."""
    if output.candidates:
        assert output.shadow is not None
        # A printed number has lost digits, which is no error of the arithmetic.
        actual, shadow = Values(np.array([each[0].actual for each in output.candidates])), Values(output.shadow)
    distance = shadow.compressed_distance(actual, only_finite=True)
    return Accuracy(shadow.relative_gap(actual, actual.finite_rms), distance / scale if scale else 0.0, output.unit)


def _closest(a: Output, b: Output) -> tuple[Array, Array]:
    """Where a Python number may be one of several, the two that agree are the ones: no others would, to 11 digits."""
    assert a.shadow is not None and b.shadow is not None
    if not (a.candidates or b.candidates):
        return a.shadow, b.shadow
    options = (
        [[x.shadow for x in each] for each in side.candidates] if side.candidates else shadow[:, None].tolist()
        for side, shadow in ((a, a.shadow), (b, b.shadow))
    )
    pairs = [
        min(((x, y) for x in xs for y in ys), key=lambda pair: abs(pair[0] - pair[1]))
        for xs, ys in zip(*options, strict=True)
    ]
    first, second = np.array(pairs, np.float64).T
    return first, second
