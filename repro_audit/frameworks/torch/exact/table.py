"""The table of formulas, the ways to enter one in it, and the primitives that formulas are written with.

A formula takes the arguments of its ATen op and returns new tensors. `mode` derives the in-place, `out=` and foreach
variants. The ops in a formula run natively, so only these may touch floats:

- moves, comparisons, and `+`, `-` and `*` on float32 or float64, with no `alpha`;
- `/` between tensors on one device. Never divide by a Python number: use `divide`;
- the primitives.

A formula may return NotImplemented for integers, on which the native kernel is exact already.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from repro_audit.arithmetic.exact import NoExactForm, functions, sums
from repro_audit.frameworks.torch.exact.arrays import WORKING, XP, Tensor, convert, name_of

Formula = Callable[..., Any]
Decorator = Callable[[Formula], Formula]
Dims = int | Sequence[int] | None

# By the op's name without its overload, and for ATen without its namespace.
FORMULAS: dict[str, Formula] = {}
# Ops that torch takes apart differently on each device or in each release. Their formulas run above autograd, as
# ordinary differentiable code whose own ops are exact.
COMPOSITES: dict[str, Formula] = {}
# The formulas that take over where an argument is complex, and where one is sparse.
COMPLEX: dict[str, Formula] = {}
SPARSE: dict[str, Formula] = {}

divide = XP.divide


def formula(names: str, table: dict[str, Formula] = FORMULAS) -> Decorator:
    def enter(function: Formula) -> Formula:
        table.update(dict.fromkeys(names.split(), function))
        return function

    return enter


def composite(names: str) -> Decorator:
    return formula(names, COMPOSITES)


def widened(names: str) -> Decorator:
    """The formula gets 16-bit tensors as float32, and its float results are rounded to its first argument's dtype."""

    def enter(function: Formula) -> Formula:
        def run(*args: Any, **kwargs: Any) -> Any:
            if not isinstance(args[0], torch.Tensor) or not _is_inexact(args[0].dtype):
                return NotImplemented
            results = function(*map(widen, args), **kwargs)
            if isinstance(results, tuple):
                return tuple(_narrowed(result, args[0].dtype) for result in results)
            return _narrowed(results, args[0].dtype)

        formula(names)(run)
        return function

    return enter


def pointwise(names: str, operands: int = 1, *, makes_floats: bool = False) -> Decorator:
    """The first `operands` arguments, numbers too, are promoted as torch does, and arrive as working tensors."""

    def enter(function: Formula) -> Formula:
        formula(names)(functools.partial(apply_pointwise, function, operands, makes_floats))
        return function

    return enter


def apply_pointwise(function: Formula, operands: int, makes_floats: bool, *args: Any, **kwargs: Any) -> Any:
    given = [x for x in args[:operands] if x is not None]
    dtype = promoted(given)
    if not _is_inexact(dtype):
        if not makes_floats:
            return NotImplemented
        dtype = torch.get_default_dtype()
    tensors = [x for x in given if isinstance(x, torch.Tensor)]
    # A tensor with no dimensions may stay on the CPU while the others are on a GPU.
    device = next((x.device for x in tensors if not x.is_cpu), "cpu")
    ready = [None if x is None else _operand(x, working(dtype), device) for x in args[:operands]]
    result = convert(function(*ready, *args[operands:], **kwargs), dtype)
    model = next((x for x in tensors if x.shape == result.shape), None)
    if model is None or model.is_contiguous() or model.stride() == result.stride():
        return result
    # Programs rely on a pointwise op keeping the memory order of its operand.
    ordered = torch.empty_like(model, dtype=dtype, device=device)
    return result if ordered.stride() == result.stride() else ordered.copy_(result)


def promoted(operands: Sequence[Any]) -> Any:
    if len(operands) == 2:
        return torch.result_type(*operands)
    if len(operands) == 1:
        return operands[0].dtype
    return functools.reduce(torch.promote_types, (torch.result_type(operands[0], x) for x in operands[1:]))


def working(dtype: Any) -> Any:
    if dtype not in WORKING:
        raise NoExactForm(f"it works on {name_of(dtype)}")
    return WORKING[dtype]


def widen(x: Any) -> Any:
    return x.to(working(x.dtype)) if isinstance(x, torch.Tensor) and _is_inexact(x.dtype) else x


def evaluate(name: str, *operands: Any) -> Tensor:
    return functions.evaluate(XP, name, *operands)


def axes_of(x: Tensor, dims: Dims) -> list[int]:
    """None and the empty list mean all of them, as in torch's reductions."""
    chosen = [dims] if isinstance(dims, int) else list(dims or range(x.ndim))
    for dim in chosen:
        if not -max(x.ndim, 1) <= dim < max(x.ndim, 1):
            raise IndexError(f"Dimension out of range: {dim}, for a tensor with {x.ndim} dimensions")
    return [dim % x.ndim for dim in chosen] if x.ndim else []


def total(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The axes are kept, with length 1."""
    return sums.total(XP, x, axes, name_of(x.dtype))


def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return sums.mean(XP, x, axes, name_of(x.dtype))


def squeezed(x: Tensor, axes: Sequence[int], keepdim: bool = False) -> Tensor:
    return x if keepdim else x.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])


def in_format_of(model: Tensor, x: Tensor) -> Tensor:
    """`x` with its channels last if `model` has them so, and otherwise row-major, as the native kernels return it."""
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(model.ndim)
    if layout and x.ndim == model.ndim and not model.is_contiguous() and model.is_contiguous(memory_format=layout):
        return x.contiguous(memory_format=layout)
    return x.contiguous()


def _is_inexact(dtype: Any) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)


def _narrowed(result: Any, dtype: Any) -> Any:
    return convert(result, dtype) if isinstance(result, torch.Tensor) and result.is_floating_point() else result


def _operand(x: Any, dtype: Any, device: Any) -> Tensor:
    if isinstance(x, torch.Tensor):
        return x.to(device, dtype)
    return torch.full((), x, dtype=torch.float64, device=device).to(dtype)
