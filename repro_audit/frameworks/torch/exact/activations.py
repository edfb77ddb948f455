"""Activation functions and softmax, forward and backward."""

import math
from typing import Any

import torch

from repro_audit.arithmetic.exact import formulas
from repro_audit.frameworks.torch.exact.arrays import XP, Tensor, convert
from repro_audit.frameworks.torch.exact.table import (
    axes_of,
    divide,
    evaluate,
    formula,
    pointwise,
    total,
    widen,
    widened,
)

pointwise("silu")(lambda x: formulas.silu(XP, x))
pointwise("gelu")(lambda x, approximate="none": formulas.gelu(XP, x, approximate == "tanh"))
pointwise("softplus")(lambda x, *args: formulas.softplus(XP, x, *args))
pointwise("elu")(lambda x, *args: formulas.elu(XP, x, *args))
pointwise("celu")(lambda x, alpha=1.0: formulas.elu(XP, x, alpha, 1, 1 / alpha))
pointwise("leaky_relu")(lambda x, slope=0.01: torch.where(x > 0, x, x * slope))
pointwise("_prelu_kernel", 2)(lambda x, slope: torch.where(x > 0, x, x * slope))
pointwise("hardsigmoid")(lambda x: divide((x + 3).clamp(0, 6), 6))
pointwise("hardswish")(lambda x: divide(x * (x + 3).clamp(0, 6), 6))
pointwise("softshrink")(lambda x, limit=0.5: x - x.clamp(-limit, limit) + 0.0)
pointwise("mish")(lambda x: x * evaluate("tanh", formulas.softplus(XP, x)))
# For a 16-bit tensor, CUDA's kernels would round the threshold to 16 bits, and the CPU's do not.
pointwise("threshold")(torch.ops.aten.threshold)

pointwise("threshold_backward", 2)(torch.ops.aten.threshold_backward)
pointwise("tanh_backward", 2)(lambda grad, y: grad * (1 - y * y))
pointwise("sigmoid_backward", 2)(lambda grad, y: grad * (1 - y) * y)
pointwise("leaky_relu_backward", 2)(lambda grad, x, slope, is_result: torch.where(x > 0, grad, grad * slope))
pointwise("hardsigmoid_backward", 2)(lambda grad, x: torch.where(x.abs() < 3, divide(grad, 6), 0.0))
pointwise("log_sigmoid_backward", 2)(lambda grad, x, buffer: grad * evaluate("sigmoid", -x))


@pointwise("silu_backward", 2)
def _silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    gate = evaluate("sigmoid", x)
    return grad * gate * (x * (1 - gate) + 1)


@pointwise("gelu_backward", 2)
def _gelu_backward(grad: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        tanh = formulas.gelu_tanh(XP, x)
        slope = (x * x * (3 * formulas.GELU_CUBIC) + 1) * formulas.GELU_SCALE
        return grad * ((tanh + 1 + x * (1 - tanh * tanh) * slope) * 0.5)
    density = evaluate("exp", x * x * -0.5) * math.sqrt(0.5 / math.pi)
    return grad * (formulas.normal_cdf(XP, x) + x * density)


@pointwise("softplus_backward", 2)
def _softplus_backward(grad: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    return torch.where(x * beta > threshold, grad, grad * evaluate("sigmoid", x * beta))


@pointwise("mish_backward", 2)
def _mish_backward(grad: Tensor, x: Tensor) -> Tensor:
    tanh = evaluate("tanh", formulas.softplus(XP, x))
    return grad * (tanh + x * evaluate("sigmoid", x) * (1 - tanh * tanh))


@pointwise("hardswish_backward", 2)
def _hardswish_backward(grad: Tensor, x: Tensor) -> Tensor:
    return torch.where(x <= -3, 0.0, torch.where(x < 3, grad * (divide(x, 3) + 0.5), grad))


@widened("elu_backward")
def _elu_backward(grad: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, x: Tensor) -> Tensor:
    slope = x + alpha * scale if is_result else evaluate("exp", x * input_scale) * (alpha * scale)
    return grad * torch.where(x > 0, scale, slope * input_scale)


@widened("_prelu_kernel_backward")
def _prelu_backward(grad: Tensor, x: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
    return torch.where(x > 0, grad, grad * slope), torch.where(x > 0, 0.0, grad * x)


@widened("log_sigmoid_forward")
def _log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    return log_sigmoid(x), torch.zeros_like(x)


def log_sigmoid(x: Tensor) -> Tensor:
    return x.clamp(max=0) + 0.0 - evaluate("log1p", evaluate("exp", -x.abs()))


@widened("glu")
def _glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = x.unflatten(dim, (2, -1)).unbind(dim % x.ndim)
    return value * evaluate("sigmoid", gate)


@widened("glu_backward")
def _glu_backward(grad: Tensor, x: Tensor, dim: int) -> Tensor:
    value, gate = x.chunk(2, dim)
    gate = evaluate("sigmoid", gate)
    return torch.cat([grad * gate, grad * value * (1 - gate) * gate], dim)


def _along(function: Any, x: Tensor, dim: int, dtype: Any) -> Tensor:
    axis = (axes_of(x, dim) or [0])[0]
    result = function(XP, torch.atleast_1d(widen(x)), axis) if x.numel() else x.clone()
    return convert(result, dtype).reshape(x.shape).contiguous()


@formula("_softmax")
def _softmax(x: Tensor, dim: int, to_float: bool) -> Tensor:
    return _along(formulas.softmax, x, dim, torch.float32 if to_float else x.dtype)


@formula("_log_softmax")
def _log_softmax(x: Tensor, dim: int, to_float: bool) -> Tensor:
    return _along(formulas.log_softmax, x, dim, torch.float32 if to_float else x.dtype)


@formula("_safe_softmax")
def _safe_softmax(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """A row that is masked throughout gives zeros."""
    x = convert(x, dtype or x.dtype)
    result = _softmax(x, dim, False)
    return result.masked_fill_(x.amax(dim, True) == -math.inf, 0.0) if x.numel() else result


@formula("_softmax_backward_data")
def _softmax_backward(grad: Tensor, y: Tensor, dim: int, dtype: Any) -> Tensor:
    grad, y = widen(grad), widen(y)
    return convert((grad - total(grad * y, axes_of(y, dim))) * y, dtype)


@formula("_log_softmax_backward_data")
def _log_softmax_backward(grad: Tensor, y: Tensor, dim: int, dtype: Any) -> Tensor:
    grad = widen(grad)
    return convert(grad - evaluate("exp", widen(y)) * total(grad, axes_of(y, dim)), dtype)
