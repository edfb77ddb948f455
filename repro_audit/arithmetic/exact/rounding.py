"""Rounding once: of a float64 value, of an interval that holds the true result, and of an unevaluated sum."""

import math
from fractions import Fraction

from repro_audit.arithmetic.exact.arrays import Array, Arrays

# The largest relative error of one float64 operation.
UNIT = 2.0**-53
# The bits of precision, and the least and the greatest exponent of a normal number.
FORMATS = {
    "float64": (53, -1022, 1023),
    "float32": (24, -126, 127),
    "bfloat16": (8, -126, 127),
    "float16": (11, -14, 15),
}
# All of a float64 significand but its first 13 bits.
_TAIL = (1 << 40) - 1


def narrow(xp: Arrays, x: Array, dtype: str) -> Array:
    """float64 values rounded once to `dtype`.

    Libraries reach 16 bits through float32, which rounds twice. So the tail is first folded into the 13th bit
    ("rounding to odd"). That keeps all that the last rounding depends on, and float32 holds the result exactly.
    """
    if dtype in ("float32", "float64"):
        return xp.cast(x, dtype)
    bits = xp.bits(x)
    odd = bits & _TAIL
    odd += _TAIL
    odd |= bits
    odd &= ~_TAIL
    return xp.cast(xp.cast(xp.from_bits(odd), "float32"), dtype)


def undecided(xp: Arrays, low: Array, high: Array) -> Array:
    """The flat indices at which the rounded ends of an interval differ. Elsewhere, all values in it round alike.

    This overwrites `low`.
    """
    differences = xp.bits(low.reshape(-1))
    differences ^= xp.bits(high.reshape(-1))
    return xp.nonzero(differences)


def round_within(xp: Arrays, estimate: Array, error: Array, dtype: str) -> tuple[Array, Array]:
    """Flat results, and the indices of those that the estimate is too rough to decide.

    `error` has to allow for the one float64 rounding that is made here.
    """
    result = narrow(xp, estimate + error, dtype).reshape(-1)
    return result, undecided(xp, narrow(xp, estimate - error, dtype), result)


def round_parts(xp: Arrays, parts: list[Array], dtype: str, divisor: int = 1) -> Array:
    """The exact sum of a few finite float64 arrays, divided by `divisor` and rounded once. An exact zero is +0."""
    shape = parts[0].shape
    parts = _carry([part.reshape(-1) for part in parts])
    if divisor >= 1 << 27:
        # The division below is safe only while float64 holds the product of a rounding boundary and the divisor.
        columns = zip(*(part.tolist() for part in parts), strict=True)
        result = xp.empty(parts[0].shape, dtype, parts[0])
        for position, column in enumerate(columns):
            result[position] = round_fraction(sum(map(Fraction, column), Fraction()) / divisor, dtype)
        return result.reshape(shape)
    total = parts[0] + 0.0
    if len(parts) > 1 and len(inexact := xp.nonzero(sum(abs(part) for part in parts[1:]))):
        first, second, *rest = _separate([part[inexact] for part in parts])
        if dtype == "float64":
            total[inexact] = first + (_to_odd(xp, second, rest[0]) if rest else second)
        else:
            total[inexact] = _to_odd(xp, first, second)
    return narrow(xp, total if divisor == 1 else xp.divide(total, divisor), dtype).reshape(shape)


def round_fraction(value: Fraction, dtype: str) -> float:
    """To nearest, with ties to even."""
    precision, least, greatest = FORMATS[dtype]
    size = abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    if size < Fraction(2) ** exponent:
        exponent -= 1
    step = max(exponent, least) + 1 - precision
    steps = round(size / Fraction(2) ** step)
    rounded = math.inf if steps.bit_length() + step > greatest + 1 else math.ldexp(steps, step)
    return -rounded if value < 0 else rounded


def _carry(parts: list[Array]) -> list[Array]:
    """Parts with the same exact sum: the rounded sum comes first, and then the error of each addition."""
    total, errors = parts[-1], []
    for part in reversed(parts[:-1]):
        rounded = part + total
        share = rounded - part
        errors.append((part - (rounded - share)) + (total - share))
        total = rounded
    return [total, *reversed(errors)]


def _separate(parts: list[Array]) -> list[Array]:
    """Parts with the same exact sum, each at most half an ULP of the one before. `parts` comes from `_carry`."""
    while len(parts) > 2:
        before, parts = parts, _carry(parts)
        if not sum(old != new for old, new in zip(before, parts, strict=True)).any():  # type: ignore[union-attr]
            break
    return parts


def _to_odd(xp: Arrays, rounded: Array, error: Array) -> Array:
    """`rounded` if it has no error. Otherwise, of the two float64 values around the true one, that with an odd end."""
    inexact = error != 0
    too_large = inexact & ((error < 0) != (rounded < 0))
    return xp.from_bits((xp.bits(rounded) - xp.cast(too_large, "int64")) | xp.cast(inexact, "int64"))
