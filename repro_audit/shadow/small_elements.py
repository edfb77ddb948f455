"""Finds a fault in elements that are too small to move an output's RMS, such as the tail of a softmax.

Each element is judged against its own size and its own rounding error. Two captures are compared element by element.
A baseline has no room for that, so it keeps two sums for each band of magnitudes:

    2^-48        2^-32        2^-16          1        centres of the bands
      |------------|---x--------|------------|        x = 2^-28 counts 3/4 towards 2^-32, and 1/4 towards 2^-16

An element's share moves by the same amount for the same relative change, whatever its size, and it never jumps from one
band to the next. Elements that are only noise widen the allowance of their own bands and of no other.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from repro_audit.shadow.graph import FLOAT32_UNIT
from repro_audit.shadow.outputs import Output
from repro_audit.shadow.rms import Values, spans
from repro_audit.storage.tensor import Array

_BAND_BITS = 16
# No band lies wholly below float32's smallest number, unless the program itself is in float64.
_LOWEST_NARROW_BAND, _LOWEST_BAND = -9, -68
# A shadow may be off by this many times the program's own error. That is far more than is usual, since the error of one
# element may be small by luck. Where the program computes in float64, the shadow's rounding may be all of that error.
_NARROW_MARGIN, _FLOAT64_MARGIN = 1e-4, 256
_RELATIVE_FLOOR = 1e-9
# The same where constants were rounded to float32, and so move a shadow as much as the program's own rounding does.
_CONSTANTS_MARGIN, _CONSTANTS_FLOOR = 256, 1e-5
# A result of exactly zero whose shadow is this far below the output's RMS may be noise that cancelled by luck.
_CANCELLED = 2.0**-20
_DEVIATIONS = 6
_MASK = 1e30


class Band(NamedTuple):
    # Its centre is 2 to the power of 16 times this.
    number: int
    # The elements' signed shares in it, summed with two sets of random weights.
    first: float
    second: float
    # How far rounding may have moved each sum, as a standard deviation.
    noise: float


class ElementGaps(NamedTuple):
    """The largest relative distance between two shadows' elements that rounding does not explain, or 0."""

    beyond_noise: float = 0.0
    beyond_constants: float = 0.0


def element_gaps(a: Output, b: Output) -> ElementGaps:
    assert a.shadow is not None and b.shadow is not None
    blocks = ((span.start, a.shadow[span], b.shadow[span]) for span in spans(a.shadow.size or 1))
    at = np.concatenate([start + np.flatnonzero(np.abs(x - y) > _RELATIVE_FLOOR * np.abs(x)) for start, x, y in blocks])
    at = at[np.maximum(np.abs(a.shadow[at]), np.abs(b.shadow[at])) < _MASK]
    if not at.size:
        return ElementGaps()
    x, y = a.shadow[at], b.shadow[at]
    distance, size = np.abs(x - y), np.maximum(np.abs(x), np.abs(y))
    octaves = (np.frexp(size)[1] + 1100) // 8

    def largest(floor: float, allowed: Array) -> float:
        """A few of many elements of one magnitude may be beyond their allowance by luck, but not a quarter of them."""
        moved = distance > floor * size
        apart = moved & (distance > allowed)
        is_real = 4 * np.bincount(octaves, apart) > np.bincount(octaves, moved)
        return float((distance / size)[apart & is_real[octaves]].max(initial=0))

    noise = sum(_allowance(side, at, _margin(side)) for side in (a, b))
    constants = sum(_allowance(side, at, _constants_margin(side)) for side in (a, b))
    beyond_noise = largest(_RELATIVE_FLOOR, np.asarray(noise))
    return ElementGaps(beyond_noise, beyond_noise and largest(_CONSTANTS_FLOOR, np.asarray(constants)))


def bands_of(output: Output, scale: float, weights: Iterator[tuple[slice, Array]]) -> list[Band]:
    """Those that are centred at `scale` or below. `weights` gives each block of elements a column for each sum."""
    assert output.actual is not None and output.shadow is not None
    count = 1 - 2 * _LOWEST_BAND
    sums, cancelled = np.zeros((3, count)), _CANCELLED * Values(output.actual).finite_rms
    for block, weight in weights:
        size = np.abs(output.shadow[block])
        kept = np.flatnonzero((size > 0) & (size < min(scale * 2.0**_BAND_BITS, _MASK)))
        size, at = size[kept], kept + block.start
        doubt = np.minimum(_RELATIVE_FLOOR + _allowance(output, at, _margin(output), cancelled) / size, 1)
        # A small relative change moves a share by a small part of a band, and a large one may take all of it.
        noise = np.maximum(doubt / (_BAND_BITS * math.log(2)), doubt**2) ** 2
        upper_share, lower = np.modf(np.log2(size) / _BAND_BITS - _LOWEST_BAND)
        signed = weight[kept, :2].T * np.sign(output.shadow[at])
        for band, share in ((lower.astype(np.intp), 1 - upper_share), (lower.astype(np.intp) + 1, upper_share)):
            sums += [np.bincount(band, each, count) for each in (*(signed * share), noise)]
    return [
        Band(number, round(first, 12), round(second, 12), float(f"{math.sqrt(variance):.2g}"))
        for number, (first, second, variance) in enumerate(sums.T.tolist(), _LOWEST_BAND)
        if variance and _is_kept(number, scale, output.unit)
    ]


def bands_differ(a: list[Band], b: list[Band], scale: float, unit: float) -> bool:
    """`scale` is the smaller of the sides' scales, and `unit` the coarser of their roundings."""
    in_a, in_b = ({band.number: band for band in side if _is_kept(band.number, scale, unit)} for side in (a, b))
    empty = Band(0, 0.0, 0.0, 0.0)
    pairs = ((in_a.get(number, empty), in_b.get(number, empty)) for number in in_a.keys() | in_b.keys())
    return any(
        max(abs(x.first - y.first), abs(x.second - y.second)) > _DEVIATIONS * (x.noise + y.noise) for x, y in pairs
    )


def _is_kept(band: int, scale: float, unit: float) -> bool:
    return band * _BAND_BITS <= math.log2(scale) and (band >= _LOWEST_NARROW_BAND or unit < FLOAT32_UNIT)


def _margin(output: Output) -> float:
    if not output.through_float64:
        return _NARROW_MARGIN
    # The margin is for luck, which the rounding of a 16-bit format leaves no room for.
    return _FLOAT64_MARGIN if output.unit <= FLOAT32_UNIT else 2


def _constants_margin(output: Output) -> float:
    return max(_CONSTANTS_MARGIN * min(FLOAT32_UNIT / output.unit, 1), _margin(output))


def _allowance(output: Output, at: Array, margin: float, cancelled: float | None = None) -> Array:
    """How far rounding may have moved these elements of the shadow."""
    assert output.actual is not None and output.shadow is not None
    actual, shadow = output.actual[at], output.shadow[at]
    cancelled = _CANCELLED * Values(output.actual).finite_rms if cancelled is None else cancelled
    has_no_digits = (actual == 0) & (np.abs(shadow) < (cancelled or np.inf))
    allowance: Array = np.nan_to_num(np.abs(actual - shadow)) * np.where(has_no_digits, max(margin, 2), margin)
    return allowance
