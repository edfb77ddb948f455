"""Applies the emulations by rewriting each jaxpr before XLA compiles it.

An equation that an emulation is about becomes a call of a small jaxpr, traced from the emulation itself.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn
from jax.extend.core.primitives import closed_call_p

from repro_audit.arithmetic.emulation import Emulation
from repro_audit.arithmetic.emulation_interface import FLOATS, IN_SOLVERS, ROOTS, Call
from repro_audit.frameworks.jax import primitives
from repro_audit.frameworks.jax.emulation_ops import JaxOps
from repro_audit.frameworks.jax.hooks import bind
from repro_audit.frameworks.jax.interpreter import traced

_ROLES = {
    "sqrt": "sqrt",
    "rsqrt": "rsqrt",
    "dot_general": "matmul",
    "ragged_dot_general": "matmul",
    "conv_general_dilated": "conv",
}
_ELEMENTWISE = frozenset(
    "add add_any sub mul div pow integer_pow square exp exp2 neg abs max min convert_element_type".split()  # noqa: SIM905
)
# These make no new values.
_NO_ARITHMETIC = (primitives.MOVES | primitives.COPIES | {"bitcast_convert_type"}) - {"convert_element_type"}
# Kernels that cannot be opened, and that may well multiply matrices.
_SEALED = ("pallas_call", "dot_product_attention_fwd_wrapper", "dot_product_attention_bwd_wrapper")

_CUSTOM = ("ffi_call", "pure_callback", "io_callback", "buffer_callback", "pallas_call")
_SOLVERS = frozenset(
    """
    cholesky cholesky_update lu qr geqrf geqp3 householder_product svd eig eigh schur hessenberg tridiagonal
    triangular_solve tridiagonal_solve
    """.split()  # noqa: SIM905
)


class Rewriter:
    def __init__(self, emulation: Emulation, allows_tf32: bool) -> None:
        self._emulation = emulation
        self._ops = JaxOps(allows_tf32)

    def rewritten(self, jaxpr: Any) -> Any:
        return _with_equations(jaxpr, self._equation)

    def _equation(self, equation: JaxprEqn) -> JaxprEqn:
        name, role = equation.primitive.name, _ROLES.get(equation.primitive.name, "")
        if name in primitives.NESTING:
            return equation.replace(params=primitives.with_jaxprs(equation.params, self.rewritten))
        given = [variable.aval for variable in equation.invars]
        for operand in given[:1] if name in _SEALED else ():
            self._emulation.miss(self._ops, "matmul_precision", name, operand)
        if name in _CUSTOM or name in _SOLVERS:
            op = f"{name} {equation.params.get('target_name', '')}".strip()
            operands = (aval for aval in given if hasattr(aval, "dtype"))
            self._emulation.pass_over(self._ops, op, operands, IN_SOLVERS if name in _SOLVERS else None)
        dtypes = {str(getattr(variable.aval, "dtype", "")) for variable in equation.outvars}
        makes_floats = not dtypes.isdisjoint((*FLOATS, "float8_e5m2", "complex64"))
        if equation.effects or name in _NO_ARITHMETIC or not makes_floats or not self._emulation.touches(role):
            return equation

        def execute(operands: Sequence[Any]) -> list[Any]:
            return bind(equation.primitive, equation.params, operands)

        def emulated(*operands: Any) -> list[Any]:
            elementwise = range(len(operands)) if name in _ELEMENTWISE else ()
            call = Call(role, operands, execute, elementwise=elementwise, keeps_inf=not operands)
            return self._emulation.run(self._ops, call)

        with equation.ctx.manager:
            jaxpr = traced(emulated, given)
        return _calling(equation, _with_equations(jaxpr, _kept_from_fma) if role in ROOTS else jaxpr)


def _with_equations(jaxpr: Any, change: Callable[[JaxprEqn], JaxprEqn]) -> Any:
    inner = getattr(jaxpr, "jaxpr", jaxpr)
    changed = inner.replace(eqns=[*map(change, inner.eqns)])
    return changed if inner is jaxpr else jaxpr.replace(jaxpr=changed)


def _calling(equation: JaxprEqn, jaxpr: Any) -> JaxprEqn:
    return equation.replace(primitive=closed_call_p, params={"call_jaxpr": jaxpr})


def _kept_from_fma(equation: JaxprEqn) -> JaxprEqn:
    """An emulated root rounds each product of its Newton step, which XLA would fuse with the next subtraction."""
    if equation.primitive.name != "mul":
        return equation
    avals = [variable.aval for variable in equation.invars]
    return _calling(equation, traced(lambda x, y: jax.lax.optimization_barrier(x * y), avals))
