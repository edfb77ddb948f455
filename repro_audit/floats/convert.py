"""Converts between a format's stored bits and values that NumPy can compute with."""

import math

import numpy as np

from repro_audit.floats.dot import dot
from repro_audit.floats.formats import DType
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.floats.tables import Array, ladder, rounding_table, value_table


def decode(array: Array, dtype: DType) -> Array:
    """The exact values of a storage array: float32 for bfloat16 and the 8-bit floats, else the array itself."""
    if dtype.native:
        return array
    if dtype.itemsize == 1:
        return np.asarray(value_table(dtype).take(array))
    wide = np.array(array, np.uint32)
    wide <<= 16
    return wide.view(np.float32)


def widen(array: Array, dtype: DType) -> Array:
    """As `decode`, and float16 becomes float32 too, in which NumPy is much faster. Flush-to-zero must be off."""
    if dtype.name != "float16":
        return decode(array, dtype)
    if array.size < 4096 or not all_finite(array, dtype):
        return array.astype(np.float32)
    # Moving the fields into place and then correcting the bias is four times as fast as NumPy's cast.
    bits = array.view(np.int16).astype(np.int32)
    bits <<= 13
    bits &= ~0x70000000
    values: Array = bits.view(np.float32)
    values *= np.float32(2.0**112)
    return values


def encode(values: Array, dtype: DType, *, saturate: bool = False) -> Array:
    """Round an array of any native type, once, to a storage array of `dtype`.

    Floats round to nearest, ties to even; HiFloat8 and E8M0 round ties away from zero. A finite value that overflows
    becomes Inf, or NaN where the format has no Inf; with `saturate`, it becomes the largest value of its sign.
    To an integer, a value is truncated towards zero and clamped to the range, and NaN becomes 0. To bool, all but
    zero is true. To any other real format, a complex value loses its imaginary part.
    """
    values = np.asarray(values)
    with keep_subnormals(), np.errstate(all="ignore"):
        return _encode(values.reshape(-1), dtype, saturate).reshape(values.shape)


def count_nonfinite(array: Array, dtype: DType) -> tuple[int, int]:
    """How many elements of a storage array are NaN, and how many others are Inf."""
    if not dtype.inexact or all_finite(array, dtype):
        return 0, 0
    values = decode(array, dtype)
    nan = int(np.count_nonzero(np.isnan(values)))
    return nan, values.size - nan - int(np.count_nonzero(np.isfinite(values)))


def all_finite(array: Array, dtype: DType) -> bool:
    if dtype.itemsize == 2 and dtype.inexact:
        # NumPy tests 16-bit floats one at a time.
        return int(np.max(array.view(np.uint16) & 0x7FFF, initial=0)) < infinity_bits(dtype)
    if dtype.name in ("float32", "float64") and array.size >= 1 << 16 and array.flags.c_contiguous:
        # A sum of squares takes half the time of `isfinite`. It decides unless it overflows.
        with np.errstate(all="ignore"):
            if math.isfinite(dot(flat := array.reshape(-1), flat)):
                return True
    return bool(np.isfinite(decode(array, dtype)).all())


def infinity_bits(dtype: DType) -> int:
    """The bits of +Inf in a format with IEEE encoding."""
    return (2 * dtype.bias + 1) << dtype.mantissa_bits


def largest(dtype: DType) -> float:
    """The format's largest finite value. For an integer format it is an exact int."""
    dtype = dtype.component
    if not dtype.inexact:
        return 1 if dtype.kind == "bool" else int(np.iinfo(dtype.storage).max)
    if dtype.itemsize == 1:
        return ladder(dtype)[-1]
    return math.ldexp(2 - 2.0**-dtype.mantissa_bits, dtype.bias)


def _encode(values: Array, dtype: DType, saturate: bool) -> Array:
    if dtype.kind == "bool":
        return values.astype(bool)
    if dtype.kind == "complex":
        parts = [_encode(part, dtype.component, saturate) for part in (values.real, values.imag)]
        return np.stack(parts, axis=-1).view(dtype.storage).reshape(-1)
    values = values.real
    if not dtype.inexact:
        return _to_integer(values, dtype)
    if dtype.itemsize == 1:
        bits = _odd_float32(values).view(np.uint32)
        rounded: Array = rounding_table(dtype, saturate).take((bits >> 16) | ((bits & 0xFFFF) != 0))
        return rounded
    result = values.astype(dtype.storage) if dtype.native else _to_bfloat16(_odd_float32(values))
    if saturate:
        # The pattern before that of Inf is the largest value of the same sign.
        result.view(f"u{dtype.itemsize}")[np.isinf(decode(result, dtype)) & np.isfinite(values)] -= 1
    return result


def _to_integer(values: Array, dtype: DType) -> Array:
    target = np.iinfo(dtype.storage)
    if values.dtype.kind == "b":
        return values.astype(dtype.storage)
    if values.dtype.kind != "f":
        source = np.iinfo(values.dtype)
        low, high = np.array([max(source.min, target.min), min(source.max, target.max)], values.dtype)
        return np.asarray(np.clip(values, low, high), dtype.storage)
    wide = values.astype(np.float64)
    above = wide >= float(target.max + 1)
    result: Array = np.where(above | np.isnan(wide), 0, np.maximum(wide, float(target.min))).astype(dtype.storage)
    result[above] = target.max
    return result


def _to_bfloat16(values: Array) -> Array:
    bits = values.view(np.uint32)
    result: Array = ((bits + (0x7FFF + ((bits >> 16) & 1))) >> 16).astype(np.uint16)
    nan = np.isnan(values)
    result[nan] = ((bits[nan] >> 16) & 0x8000) | 0x7FC0
    return result


def _odd_float32(values: Array) -> Array:
    """Round to float32 so that an inexact result ends in 1. Rounding that further equals rounding the original."""
    if np.can_cast(values.dtype, np.float32):
        return np.ascontiguousarray(values, np.float32)
    if values.dtype.kind in "iu" and values.itemsize == 8:
        values = _odd_float64(values)
    nearest = values.astype(np.float32)
    towards_zero = nearest.view(np.uint32) - (np.abs(nearest.astype(np.float64)) > np.abs(values.astype(np.float64)))
    result: Array = (towards_zero | (nearest.astype(np.float64) != values)).view(np.float32)
    return result


def _odd_float64(integers: Array) -> Array:
    size = np.abs(integers).astype(np.uint64)
    low = size & np.uint64(0x7FF)
    sticky = (size - low) | ((low != 0).astype(np.uint64) << np.uint64(11))
    result: Array = np.where(size < 2**53, size, sticky).astype(np.float64) * np.sign(integers)
    return result
