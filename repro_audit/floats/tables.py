"""Look-up tables for the 8-bit float formats, built from each format's definition."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repro_audit.floats.formats import DType
from repro_audit.floats.fpu import keep_subnormals

Array = NDArray[Any]

# HiFloat8's prefix code, after the sign: (prefix, its length, exponent bits). The mantissa takes the rest.
_DOTS = ((0b11, 2, 4), (0b10, 2, 3), (0b01, 2, 2), (0b001, 3, 1), (0b0001, 4, 0))
_HIFLOAT_INF = 0x6F


def value_of(code: int, dtype: DType) -> float:
    if dtype.encoding == "fnu":
        return math.nan if code == 0xFF else math.ldexp(1, code - dtype.bias)
    if code == 0x80 and dtype.encoding in ("fnuz", "tapered"):
        return math.nan
    size = _tapered(code & 0x7F) if dtype.encoding == "tapered" else _uniform(code & 0x7F, dtype)
    return math.copysign(size, -1 if code & 0x80 else 1)


@functools.cache
def value_table(dtype: DType) -> Array:
    """The float32 value of each of the 256 codes."""
    with keep_subnormals():
        return np.array([value_of(code, dtype) for code in range(256)], np.float32)


@functools.cache
def ladder(dtype: DType) -> list[float]:
    """The format's finite values in ascending order, with one zero."""
    return sorted({value for code in range(256) if math.isfinite(value := value_of(code, dtype))})


@functools.cache
def rank_table(dtype: DType) -> Array:
    """Each code's place on the ladder. Inf and NaN have none, and get 0."""
    places = {value: place for place, value in enumerate(ladder(dtype))}
    return np.array([places.get(value_of(code, dtype), 0) for code in range(256)], np.uint8)


@functools.cache
def rounding_table(dtype: DType, saturate: bool) -> Array:
    """The nearest code to each bfloat16 bit pattern."""
    with keep_subnormals(), np.errstate(invalid="ignore"):
        inputs = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32).astype(np.float64)
    positive = [value_of(code, dtype) for code in range(256 if dtype.encoding == "fnu" else 128)]
    steps = [value for value in ladder(dtype) if value >= 0]
    nan = {"ieee": 0x7F & ~((1 << dtype.mantissa_bits) // 2 - 1), "fn": 0x7F, "fnu": 0xFF}.get(dtype.encoding, 0x80)
    inf = positive.index(math.inf) if math.inf in positive else nan
    codes = np.array([*map(positive.index, steps), positive.index(steps[-1]) if saturate else inf], np.uint8)

    # A value overflows when it rounds to the step that would follow the largest.
    rungs = np.array([*steps, steps[-1] + spacing(steps[-1], dtype)])
    halfway = (rungs[:-1] + rungs[1:]) / 2
    down, up = (np.searchsorted(halfway, np.abs(inputs), side) for side in ("left", "right"))
    ties_away = dtype.encoding in ("tapered", "fnu")
    result: Array = codes[up if ties_away else np.where(down % 2 == 0, down, up)]
    result[np.isinf(inputs)] = inf
    result[np.isnan(inputs)] = nan
    if dtype.encoding == "fnu":
        result[inputs <= 0] = nan
    else:
        has_negative_zero = dtype.encoding in ("ieee", "fn")
        result[np.signbit(inputs) & (has_negative_zero | (result != 0))] |= 0x80
    return result


def spacing(size: float, dtype: DType) -> float:
    """One ULP of a float format of any width, at the magnitude `size`."""
    lowest = {"tapered": -22, "fnu": -dtype.bias}.get(dtype.encoding, 1 - dtype.bias)
    exponent = max(math.frexp(size)[1] - 1, lowest) if size else lowest
    if dtype.encoding == "tapered":
        return math.ldexp(1, exponent - min(3, 5 - abs(exponent).bit_length()))
    return math.ldexp(1, exponent - dtype.mantissa_bits)


def _uniform(bits: int, dtype: DType) -> float:
    exponent, mantissa = divmod(bits, 1 << dtype.mantissa_bits)
    if dtype.encoding == "ieee" and exponent == 0x7F >> dtype.mantissa_bits:
        return math.nan if mantissa else math.inf
    if dtype.encoding == "fn" and bits == 0x7F:
        return math.nan
    significand = mantissa + (bool(exponent) << dtype.mantissa_bits)
    return math.ldexp(significand, max(exponent, 1) - dtype.bias - dtype.mantissa_bits)


def _tapered(bits: int) -> float:
    if bits == _HIFLOAT_INF:
        return math.inf
    for prefix, length, width in _DOTS:
        if bits >> (7 - length) == prefix:
            steps = 1 << (7 - length - width)
            field, mantissa = divmod(bits & (0x7F >> length), steps)
            # The exponent is a sign and a magnitude, whose leading one is not stored.
            lead = (1 << width) >> 1
            exponent = -field if field & lead else field | lead
            return math.ldexp(1 + mantissa / steps, exponent)
    return math.ldexp(1, bits - 23) if bits else 0.0
