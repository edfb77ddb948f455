"""The table of old and new values, for comparisons with a baseline and for printed numbers."""

import math
from collections.abc import Iterator, Sequence

from repro_audit.compare.results import Number, Row, TensorDiff
from repro_audit.floats.formats import DTYPES
from repro_audit.report.document import Table
from repro_audit.report.views.diff_words import short_figure, value_texts

_STATISTICS = ("mean", "rms", "min", "max")
# A computed float64 needs 16 or 17 digits, but for a chance of about 1 in 10,000.
_PRINTED_DIGITS = 12


def is_printed(tensor: TensorDiff) -> bool:
    """Whether its differing values are short decimals, as printed ones are. Their distance in ULP says nothing."""
    if tensor.dtype != "float64" or tensor.widened or not tensor.row_count:
        return False
    values = (value for rows in tensor.row_blocks() for row in rows for value in (row.a, row.b))
    return all(isinstance(value, float) and float(f"{value:.{_PRINTED_DIGITS}g}") == value for value in values)


def values_table(tensors: Sequence[TensorDiff], limit: int | None, sides: tuple[str, str] = ("A", "B")) -> Table:
    """For each tensor, the known element that moved most, and, if only an excerpt is known, its statistics."""
    rows = [row for tensor in tensors for row in _rows(tensor)]
    return Table(["value", f">{sides[0]}", f">{sides[1]}", ">change", ">relative", ">ULP"], rows, limit)


def old_and_new(tensor: TensorDiff) -> str:
    """A tensor of one element as "0.86 -> 0.38 (-56%)". Empty for any other."""
    if tensor.elements != 1 or not (rows := tensor.rows):
        return ""
    a, b = _texts(tensor, rows[0])
    return f"{a} -> {b}" + (f" ({relative})" if (relative := _change(rows[0].a, rows[0].b)[1]) else "")


def _rows(tensor: TensorDiff) -> Iterator[list[str]]:
    estimate = tensor.estimate
    known = ((estimate and estimate.sample) or tensor).in_real_format
    if rows := known.rows:
        row = max(rows, key=lambda row: (not row.passes, row.ulp is None, abs(row.b - row.a)))
        unit = f" {known.dtype}" * (known.dtype not in (known.dtype_a, known.dtype_b))
        ulp = f"{short_figure(row.ulp)}{unit}" if row.ulp is not None and DTYPES[known.dtype].inexact else ""
        yield [
            _element_name(tensor, row.index),
            *_texts(known, row),
            *_change(row.a, row.b),
            ulp * (not is_printed(known)),
        ]
    if estimate and estimate.a and estimate.b:
        pairs = [(name, getattr(estimate.a, name), getattr(estimate.b, name)) for name in _STATISTICS]
        # Beside an element, the mean and the RMS are enough. Without one, any statistic that moved is the evidence.
        for name, a, b in pairs[:2] if rows else pairs:
            if a != b:
                yield [f"{name} of {tensor.name}", f"{a:.10g}", f"{b:.10g}", *_change(a, b), ""]


def _element_name(tensor: TensorDiff, index: int) -> str:
    position = []
    for length in reversed(tensor.shape):
        index, place = divmod(index, length)
        position.append(place)
    return tensor.name + (str(position[::-1]) if tensor.elements > 1 else "")


def _texts(tensor: TensorDiff, row: Row) -> tuple[str, str]:
    (a,), (b,) = (
        value_texts([row.a], tensor.dtype_a or tensor.dtype),
        value_texts([row.b], tensor.dtype_b or tensor.dtype),
    )
    return a, b


def _change(a: Number, b: Number) -> tuple[str, str]:
    """The signed difference, and the same relative to A. Each is empty where it has no finite value."""
    gap = abs(b - a) if isinstance(a, complex) or isinstance(b, complex) else b - a
    if not math.isfinite(gap):
        return "", ""
    text = f"{gap:+,}" if isinstance(gap, int) else f"{gap:+.3g}"
    if not a or isinstance(a, bool):
        return text, ""
    ratio = gap / abs(a)
    return text, f"{100 * ratio:+.3g}%" if 1e-4 <= abs(ratio) < 9.99 else f"{ratio:+.2g}"
