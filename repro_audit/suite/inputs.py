"""Generated inputs. They come from integer arithmetic and exact scaling, so they are the same bits everywhere."""

import math

import numpy as np

from repro_audit.floats.convert import encode, infinity_bits
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.protocol.digests import xxh64
from repro_audit.storage.tensor import Array, ArrayTensor, Tensor
from repro_audit.suite.op_definition import Operand


def draw(name: str, shape: tuple[int, ...], dtype: DType | str, low: float, high: float) -> Tensor:
    """Uniform values that depend only on the arguments: floats in [low, high], integers in [low, high).

    Every float format gets the same numbers, rounded to it. Booleans ignore the bounds.
    """
    dtype = DTYPES[dtype] if isinstance(dtype, str) else dtype
    count = math.prod(shape)
    if dtype.kind == "complex":
        values = draw(name, (2 * count,), dtype.component, low, high).load().view(dtype.storage)
    elif dtype.kind == "float":
        step = math.frexp(max(abs(low), abs(high)))[1] - 53
        steps = draw_integers(name, count, math.ceil(math.ldexp(low, -step)), math.floor(math.ldexp(high, -step)) + 1)
        with keep_subnormals():
            values = encode(np.ldexp(steps.astype(np.float64), step), dtype)
    elif dtype.kind == "bool":
        values = draw_integers(name, count, 0, 2)
    else:
        values = draw_integers(name, count, math.ceil(low), math.ceil(high))
    return ArrayTensor(values.reshape(shape), dtype)


def draw_integers(name: str, count: int, low: int, high: int) -> Array:
    """int64 values in [low, high), from SplitMix64: NumPy does not promise to keep its own streams."""
    state = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    state += np.uint64(xxh64(name.encode()))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    state ^= state >> np.uint64(31)
    if high - low < 2**64:
        state %= np.uint64(max(high - low, 1))
    return (state + np.uint64(low % 2**64)).view(np.int64)


def generate(operand: Operand, dtype_name: str) -> Tensor:
    """The values of one of the suite's operands, for an op of this dtype."""
    dtype = DTYPES[operand.dtype or dtype_name]
    name, shape, count = operand.name, operand.shape, math.prod(operand.shape)
    if operand.spread == "uniform":
        return draw(name, shape, dtype, operand.low, operand.high)
    if operand.spread == "count":
        values = encode(np.arange(count, dtype=np.float64), dtype)
    elif operand.spread == "whole":
        values = encode(draw_integers(name, count, int(operand.low), int(operand.high)).astype(np.float64), dtype)
    else:
        bits = draw_integers(name, count, *_bit_range(operand, dtype))
        values = bits.astype(f"u{dtype.itemsize}").view(dtype.storage)
    return ArrayTensor(values.reshape(shape), dtype)


def _bit_range(operand: Operand, dtype: DType) -> tuple[int, int]:
    binade = 1 << dtype.mantissa_bits
    if operand.spread == "tiny":
        return 1, 3 * binade
    if operand.spread == "huge":
        return infinity_bits(dtype) - 3 * binade, infinity_bits(dtype)
    low, high = encode(np.array([operand.low, operand.high], np.float64), dtype).view(f"u{dtype.itemsize}").tolist()
    return low, high
