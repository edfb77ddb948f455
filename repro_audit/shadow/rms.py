"""Sizes of and distances between flat arrays, as root mean squares. A large array is never copied whole."""

import functools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from repro_audit.storage.tensor import Array

# Above this, values are compared by their logarithm, so that a mask of -1e9 cannot drown the values beside it.
_LINEAR = 1e3
_MASK = 1e30
# A score this low may be a mask too.
_MASKED = -1e4
# What programs mask with: 1e30, the largest bfloat16 or float32, two of those added up, and the largest float64.
_MASKS = (_MASK, 3.3895314e38, 3.4028235e38, 6.7790628e38, 6.805647e38, float(np.finfo(np.float64).max))
# A few float64 arrays of this many elements stay in the cache.
_BLOCK = 1 << 15


class Values:
    """An array that remembers its measures, since several figures are made from the same ones."""

    def __init__(self, array: Array) -> None:
        self.array = array.reshape(-1)
        self._distances: dict[int, tuple[Array, float]] = {}

    def blocks(self) -> Iterator[Array]:
        return (self.array[span].astype(np.float64, copy=False) for span in spans(self.array.size))

    @functools.cached_property
    def _sizes(self) -> tuple[float, float]:
        peaks, total = [], _Rms()
        for span in spans(self.array.size):
            peaks.append(peak_of(self.array[span]))
            total.add(self.array[span].astype(np.float64, copy=False))
        return peak_of(np.array(peaks)), total.value

    @property
    def peak(self) -> float:
        return self._sizes[0]

    @property
    def rms(self) -> float:
        return self._sizes[1]

    @functools.cached_property
    def finite_rms(self) -> float:
        return self.rms if self.peak < _MASK else _rms_of(x[np.abs(x) < _MASK] for x in self.blocks())

    @functools.cached_property
    def compressed_rms(self) -> float:
        return self.rms if self.peak <= _LINEAR else _rms_of(map(compressed, self.blocks()))

    def compressed_rms_beside(self, other: Values) -> float:
        """Without the masks that both arrays have, which would make any difference in the rest look small."""
        if self.peak < -_MASKED:
            return self.compressed_rms
        pairs = self._beside(other)
        return _rms_of(compressed(x[~(_is_mask(x) & (compressed(x) == compressed(y)))]) for x, y in pairs)

    def distance(self, other: Values) -> float:
        if id(other.array) not in self._distances:
            # The array is kept, so that no other can get its id.
            self._distances[id(other.array)] = other.array, _rms_of(x - y for x, y in self._beside(other))
        return self._distances[id(other.array)][1]

    def compressed_distance(self, other: Values, only_finite: bool = False) -> float:
        if self.peak <= _LINEAR and other.peak <= _LINEAR:
            return self.distance(other)
        pairs = self._beside(other)
        if only_finite and not math.isfinite(self.peak + other.peak):
            pairs = ((x[kept], y[kept]) for x, y in pairs for kept in [np.isfinite(x) & np.isfinite(y)])
        return _rms_of(compressed(x) - compressed(y) for x, y in pairs)

    def relative_gap(self, other: Values, scale: float = 0.0) -> float:
        """The RMS of the difference, relative to its own. A NaN or an Inf on one side only makes it infinite."""
        if self.peak < _MASK and other.peak < _MASK:
            return _relative(self.distance(other), self.rms, other.rms, scale)
        # The rounding of a few huge values would drown the others, so each group has its own distance and sizes.
        rest, huge = ([_Rms() for _ in range(3)] for _ in range(2))
        huge_on_one_side = False
        for x, y in self._beside(other):
            small_x, small_y = np.abs(x) < _MASK, np.abs(y) < _MASK
            huge_on_one_side |= not np.array_equal(small_x, small_y)
            at = np.flatnonzero(~(is_rest := small_x | small_y))
            for totals, kept in ((rest, is_rest), (huge, at[compressed(x[at]) != compressed(y[at])])):
                first, second = x[kept], y[kept]
                for total, values in zip(totals, (first - second, first, second), strict=True):
                    total.add(values)
        gap = _relative(rest[0].value, rest[1].value, rest[2].value, scale)
        gap = np.inf if huge_on_one_side and not gap < 1 else gap
        return max(gap, _relative(huge[0].value, huge[1].value, huge[2].value, 0.0))

    def _beside(self, other: Values) -> Iterator[tuple[Array, Array]]:
        return zip(self.blocks(), other.blocks(), strict=True)


class _Rms:
    """Of all the blocks that were added."""

    def __init__(self) -> None:
        self._parts: list[float] = []
        self._sizes: list[int] = []

    def add(self, block: Array) -> None:
        self._parts.append(_rms(block))
        self._sizes.append(block.size)

    @property
    def value(self) -> float:
        if len(self._parts) == 1:
            return self._parts[0]
        total = sum(self._sizes) or 1
        parts = [part * math.sqrt(size / total) for part, size in zip(self._parts, self._sizes, strict=True)]
        return math.nan if any(map(math.isnan, parts)) else math.hypot(*parts)


def spans(size: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, size, _BLOCK))


def compressed(values: Array) -> Array:
    """Finite float64 values, in which the sides' shadows are compared."""
    values = values.astype(np.float64, copy=False)
    if peak_of(values) <= _LINEAR:
        return values
    size = np.abs(values)
    # One mask is as good as another. Any other large value is a result, such as a mass in kilograms.
    if (huge := np.flatnonzero(size > _MASK)).size:
        sizes = np.minimum(size[huge], _MASKS[-1])
        size[huge[functools.reduce(np.logical_or, (np.abs(sizes / mask - 1) < 1e-7 for mask in _MASKS))]] = _MASK
    large = _LINEAR * (1 + np.log(np.maximum(size, _LINEAR) / _LINEAR))
    return np.nan_to_num(np.where(size <= _LINEAR, values, np.copysign(large, values)), nan=100 * _LINEAR)


def peak_of(values: Array) -> float:
    """The largest magnitude, or NaN if there is a NaN."""
    return abs(float(np.maximum(float(values.max(initial=0)), -float(values.min(initial=0)))))


def _is_mask(values: Array) -> Array:
    is_mask: Array = ~((values > _MASKED) & (values < _MASK))
    return is_mask


def _rms_of(blocks: Iterable[Array]) -> float:
    total = _Rms()
    for block in blocks:
        total.add(block)
    return total.value


def _rms(block: Array) -> float:
    # Scaling is needed only where the squares overflow or underflow.
    if 1e-200 < (total := float(np.einsum("i,i", block, block))) < np.inf:
        return math.sqrt(total / block.size)
    peak = peak_of(block)
    return peak * float(np.sqrt(np.mean(np.square(block / peak)))) if 0 < peak < np.inf else peak


def _relative(distance: float, size: float, other_size: float, scale: float) -> float:
    return distance and (distance / (max(size, scale) or other_size) if distance < np.inf else np.inf)
