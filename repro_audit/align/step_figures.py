"""The figures of one step of a trace. A worker measures them too, so they do without the rest of `compare`."""

import math
import sys
from collections.abc import Sequence

import numpy as np

from repro_audit.compare import histogram
from repro_audit.compare.pair import Pair
from repro_audit.floats.convert import decode, widen
from repro_audit.floats.distance import distance
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.floats.tables import spacing
from repro_audit.protocol.trace import Gap
from repro_audit.storage.tensor import Array, Tensor

BLOCK = 1 << 15


def worst_gap(
    theirs: Sequence[Tensor | None], ours: Sequence[Tensor | None], exact: Sequence[Tensor] = ()
) -> Gap | None:
    """The gap of the result that differs most. `exact` are the same results in a wider format, if there are any."""
    measured = [
        (index, a, b, gap_between(a, b))
        for index, (a, b) in enumerate(zip(theirs, ours, strict=False))
        if a is not None and b is not None and a.shape == b.shape
    ]
    if not measured:
        return None
    index, a, b, gap = max(measured, key=lambda each: (each[3].scale_ulp or 0, each[3].mismatches))
    if len(exact) == len(ours) and exact[index].shape == a.shape and exact[index].dtype.itemsize > a.dtype.itemsize:
        gap.errors = _rms_errors(a, b, exact[index])
    return gap


@keep_subnormals()
def gap_between(a: Tensor, b: Tensor) -> Gap:
    """For tensors of one shape. The figures are those that `diff` gives."""
    pair = Pair(a, b, threads=1)
    counts, mismatches, max_ulp, max_abs, scale = np.zeros(histogram.CODES, np.int64), 0, 0, 0.0, 0.0
    with np.errstate(all="ignore"):
        for block in pair.scan(lambda block: block):
            unequal = block.unequal()
            x, y = (widen(side, pair.dtype) for side in (block.a, block.b))
            finite = np.isfinite(x) & np.isfinite(y) & (True if block.lost is None else ~block.lost)
            sizes, all_finite = np.abs(x.view(x.real.dtype)), bool(finite.all())
            scale = max(scale, float(sizes.max(initial=0, where=all_finite or np.isfinite(sizes))))
            mismatches += (differing := int(np.count_nonzero(unequal)))
            # Two NaNs with different payloads are no distance apart.
            counts[0] += np.count_nonzero(unequal & np.isnan(x) & np.isnan(y))
            if (unequal & finite).any():
                # Measuring the equal elements too is much faster than picking the others out.
                measurable = slice(None) if all_finite else unequal & finite
                counts[0] -= unequal.size - differing if all_finite else 0
                steps = distance(block.a[measurable], block.b[measurable], pair.dtype)
                counts += histogram.count_distances(steps, largest := int(steps.max()))
                differences = x[measurable].astype(np.result_type(x, np.float64)) - y[measurable]
                max_ulp, max_abs = max(max_ulp, largest), max(max_abs, float(np.abs(differences).max()))
        if mismatches and not counts.any():
            return Gap(pair.size, mismatches, None, None, None)
        median = histogram.percentile(histogram.bins(counts, max_ulp), 0.5, pair.size - mismatches)
        scale_ulp = (
            min(max_abs / spacing(scale, pair.dtype.component), sys.float_info.max) if pair.dtype.inexact else None
        )
    return Gap(pair.size, mismatches, max_ulp, median, scale_ulp)


def _sums_of_squares(arrays: list[Array]) -> list[float]:
    return [float(np.einsum("i,i", each, each, dtype=np.float64)) for each in arrays]


@keep_subnormals()
def _rms_errors(a: Tensor, b: Tensor, exact: Tensor) -> tuple[float, float] | None:
    """Over the elements where both are finite."""
    squares, count = np.zeros(2), 0
    with np.errstate(all="ignore"):
        for start in range(0, exact.size, BLOCK):
            span = start, min(start + BLOCK, exact.size)
            wide = exact.read(*span)
            errors = [np.abs(decode(side.read(*span), side.dtype) - wide) for side in (a, b)]
            if not np.isfinite(sums := _sums_of_squares(errors)).all():
                finite = np.isfinite(errors).all(axis=0)
                sums = _sums_of_squares(errors := [each[finite] for each in errors])
            squares, count = squares + sums, count + errors[0].size
    return (
        (math.sqrt(squares[0] / count), math.sqrt(squares[1] / count)) if count and np.isfinite(squares).all() else None
    )
