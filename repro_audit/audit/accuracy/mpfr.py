"""One value at a time, with MPFR: the exact result, its rounding, and an output's error."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import gmpy2

from repro_audit.audit.accuracy.references import Reference
from repro_audit.floats.formats import DType
from repro_audit.floats.tables import spacing

_ROOMY = gmpy2.context(precision=256)
_UPWARD = gmpy2.context(precision=53, round=gmpy2.RoundUp)
_JUST_OVER_ONE = _ROOMY.add(1, 2.0**-200)


def exact_value(reference: Reference, inputs: Sequence[float]) -> Any:
    """An MPFR number that is on the same side as the exact result of every float64 and of every midpoint."""
    value = reference.precise(*inputs)
    if not value.rc:
        return value
    if not value:
        return _ROOMY.mul(math.copysign(math.ulp(0), value), math.ulp(0))
    return _ROOMY.mul(value, _JUST_OVER_ONE)


def odd_float(value: Any) -> float:
    """The float64 next to `value` that ends in 1, if it is inexact. Rounding that further equals rounding `value`."""
    nearest = float(value)
    if not math.isfinite(nearest) or nearest == value or struct.pack("<d", nearest)[0] & 1:
        return nearest
    return math.nextafter(nearest, math.inf if value > nearest else -math.inf)


def error_of(output: float, value: Any, dtype: DType) -> float:
    """|output - value| in ULPs of `dtype` at `value`, rounded up so that no limit passes by rounding."""
    ulp = spacing(abs(odd_float(value)), dtype)
    return float(_UPWARD.div(_ROOMY.abs(_ROOMY.sub(output, value)), ulp))
