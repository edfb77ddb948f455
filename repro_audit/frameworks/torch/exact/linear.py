"""Matrix products and convolutions.

A bias is added to the rounded product. torch fuses it or not according to the shape of the input, and a row must give
the same bits alone and in a batch.
"""

from collections.abc import Sequence
from typing import Any

import torch

from repro_audit.arithmetic.exact import NoExactForm, convolution, products
from repro_audit.arithmetic.exact.convolution import Axis
from repro_audit.frameworks.torch.exact.arrays import XP, Tensor, convert, name_of
from repro_audit.frameworks.torch.exact.pointwise import scaled
from repro_audit.frameworks.torch.exact.table import Formula, formula, in_format_of, total, widen, working


def bmm(a: Tensor, b: Tensor, dtype: Any = None) -> Tensor:
    if a.ndim != 3 or b.ndim != 3 or (len(a), a.shape[2]) != b.shape[:2]:
        raise RuntimeError(f"matrices of shapes {tuple(a.shape[1:])} and {tuple(b.shape[1:])} cannot be multiplied")
    return products.matmul(XP, a, b, _common_dtype(a, b, dtype))


def mm(a: Tensor, b: Tensor, dtype: Any = None) -> Tensor:
    return bmm(a[None], b[None], dtype)[0]


def _common_dtype(a: Tensor, b: Tensor, result: Any = None) -> str:
    working(a.dtype)
    if a.dtype is not b.dtype:
        raise RuntimeError(f"expected both operands to have the same dtype, but got {a.dtype} and {b.dtype}")
    return name_of(result or a.dtype)


def _enter_product(name: str, name_with_bias: str, product: Formula) -> None:
    def plain(a: Tensor, *rest: Any) -> Any:
        return product(a, *rest) if a.is_floating_point() or a.is_complex() else NotImplemented

    def with_bias(bias: Tensor, *operands: Any, beta: float = 1, alpha: float = 1) -> Any:
        if (result := plain(*operands)) is NotImplemented:
            return result
        wide = scaled(widen(result), alpha)
        return convert(wide.add_(scaled(widen(bias), beta)) if beta else wide, result.dtype)

    formula(name)(plain)
    formula(name_with_bias)(with_bias)


_enter_product("mm", "addmm", mm)
_enter_product("bmm", "baddbmm", bmm)
_enter_product("mv", "addmv", lambda a, b: mm(a, b[:, None])[:, 0])
_enter_product("dot vdot", "", lambda a, b: mm(a[None], b[:, None])[0, 0])
_enter_product("", "addbmm", lambda a, b: mm(a.transpose(0, 1).flatten(1), b.flatten(0, 1)))
_enter_product("", "addr", lambda a, b: mm(a[:, None], b[None]))


@formula("_grouped_mm")
def _grouped_mm(a: Tensor, b: Tensor, ends: Tensor = None, bias: Tensor = None, dtype: Any = None) -> Tensor:
    """The product of a mixture of experts. `ends` cuts whichever operands have two dimensions into groups."""
    if bias is not None:
        raise NoExactForm("it takes no bias")
    if ends is None:
        return bmm(a, b, dtype)
    groups = [slice(start, end) for start, end in zip([0, *ends.tolist()], ends.tolist(), strict=False)]
    if a.ndim == b.ndim:
        return torch.stack([mm(a[:, group], b[group], dtype) for group in groups])
    result = a.new_zeros((a.shape[-2], b.shape[-1]), dtype=dtype)
    for number, group in enumerate(groups):
        if a.ndim == 2:
            result[group] = mm(a[group], b[number], dtype)
        else:
            result[:, group] = mm(a[number], b[:, group], dtype)
    return result


def _axes(rank: int, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]) -> list[Axis]:
    stride, padding, dilation = (
        [*values] * rank if len(values) == 1 else values for values in (stride, padding, dilation)
    )
    return [Axis(step, gap, pad, pad) for step, gap, pad in zip(stride, dilation, padding, strict=True)]


@formula("convolution _convolution")
def _convolution(x: Tensor, weight: Tensor, bias: Tensor, *geometry: Any) -> Any:
    if not (x.is_floating_point() or x.is_complex()):
        return NotImplemented
    stride, padding, dilation, transposed, extra, groups = geometry[:6]
    axes, dtype = _axes(x.ndim - 2, stride, padding, dilation), _common_dtype(x, weight)
    if x.shape[1] != (len(weight) if transposed else weight.shape[1] * groups):
        raise RuntimeError(f"a weight of shape {tuple(weight.shape)} does not fit an input with {x.shape[1]} channels")
    if transposed:
        extra = [*extra] * len(axes) if len(extra) == 1 else extra
        size = [
            (length - 1) * axis.stride - 2 * axis.before + (taps - 1) * axis.dilation + 1 + more
            for length, taps, axis, more in zip(x.shape[2:], weight.shape[2:], axes, extra, strict=True)
        ]
        result = convolution.convolve_transposed(XP, x, weight, axes, groups, size, dtype)
    else:
        result = convolution.convolve(XP, x, weight, axes, groups, dtype)
    if bias is not None:
        result += convert(bias, result.dtype).reshape(-1, *[1] * len(axes))
    return in_format_of(x if weight.is_contiguous() else weight, result)


@formula("convolution_backward")
def _convolution_backward(grad: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *geometry: Any) -> Any:
    stride, padding, dilation, transposed, _, groups, wanted = geometry
    axes, dtype = _axes(x.ndim - 2, stride, padding, dilation), _common_dtype(x, weight)
    by_input = by_weight = by_bias = None
    if wanted[0] and transposed:
        by_input = convolution.convolve(XP, grad, weight, axes, groups, dtype)
        by_input = in_format_of(x, by_input[(..., *map(slice, x.shape[2:]))])
    elif wanted[0]:
        by_input = in_format_of(x, convolution.convolve_transposed(XP, grad, weight, axes, groups, x.shape[2:], dtype))
    if wanted[1]:
        images, maps = (grad, x) if transposed else (x, grad)
        by_weight = convolution.filter_gradient(XP, images, maps, axes, groups, weight.shape[2:], dtype)
    if wanted[2]:
        by_bias = total(grad, [0, *range(2, grad.ndim)]).reshape(-1)
    return by_input, by_weight, by_bias
