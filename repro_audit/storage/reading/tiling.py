"""Cuts an array into tiles that fit in memory, to copy it from one layout to another."""

import itertools
import math
from collections.abc import Callable, Iterator

from repro_audit.storage.tensor import Array

TILE_BYTES = 1 << 24

Shape = tuple[int, ...]
Tile = tuple[slice, ...]
# Runs of elements, each with the flat index of its first.
Pieces = Iterator[tuple[int, Array]]


def pieces(shape: Shape, extents: Shape, read: Callable[[Tile], Array]) -> Pieces:
    """The whole array as runs in C order, from one tile of `extents` at a time."""
    for corner in itertools.product(*map(range, [0] * len(shape), shape, extents, strict=True)):
        tile = tuple(slice(at, min(at + step, end)) for at, step, end in zip(corner, extents, shape, strict=True))
        starts, length = runs(shape, tile)
        yield from zip(starts, read(tile).reshape(-1, length), strict=True)


def runs(shape: Shape, tile: Tile) -> tuple[list[int], int]:
    """Where each contiguous run of a tile starts in the C-ordered array, and the length that they all have."""
    extents = tuple(side.stop - side.start for side in tile)
    length = _run_length(shape, extents)
    starts = [0]
    for axis, side in enumerate(tile):
        stride = math.prod(shape[axis + 1 :])
        indexes = range(side.start, side.stop if math.prod(extents[axis:]) > length else side.start + 1)
        starts = [start + index * stride for start in starts for index in indexes]
    return starts, length


def transposing_extents(shape: Shape, itemsize: int) -> Shape:
    """A tile whose runs are long in both C and Fortran order."""
    extents = shape
    while math.prod(extents) * itemsize > TILE_BYTES:
        halves = [_halved(extents, axis) for axis, length in enumerate(extents) if length > 1]
        extents = max(halves, key=lambda tile: min(_run_length(shape, tile), _run_length(shape[::-1], tile[::-1])))
    return extents


def chunk_extents(shape: Shape, itemsize: int, chunk: Shape | None = None) -> Shape:
    """A tile of whole chunks with the longest runs in C order, so that each chunk is unpacked once."""
    chunk = chunk or (1,) * len(shape)
    counts = tuple(-(-length // step) for length, step in zip(shape, chunk, strict=True))
    for axis in range(len(shape)):
        while counts[axis] > 1 and math.prod(counts) * math.prod(chunk) * itemsize > TILE_BYTES:
            counts = _halved(counts, axis)
    return tuple(count * step for count, step in zip(counts, chunk, strict=True))


def _halved(extents: Shape, axis: int) -> Shape:
    return (*extents[:axis], (extents[axis] + 1) // 2, *extents[axis + 1 :])


def _run_length(shape: Shape, extents: Shape) -> int:
    length = 1
    for whole, part in zip(reversed(shape), reversed(extents), strict=True):
        length *= part
        if part < whole:
            break
    return length
