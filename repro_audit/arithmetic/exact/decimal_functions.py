"""Elementary functions of single numbers, correctly rounded, in the standard library's decimal arithmetic.

A function is evaluated to more and more digits until both ends of its error interval round alike. That ends unless the
true result is itself a rounding boundary. Only algebraic functions can have such a result, and `_rational` finds it.
"""

import decimal
import functools
import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from repro_audit.arithmetic.exact.rounding import round_fraction

# No format has a magnitude beyond 10 to this power, or a nonzero one below its reciprocal.
_RANGE = 330
# Digits that may be lost to cancellation near a zero of the function, and to the roundings of a long series.
_GUARD = 32


@functools.lru_cache(1 << 17)
def rounded(name: str, arguments: tuple[float, ...], dtype: str) -> float:
    """The arguments are finite, and within the function's domain."""
    if (exact := _rational(name, arguments)) is not None:
        return round_fraction(exact, dtype)
    operands = [Decimal(argument) for argument in arguments]
    # Subtracting 1 from a function of a tiny argument loses this many digits, and so does reducing a huge angle.
    guard = _GUARD + max(abs(operand.adjusted()) for operand in operands)
    digits = 24
    while True:
        with decimal.localcontext(decimal.Context(digits + guard, decimal.ROUND_HALF_EVEN, -9999, 9999, traps=[])):
            value = FUNCTIONS[name](*operands)
            if value.is_infinite() or not value or abs(value.adjusted()) > _RANGE:
                return float(value)
            ends = value - value.scaleb(-digits), value + value.scaleb(-digits)
        low, high = (float(end) if dtype == "float64" else round_fraction(Fraction(end), dtype) for end in ends)
        if low == high:
            return low
        digits *= 2


def _rational(name: str, arguments: tuple[float, ...]) -> Fraction | None:
    """The true result, for every argument at which it may be a rounding boundary or a zero that digits cannot show."""
    values = [Fraction(argument) for argument in arguments]
    if name == "lgamma" and values[0] in (1, 2):
        return Fraction(0)
    if name == "hypot":
        return _square_root(values[0] ** 2 + values[1] ** 2)
    if name not in ("pow", "exp2"):
        return None
    base: Fraction | None = Fraction(2) if name == "exp2" else values[0]
    exponent = values[-1]
    while base and base != 1 and exponent.denominator > 1:
        base, exponent = _square_root(base), exponent * 2
    # A higher power of anything but 1 has too many bits for a boundary, or is out of range.
    return base**exponent.numerator if base and abs(exponent.numerator) <= 1100 else None


def _square_root(x: Fraction) -> Fraction | None:
    root = Fraction(math.isqrt(abs(x.numerator)), math.isqrt(x.denominator))
    return root if root * root == x else None


def _series(first: Decimal, ratio: Callable[[int], Decimal]) -> Decimal:
    """The sum of a series in which term n is `ratio(n)` times the one before."""
    total, term, n = first, first, 0
    while True:
        n += 1
        term *= ratio(n)
        if total + term == total:
            return total
        total += term


def _pi() -> Decimal:
    return _pi_to(decimal.getcontext().prec)


@functools.cache
def _pi_to(digits: int) -> Decimal:
    return 4 * _atan(Decimal(1))


def _atan(x: Decimal) -> Decimal:
    halvings = 0
    while abs(x) > Decimal("0.1"):
        x /= 1 + (1 + x * x).sqrt()
        halvings += 1
    square = -x * x
    return _series(x, lambda n: square * (2 * n - 1) / (2 * n + 1)) * (1 << halvings)


def _atan2(y: Decimal, x: Decimal) -> Decimal:
    if not x:
        return (_pi() / 2).copy_sign(y)
    return _atan(y / x) + (_pi().copy_sign(y) if x < 0 else 0)


def _sin(x: Decimal) -> Decimal:
    half_turns = (x / _pi()).to_integral_value()
    x -= half_turns * _pi()
    square = -x * x
    return _series(-x if int(half_turns) % 2 else x, lambda n: square / (2 * n * (2 * n + 1)))


def _cos(x: Decimal) -> Decimal:
    return _sin(x + _pi() / 2)


