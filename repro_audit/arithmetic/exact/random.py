"""Random numbers that are a function of a 64-bit key and of each element's row-major position.

Element i gets output i of SplitMix64, started at the key. That takes only integer operations, so it is the same on
every device and for any division of the work.
"""

import math
from collections.abc import Callable

from repro_audit.arithmetic.exact.arrays import Array, Arrays
from repro_audit.arithmetic.exact.functions import evaluate
from repro_audit.arithmetic.exact.products import spans
from repro_audit.arithmetic.exact.rounding import narrow

_SIGN = -(1 << 63)
# SplitMix64's constants, as signed integers.
_INCREMENT = 0x9E3779B97F4A7C15 - (1 << 64)
_ROUNDS = (30, 0xBF58476D1CE4E5B9 - (1 << 64)), (27, 0x94D049BB133111EB - (1 << 64))


def draw(xp: Arrays, key: int, like: Array, dtype: str, transform: Callable[[Array], Array]) -> Array:
    """An array with the shape and the device of `like`, in which `transform` has made each element from one word."""
    count = math.prod(like.shape)
    result = xp.empty((count,), dtype, like)
    for some in spans(count, xp.block(like) // 8):
        words = xp.arange(some.start + 1, some.stop + 1, like)
        words *= _INCREMENT
        words += key
        for shift, multiplier in _ROUNDS:
            words ^= top_bits(words, 64 - shift)
            words *= multiplier
        words ^= top_bits(words, 33)
        result[some] = transform(words)
    return result.reshape(like.shape)


def top_bits(words: Array, count: int) -> Array:
    top = words >> (64 - count)
    top &= (1 << count) - 1
    return top


def unit(xp: Arrays, words: Array, bits: int = 53) -> Array:
    """float64 values in [0, 1)."""
    return xp.cast(top_bits(words, bits), "float64") * 2.0**-bits


def uniform(xp: Arrays, words: Array, low: float, high: float, dtype: str) -> Array:
    """Values in [low, high). One that would round to `high` becomes `low`."""
    values = unit(xp, words, 53 if dtype == "float64" else 24) * (high - low) + low
    least, limit = (narrow(xp, values[:1] * 0.0 + end, dtype) for end in (low, high))
    values = narrow(xp, values, dtype)
    return xp.lib.where(values == limit, least, values)


def exponential(xp: Arrays, words: Array) -> Array:
    """Positive float32 values with mean 1, from the top 32 bits."""
    fraction = xp.cast(unit(xp, words, 32) * (1 - 2.0**-24) + 2.0**-33, "float32")
    return -evaluate(xp, "log", fraction)


def normal(xp: Arrays, words: Array) -> Array:
    """Standard normal float32 values, by the Box-Muller transform. The angle comes from the low 24 bits."""
    angle = xp.cast(words & ((1 << 24) - 1), "float32") * (2 * math.pi * 2.0**-24)
    return evaluate(xp, "sqrt", exponential(xp, words) * 2.0) * evaluate(xp, "cos", angle)


def integers(words: Array, low: int, high: int) -> Array:
    """int64 values in [low, high): each word as an unsigned number, modulo the span. The bias is below span / 2^64."""
    span = high - low
    if span <= 1 << 62:
        return (top_bits(words, 63) % span * 2 + (words & 1)) % span + low
    # The span does not fit a signed integer. Subtracting 2^63 from each side makes signed comparisons unsigned.
    for _ in range(3 * (span < 1 << 64)):
        words = words - ((words ^ _SIGN) >= span + _SIGN) * ((span - _SIGN) % (1 << 64) + _SIGN)
    return words + low
