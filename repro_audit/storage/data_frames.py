"""The columns and row labels of data frames. As one array, a frame loses its titles and rounds its integers."""

import sys
from typing import Any

import numpy as np

# As a child's key, this gives the child its parent's own name.
SAME_NAME = "\0"
INDEX_NAME = "(index)"
MISSING_NAME = "(missing)"

Children = list[tuple[object, object]]


def frame_children(value: Any) -> Children | None:
    """The parts of a pandas, Polars or Arrow table or column. None for any other value, and for a plain column."""
    pandas, polars, arrow = map(sys.modules.get, ("pandas", "polars", "pyarrow"))
    if pandas and isinstance(value, pandas.Series):
        parts = _pandas_column(value)
        labels = _row_labels(value.index, ())
        return [(SAME_NAME, parts), *labels] if labels or isinstance(parts, dict | list) else None
    if pandas and isinstance(value, pandas.DataFrame):
        return [*_row_labels(value.index, value.columns), *((key, _pandas_column(each)) for key, each in value.items())]
    if polars and isinstance(value, polars.DataFrame):
        return [(column.name, column) for column in value.get_columns()]
    if polars and isinstance(value, polars.Series):
        if value.dtype == polars.Struct:
            return [(SAME_NAME, value.struct.unnest())]
        if value.dtype.is_integer() and value.null_count():
            return [(SAME_NAME, value.fill_null(0)), (MISSING_NAME, value.is_null())]
        if not value.dtype.is_nested():
            return None
        # NumPy would turn integers with a missing value among them into floats.
        if value.dtype.inner.is_integer() and value.explode().null_count():
            return list(enumerate(value))
        return [(SAME_NAME, _cells(value))] if value.dtype == polars.List else None
    if arrow and isinstance(value, arrow.Table | arrow.RecordBatch):
        return list(zip(value.column_names, value.columns, strict=True))
    if arrow and isinstance(value, arrow.Array | arrow.ChunkedArray):
        if arrow.types.is_integer(value.type) and value.null_count:
            return [(SAME_NAME, value.fill_null(0)), (MISSING_NAME, value.is_null())]
        if not arrow.types.is_nested(value.type):
            return None
        of_floats = arrow.types.is_floating(getattr(value.type, "value_type", value.type))
        return [(SAME_NAME, _cells(value) if of_floats else value.to_pylist())]
    return None


def _row_labels(index: Any, titles: Any) -> Children:
    """The default index, 0 to n - 1, says nothing that the order of the rows does not."""
    if index.names == [None] and index.equals(sys.modules["pandas"].RangeIndex(len(index))):
        return []
    labels: Children = []
    for level, name in enumerate(index.names):
        unnamed = INDEX_NAME + f".{level}" * (index.nlevels > 1)
        usable = name is not None and name not in titles and index.names.count(name) == 1
        labels.append((name if usable else unnamed, _pandas_column(index.get_level_values(level))))
    return labels


def _pandas_column(column: Any) -> object:
    values = column.array
    if column.dtype.kind in "iu" and column.hasnans:
        return {SAME_NAME: np.asarray(values.fillna(0)), MISSING_NAME: np.asarray(values.isna())}
    if column.dtype == object and any(isinstance(cell, list | dict) or getattr(cell, "ndim", 0) for cell in column):
        return _cells(values)
    return values


def _cells(column: Any) -> object:
    """A column of arrays, such as embeddings: one tensor if they are alike. Their text would round them."""
    cells = list(np.asarray(column))
    alike = {(cell.dtype, cell.shape) if isinstance(cell, np.ndarray) else None for cell in cells}
    return np.stack(cells) if len(alike) == 1 and None not in alike else cells
