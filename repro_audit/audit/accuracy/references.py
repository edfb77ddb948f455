"""The mathematical functions that ops are measured against, each in float64 and in MPFR."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import gmpy2
import numpy as np

from repro_audit.storage.tensor import Array

# Truncating keeps a result in the binade of the exact value, which decides the size of its ULP.
_MPFR = gmpy2.context(precision=160, round=gmpy2.RoundToZero)


class Reference(NamedTuple):
    name: str
    # On float64 arrays, to a few float64 ULPs. Results far outside the range of float32 need only stay outside it.
    wide: Callable[..., Array]
    # On floats, to an MPFR number whose `rc` is nonzero if it was truncated.
    precise: Callable[..., Any]
    arity: int = 1
    # Outside it the result is NaN, which libraries are slow to produce.
    domain: tuple[float, float] | None = None


def _clipped(function: Callable[[Array], Array], limit: float) -> Callable[[Array], Array]:
    """For a function that has left the range of float32 at `limit`, and would be slow to leave that of float64."""

    def wide(x: Array) -> Array:
        if x.min() >= -limit and x.max() <= limit:
            return function(x)
        result = function(np.clip(x, -limit, limit))
        infinite = np.isinf(x)
        result[infinite] = function(x[infinite])
        return result

    return wide


def _one_by_one(function: Callable[[float], float], x: Array, where: Array, elsewhere: Array) -> Array:
    """For functions that NumPy lacks. Most values of a format lie where a simpler formula is as good."""
    elsewhere[where] = np.fromiter(map(function, x[where].tolist()), np.float64)
    return elsewhere


def _erf(x: Array) -> Array:
    size = np.abs(x)
    ends = np.where(size < 1, x * (2 / math.sqrt(math.pi)), np.sign(x))
    return _one_by_one(math.erf, x, (size > 2**-26) & (size < 6), ends)


def _erfc(x: Array) -> Array:
    ends = np.where(np.abs(x) < 1, 1 - x * (2 / math.sqrt(math.pi)), 1 - np.sign(x))
    return _one_by_one(math.erfc, x, (np.abs(x) > 2**-26) & (x > -6) & (x < 28), ends)


@functools.cache
def _libm_lgamma() -> Callable[[float], float]:
    # Python's own lgamma loses its relative accuracy near the roots.
    function = ctypes.PyDLL(None).lgamma
    function.argtypes, function.restype = [ctypes.c_double], ctypes.c_double
    return function


def _lgamma(x: Array) -> Array:
    log = np.log(np.abs(x))
    stirling = (x - 0.5) * (log - 1) + (math.log(2 * math.pi) - 1) / 2 + 1 / (12 * x)
    ends = np.where(np.abs(x) < 1, -log - np.euler_gamma * x, stirling)
    pole = (x <= 0) & (x == np.floor(x))
    ends[pole] = np.inf
    return _one_by_one(_libm_lgamma(), x, (np.abs(x) > 2**-24) & (x < 2**12) & ~pole, ends)


def _precise_rsqrt(x: float) -> Any:
    # MPFR gives +Inf for -0, and IEEE 754 gives -Inf.
    return _MPFR.rec_sqrt(x) if x else _MPFR.div(1, x)


def _precise_sigmoid(x: float) -> Any:
    if x > -1:
        # Truncated tanh stays on the exact value's side of 0 and 1, so this does of 0.5 and 1.
        tanh = _MPFR.tanh(_MPFR.div(x, 2))
        return _MPFR.fma(tanh, 0.5, 0.5)
    power = _MPFR.exp(max(x, -1e4) if x > -math.inf else x)
    return _MPFR.div(power, _MPFR.add(1, power))


def _plain(name: str, wide: Callable[..., Array], low: float | None = None, high: float = math.inf) -> Reference:
    return Reference(name, wide, getattr(_MPFR, name), 1, None if low is None else (low, high))


REFERENCES = {
    reference.name: reference
    for reference in (
        _plain("sqrt", np.sqrt, 0),
        Reference("rsqrt", lambda x: 1 / np.sqrt(x), _precise_rsqrt, domain=(0, math.inf)),
        Reference("reciprocal", np.reciprocal, functools.partial(_MPFR.div, 1)),
        _plain("cbrt", np.cbrt),
        _plain("exp", _clipped(np.exp, 200)),
        _plain("exp2", _clipped(np.exp2, 300)),
        _plain("expm1", _clipped(np.expm1, 200)),
        _plain("log", np.log, 0),
        _plain("log2", np.log2, 0),
        _plain("log10", np.log10, 0),
        _plain("log1p", np.log1p, -1),
        _plain("sin", np.sin),
        _plain("cos", np.cos),
        _plain("tan", np.tan),
        _plain("asin", np.arcsin, -1, 1),
        _plain("acos", np.arccos, -1, 1),
        _plain("atan", np.arctan),
        _plain("sinh", _clipped(np.sinh, 200)),
        _plain("cosh", _clipped(np.cosh, 200)),
        _plain("tanh", np.tanh),
        _plain("asinh", np.arcsinh),
        _plain("acosh", np.arccosh, 1),
        _plain("atanh", np.arctanh, -1, 1),
        _plain("erf", _erf),
        _plain("erfc", _erfc),
        Reference("lgamma", _lgamma, lambda x: _MPFR.lgamma(x)[0]),
        Reference("sigmoid", _clipped(lambda x: 1 / (1 + np.exp(-x)), 200), _precise_sigmoid),
        Reference("pow", np.power, _MPFR.pow, 2),
        Reference("atan2", np.arctan2, _MPFR.atan2, 2),
        Reference("add", np.add, _MPFR.add, 2),
        Reference("multiply", np.multiply, _MPFR.mul, 2),
        Reference("divide", np.divide, _MPFR.div, 2),
    )
}
