"""Where in a tensor the mismatches lie."""

import math

import numpy as np

from repro_audit.compare.pair import Block, Pair
from repro_audit.storage.tensor import Array

MAX_CELLS = 48, 64


def plane_of(shape: tuple[int, ...]) -> tuple[int, int]:
    """A tensor as (rows, columns): its last axis across. One with a single row or column is wrapped."""
    size = math.prod(shape)
    columns = next((length for length in reversed(shape) if length > 1), 1)
    if columns == size and size > MAX_CELLS[1]:
        columns = 10 ** math.ceil(math.log10(size) / 2)
    return -(-size // columns), columns


def heat_map_of(pair: Pair) -> list[list[float]]:
    """The share of each cell's elements that differ."""
    rows, columns = plane_of(pair.a.shape)
    down, across = min(rows, MAX_CELLS[0]), min(columns, MAX_CELLS[1])
    band_of_column = np.arange(across + 1) * columns // across
    band_of_row = np.arange(down + 1) * rows // down

    def count(block: Block) -> Array:
        cells = np.zeros((down, across), np.int64)
        unequal, stop = block.unequal(), block.start + block.a.size
        if unequal.any():
            # Runs of elements that lie in one cell, by where each begins.
            lines = np.arange(block.start // columns, (stop - 1) // columns + 1)
            edges = np.clip(lines[:, None] * columns + band_of_column, block.start, stop) - block.start
            before = np.concatenate([[0], unequal.cumsum(dtype=np.int32)])
            np.add.at(cells, np.searchsorted(band_of_row, lines, "right") - 1, np.diff(before[edges]))
        return cells

    sizes = np.outer(np.diff(band_of_row), np.diff(band_of_column))
    sizes[-1] -= np.diff(np.maximum(band_of_column, pair.size - (rows - 1) * columns))
    shares: list[list[float]] = (sum(pair.scan(count)) / np.maximum(sizes, 1)).tolist()
    return shares
