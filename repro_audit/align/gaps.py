"""The figures of one step of a trace."""

import math
from collections.abc import Sequence

import numpy as np

from repro_audit.compare.results import FIGURES_ONLY, TensorDiff
from repro_audit.compare.tensors import compare_tensors
from repro_audit.floats.convert import decode
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.storage.tensor import Tensor
from repro_audit.storage.trace import Gap

BLOCK = 1 << 15


def gap_of(found: TensorDiff) -> Gap:
    return Gap(found.elements, found.mismatches or 0, found.max_ulp, found.median_ulp, found.max_scale_ulp)


def worst_gap(
    theirs: Sequence[Tensor | None], ours: Sequence[Tensor | None], exact: Sequence[Tensor] = ()
) -> Gap | None:
    """The gap of the result that differs most. `exact` are the same results in a wider format, if there are any."""
    measured = [
        (index, a, b, compare_tensors("", a, b, detail=FIGURES_ONLY, threads=1))
        for index, (a, b) in enumerate(zip(theirs, ours, strict=False))
        if a is not None and b is not None and a.shape == b.shape
    ]
    if not measured:
        return None
    index, a, b, worst = max(measured, key=lambda each: (each[3].max_scale_ulp or 0, each[3].mismatches or 0))
    gap = gap_of(worst)
    if len(exact) == len(ours) and exact[index].shape == a.shape and exact[index].dtype.itemsize > a.dtype.itemsize:
        gap.errors = _rms_errors(a, b, exact[index])
    return gap


@keep_subnormals()
def _rms_errors(a: Tensor, b: Tensor, exact: Tensor) -> tuple[float, float] | None:
    """Over the elements where both are finite."""
    squares, count = np.zeros(2), 0
    with np.errstate(all="ignore"):
        for start in range(0, exact.size, BLOCK):
            span = start, min(start + BLOCK, exact.size)
            errors = np.abs([decode(side.read(*span), side.dtype) - exact.read(*span) for side in (a, b)])
            finite = np.isfinite(errors).all(axis=0)
            squares += np.square(errors).sum(axis=1, where=finite)
            count += int(np.count_nonzero(finite))
    return (math.sqrt(squares[0] / count), math.sqrt(squares[1] / count)) if count else None
