"""Counts distances in bins: one for each distance below 8, then four for each doubling."""

import math
from collections.abc import Sequence

import numpy as np

from repro_audit.storage.tensor import Array

# A bin's code is the exponent and top two mantissa bits of the float32 `distance * 2^-126`.
CODES = 4 * 65
_PAIRED_FROM = 1 << 14
_COUNTED_IN_TURN = 12


def count_distances(distances: Array, largest: int) -> Array:
    """How many fall in each bin, by its code. `largest` is their maximum."""
    if largest < 256:
        exact = _count(distances, largest)
        return np.bincount(_BYTE_CODES[: largest + 1], exact, CODES).astype(np.int64)
    counts = np.zeros(CODES, np.int64)
    top = code_of(largest)
    counts[: top + 1] = _count(_codes(distances, largest), top)
    return counts


def code_of(distance: int) -> int:
    length = distance.bit_length()
    return 4 * length + (distance << 3 >> length & 3)


def bins(counts: Array, largest: int) -> list[tuple[int, int, int]]:
    """(lowest, highest, count) of each bin that is not empty."""
    codes = counts.nonzero()[0].tolist()
    return [(_LOWEST[code], min(_HIGHEST[code], largest), int(counts[code])) for code in codes]


def percentile(histogram: Sequence[tuple[int, int, int]], share: float, matches: int = 0) -> int:
    """The upper edge of the bin that holds this rank, among the histogram's elements and `matches` more at 0."""
    rank = math.ceil(share * (matches + sum(count for _, _, count in histogram)))
    for _, highest, count in ((0, 0, matches), *histogram):
        rank -= count
        if rank <= 0:
            return highest
    return 0


def _codes(distances: Array, largest: int) -> Array:
    if largest >= 1 << 24:
        # Clearing a bit below the leading ones keeps the conversion from rounding up into the next bin.
        spoilers = distances >> 8
        distances = np.bitwise_and(distances, np.invert(spoilers, out=spoilers), out=spoilers)
    if largest < 1 << (8 * distances.itemsize - 1):
        # Signed integers convert with vector instructions.
        distances = distances.view(f"i{distances.itemsize}")
    scaled = distances.astype(np.float32)
    scaled *= np.float32(2.0**-126)
    codes: Array = scaled.view(np.int32)
    codes >>= 21
    return codes


def _count(values: Array, top: int) -> Array:
    if top > 255 or values.size < _PAIRED_FROM or values.size % 2:
        return np.bincount(values.astype(np.intp), minlength=top + 1)
    # bincount is the slowest step of a comparison, so a few values are counted in turn, and more two bytes at a time.
    narrow = values.astype(np.uint8, copy=False)
    if top <= _COUNTED_IN_TURN:
        above_zero = [np.count_nonzero(narrow == value) for value in range(1, top + 1)]
        return np.array([values.size - sum(above_zero), *above_zero])
    pairs = np.bincount(narrow.view(np.uint16), minlength=256 * (top + 1))
    square = pairs.reshape(top + 1, 256)[:, : top + 1]
    counts: Array = square.sum(axis=0) + square.sum(axis=1)
    return counts


_BYTE_CODES = np.array([code_of(distance) for distance in range(256)])
_LOWEST = [(4 + code % 4) << code // 4 >> 3 for code in range(CODES)]
_HIGHEST = [max(lowest, ((5 + code % 4) << code // 4 >> 3) - 1) for code, lowest in enumerate(_LOWEST)]
