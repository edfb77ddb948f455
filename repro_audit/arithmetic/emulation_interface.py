"""What an emulation is given: one op, the few operations that every framework has, and a place to report to.

No emulation branches on a tensor's values, so the same code runs eagerly and inside compiled graphs.
"""

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple, Protocol

from repro_audit.arithmetic.emulation_log import Event, Ledger
from repro_audit.protocol.manifest import Settings

# The roles of ops. There is also "estimated", for a function whose kernel starts from an estimate instruction.
ROOTS = ("sqrt", "rsqrt", "reciprocal")
PRODUCTS = ("matmul", "conv")
# What a solver or a factorisation may do inside its kernel.
IN_SOLVERS = ("matmul", "sqrt")
FLOATS = ("float64", "float32", "float16", "bfloat16")


class Ops(Protocol):
    """Tensors also have to take the arithmetic, comparison and bitwise operators."""

    def dtype(self, x: Any) -> str: ...
    def cast(self, x: Any, dtype: str) -> Any: ...
    def bitcast(self, x: Any, dtype: str) -> Any: ...
    def where(self, condition: Any, x: Any, y: Any) -> Any: ...
    def take(self, table: Any, index: Any) -> Any: ...
    def isinf(self, x: Any) -> Any: ...
    def any(self, x: Any) -> Any: ...
    def full(self, like: Any, value: float) -> Any: ...
    def exact_sqrt(self, x: Any) -> Any: ...
    def has_tf32(self, x: Any) -> bool: ...


class Call(NamedTuple):
    """One op, about to run."""

    role: str
    operands: Sequence[Any]
    execute: Callable[[Sequence[Any]], list[Any]]
    # The operands that are multiplied together, in a matmul or a convolution.
    factors: Container[int] = (0, 1)
    # The operands whose elements each feed one element of the result.
    elementwise: Container[int] = ()
    # It cannot overflow, or it was given an Inf as a plain number.
    keeps_inf: bool = False
    # For the role "estimated": the same function of float64 operands, by a way that uses no estimate.
    in_float64: Callable[[Sequence[Any]], Any] | None = None


class Context(NamedTuple):
    xp: Ops
    # The setting that is being carried out, among all that are emulated.
    key: str
    settings: Settings
    ledger: Ledger

    def report(self, event: Event, op: str = "") -> None:
        self.ledger.add(event, self.key, op)

    def is_native(self, x: Any) -> bool:
        """Whether the device that holds `x` carries the setting out itself."""
        return self.settings[self.key] == "tf32" and self.xp.has_tf32(x)
