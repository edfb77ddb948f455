"""The numbers in a pandas table or column, as the values of a statement, and the names that timings go by."""

import functools
import re
import sys
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from repro_audit.floats.formats import DTYPES
from repro_audit.protocol.digests import short_hex
from repro_audit.storage.tensor import Array

MAX_ROW_NAMES = 2000
# Such as scikit-learn's `mean_fit_time` and `refit_time_`. A bare `time` is more often data.
_TIMING = re.compile(
    r"(?:.*_)?(?:(?:(?:re)?fit|score|train|training|eval|wall|run|epoch|step|cpu)_?times?|elapsed|seconds)(?:_.*)?",
    re.I,
)


@functools.lru_cache(maxsize=4096)
def is_timing(name: str) -> bool:
    return _TIMING.fullmatch(name) is not None


class Columns(NamedTuple):
    """The columns of one dtype, in the table's order. Each is a view of the table's own memory."""

    views: list[Array]

    def overwrite(self, values: Array) -> None:
        for view, column in zip(self.views, values.reshape(len(self.views), -1), strict=True):
            if view.flags.writeable:
                view[...] = column


class Frame(NamedTuple):
    groups: list[Columns]
    # The titles, and the rows' labels.
    labels: list[object]
    # False if some of its columns or labels are left out.
    is_whole: bool


def is_frame(kind: type) -> bool:
    """A subclass's methods are the workload's code."""
    return kind.__name__ in ("DataFrame", "Series") and kind is getattr(sys.modules.get("pandas"), kind.__name__, None)


def frame_of(table: Any) -> Frame:
    """This reads the blocks, since asking for columns would make an object, and perhaps a copy, for each."""
    titles = table.columns.tolist() if table.ndim == 2 else [table.name]
    columns: dict[int, Array] = {}
    for block in table._mgr.blocks:
        if type(block.values) is np.ndarray and block.values.dtype.name in DTYPES:
            positions = block.mgr_locs.as_array.tolist() if table.ndim == 2 else [0]
            columns.update(zip(positions, np.atleast_2d(block.values), strict=True))
    by_dtype: dict[str, list[Array]] = defaultdict(list)
    for position, title in enumerate(titles):
        if position in columns and not (type(title) is str and is_timing(title)):
            by_dtype[columns[position].dtype.name].append(columns[position])
    rows = _row_labels(table.index)
    is_whole = rows is not None and sum(map(len, by_dtype.values())) == len(titles)
    return Frame(list(map(Columns, by_dtype.values())), [titles, rows], is_whole)


def _row_labels(index: Any) -> object:
    """A digest of numbers, or a short list of names, as a table's means have. None for any other labels."""
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biufmM":
        return short_hex(np.asarray(index).tobytes())
    names = index.tolist() if len(index) <= MAX_ROW_NAMES else [None]
    return names if all(type(name) is str for name in names) else None
