"""What an op of the suite is made of. Nothing here imports NumPy or a framework."""

import functools
from collections.abc import Container, Mapping
from typing import Any, Literal, NamedTuple

from repro_audit.registry import FRAMEWORKS

FLOATS = ("float32", "float64", "float16", "bfloat16")
WIDE = ("float32", "float64")
SINGLE = ("float32",)

Role = Literal["", "sqrt", "rsqrt", "reciprocal", "matmul", "conv"]


class Operand(NamedTuple):
    """An input. Ops that use the same operand share one stored tensor per dtype."""

    name: str
    shape: tuple[int, ...]
    low: float = -1
    high: float = 1
    # uniform: evenly over [low, high]. binades: evenly over the format's values in [low, high).
    # whole: integers in [low, high). count: 0, 1, 2... tiny and huge: the two ends of the format's range.
    spread: Literal["uniform", "binades", "whole", "count", "tiny", "huge"] = "uniform"
    # Set where the operand does not follow the op's dtype.
    dtype: str = ""

    def stored_as(self, dtype: str) -> str:
        return f"{self.name}.{self.dtype or dtype}"


class Op(NamedTuple):
    name: str
    family: str
    operands: tuple[Operand, ...]
    dtypes: tuple[str, ...] = FLOATS
    # Set where the op is exactly this, on its first one or two operands.
    role: Role = ""
    # The mathematical function that the op computes, where `accuracy` has a reference for it.
    exact: str = ""

    # The op whose forms it shares, where it is that op on other operands.
    like: str = ""

    def form_in(self, framework: str) -> Any:
        return _forms(framework).ops[self.like or self.name]

    def dtypes_in(self, framework: str) -> tuple[str, ...]:
        forms, name = _forms(framework), self.like or self.name
        dtypes = (dtype for dtype in self.dtypes if dtype in forms.dtypes and name not in forms.lacks.get(dtype, ()))
        return tuple(dtypes) if name in forms.ops else ()


class Forms(NamedTuple):
    """The `FORMS` of a framework's `suite_ops.py`, which imports neither the framework nor NumPy."""

    # By op: a dotted path below the framework's module, a function of that module and the operands, or whatever else
    # the framework's backend takes. An op that is left out does not run in the framework.
    ops: Mapping[str, Any]
    dtypes: tuple[str, ...] = FLOATS
    # By dtype: the ops for which the framework has no kernel, or none that is safe to call.
    lacks: Mapping[str, Container[str]] = {}


@functools.cache
def _forms(framework: str) -> Forms:
    forms: Forms = FRAMEWORKS[framework].load("suite_ops").FORMS
    return forms


class Case(NamedTuple):
    """One op in one framework and dtype, which gives one tensor."""

    framework: str
    op: Op
    dtype: str

    @property
    def name(self) -> str:
        return f"{self.framework}.{self.op.name}.{self.dtype}"
