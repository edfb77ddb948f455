"""Arithmetic, elementary functions, casts and ranges."""

import functools
import math
from typing import Any

import torch

from repro_audit.arithmetic.exact import NoExactForm, functions
from repro_audit.frameworks.torch.exact.arrays import XP, Tensor, convert, name_of
from repro_audit.frameworks.torch.exact.table import (
    apply_pointwise,
    divide,
    evaluate,
    formula,
    pointwise,
    promoted,
    widen,
    widened,
    working,
)

_LOG2_OF_E = 1.4426950408889634


def _elementary(name: str, *operands: Any) -> Any:
    """Rounded straight to the result's dtype. Going through float32 would round a 16-bit result twice."""
    dtype = promoted(operands)
    target = name_of(dtype if dtype.is_floating_point else torch.get_default_dtype())

    def compute(*ready: Tensor) -> Tensor:
        if name == "pow" and not isinstance(operands[1], torch.Tensor):
            return power(ready[0], ready[1].item(), target)
        return functions.evaluate(XP, name, *(torch.broadcast_tensors(*ready) if ready[1:] else ready), dtype=target)

    return apply_pointwise(compute, len(operands), name != "pow", *operands)


for _name in functions.NAMES - {"cbrt"}:
    formula(_name)(functools.partial(_elementary, _name))


def scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * float(factor)


pointwise("add", 2)(lambda a, b, alpha=1: a + scaled(b, alpha))
pointwise("sub", 2)(lambda a, b, alpha=1: a - scaled(b, alpha))
pointwise("mul", 2)(torch.mul)
pointwise("rsub", 2)(lambda a, b, alpha=1: b - scaled(a, alpha))
pointwise("addcmul", 3)(lambda x, a, b, value=1: x + scaled(a * b, value))
pointwise("addcdiv", 3)(lambda x, a, b, value=1: x + scaled(a / b, value))
pointwise("frac")(lambda x: x - x.trunc())
pointwise("deg2rad", makes_floats=True)(lambda x: x * (math.pi / 180))
pointwise("rad2deg", makes_floats=True)(lambda x: x * (180 / math.pi))
pointwise("angle", makes_floats=True)(lambda x: torch.where(x != x, x, (x < 0).to(x.dtype) * math.pi))


@pointwise("reciprocal", makes_floats=True)
def reciprocal(x: Tensor) -> Tensor:
    return x.new_ones(()) / x


