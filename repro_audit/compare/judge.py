"""Applies a tolerance to measured elements, and finds the smallest ones that would pass."""

import math
from collections.abc import Iterable
from decimal import ROUND_CEILING, Context

import numpy as np

from repro_audit.compare.kernel import Reading, as_double
from repro_audit.compare.results import TensorDiff
from repro_audit.compare.tolerance import Tolerance
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.storage.tensor import Array

# A relative difference is computed in float32, and is within this factor of the truth.
_REL_MARGIN = 1 + 1e-6


def failing(reading: Reading, dtype: DType, tolerance: Tolerance, scale_ulp: float) -> Array | None:
    """Which elements of a block fail, or None where plainly none does. `scale_ulp` is one ULP of A's peak."""
    if reading.distances is None:
        return None
    if tolerance.exact:
        return reading.unequal
    steps = (tolerance.max_ulp if dtype.inexact else tolerance.int_tol) or 0
    if reading.max_ulp <= steps:
        return reading.no_distance
    beyond: Array = reading.distances > reading.distances.dtype.type(steps)
    if reading.values_a is not None and reading.values_b is not None:
        atol, rtol = float(tolerance.atol or 0), float(tolerance.rtol or 0)
        flat = max(atol, (tolerance.max_scale_ulp or 0) * scale_ulp)
        if reading.max_abs < math.inf and (reading.max_abs <= flat or 0 < reading.max_rel * _REL_MARGIN < rtol):
            return reading.no_distance
        if flat or rtol:
            beyond &= ~within(as_double(reading.values_a), as_double(reading.values_b), atol, rtol, flat)
    return beyond if reading.no_distance is None else beyond | reading.no_distance


def smallest_passing(tensors: Iterable[TensorDiff]) -> list[Tolerance]:
    """Tolerances of which any one passes all these tensors. There is none if a mismatch has no distance."""
    moved = [tensor for tensor in tensors if tensor.verdict != "identical"]
    if not moved or any(tensor.no_distance or tensor.mismatches is None for tensor in moved):
        return []
    floats = [tensor for tensor in moved if tensor.mismatches and DTYPES[tensor.dtype].inexact]
    integers = [tensor.max_ulp or 0 for tensor in moved if tensor.mismatches and not DTYPES[tensor.dtype].inexact]
    base = Tolerance(
        int_tol=max(integers, default=None), allow_cast=any(tensor.dtype_a != tensor.dtype_b for tensor in moved)
    )
    if not floats:
        return [base]
    limits: dict[str, float] = {"max_ulp": max(tensor.max_ulp or 0 for tensor in floats)}
    with keep_subnormals():
        if limits["max_ulp"]:
            limits["max_scale_ulp"] = _round_up(max(tensor.max_scale_ulp or 0 for tensor in floats))
            limits["atol"] = _round_up(max(tensor.max_abs or 0 for tensor in floats))
            limits["rtol"] = _round_up(max(tensor.max_rel or 0 for tensor in floats) * _REL_MARGIN)
    return [base.with_keys({key: limit}, "suggestion") for key, limit in limits.items() if limit < math.inf]


def within(a: Array, b: Array, atol: float, rtol: float, flat: float) -> Array:
    gaps = np.abs(a - b)
    size = np.abs(a)
    # A difference or a modulus too large for float64 proves nothing.
    close: Array = (gaps <= flat) | ((gaps <= atol + rtol * size) & (size < math.inf))
    close &= gaps < math.inf
    return close


def _round_up(value: float) -> float:
    """To two significant digits, and above 0 even if the figure underflowed."""
    rounded = float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(repr(value or 1e-300)))
    return int(rounded) if rounded.is_integer() and rounded < 1e6 else rounded
