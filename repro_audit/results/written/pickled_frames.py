"""Gives a pickled pandas frame its columns back. pandas stores all its floats as one matrix, timings included."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from repro_audit.floats.formats import DTYPES
from repro_audit.results.written.columns import Column, put_cells
from repro_audit.storage.data_frames import INDEX_NAME
from repro_audit.storage.reading.pickles import CLASS
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.values import Verbatim

_ARGUMENTS, _STATE, _ITEMS = "(arguments)", "(state)", "(items)"
# A Series with at most this many labels is a record, such as a model's scores, and its labels are its keys.
_MAX_RECORD = 64


def with_columns(value: dict[Any, Any], text_columns: dict[str, str]) -> dict[Any, Any]:
    """`value` is as `pickles.Interpreter` gives it. One that is not laid out as expected comes back as it is."""
    try:
        match value.get("_typ") if CLASS in value else None:
            case "dataframe":
                blocks, (titles, index) = value["_mgr"][_ARGUMENTS][:2]
                columns = dict(pair for block in blocks for pair in _columns_of(*block[_ARGUMENTS][:2]))
                named = [(str(title), columns[place]) for place, title in enumerate(_labels(titles))]
            case "series":
                (index,), (values,) = value["_mgr"][_STATE][:2]
                labels = _labels(index) if isinstance(values, np.ndarray) and len(values) <= _MAX_RECORD else []
                is_record = set(map(type, labels)) == {str}
                named = list(zip(labels, values[:, None], strict=True)) if is_record else [("(values)", values)]
                named.append(("(name)", value["_name"]))
            case _:
                return value
        parts = {title: _entry(column, text_columns) for title, column in named}
    except KeyError, IndexError, TypeError, ValueError:
        return value
    if len(parts) < len(named) or INDEX_NAME in parts:
        return value
    return {
        **parts,
        INDEX_NAME: _index(index, text_columns),
        **({"(attrs)": value["attrs"]} if value.get("attrs") else {}),
    }


def _columns_of(values: Any, placement: Any) -> Iterator[tuple[int, Any]]:
    if not isinstance(placement, np.ndarray):
        start, stop, step = re.findall(r"-?\d+|None", placement)
        placement = range(int(start), -1 if stop == "None" else int(stop), int(step))
    if isinstance(values, dict) and _is_times(values):
        values = values[_STATE][1]
    if isinstance(values, np.ndarray):
        rows: list[Any] = list(values.reshape(len(placement), -1))
    elif _ITEMS in values:
        length = len(values[_ITEMS]) // len(placement)
        rows = [{_ITEMS: values[_ITEMS][row * length : (row + 1) * length]} for row in range(len(placement))]
    else:
        rows = [values]
    return zip(map(int, placement), rows, strict=True)


def _is_times(values: dict[str, Any]) -> bool:
    """Whether it is an array of dates or durations with no time zone."""
    state = values.get(_STATE)
    return isinstance(state, list) and isinstance(state[0], str) and isinstance(state[1], np.ndarray)


def _entry(column: Any, text_columns: dict[str, str]) -> Any:
    if isinstance(column, np.ndarray) and column.dtype.name in DTYPES:
        return Column(np.ascontiguousarray(column))
    if (cells := _cells(column)) is None:
        return column
    put_cells(table := Bundle("", {}, text_columns=text_columns), "", cells)
    return Verbatim(table.others[""]) if table.others else table.tensors[""]


def _index(index: dict[str, Any], text_columns: dict[str, str]) -> Any:
    fields = index[_ARGUMENTS][1]
    return fields | {"data": _entry(fields["data"], text_columns)} if "data" in fields else fields


def _labels(index: dict[str, Any]) -> list[Any]:
    fields = index[_ARGUMENTS][1]
    if "levels" in fields:
        levels = [[*_labels(level), None] for level in fields["levels"]]
        parts = ([level[code] for code in codes] for level, codes in zip(levels, fields["codes"], strict=True))
        return [".".join(map(str, label)) for label in zip(*parts, strict=True)]
    if "stop" in fields:
        return list(range(fields["start"], fields["stop"], fields["step"]))
    if (cells := _cells(fields["data"])) is None:
        raise ValueError("the labels are neither numbers nor text")
    return cells


def _cells(column: Any) -> list[Any] | None:
    """None unless each is a plain number or text."""
    if isinstance(column, np.ndarray):
        return list((column.astype(str) if column.dtype.kind in "Mm" else column).tolist())
    if not isinstance(column, dict):
        return None
    if "_pa_array" in column:
        return _arrow_strings(column["_pa_array"])
    # Without Arrow, pandas keeps strings in an array of objects.
    if "StringArray" in str(column.get(_ARGUMENTS, [""])[0]):
        column = column[_STATE][1]
    cells = column.get(_ITEMS)
    return cells if cells is not None and set(map(type, cells)) <= {str, int, float, bool, type(None)} else None


def _arrow_strings(array: dict[str, Any]) -> list[Any] | None:
    if array.get(CLASS) != "pyarrow.lib._restore_array" or "'large_string'" not in str(array[_ARGUMENTS][0][0]):
        return None
    _, length, _, offset, buffers = array[_ARGUMENTS][0][:5]
    valid, ends, text = (buffer and bytes(buffer[_ARGUMENTS][0]) for buffer in buffers)
    edges = np.frombuffer(ends, "<i8")[offset : offset + length + 1].tolist()
    is_there = np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")[offset:] if valid else [1] * length
    return [text[edges[row] : edges[row + 1]].decode() if is_there[row] else None for row in range(length)]