@formula("div")
def _div(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    how = {None: torch.div, "trunc": lambda a, b: (a / b).trunc(), "floor": _floor_divide}[rounding_mode]
    return apply_pointwise(how, 2, rounding_mode is None, a, b)


@pointwise("fmod", 2)
def _fmod(a: Tensor, b: Tensor) -> Tensor:
    # The vectorised kernels give up on a quotient beyond their format's range.
    if a.dtype is torch.float64 and ((a.abs() > b.abs() * 1e300) & a.isfinite() & (b != 0)).any():
        raise NoExactForm("in float64 it takes quotients below 1e300")
    return torch.fmod(a.double(), b.double()).to(a.dtype)


@pointwise("remainder", 2)
def _remainder(a: Tensor, b: Tensor) -> Tensor:
    rest = _fmod(a, b)
    return torch.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


@pointwise("floor_divide", 2)
def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    """As Python does it, so that it agrees with the remainder."""
    rest = _fmod(a, b)
    quotient = (a - rest) / b
    quotient = torch.where((rest != 0) & ((rest < 0) != (b < 0)), quotient - 1, quotient)
    whole = quotient.floor()
    whole = torch.where(quotient - whole > 0.5, whole + 1, whole)
    return torch.where(b == 0, a / b, torch.where(quotient == 0, whole.copysign(a / b), whole))


@pointwise("round")
def _round(x: Tensor, decimals: int = 0) -> Tensor:
    scale = float(10 ** abs(decimals))
    return divide((x * scale).round(), scale) if decimals >= 0 else divide(x, scale).round() * scale


@pointwise("lerp", 3)
def _lerp(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    """Each half is measured from its own end, so that weights of 0 and 1 give the ends."""
    gap = end - start
    if not weight.ndim:
        return start + gap * weight if abs(weight.item()) < 0.5 else end - gap * (1 - weight)
    return torch.where(weight.abs() < 0.5, start + gap * weight, end - gap * (1 - weight))


def power(x: Tensor, exponent: float, dtype: str = "") -> Tensor:
    if exponent in (0.5, -0.5):
        return functions.evaluate(XP, "sqrt" if exponent > 0 else "rsqrt", x, dtype=dtype)
    if exponent in (1, 2):
        return x * x if exponent == 2 else x.clone()
    return reciprocal(x) if exponent == -1 else functions.evaluate(XP, "pow", x, float(exponent), dtype=dtype)


@pointwise("logaddexp", 2)
def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    gap = torch.where(a == b, 0.0, -(a - b).abs())
    return torch.maximum(a, b) + evaluate("log1p", evaluate("exp", gap))


@pointwise("logaddexp2", 2)
def _logaddexp2(a: Tensor, b: Tensor) -> Tensor:
    gap = torch.where(a == b, 0.0, -(a - b).abs())
    return torch.maximum(a, b) + evaluate("log1p", evaluate("exp2", gap)) * _LOG2_OF_E


@pointwise("logit", makes_floats=True)
def _logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = x if eps is None else x.clamp(eps, 1 - eps)
    return evaluate("log", x / (1 - x))


@pointwise("logit_backward", 2)
def _logit_backward(grad: Tensor, x: Tensor, eps: float | None = None) -> Tensor:
    outside = (x < (eps or 0)) | (x > 1 - (eps or 0))
    return (grad / (x * (1 - x))).masked_fill(outside, math.nan if eps is None else 0.0)


@pointwise("sinc", makes_floats=True)
def _sinc(x: Tensor) -> Tensor:
    return torch.where(x == 0, 1.0, evaluate("sin", x * math.pi) / (x * math.pi))


@pointwise("xlogy", 2, makes_floats=True)
def _xlogy(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x == 0) & (y == y), 0.0, x * evaluate("log", y))


@formula("allclose")
def _allclose(a: Tensor, b: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    if not a.is_floating_point():
        return NotImplemented
    a, b = widen(a), widen(b)
    error = (a - b).abs()
    close = (a == b) | (error.isfinite() & (error <= b.abs() * rtol + atol))
    return bool((close | (a.isnan() & b.isnan()) if equal_nan else close).all())


@pointwise("ldexp", 2, makes_floats=True)
def _ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    # Two halves, since the power alone may be out of range where the result is not.
    half = (exponent * 0.5).trunc()
    return x.double() * evaluate("exp2", half) * evaluate("exp2", exponent - half)


@widened("linalg_cross")
def _cross(a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
    return a.roll(-1, dim) * b.roll(1, dim) - a.roll(1, dim) * b.roll(-1, dim)


pointwise("special_xlog1py", 2, makes_floats=True)(
    lambda x, y: torch.where((x == 0) & (y == y), 0.0, x * evaluate("log1p", y))
)
pointwise("special_entr", makes_floats=True)(lambda x: torch.where(x < 0, -math.inf, -_xlogy(x, x)))


@formula("_to_copy")
def _to_copy(x: Tensor, **options: Any) -> Any:
    dtype = options.get("dtype") or x.dtype
    if not changes_values(x.dtype, dtype):
        return NotImplemented
    result, options = convert(x, dtype), options | {"non_blocking": False}
    if result.device == options.get("device", x.device) and "memory_format" not in options:
        return result
    return torch.ops.aten._to_copy(result, **options)


def changes_values(source: Any, target: Any) -> bool:
    """Whether a cast rounds or truncates floats, or makes the bits of a NaN."""
    return bool(source is not target and (source.is_floating_point or target.is_floating_point))


@formula("arange")
def _arange(*bounds: float, dtype: Any = None, **options: Any) -> Any:
    dtype = dtype or (torch.get_default_dtype() if any(isinstance(x, float) for x in bounds) else torch.int64)
    if not dtype.is_floating_point:
        return NotImplemented
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    counts = torch.arange(math.ceil((end - start) / step), **options)
    return convert(counts.double() * step + start, dtype)


@formula("linspace")
def _linspace(start: Any, end: Any, steps: int, dtype: Any = None, **options: Any) -> Tensor:
    start, end = float(start), float(end)
    counts, step = torch.arange(steps, **options).double(), (end - start) / max(steps - 1, 1)
    values = torch.where(counts < (steps + 1) // 2, counts * step + start, (counts - (steps - 1)) * step + end)
    return convert(values, dtype or torch.get_default_dtype())


@formula("logspace")
def _logspace(start: Any, end: Any, steps: int, base: float = 10, dtype: Any = None, **options: Any) -> Tensor:
    powers = _elementary("pow", base, _linspace(start, end, steps, torch.float64, **options))
    return convert(powers, dtype or torch.get_default_dtype())


@formula("hamming_window")
def _hamming(
    length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, dtype: Any = None, **options: Any
) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    angles = torch.arange(length, **options).double() * (2 * math.pi / max(length - 1 + periodic, 1))
    window = alpha - evaluate("cos", angles.to(working(dtype))) * beta
    return convert(window.fill_(1) if length == 1 else window, dtype)


formula("hann_window")(lambda length, periodic=True, **options: _hamming(length, periodic, 0.5, 0.5, **options))
