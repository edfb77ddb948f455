"""Elementary functions, correctly rounded.

The library's float64 function is close enough to decide all but about one float32 result in a million. Those that lie
too near a rounding boundary go to `decimal_functions`.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from repro_audit.arithmetic.exact import NoExactForm, decimal_functions
from repro_audit.arithmetic.exact.arrays import HOST, Array, Arrays
from repro_audit.arithmetic.exact.products import spans
from repro_audit.arithmetic.exact.rounding import narrow, round_within, undecided

NAMES = frozenset(decimal_functions.FUNCTIONS)
# At least 128 float64 ULPs. The libraries in use promise 1 to 6.
_SLACK = 2.0**-45
# Float64 results are decided in the host's long double, where the C library promises 1 to 4 ULPs. On x86 that leaves
# one in 40 for `decimal_functions`, at about 0.1 ms each. Where long double is float64, it leaves them all.
_LONG_SLACK = 16 * np.finfo(np.longdouble).eps
_NO_LONG_DOUBLE = frozenset({"erf", "erfc", "erfinv", "lgamma"})
_FLOAT64_LIMIT, _DECIMAL_LIMIT = 10_000_000, 100_000


def evaluate(xp: Arrays, name: str, *operands: Array, dtype: str = "") -> Array:
    """The operands are float arrays of one shape, or a Python number after the first. `dtype` defaults to its."""
    first = operands[0]
    dtype = dtype or xp.dtype(first)
    flat = [x if isinstance(x, float) else x.reshape(-1) for x in operands]
    length = math.prod(first.shape)
    if dtype == "float64" and name == "sqrt":
        with np.errstate(invalid="ignore"):
            return xp.from_host(np.sqrt(xp.to_host(flat[0])), first).reshape(first.shape)
    if dtype == "float64" and length > (limit := _DECIMAL_LIMIT if name in _NO_LONG_DOUBLE else _FLOAT64_LIMIT):
        raise NoExactForm(f"in float64 it takes up to {limit:,} elements, and this call has {length:,}")
    step = xp.block(first) // 4
    if length <= step:
        return _evaluate_flat(xp, name, flat, dtype).reshape(first.shape)
    result = xp.empty((length,), dtype, first)
    for some in spans(length, step):
        result[some] = _evaluate_flat(xp, name, [x if isinstance(x, float) else x[some] for x in flat], dtype)
    return result.reshape(first.shape)


def _evaluate_flat(xp: Arrays, name: str, operands: Sequence[Array], dtype: str) -> Array:
    wide = [x if isinstance(x, float) else xp.cast(x, "float64") for x in operands]
    estimate = _estimate(xp, name, wide)
    if dtype == "float64":
        # C fixes the results for zeros, infinities and NaNs, and outside a function's domain.
        ordinary = estimate == estimate
        for x in wide:
            ordinary &= (x != 0) & (abs(x) < math.inf)
        result, unsure = estimate, xp.nonzero(ordinary)
    elif name == "lgamma":
        # Near its zeros, libraries bound only the absolute error.
        error = xp.lib.where(xp.lib.isfinite(estimate), (abs(estimate) + 16) * _SLACK, 0.0)
        result, unsure = round_within(xp, estimate, error, dtype)
    else:
        estimate *= 1 + _SLACK
        result = narrow(xp, estimate, dtype)
        estimate *= 1 - 2 * _SLACK
        unsure = undecided(xp, narrow(xp, estimate, dtype), result)
    if len(unsure):
        hard = [x if isinstance(x, float) else xp.to_host(x[unsure]) for x in wide]
        is_long = dtype == "float64" and name not in _NO_LONG_DOUBLE
        values = _by_long_double(name, hard) if is_long else _precisely(name, hard, dtype)
        result[unsure] = xp.cast(xp.from_host(values, result), dtype)
    return result


def _estimate(xp: Arrays, name: str, operands: Sequence[Array]) -> Array:
    return _ESTIMATES[name](xp, *operands) if name in _ESTIMATES else xp.function(name, *operands)


def _by_long_double(name: str, operands: Sequence[Array]) -> Array:
    with np.errstate(all="ignore"):
        estimate = _estimate(HOST, name, [np.asarray(x, np.longdouble) for x in operands])
        result, other_end = ((estimate * (1 + slack)).astype(np.float64) for slack in (_LONG_SLACK, -_LONG_SLACK))
    # Where long double is float64, it cannot show how near a tiny or an overflowing result is to a boundary.
    is_normal = (abs(result) >= np.finfo(np.float64).tiny) & np.isfinite(result)
    unsure = np.flatnonzero((result != other_end) | ~(is_normal | (np.finfo(np.longdouble).maxexp > 1024)))
    if len(unsure):
        result[unsure] = _precisely(name, [x if isinstance(x, float) else x[unsure] for x in operands], "float64")
    return result


def _precisely(name: str, operands: Sequence[Array], dtype: str) -> Array:
    """Each distinct argument is worked out once, so a tensor that is full of one hard value stays quick."""
    pairs = np.zeros(len(operands[0]), np.complex128)
    pairs.real, pairs.imag = operands[0], operands[-1]
    distinct, inverse = np.unique(pairs, return_inverse=True)
    arguments = ((pair.real, pair.imag)[: len(operands)] for pair in distinct.tolist())
    return np.array([decimal_functions.rounded(name, each, dtype) for each in arguments])[inverse]


def _power(xp: Arrays, base: Array, exponent: Array) -> Array:
    if isinstance(exponent, float) and exponent in (3, 4):
        power = base * base
        power *= base if exponent == 3 else power
        return power
    return xp.function("pow", base, exponent)


def _sigmoid(xp: Arrays, x: Array) -> Array:
    denominator = xp.function("exp", -x)
    denominator += 1.0
    return xp.lib.reciprocal(denominator, out=denominator)


def _erfinv(xp: Arrays, y: Array) -> Array:
    """Near 1, a library's estimate may be far off. A Newton step through erfc, which does not cancel, mends it."""
    x, size = xp.function("erfinv", abs(y)), abs(y)
    residual = xp.lib.where(size < 0.5, size - xp.function("erf", x), xp.function("erfc", x) - (1.0 - size))
    mended = x + residual * xp.function("exp", x * x) * (math.sqrt(math.pi) / 2)
    return xp.lib.copysign(xp.lib.where(size < 1, mended, x), y)


_ESTIMATES: dict[str, Callable[..., Array]] = {
    "pow": _power,
    "sigmoid": _sigmoid,
    "erfinv": _erfinv,
    "rsqrt": lambda xp, x: xp.lib.reciprocal(xp.function("sqrt", x)),
}
