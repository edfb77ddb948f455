"""Matrix products in which each element is the exact dot product, rounded once.

The product of two float32 values is exact in float64. So the library's float64 matmul errs only in its additions.
Whatever their order, the exact result lies within K * 2^-53 * norm(row) * norm(column) of the computed one, and an
element is decided if that whole range rounds alike.

A few undecided elements are summed exactly, one by one. Many, as sparse, whole-numbered or cancelling inputs give, are
settled by further matmuls: first for a tighter bound, and last of slices of the operands that are so short that their
products add without any error.
"""

import math
from collections.abc import Iterator

from repro_audit.arithmetic.exact import NoExactForm
from repro_audit.arithmetic.exact.arrays import Array, Arrays
from repro_audit.arithmetic.exact.rounding import UNIT, narrow, round_parts, round_within, undecided
from repro_audit.arithmetic.exact.sums import sum_rows, unravel

# Summing one element exactly costs about as much as this many elements of a float64 matmul.
_REDO_COST = 100
# Longer dot products are added up in runs, which shortens the longest chain of additions and so tightens the bound.
_RUN = 512
# With up to this many rows, a product is bound by memory and not by arithmetic.
_THIN = 16
# Operands of up to this many blocks are multiplied whole, since one large matmul is quicker than its tiles.
_WHOLE = 3
# Between these, no product of two float64 slices can underflow or overflow.
_FLOAT64_RANGE = 2.0**-400, 2.0**400


class Factor:
    """One operand, as [batch, rows, K]. Both operands have the axis that is summed over last."""

    def __init__(self, xp: Arrays, rows: Array) -> None:
        self._xp, self.rows, self.wide, self.finite = xp, rows, xp.cast(rows, "float64"), True
        if xp.dtype(rows) == "float32" and rows.shape[2] <= 1 << 15:
            # These take half the time, and are within 0.2% unless a square overflows or underflows.
            self.norms = xp.cast(xp.norms(rows), "float64")
            if xp.largest(self.norms + self.norms**-1) < 2.0**48:
                return
        self.norms = xp.norms(self.wide)
        # Only the norms of float64 operands can overflow.
        self.finite = math.isfinite(xp.largest(self.norms)) or math.isfinite(xp.largest(self.wide))

    def gather(self, batch: Array, row: Array) -> Array:
        return self._xp.take(self.rows[0], row, 0) if len(self.rows) == 1 else self.rows[batch, row]


