"""What shadows need to know of the tables and columns of pandas and Polars."""

import sys
from typing import Any

import numpy as np

from repro_audit.frameworks.numpy.shadow.memory import format_of, value_of
from repro_audit.frameworks.numpy.shadow.object_shadows import per_class
from repro_audit.storage.tensor import Array
from repro_audit.worker.shadow.values import Value, perturb


@per_class
def library_of(kind: type) -> str:
    return (kind.__module__ or "").partition(".")[0]


@per_class
def is_table(kind: type) -> bool:
    return library_of(kind) in ("pandas", "polars") and kind.__name__ in ("DataFrame", "Series")


def columns_of(table: Any) -> list[Any]:
    if len(table.shape) == 1:
        return [table]
    return [column for _, column in table.items()] if library_of(type(table)) == "pandas" else list(table)


def numbers_of(table: Any) -> Array | None:
    """Its float columns as one array. Whole numbers count only if it has no floats, which large ids would drown."""
    dtypes = [table.dtype] if len(table.shape) == 1 else list(table.dtypes)
    kinds = list(map(_kind_of, dtypes))
    wanted = "f" if "f" in kinds else "iub"
    chosen = [index for index, kind in enumerate(kinds) if kind in wanted]
    if not chosen:
        return None
    is_pandas = library_of(type(table)) == "pandas"
    if len(chosen) < len(kinds):
        table = table.iloc[:, chosen] if is_pandas else table[:, chosen]
    numbers: Array = table.to_numpy()
    if numbers.dtype == object:
        numbers = table.to_numpy(np.float64, na_value=np.nan) if is_pandas else table.cast(float).to_numpy()
    return numbers


def value_of_table(table: Any, twin: Any) -> Value | None:
    """None if it holds no numbers, or if the twin's do not fit."""
    try:
        actual, shadow = numbers_of(table), numbers_of(twin)
    except Exception:  # NumPy has no form for some of these libraries' dtypes, such as 128-bit integers
        return None
    if actual is None or shadow is None or actual.shape != shadow.shape or not format_of(actual.dtype):
        return None
    if actual.dtype.kind == "f" or shadow.dtype.kind == "f":
        return value_of(actual if actual.dtype.kind == "f" else actual.astype(float), np.asarray(shadow, np.float64))
    return value_of(actual, shadow.astype(actual.dtype, copy=False))


def widened_table(table: Any) -> Any:
    """A new shadow that starts from these values."""
    if len(table.shape) == 1:
        return _widened_column(table)
    if library_of(type(table)) == "polars":
        return table.with_columns(_widened_column(column) for column in table if _kind_of(column.dtype) == "f")
    twin = table.copy()
    dtypes = set(twin.dtypes)
    if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind == "f":
        return type(table)(_widened_numbers(table), table.index, table.columns)
    for index, dtype in enumerate(table.dtypes):
        if _kind_of(dtype) == "f":
            twin.isetitem(index, _widened_column(table.iloc[:, index]).array)
    return twin


def widened_query(value: Any) -> Any:
    """Polars' expressions and lazy queries never change, so they need no copy."""
    polars = sys.modules["polars"]
    return value.cast({polars.Float32: polars.Float64}) if isinstance(value, polars.LazyFrame) else value


def wide_table_dtype(dtype: Any) -> Any:
    """The float64 form of one of these libraries' own dtypes, or of its class."""
    kind = dtype if isinstance(dtype, type) else type(dtype)
    if kind.__name__ in ("Float16", "Float32"):
        return sys.modules["polars"].Float64
    return sys.modules["pandas"].Float64Dtype() if kind.__name__ == "Float32Dtype" else dtype


def _widened_column(column: Any) -> Any:
    is_pandas = library_of(type(column)) == "pandas"
    if _kind_of(column.dtype) != "f":
        return column.copy() if is_pandas else column.clone()
    if not is_pandas:
        return type(column)(column.name, _widened_numbers(column)).set(column.is_null(), None)
    dtype = np.float64 if isinstance(column.dtype, np.dtype) else "Float64"
    return type(column)(_widened_numbers(column), column.index, dtype, column.name)


def _widened_numbers(table: Any) -> Array:
    actual = numbers_of(table)
    assert actual is not None
    shadow = np.array(actual, np.float64)
    if actual.dtype == np.float64:
        perturb(shadow)
    return shadow


def _kind_of(dtype: Any) -> str:
    if library_of(type(dtype)) != "polars":
        return str(dtype.kind)
    return "f" if dtype.is_float() else "i" if dtype.is_integer() else "b" if dtype.to_python() is bool else "O"
