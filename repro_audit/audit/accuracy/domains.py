"""Which inputs to try: all the values of a format, or a sample that reaches every binade."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from repro_audit.errors import AuditError
from repro_audit.floats.convert import decode, encode
from repro_audit.floats.formats import DType
from repro_audit.storage.tensor import Array
from repro_audit.suite.inputs import draw_integers

Bounds = tuple[float, float]

MOST_INPUTS = 2**32
# Most of a format's values are huge or tiny, and most functions are at their worst in between.
_MIDDLE = 2.0**-10, 2.0**10
_LANDMARKS = (0, 0.5, 1, 1.5, 2, 3, 4, 10, math.pi / 2, math.pi, math.inf, math.nan)


class Domain(NamedTuple):
    size: int
    exhaustive: bool
    # Inputs [start, stop), as one storage array per operand.
    read: Callable[[int, int], list[Array]]


class _Values:
    """A format's values within bounds, as runs of consecutive bit patterns. With no bounds, NaNs are among them."""

    def __init__(self, dtype: DType, bounds: Bounds | None) -> None:
        self.dtype = dtype
        self.bits = np.dtype(f"u{dtype.itemsize}")
        sign = 1 << (8 * dtype.itemsize - 1)
        self.runs = [range(sign), range(sign, 2 * sign)] if bounds is None else _runs(dtype, bounds)
        self.size = sum(run.stop - run.start for run in self.runs)

    def read(self, start: int, stop: int) -> Array:
        parts = []
        for run in self.runs:
            if part := run[max(start, 0) : max(stop, 0)]:
                parts.append(np.arange(len(part), dtype=self.bits))
                parts[-1] += self.bits.type(part.start)
            start, stop = start - (run.stop - run.start), stop - (run.stop - run.start)
        return (parts[0] if len(parts) == 1 else np.concatenate(parts)).view(self.dtype.storage)

    def draw(self, name: str, count: int) -> Array:
        """About `count` bit patterns, one from each of as many equal stretches."""
        parts = [np.empty(0, self.bits)]
        for run in self.runs:
            length = run.stop - run.start
            step = max(1, min(length, self.size // max(count, 1)))
            offsets = draw_integers(f"{name}{run.start}", length // step, 0, step).view(np.uint64)
            offsets += np.arange(offsets.size, dtype=np.uint64) * np.uint64(step) + np.uint64(run.start)
            parts.append(offsets.astype(self.bits))
        return np.concatenate(parts)

    def holds(self, bits: Array) -> Array:
        inside = [(bits >= self.bits.type(run[0])) & (bits <= self.bits.type(run[-1])) for run in self.runs]
        return np.asarray(np.logical_or.reduce(inside))


def domain_of(dtype: DType, arity: int, bounds: Bounds | None, exhaustive: bool, samples: int | None) -> Domain:
    """A domain no larger than the sample would be is tried whole."""
    values = _Values(dtype, bounds)
    if bounds and not values.size:
        raise AuditError(f"--range {bounds[0]!r} {bounds[1]!r} holds no {dtype.name} value. Give LO first, then HI.")
    # MPFR is the only reference for float64, and is a few hundred times slower than a wider format.
    count, total = samples or (1 << 14 if dtype.itemsize == 8 else 1 << 20), values.size**arity
    if exhaustive and total > MOST_INPUTS:
        raise AuditError(
            f"--exhaustive would try {total:.3g} {dtype.name} {'inputs' if arity == 1 else 'pairs'}, and the limit is "
            "2^32.\nNarrow it with --range LO HI, or leave it out to sample them."
        )
    if exhaustive or total <= count:
        if arity == 1:
            return Domain(total, True, lambda start, stop: [values.read(start, stop)])
        each = _quiet(values.read(0, values.size), dtype)
        return Domain(total, True, lambda start, stop: [each[i] for i in np.divmod(np.arange(start, stop), each.size)])
    columns = [column.view(dtype.storage) for column in _sample(values, arity, bounds, count)]
    if arity > 1:
        columns = [_quiet(column, dtype) for column in columns]
    return Domain(columns[0].size, False, lambda start, stop: [column[start:stop] for column in columns])


def _quiet(array: Array, dtype: DType) -> Array:
    """Without signalling NaNs, for which IEEE 754 does not fix pow(1, NaN) and pow(NaN, 0)."""
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(decode(array, dtype)), encode(np.array(math.nan), dtype), array)


def _sample(values: _Values, arity: int, bounds: Bounds | None, count: int) -> list[Array]:
    edges = _edges(values)
    first = _distinct(np.concatenate([edges, _binade_ends(values), _spread(values, bounds, "first", count)]))
    if arity == 1:
        return [first]
    first = np.resize(first, max(first.size, count))
    second = _spread(values, bounds, "second", count)
    second = second[draw_integers("pairs", first.size, 0, second.size)]
    first, second = np.append(first, edges.repeat(edges.size)), np.append(second, np.tile(edges, edges.size))
    order = np.argsort(first, kind="stable")
    return [first[order], second[order]]


def _distinct(bits: Array) -> Array:
    # np.unique hashes first in NumPy 2.3 and later, which takes fifty times as long.
    bits.sort()
    return np.asarray(bits[np.append(True, bits[1:] != bits[:-1])])


def _spread(values: _Values, bounds: Bounds | None, name: str, count: int) -> Array:
    low, high = bounds or (-math.inf, math.inf)
    middles = (max(low, _MIDDLE[0]), min(high, _MIDDLE[1])), (max(low, -_MIDDLE[1]), min(high, -_MIDDLE[0]))
    parts = [part for middle in middles if (part := _Values(values.dtype, middle)).size]
    share = count // 2 // len(parts) if parts else 0
    drawn = [part.draw(f"{name} middle", share) for part in parts]
    return np.concatenate([values.draw(name, count - share * len(parts)), *drawn])


def _edges(values: _Values) -> Array:
    """Special values, the ends of the format and of the range, and the neighbours of each."""
    dtype = values.dtype
    landmarks = encode(np.array([*_LANDMARKS, *(-float(value) for value in _LANDMARKS)]), dtype).view(values.bits)
    normal, sign = 1 << dtype.mantissa_bits, 1 << (8 * dtype.itemsize - 1)
    ends = [normal, sign + normal, *(end for run in values.runs for end in (run[0], run[-1]))]
    return _with_neighbours(np.append(landmarks, np.array(ends, values.bits)), values)


def _binade_ends(values: _Values) -> Array:
    width, mantissa = 8 * values.dtype.itemsize, values.dtype.mantissa_bits
    subnormal = [sign | 1 << bit for sign in (0, 1 << (width - 1)) for bit in range(mantissa)]
    return _with_neighbours(np.array([*range(0, 1 << width, 1 << mantissa), *subnormal], values.bits), values)


def _with_neighbours(bits: Array, values: _Values) -> Array:
    one = values.bits.type(1)
    near = _distinct(np.concatenate([bits - one, bits, bits + one]))
    return np.asarray(near[values.holds(near)])


def _runs(dtype: DType, bounds: Bounds) -> list[range]:
    low, high = bounds
    if dtype.itemsize == 1:
        each = decode(np.arange(256, dtype=np.uint8), dtype).astype(np.float64)
        return [range(code, code + 1) for code in np.flatnonzero((low <= each) & (each <= high)).tolist()]
    sign = 1 << (8 * dtype.itemsize - 1)
    runs = [_magnitudes(dtype, low, high, 0), _magnitudes(dtype, -high, -low, sign)]
    return [run for run in runs if run]


def _magnitudes(dtype: DType, low: float, high: float, sign: int) -> range:
    """The bit patterns of one sign whose magnitude is in [low, high]."""
    if high < 0 or high < low:
        return range(0)
    nearest = encode(np.abs([max(low, 0.0), high]), dtype)
    (first, last), (first_value, last_value) = (
        nearest.view(f"u{dtype.itemsize}").tolist(),
        decode(nearest, dtype).tolist(),
    )
    return range(sign + first + (first_value < low), sign + last - (last_value > high) + 1)