def _tanh(x: Decimal) -> Decimal:
    small = (-2 * abs(x)).exp()
    return ((1 - small) / (1 + small)).copy_sign(x)


def _erf(x: Decimal) -> Decimal:
    # From here on, erfc is below the least float64.
    if abs(x) > 28:
        return Decimal(1).copy_sign(x)
    square = x * x
    return _series(x, lambda n: 2 * square / (2 * n + 1)) * 2 * (-square).exp() / _pi().sqrt()


def _erfc(x: Decimal) -> Decimal:
    with decimal.localcontext() as context:
        context.prec += int(min(max(x, Decimal(0)), Decimal(28)) ** 2 / 2)
        return 1 - _erf(x)


def _erfinv(y: Decimal) -> Decimal:
    """Newton's method. erf is concave on this side of zero, so the steps approach the root from zero's side."""
    if abs(y) == 1:
        return Decimal("Infinity").copy_sign(y)
    x, tolerance = Decimal(0), Decimal(10) ** (_GUARD - 10 - decimal.getcontext().prec)
    while True:
        step = (y - _erf(x)) * (x * x).exp() * _pi().sqrt() / 2
        x += step
        if abs(step) <= abs(x) * tolerance:
            return x


@functools.cache
def _bernoulli(n: int) -> Fraction:
    return -sum((math.comb(n + 1, k) * _bernoulli(k) for k in range(n)), Fraction()) / (n + 1) if n else Fraction(1)


def _lgamma(x: Decimal) -> Decimal:
    """Stirling's series, at an argument that is raised until the series reaches the working precision."""
    if x <= 0:
        pole = x == x.to_integral_value()
        return Decimal("Infinity") if pole else (_pi() / abs(_sin(_pi() * x))).ln() - _lgamma(1 - x)
    product = Decimal(1)
    while x < 2 * decimal.getcontext().prec:
        product *= x
        x += 1
    total, n = (x - Decimal("0.5")) * x.ln() - x + (2 * _pi()).ln() / 2, 2
    while True:
        coefficient = _bernoulli(n) / (n * (n - 1))
        term = coefficient.numerator / (coefficient.denominator * x ** (n - 1))
        if total + term == total:
            return total - product.ln()
        total, n = total + term, n + 2


def _power(base: Decimal, exponent: Decimal) -> Decimal:
    size = (exponent * base.copy_abs().ln()).exp()
    return size.copy_negate() if base < 0 and int(exponent) % 2 else size


FUNCTIONS: dict[str, Callable[..., Decimal]] = {
    "sqrt": lambda x: x.sqrt(),
    "rsqrt": lambda x: 1 / x.sqrt(),
    "cbrt": lambda x: (abs(x).ln() / 3).exp().copy_sign(x),
    "hypot": lambda x, y: (x * x + y * y).sqrt(),
    "pow": _power,
    "exp": lambda x: x.exp(),
    "exp2": lambda x: _power(Decimal(2), x),
    "expm1": lambda x: x.exp() - 1,
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "log": lambda x: x.ln(),
    "log2": lambda x: x.ln() / Decimal(2).ln(),
    "log10": lambda x: x.log10(),
    "log1p": lambda x: (1 + x).ln(),
    "sin": _sin,
    "cos": _cos,
    "tan": lambda x: _sin(x) / _cos(x),
    "asin": lambda x: _atan2(x, ((1 - x) * (1 + x)).sqrt()),
    "acos": lambda x: _atan2(((1 - x) * (1 + x)).sqrt(), x),
    "atan": _atan,
    "atan2": _atan2,
    "sinh": lambda x: (x.exp() - (-x).exp()) / 2,
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "tanh": _tanh,
    "asinh": lambda x: (abs(x) + (x * x + 1).sqrt()).ln().copy_sign(x),
    "acosh": lambda x: (x + ((x - 1) * (x + 1)).sqrt()).ln(),
    "atanh": lambda x: ((1 + x) / (1 - x)).ln() / 2,
    "erf": _erf,
    "erfc": _erfc,
    "erfinv": _erfinv,
    "lgamma": _lgamma,
}
