"""Hints about where the mismatches lie, and about values that only moved."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from repro_audit.compare.hints.evidence import Evidence
from repro_audit.compare.pair import Pair
from repro_audit.compare.results import Hint
from repro_audit.storage.tensor import Array, Tensor

Shape = tuple[int, ...]

# A pattern is reported only if mismatches scattered at random would show it less often than this.
_CHANCE = 1e-3
_WIDEST_VECTOR = 64
_SAMPLES = 128


def tail(evidence: Evidence) -> Hint | None:
    size = evidence.pair.size
    span = size - int(evidence.at[0])
    if span >= _WIDEST_VECTOR or 4 * span > size or (span / size) ** evidence.mismatches > _CHANCE:
        return None
    lanes = next((lanes for lanes in (4, 8, 16, 32, 64) if span <= size % lanes), None)
    if lanes is None:
        return None
    text = f"every mismatch is in the last {size % lanes} of {size:,} elements, left over from vectors of {lanes}"
    return Hint("vector-tail", "only the last elements differ (a vector tail)", text)


def one_slice(evidence: Evidence) -> Hint | None:
    shape = evidence.pair.a.shape
    if sum(length > 1 for length in shape) < 2:
        return None
    fixed = {
        axis: int(positions[0])
        for axis, positions in enumerate(np.unravel_index(evidence.at, shape))
        if (positions == positions[0]).all()
        and (1 / shape[axis]) ** (evidence.mismatches - 1) < _CHANCE / 10
        and _confined(evidence.pair, axis, int(positions[0]))
    }
    if not fixed:
        return None
    where = ", ".join(str(fixed.get(axis, ":")) for axis in range(len(shape)))
    part = "row or channel" if len(shape) > 2 else "row" if 0 in fixed else "column"
    return Hint("one-slice", f"only one {part} differs", f"all {evidence.mismatches:,} mismatches are in [{where}]")


def _confined(pair: Pair, axis: int, position: int) -> bool:
    length, stride = pair.a.shape[axis], math.prod(pair.a.shape[axis + 1 :])
    return all(
        pair.scan(lambda block: ((block.unequal().nonzero()[0] + block.start) // stride % length == position).all())
    )


def reordered(evidence: Evidence) -> Hint | None:
    result, pair = evidence.result, evidence.pair
    if evidence.mismatches < 2 or not result.same_peak:
        return None
    # Values that a cast lost may look alike afterwards.
    if not (pair.a.dtype == pair.b.dtype if result.no_distance else _same_size(result.rms_a, result.rms_b)):
        return None
    # Two neighbouring values can swap by rounding, and noise is not worth a further pass.
    if pair.dtype.inexact and (result.max_scale_ulp or 0) <= 256 / 4 ** (4 - min(4, pair.dtype.itemsize)):
        return None
    if not _same_values(pair):
        return None
    probes = np.concatenate([evidence.at[:_SAMPLES], _spread(pair.size)])
    for shape, axes in _rearrangements(pair.a.shape):
        for source, target, name in ((pair.a, pair.b, "B is A"), (pair.b, pair.a, "A is B")):
            if evidence.mismatches > 2 and _is_transpose(source, target, shape, axes, probes):
                return _transposed(name, shape, axes)
    text = f"the two hold the same {pair.size:,} values, {evidence.mismatches:,} of them in other places"
    return Hint("permuted", "the same values, permuted", text)


def other_shape(pair: Pair) -> Hint | None:
    a, b = pair.a, pair.b
    if a.size != b.size or a.dtype != b.dtype or not a.size:
        return None
    if not any(pair.scan(lambda block: block.unequal().any())):
        return Hint("reshaped", "the same values in another shape", "read flat, the two are identical")
    if not _same_values(pair):
        return None
    for axes in _orders(len(a.shape)):
        if tuple(a.shape[axis] for axis in axes) == b.shape and _is_transpose(a, b, a.shape, axes, _spread(a.size)):
            return _transposed("B is A", a.shape, axes)
    return Hint("permuted", "the same values, permuted", f"the two hold the same {a.size:,} values")


def _transposed(name: str, shape: Shape, axes: Shape) -> Hint:
    text = f"{name} as {'x'.join(map(str, shape))} with its axes in the order {axes}, at every position sampled"
    return Hint("transposed", "the same values, transposed", text)


def _same_size(a: float | None, b: float | None) -> bool:
    return a is not None and b is not None and math.isclose(a, b, rel_tol=1e-5)


def _same_values(pair: Pair) -> bool:
    """Compares sums of bits, which do not depend on the order. The quick, plain sum rules out most pairs."""

    def equal(total: Callable[[Array], int], bits: int) -> bool:
        return sum(pair.scan(lambda block: total(block.a) - total(block.b))) % (1 << bits) == 0

    width = min(pair.dtype.itemsize, 8)
    word = f"u{width}"
    return equal(lambda values: int(values.view(word).sum(dtype=word)), 8 * width) and equal(_scrambled_sum, 64)


def _scrambled_sum(values: Array) -> int:
    words = values.view(f"u{min(values.itemsize, 8)}").reshape(values.size, -1)
    mixed = np.zeros(values.size, np.uint64)
    for word in words.T:
        mixed += word
        for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
            mixed ^= mixed >> np.uint64(31)
            mixed *= np.uint64(multiplier)
    return int((mixed ^ (mixed >> np.uint64(31))).sum())


def _spread(size: int) -> Array:
    """Up to _SAMPLES indices that follow no stride of the tensor."""
    return np.arange(size) if size <= _SAMPLES else (np.arange(_SAMPLES) * 0.6180339887 % 1 * size).astype(np.int64)


def _orders(rank: int) -> Iterator[Shape]:
    return itertools.islice(itertools.permutations(range(rank)), 1, 120)


def _rearrangements(shape: Shape) -> Iterator[tuple[Shape, Shape]]:
    """(shape, order of axes) to try. A flat file may hold a matrix of any shape."""
    yield from ((shape, axes) for axes in _orders(len(shape)))
    if len(shape) == 1:
        size = shape[0]
        yield from (((rows, size // rows), (1, 0)) for rows in range(2, math.isqrt(size) + 1) if size % rows == 0)


def _is_transpose(source: Tensor, target: Tensor, shape: Shape, axes: Shape, probes: Array) -> bool:
    moved = np.unravel_index(probes, [shape[axis] for axis in axes])
    origins = np.ravel_multi_index([moved[axes.index(axis)] for axis in range(len(shape))], shape)
    return source.dtype == target.dtype and all(
        source.read(origin, origin + 1).tobytes() == target.read(probe, probe + 1).tobytes()
        for origin, probe in zip(origins.tolist(), probes.tolist(), strict=True)
    )
