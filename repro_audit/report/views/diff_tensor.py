"""The report on one tensor: its figures, its histogram and its differing elements."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from repro_audit.compare.results import TensorDiff
from repro_audit.floats.formats import DTYPES
from repro_audit.report.document import Bars, Block, Cell, HeatMap, LazyRows, Table, Text
from repro_audit.report.text import count, left_out, shape_text
from repro_audit.report.views.diff_values import values_table
from repro_audit.report.views.diff_words import figure, rank_text, share_text, value_texts

MAX_BARS = 12


def tensor_blocks(tensor: TensorDiff, limit: int | None = None, more: str = "--all shows them") -> list[Block]:
    """`limit` cuts the table of elements shorter than the rows that were kept."""
    if tensor.estimate:
        return [Text("One side stored only a digest and an excerpt of this tensor."), values_table([tensor], None)]
    if tensor.problem == "digest":
        return [Text("One side stored only a digest, so the difference cannot be measured.")]
    if tensor.verdict == "identical" or tensor.mismatches is None:
        return []
    blocks: list[Block] = [Table(["", ""], list(_figures(tensor, tensor.mismatches)))]
    if tensor.mismatches:
        real = tensor.in_real_format
        blocks += [histogram_bars(real), *_heat_map(tensor), *_elements(real, tensor.mismatches, limit, more)]
    return blocks


def histogram_bars(tensor: TensorDiff) -> Bars:
    """One bar for each distance up to 7, then one for each doubling, or for several if there would be too many."""
    for bits in (1, 2, 4, 8):
        bars: Counter[tuple[int, int]] = Counter()
        for lowest, _, number in tensor.histogram:
            bars[_bar_of(lowest, bits, tensor.max_ulp or 0)] += number
        if len(bars) <= MAX_BARS:
            break
    counts = [(f"{low:,}" if low == high else f"{low:,}-{high:,}", number) for (low, high), number in bars.items()]
    if tensor.no_distance:
        counts.append(("none", tensor.no_distance))
    return Bars(f"Mismatches by {'distance in ULP' if DTYPES[tensor.dtype].inexact else 'difference'}", counts)


def _bar_of(distance: int, bits: int, largest: int) -> tuple[int, int]:
    if distance < (8 if bits == 1 else 2):
        return distance, distance
    lowest = 1 << (distance.bit_length() - 1) // bits * bits
    return max(lowest, 2), min((lowest << bits) - 1, largest)


def _figures(tensor: TensorDiff, mismatches: int) -> Iterator[tuple[str, str]]:
    cast = tensor.dtype_a != tensor.dtype_b
    measured = f"{tensor.dtype_a} against {tensor.dtype_b}, measured in {tensor.dtype}" if cast else tensor.dtype
    yield "tensor", f"{measured}, shape {shape_text(tensor.shape)}"
    if tensor.widened:
        yield "widened from", f"{tensor.widened.dtype}, which holds every value. Distances are in its ULP."
    yield "matches", f"{tensor.elements - mismatches:,}"
    if not mismatches:
        return
    yield "mismatches", f"{mismatches:,} ({share_text(mismatches, tensor.elements)})"
    special = (
        (tensor.no_distance, "out of range, NaN or Inf" if cast else "NaN or Inf against another value"),
        (tensor.signed_zeros, "+0 against -0"),
        (tensor.other_nans, "NaN against another NaN"),
    )
    yield from (("  of which", f"{number:,} {what}") for number, what in special if number)
    if tensor.max_ulp:
        yield from _distances(tensor.in_real_format)
    if tensor.argmax_changed or tensor.argmax_rows > 1:
        rows = f"{tensor.argmax_changed:,} of {count(tensor.argmax_rows, 'row')}"
        yield "argmax changed", f"{rows} ({share_text(tensor.argmax_changed, tensor.argmax_rows)})"


def _distances(tensor: TensorDiff) -> Iterator[tuple[str, str]]:
    ranks = f"median {rank_text(tensor.median_ulp)}, p99 {rank_text(tensor.p99_ulp)}"
    spread = f"{ranks}, max {figure(tensor.max_ulp)} at index {tensor.max_ulp_index}"
    if tensor.max_scale_ulp is None:
        yield "difference", f"{spread}, RMS {figure(tensor.rms_error)}"
    else:
        yield "ULP", spread
        yield "scale ULP", f"{figure(tensor.max_scale_ulp)} (in ULPs of A's largest value)"
        yield (
            "difference",
            f"max {figure(tensor.max_abs)}, relative {figure(tensor.max_rel)}, RMS {figure(tensor.rms_error)}",
        )
    if tensor.cosine is not None:
        yield "cosine", f"{tensor.cosine:.6f}"


def _heat_map(tensor: TensorDiff) -> list[Block]:
    if not tensor.heat_map:
        return []
    from repro_audit.compare.heat_map import plane_of

    rows, columns = plane_of(tensor.shape)
    across = "last axis" if columns in tensor.shape else "flat index, wrapped"
    return [HeatMap("Share of elements that differ", tensor.heat_map, f"{across} ({columns:,})", count(rows, "row"))]


def _elements(tensor: TensorDiff, mismatches: int, limit: int | None, more: str) -> list[Block]:
    shown = len(range(tensor.row_count)[:limit])
    rows = LazyRows(shown, lambda start, stop: list(zip(*_columns(tensor, start, stop).values(), strict=True)))
    table = Table(list(_columns(tensor, 0, 0)), rows)
    return [table, Text(left_out(mismatches - shown, more), "dim")] if shown < mismatches else [table]


def _columns(tensor: TensorDiff, start: int, stop: int) -> dict[str, Iterable[str | Cell]]:
    rows = tensor.rows_between(start, stop)
    placed = sum(length > 1 for length in tensor.shape) > 1
    judged = bool(tensor.failures) and not tensor.tolerance.exact

    indices = [row.index for row in rows]
    columns: dict[str, Iterable[str | Cell]] = {">index": map(str, indices)}
    if placed:
        columns["position"] = map(
            str, np.transpose(np.unravel_index(np.array(indices, np.intp), tensor.shape)).tolist()
        )
    columns[">A"] = value_texts((row.a for row in rows), tensor.dtype_a or tensor.dtype)
    columns[">B"] = value_texts((row.b for row in rows), tensor.dtype_b or tensor.dtype)
    columns[">ULP" if DTYPES[tensor.dtype].inexact else ">difference"] = map(_distance_cell, (row.ulp for row in rows))
    if judged:
        columns[""] = ("" if row.passes else Cell("fails", "bad") for row in rows)
    return columns


@functools.lru_cache(maxsize=1024)
def _distance_cell(ulp: int | None) -> Cell:
    return Cell("none", order=2.0**64) if ulp is None else Cell(f"{ulp:,}", order=ulp)
