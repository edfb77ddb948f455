"""Runs an equation or a jaxpr in float64. x64 is on only in this thread, and only meanwhile."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from repro_audit.frameworks.jax import primitives
from repro_audit.frameworks.jax.hooks import bind, call_private
from repro_audit.frameworks.jax.interpreter import traced

# The results of these depend on the format of a float.
_FORMAT_DEPENDENT = ("bitcast_convert_type", "nextafter")
# These parameters may ask for less precision than the dtype has.
_DROPPED = {"precision": None, "accuracy": None}

# From a constant of a jaxpr and its abstract value, the value to use in float64.
Constant = Callable[[Any, Any], Any]


def wide_dtype(dtype: Any) -> Any:
    if jax.dtypes.issubdtype(dtype, np.complexfloating):
        return np.dtype(np.complex128)
    return np.dtype(np.float64) if jax.dtypes.issubdtype(dtype, np.floating) else dtype


def widened(x: Any, aval: Any) -> Any:
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended):
        return x
    return np.asarray(x).astype(wide_dtype(aval.dtype), copy=False)


def in_float64(code: Any, operands: Sequence[Any], constant: Constant = widened) -> list[Any]:
    """`code` is an equation or a jaxpr. It raises if an op has no float64 form."""
    if isinstance(code, JaxprEqn):
        avals = [variable.aval for variable in code.invars]
        function = _wide_op(constant, code.primitive, tuple(code.params.items()))
    else:
        avals, function = code.in_avals, _wide_function(constant, code)
    with jax.enable_x64(True):
        return call_private(function, [widened(x, aval) for x, aval in zip(operands, avals, strict=True)])


@functools.lru_cache(maxsize=4096)
def _wide_op(constant: Constant, primitive: Any, params: tuple[tuple[str, Any], ...]) -> Any:
    return jax.jit(lambda *operands: _bind_wide(constant, primitive, dict(params), operands))


@functools.lru_cache(maxsize=256)
def _wide_function(constant: Constant, jaxpr: Any) -> Any:
    return jax.jit(functools.partial(_evaluate, constant, jaxpr))


def _bind_wide(constant: Constant, primitive: Any, params: dict[str, Any], operands: Sequence[Any]) -> list[Any]:
    name = primitive.name
    if name in primitives.CALLS:
        return _evaluate(constant, params[primitives.CALLS[name]], *operands)
    if name in primitives.COPIES and name != "convert_element_type":
        return list(operands)
    if name == "bitcast_convert_type" and wide_dtype(operands[0].dtype) != np.float64:
        # Integers become floats, as in a random draw. They do so in the program's own format.
        (result,) = bind(primitive, params, operands)
        return [result.astype(wide_dtype(result.dtype))]
    if name in _FORMAT_DEPENDENT:
        raise NotImplementedError(f"{name} has no float64 form")
    wide = {key: wide_dtype(value) if isinstance(value, np.dtype) else value for key, value in params.items()}
    wide |= {key: value for key, value in _DROPPED.items() if key in params}
    return bind(primitive, primitives.with_jaxprs(wide, functools.partial(_wide_jaxpr, constant)), operands)


def _wide_jaxpr(constant: Constant, jaxpr: Any) -> Any:
    inner = getattr(jaxpr, "jaxpr", jaxpr)
    avals = [variable.aval.update(dtype=wide_dtype(variable.aval.dtype)) for variable in inner.invars]
    wide = traced(functools.partial(_evaluate, constant, jaxpr), avals)
    return wide.jaxpr if inner is jaxpr else wide


def _evaluate(constant: Constant, jaxpr: Any, *arguments: Any) -> list[Any]:
    inner = getattr(jaxpr, "jaxpr", jaxpr)
    values = dict(zip(inner.invars, arguments, strict=True))
    for variable, value in zip(inner.constvars, getattr(jaxpr, "consts", ()), strict=True):
        values[variable] = constant(value, variable.aval)

    def read(atom: Any) -> Any:
        return constant(atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

    for equation in inner.eqns:
        # One with no result is an effect, such as a print, which must not happen twice.
        if equation.outvars:
            results = _bind_wide(constant, equation.primitive, equation.params, [*map(read, equation.invars)])
            values.update(zip(equation.outvars, results, strict=True))
    return [*map(read, inner.outvars)]