def matmul(xp: Arrays, a: Array, b: Array, dtype: str) -> Array:
    """[batch, M, K] times [batch, K, N]. The operands have `dtype`, or a narrower one."""
    (batch, m, k), n = a.shape, b.shape[2]
    if not batch * m * n * k:
        result = xp.empty((batch, m, n), dtype, a)
        result[...] = 0.0
        return result
    b, block = b.swapaxes(1, 2), xp.block(a)
    is_thin = min(m, n) <= _THIN
    if batch * max(m * k, n * k, m * n) <= (block if is_thin else _WHOLE * block):
        return multiply(xp, Factor(xp, a), Factor(xp, b), dtype)
    if batch == 1 and is_thin and dtype != "float64" and (result := _thin(xp, a, b, dtype)) is not None:
        return result
    # The smaller operand is widened once and kept. The larger one passes by in tiles.
    result = xp.empty((batch, m, n), dtype, a)
    rows = max(block // k, 1 if is_thin else 512)
    small_step = min(m, n, rows, math.isqrt(block))
    large_step = min(rows, max(1, block // small_step))
    for some in spans(batch, block // max(m * k, n * k, m * n)):
        small, large = (a[some], b[some]) if m <= n else (b[some], a[some])
        kept = [(span, Factor(xp, small[:, span])) for span in spans(min(m, n), small_step)]
        for span in spans(max(m, n), large_step):
            passing = Factor(xp, large[:, span])
            for kept_span, kept_factor in kept:
                if m <= n:
                    result[some, kept_span, span] = multiply(xp, kept_factor, passing, dtype)
                else:
                    result[some, span, kept_span] = multiply(xp, passing, kept_factor, dtype)
    return result


def _thin(xp: Arrays, a: Array, b: Array, dtype: str) -> Array | None:
    """A few rows times a large matrix, as in decoding. None if that leaves more than a few elements undecided.

    The large operand is read once, in the order of its memory, and is widened in tiles that stay in the cache.
    """
    is_swapped = a.shape[1] > b.shape[1]
    small, large = (Factor(xp, b), a) if is_swapped else (Factor(xp, a), b)
    (n, k), size = large.shape[1:], xp.block(large) // 4
    if xp.is_row_major(large[0]):
        tiles, additions = [(rows, slice(None)) for rows in spans(n, size // k)], k
    else:
        length = max(size // n, min(k, 64))
        tiles = [(rows, run) for rows in spans(n, size // length) for run in spans(k, length)]
        additions = length + k // length + 1
    estimate, squares = (xp.empty((1, count, n), "float64", large) for count in (small.rows.shape[1], 1))
    estimate[...] = squares[...] = 0.0
    for rows, run in tiles:
        tile = xp.cast(large[0, rows, run], "float64")
        estimate[0, :, rows] += _product(small.wide[0, :, run], tile)
        squares[0, 0, rows] += xp.norms(tile)[:, 0] ** 2
    if not (small.finite and math.isfinite(xp.largest(squares))):
        return None
    result, unsure = _round_tile(xp, estimate, small.norms * _bound(additions), xp.function("sqrt", squares), dtype)
    if _is_many(unsure, result, k):
        return None
    for some in spans(len(unsure), xp.block(large) // k):
        _, row, column = unravel(unsure[some], estimate.shape)
        result[unsure[some]] = sum_rows(xp, small.wide[0, row] * xp.take(large[0], column, 0), dtype)
    result = result.reshape(estimate.shape)
    return xp.packed(result.swapaxes(1, 2), dtype) if is_swapped else result


def broadcast_matmul(xp: Arrays, a: Array, b: Array, dtype: str) -> Array:
    """`a @ b` by NumPy's rules for vectors and for stacks of matrices."""
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    stack = tuple(xp.lib.broadcast_shapes(left.shape[:-2], right.shape[:-2]))
    left, right = (
        xp.lib.broadcast_to(x, stack + x.shape[-2:]).reshape(math.prod(stack), *x.shape[-2:]) for x in (left, right)
    )
    return matmul(xp, left, right, dtype).reshape(stack + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ()))


def spans(length: int, step: int) -> Iterator[slice]:
    """Slices of about equal size, and of at most `step` elements, that cover `length`."""
    count = -(-length // max(step, 1))
    return (slice(length * i // count, length * (i + 1) // count) for i in range(count))


def multiply(xp: Arrays, left: Factor, right: Factor, dtype: str) -> Array:
    """[batch, left's rows, right's rows]. No axis may be empty."""
    depth = left.rows.shape[2]
    if not (left.finite and right.finite):
        return _with_infinities(xp, left.wide, right.wide, dtype)
    if dtype == "float64":
        rows, columns = (_slices(xp, _within_range(x.wide)) for x in (left, right))
        return round_parts(xp, [_product(x, y) for x in rows for y in columns], dtype)
    if depth == 1:
        return narrow(xp, left.wide * right.wide.swapaxes(1, 2) + 0.0, dtype)
    estimate, bound = _estimate(xp, left.wide, right.wide)
    result, unsure = _round_tile(xp, estimate, left.norms * bound, right.norms.swapaxes(1, 2), dtype)
    if _is_many(unsure, result, depth):
        result, unsure = _settle_many(xp, left, right, estimate, result, unsure, dtype)
    for some in spans(len(unsure), xp.block(result) // depth):
        result[unsure[some]] = _redo(xp, left, right, unravel(unsure[some], estimate.shape), dtype)
    return result.reshape(estimate.shape)


def _estimate(xp: Arrays, a: Array, b: Array) -> tuple[Array, float]:
    """The float64 product, and a bound on its error as a share of the sum of the terms' magnitudes."""
    (batch, m, k), n = a.shape, b.shape[1]
    if k <= 2 * _RUN:
        return _product(a, b), _bound(k)
    length = max(_RUN, math.isqrt(k))
    count = k // length
    estimate = _product(a[:, :, count * length :], b[:, :, count * length :])
    for some in spans(count, xp.block(a) // (batch * m * n)):
        cut = (x[:, :, some.start * length : some.stop * length].reshape(*x.shape[:2], -1, length) for x in (a, b))
        partial = _product(*(x.swapaxes(1, 2) for x in cut))
        estimate += partial[:, 0] if partial.shape[1] == 1 else partial.sum(1)
    return estimate, _bound(length + count)


def _round_tile(xp: Arrays, estimate: Array, by_row: Array, by_column: Array, dtype: str) -> tuple[Array, Array]:
    """As `round_within`, with an error of `by_row * by_column`. It takes a few rows at a time, to stay in the cache."""
    (batch, m, n), step = estimate.shape, xp.block(estimate) // 8
    high, low = (xp.empty(estimate.shape, dtype, estimate) for _ in range(2))
    down = by_row * -2.0
    for some in spans(batch, step // (m * n)):
        for rows in spans(m, step // n):
            end = xp.add_product(estimate[some, rows], by_row[some, rows], by_column[some])
            high[some, rows] = end if dtype == "float32" else narrow(xp, end, dtype)
            xp.add_product(end, down[some, rows], by_column[some], in_place=True)
            low[some, rows] = end if dtype == "float32" else narrow(xp, end, dtype)
    return high.reshape(-1), undecided(xp, low, high)


def _redo(xp: Arrays, left: Factor, right: Factor, where: tuple[Array, ...], dtype: str) -> Array:
    """Single elements of the product, exactly."""
    batch, row, column = where
    terms = xp.cast(left.gather(batch, row), "float64")
    terms *= right.gather(batch, column)
    count, depth = terms.shape
    if count * depth < 1 << 17:
        return sum_rows(xp, terms, dtype)
    # Adding in short runs takes one pass, and its bound is so much tighter that it decides most of them.
    length = math.isqrt(depth)
    whole = depth // length * length
    estimate = terms[:, :whole].reshape(count, -1, length).sum(2).sum(1) + terms[:, whole:].sum(1)
    error = left.norms[batch, row, 0] * right.norms[batch, column, 0] * _bound(2 * length + 3)
    result, unsure = round_within(xp, estimate, error, dtype)
    if len(unsure):
        result[unsure] = sum_rows(xp, terms[unsure], dtype)
    return result


def _is_many(unsure: Array, result: Array, depth: int) -> bool:
    """Whether more matmuls cost less than redoing the undecided elements one by one."""
    return len(unsure) * _REDO_COST > 2 * len(result) + 2000 and len(unsure) * depth > 1 << 15


def _product(a: Array, b: Array) -> Array:
    return a @ b.swapaxes(-1, -2)


def _bound(additions: int) -> float:
    """The margin covers the errors of the norms, and of forming the interval."""
    return (additions + 4) * UNIT * 1.01


def _settle_many(
    xp: Arrays, left: Factor, right: Factor, estimate: Array, result: Array, unsure: Array, dtype: str
) -> tuple[Array, Array]:
    """Flat results, and the few indices that are still undecided."""
    a, b = left.wide, right.wide
    bound = _bound(a.shape[2])
    (a_head, a_rest), (b_head, b_rest) = _split(xp, a), _split(xp, b)
    short = [not xp.largest(rest) for rest in (a_rest, b_rest)]
    if all(short):
        return round_parts(xp, [estimate], dtype).reshape(-1), unsure[:0]
    if not any(short):
        if 2 * len(xp.nonzero(estimate.reshape(-1)[unsure])) < len(unsure):
            # Most are zeros, as where no two nonzero elements meet. The magnitudes' own product bounds those by zero.
            error = _product(abs(a), abs(b)) * bound
        else:
            # The product of the heads has no error, and what remains is about 2^-21 of the whole.
            estimate = _product(a_head, b_head) + (_product(a_head, b_rest) + _product(a_rest, b))
            error = xp.norms(a_head) * xp.norms(b_rest).swapaxes(1, 2) + xp.norms(a_rest) * right.norms.swapaxes(1, 2)
            error = error * bound + abs(estimate) * (4 * UNIT)
        result, unsure = round_within(xp, estimate, error, dtype)
        if not _is_many(unsure, result, a.shape[2]):
            return result, unsure
    rows, columns = [a_head, *_slices(xp, a_rest, 0)], [b_head, *_slices(xp, b_rest, 0)]
    if len(rows) * len(columns) * len(result) > len(unsure) * _REDO_COST:
        return result, unsure
    result[unsure] = round_parts(xp, [_product(x, y).reshape(-1)[unsure] for x in rows for y in columns], dtype)
    return result, unsure[:0]


def _split(xp: Arrays, x: Array) -> tuple[Array, Array]:
    """Each row as a head and the rest. A head has so few bits that the dot product of two heads is exact."""
    width = (53 - (x.shape[2] - 1).bit_length()) // 2
    exponent = xp.bits(xp.lib.amax(abs(x), 2)[:, :, None]) >> 52
    splitter = xp.from_bits(((exponent + (53 - width)) << 52) | (1 << 51))
    head = x + splitter
    head -= splitter
    return head, x - head


def _slices(xp: Arrays, x: Array, at_least: int = 1) -> list[Array]:
    heads: list[Array] = []
    while len(heads) < at_least or xp.largest(x):
        head, x = _split(xp, x)
        heads.append(head)
    return heads


def _within_range(x: Array) -> Array:
    least, greatest = _FLOAT64_RANGE
    if ((abs(x) > greatest) | ((abs(x) < least) & (x != 0))).any():
        raise NoExactForm("a float64 product takes magnitudes from 2^-400 to 2^400")
    return x


def _with_infinities(xp: Arrays, a: Array, b: Array, dtype: str) -> Array:
    """Infinite terms are counted and not multiplied, because some kernels skip a term that has a zero factor."""
    lib = xp.lib
    left, right = (Factor(xp, lib.where(lib.isfinite(x), x, 0.0)) for x in (a, b))
    result = multiply(xp, left, right, dtype)
    a_sign, b_sign = (xp.cast(x > 0, "float64") - xp.cast(x < 0, "float64") for x in (a, b))
    a_special, b_special = (xp.cast(~lib.isfinite(x), "float64") for x in (a, b))
    count = a_special.sum(2)[:, :, None] + b_special.sum(2)[:, None]
    # A NaN has the sign 0 here. So this reaches the count only if all such terms are infinities of one sign.
    signed = _product(a_special * a_sign, b_sign) + _product(a_sign, b_special * b_sign)
    special = lib.where(abs(signed) == count, signed * math.inf, math.nan)
    return lib.where(count == 0, result, xp.cast(special, dtype))
