"""The columns of a table that a run wrote into a database or a pickle."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from repro_audit.floats.formats import DTYPES
from repro_audit.storage.reading.base import put, put_texts
from repro_audit.storage.tensor import Array, ArrayTensor, Bundle


class Column(ArrayTensor):
    is_column = True

    def __init__(self, values: Array) -> None:
        super().__init__(values, DTYPES[values.dtype.name])


def put_cells(bundle: Bundle, name: str, cells: Sequence[Any]) -> None:
    """As numbers if that loses nothing, with NaN for a missing one. Else as text."""
    kinds = set(map(type, cells))
    if kinds == {int} and min(cells) >= -(2**63) and max(cells) < 2**63:
        put(bundle, name, Column(np.array(cells, np.int64)))
    elif kinds <= {int, float, type(None)} and all(abs(cell) < 2**53 for cell in cells if type(cell) is int):
        put(bundle, name, Column(np.array(cells, np.float64)))
    else:
        spell = str if len(kinds - {type(None)}) == 1 else repr
        put_texts(bundle, name, [None if cell is None else spell(cell) for cell in cells])
