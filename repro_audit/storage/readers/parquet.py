"""Parquet, through pyarrow. Each column is an entry, named and spelt as in a CSV file of the same table."""

from pathlib import Path
from typing import Any

import numpy as np

from repro_audit.errors import require
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.data_frames import INDEX_NAME, MISSING_NAME
from repro_audit.storage.reading.base import check_expansion, put, put_texts
from repro_audit.storage.tensor import Array, ArrayTensor, Bundle


class _Column(ArrayTensor):
    is_column = True

    def __init__(self, values: Array) -> None:
        super().__init__(values, DTYPES[values.dtype.name])


def read(path: Path) -> Bundle:
    parquet = require("pyarrow.parquet", f"Reading {path}")
    bundle = Bundle(str(path), {})
    # Given a path, pyarrow would take a URL for a remote file system.
    with open(path, "rb") as stream, parquet.ParquetFile(stream, page_checksum_verification=True) as file:
        check_expansion(path, "a column", file.metadata.num_rows)
        table = file.read()
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        # pandas stores an evenly spaced index as its start and step, and no column.
        if isinstance(index, dict) and (index["name"] or (index["start"], index["step"]) != (0, 1)):
            labels = index["start"] + index["step"] * np.arange(table.num_rows)
            put(bundle, str(index["name"] or INDEX_NAME), _Column(labels))
    for name, column in zip(table.column_names, table.columns, strict=True):
        _add(bundle, INDEX_NAME if name == "__index_level_0__" else name, column.combine_chunks(), (len(column),))
    return bundle


def _add(bundle: Bundle, name: str, column: Any, shape: tuple[int, ...]) -> None:
    import pyarrow as arrow
    from pyarrow import compute, types

    kind = column.type
    if isinstance(column, arrow.ExtensionArray):
        _add(bundle, name, column.storage, shape)
    elif types.is_dictionary(kind):
        _add(bundle, name, column.dictionary_decode(), shape)
    elif types.is_struct(kind):
        if column.null_count:
            put(bundle, f"{name}.{MISSING_NAME}", _Column(column.is_null().to_numpy(False).reshape(shape)))
        for field, values in zip(kind, column.flatten(), strict=True):
            _add(bundle, f"{name}.{field.name}", values, shape)
    elif types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        lengths, values = compute.list_value_length(column).fill_null(-1).to_numpy(), column.flatten()
        if len(lengths) and lengths.min() == lengths.max() >= 0:
            _add(bundle, name, values, (*shape, int(lengths[0])))
        else:
            put(bundle, f"{name}.(lengths)", _Column(lengths.astype(np.int64).reshape(shape)))
            _add(bundle, name, values, (len(values),))
    elif (numbers := _numbers(column, types)) is not None:
        put(bundle, name, _Column(numbers.reshape(shape)))
        if types.is_floating(kind) and 0 < column.null_count < np.isnan(numbers).sum():
            put(bundle, f"{name}.{MISSING_NAME}", _Column(column.is_null().to_numpy(False).reshape(shape)))
    elif types.is_temporal(kind):
        text = column.cast(arrow.string())
        if types.is_timestamp(kind):
            text = compute.replace_substring_regex(text, r"\.0+($|[Z+-])", r"\1")
            if compute.all(compute.ends_with(text, " 00:00:00")).as_py():
                text = compute.utf8_slice_codeunits(text, 0, -len(" 00:00:00"))
        unit = f" {kind.unit}" if types.is_duration(kind) else ""
        put_texts(bundle, name, ["" if cell is None else cell + unit for cell in text.to_pylist()])
    else:
        cells = column.to_pylist()
        # As in a CSV file, a missing cell is an empty one, unless the column has both.
        missing = None if "" in cells else ""
        put_texts(bundle, name, [missing if cell is None else str(cell) for cell in cells])


def _numbers(column: Any, types: Any) -> Array | None:
    """Missing values become NaN. None if the column is not numbers, or float64 would then round its integers."""
    kind = column.type
    if types.is_null(kind) or (types.is_decimal(kind) and kind.precision <= 15):
        return np.array([np.nan if cell is None else float(cell) for cell in column.to_pylist()], np.float64)
    if not (types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)):
        return None
    if types.is_floating(kind) or not column.null_count:
        return np.asarray(column.to_numpy(False))
    values = np.asarray(column.cast("float64", safe=False).to_numpy(False))
    return None if (np.abs(values) >= 2**53).any() else values
