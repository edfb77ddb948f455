"""The figures of one step of a trace."""

from collections.abc import Sequence

import numpy as np

from repro_audit.compare.results import FIGURES_ONLY, TensorDiff
from repro_audit.compare.tensors import compare_tensors
from repro_audit.floats.convert import decode
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.storage.tensor import Tensor
from repro_audit.storage.trace import Gap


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
        with keep_subnormals(), np.errstate(all="ignore"):
            deviations = [np.abs(decode(side.load(), side.dtype) - exact[index].load()) for side in (a, b)]
            finite = np.isfinite(deviations[0]) & np.isfinite(deviations[1])
            if finite.any():
                first, second = (float(np.sqrt(np.mean(np.square(deviation[finite])))) for deviation in deviations)
                gap.errors = (first, second)
    return gap
