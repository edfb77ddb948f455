"""Sums, means, running sums and scattered sums, each rounded once.

A float64 sum of n terms is within n * 2^-53 * sum(|terms|) of the truth in any order, which decides most results. The
rest are summed exactly. Adding and then subtracting a large power of two splits each term into a multiple of one
quantum and a remainder. With three decimal digits, and 1000 as that constant:

    terms        12.3     0.456    -7.89
    multiples    10       0        -10       these add without error, in any order
    remainders   2.3      0.456    2.11      these are split in turn, until nothing is left

Each round gives one exact partial sum, and `round_parts` rounds their total.
"""

import math
from collections.abc import Callable, Sequence

from repro_audit.arithmetic.exact import NoExactForm
from repro_audit.arithmetic.exact.arrays import Array, Arrays
from repro_audit.arithmetic.exact.rounding import UNIT, narrow, round_parts, round_within

# Beyond this, the constant that splits the terms would overflow.
_LARGEST_TERM = 2.0**960


def total(xp: Arrays, x: Array, axes: Sequence[int], dtype: str, divisor: int = 1) -> Array:
    """The sum over `axes`, which are kept with length 1, divided by `divisor`."""
    axes = sorted(axis % x.ndim for axis in axes)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if dtype == "float64" and divisor != 1:
        return xp.divide(total(xp, x, axes, dtype), divisor)
    if 0 in x.shape:
        result = xp.empty(shape, dtype, x)
        result[...] = 0.0 if divisor else math.nan
        return result
    # The axes that are kept come first, behind one of length 1, so that there always is one.
    lanes = xp.permute(x, kept + axes)[None] if axes else x[None, ..., None]
    return _total_of_lanes(xp, lanes, 1 + len(kept), dtype, divisor).reshape(shape)


def mean(xp: Arrays, x: Array, axes: Sequence[int], dtype: str) -> Array:
    return total(xp, x, axes, dtype, math.prod(x.shape[axis] for axis in axes))


def running_total(xp: Arrays, x: Array, axis: int, dtype: str) -> Array:
    return sum_exactly(xp, xp.packed(x, "float64"), x.shape[axis], lambda terms: terms.cumsum(axis), dtype)


def scattered_total(xp: Arrays, count: int, index: Array, rows: Array, dtype: str) -> Array:
    """`count` rows, each the sum of those of `rows` that `index` sends to it."""
    return sum_exactly(xp, xp.packed(rows, "float64"), len(rows), lambda terms: xp.add_rows(count, index, terms), dtype)


def sum_rows(xp: Arrays, terms: Array, dtype: str) -> Array:
    """The sum of each row of finite float64 terms. One split decides nearly all that are not ties or zeros."""
    count = terms.shape[1]
    splitter = _splitter(xp.largest(terms), count)
    multiples = terms + splitter
    multiples -= splitter
    estimate = multiples.sum(1)
    multiples -= terms
    estimate -= multiples.sum(1)
    error = abs(estimate) * (4 * UNIT) + splitter * (2 * (count * UNIT) ** 2)
    result, unsure = round_within(xp, estimate, error, dtype)
    if len(unsure):
        result[unsure] = sum_exactly(xp, terms[unsure], count, lambda rows: rows.sum(1), dtype)
    return result


def sum_exactly(
    xp: Arrays, terms: Array, count: int, add: Callable[[Array], Array], dtype: str, divisor: int = 1
) -> Array:
    """What `add` would give without rounding errors, rounded once. It adds up to `count` terms for each result.

    `terms` is float64, and is overwritten.
    """
    largest = 0.0 if 0 in terms.shape else xp.largest(terms)
    if not math.isfinite(largest):
        # Infinities and NaNs give the same sum in any order.
        finite = xp.lib.isfinite(terms)
        special = add(xp.lib.where(finite, 0.0, terms))
        result = sum_exactly(xp, xp.lib.where(finite, terms, 0.0), count, add, dtype, divisor)
        return xp.lib.where(special == 0, result, xp.cast(special, dtype))
    if largest >= _LARGEST_TERM:
        raise NoExactForm("a float64 sum takes terms below 2^960")
    parts = []
    while largest:
        splitter = _splitter(largest, count)
        multiples = terms + splitter
        multiples -= splitter
        terms -= multiples
        parts.append(add(multiples))
        largest = xp.largest(terms)
    return round_parts(xp, parts or [add(terms)], dtype, divisor)


def unravel(index: Array, shape: Sequence[int]) -> tuple[Array, ...]:
    coordinates = []
    for size in reversed(shape[1:]):
        coordinates.append(index % size)
        index = index // size
    return index, *reversed(coordinates)


def _splitter(largest: float, count: int) -> float:
    """A power of two above any sum of `count` terms. Multiples of 2^-53 of it add without error up to it."""
    return math.ldexp(1.0, math.frexp(largest)[1] + count.bit_length())


def _total_of_lanes(xp: Arrays, lanes: Array, kept: int, dtype: str, divisor: int) -> Array:
    """Flat sums over all axes but the first `kept`."""
    shape, size = lanes.shape[:kept], math.prod(lanes.shape)
    count = size // math.prod(shape)
    if size > 2 * xp.block(lanes) and size > count:
        axis = next(axis for axis, length in enumerate(shape) if length > 1)
        step = max(1, xp.block(lanes) * shape[axis] // size)
        pieces = (lanes[(slice(None),) * axis + (slice(at, at + step),)] for at in range(0, shape[axis], step))
        return xp.lib.concatenate([_total_of_lanes(xp, piece, kept, dtype, divisor) for piece in pieces])

    def exactly(chosen: Array) -> Array:
        rows = xp.packed(chosen, "float64").reshape(-1, count)
        return sum_exactly(xp, rows, count, lambda terms: terms.sum(1), dtype, divisor)

    if "float64" in (dtype, xp.dtype(lanes)):
        return exactly(lanes)
    axes = tuple(range(kept, lanes.ndim))
    terms = xp.cast(lanes, "float64")
    estimate = terms.sum(axes)
    if count == 1 and divisor == 1:
        return narrow(xp, estimate + 0.0, dtype).reshape(-1)
    error = xp.lib.abs(terms, out=terms).sum(axes)
    # The margin covers the errors of `error` itself, of the scaling, and of forming the interval.
    error *= (count + 4) * UNIT * 1.01 / divisor
    if divisor != 1:
        estimate *= 1 / divisor
    if not math.isfinite(xp.largest(error)):
        error[~xp.lib.isfinite(error)] = 0.0
    result, unsure = round_within(xp, estimate, error, dtype)
    if 2 * len(unsure) > len(result):
        return exactly(lanes)
    if len(unsure):
        result[unsure] = exactly(lanes[unravel(unsure, shape)])
    return result
