"""What an op of the suite is made of. Nothing here imports NumPy or a framework."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

FRAMEWORKS = ("numpy", "torch", "tensorflow", "onnx")
FLOATS = ("float32", "float64", "float16", "bfloat16")
WIDE = ("float32", "float64")
SINGLE = ("float32",)

# NumPy has no bfloat16, and ONNX Runtime exchanges its tensors as NumPy arrays.
_ALWAYS_LACKING = ("numpy.bfloat16", "onnx.bfloat16")

Role = Literal["", "sqrt", "rsqrt", "reciprocal", "matmul", "conv"]
# A dotted path below the framework's module, or a function of that module and then the operands.
Form = str | Callable[..., Any]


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


class Node(NamedTuple):
    """One ONNX node. Its inputs are the op's operands and then `constants`."""

    kind: str
    attributes: Mapping[str, Any] = {}
    # Each is an int64 tensor.
    constants: tuple[int | list[int], ...] = ()
    # Which of the node's outputs is the result; those before it are left unused.
    output: int = 0


class Op(NamedTuple):
    name: str
    family: str
    operands: tuple[Operand, ...]
    numpy: Form | None = None
    torch: Form | None = None
    tensorflow: Form | None = None
    onnx: Node | None = None
    dtypes: tuple[str, ...] = FLOATS
    # FRAMEWORK.DTYPE pairs, separated by spaces, for which the framework has no kernel, or none that is safe to call.
    lacks: str = ""
    # Set where the op is exactly this, on its first one or two operands.
    role: Role = ""
    # The mathematical function that the op computes, where `accuracy` has a reference for it.
    exact: str = ""

    def dtypes_in(self, framework: str) -> tuple[str, ...]:
        if getattr(self, framework) is None:
            return ()
        lacking = (*self.lacks.split(), *_ALWAYS_LACKING)
        return tuple(dtype for dtype in self.dtypes if f"{framework}.{dtype}" not in lacking)


class Case(NamedTuple):
    """One op in one framework and dtype, which gives one tensor."""

    framework: str
    op: Op
    dtype: str

    @property
    def name(self) -> str:
        return f"{self.framework}.{self.op.name}.{self.dtype}"
