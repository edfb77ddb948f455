"""Sums, products, moments and norms."""

import math
from typing import Any

import torch

from repro_audit.arithmetic.exact import formulas, sums
from repro_audit.frameworks.torch.exact.arrays import XP, Tensor, convert, name_of
from repro_audit.frameworks.torch.exact.pointwise import logaddexp, power
from repro_audit.frameworks.torch.exact.table import (
    Dims,
    Formula,
    axes_of,
    evaluate,
    formula,
    mean,
    squeezed,
    total,
    widen,
    widened,
    working,
)


def _takes_dtype(name: str, function: Formula) -> None:
    """The op's `dtype` argument converts its input first."""

    def run(x: Tensor, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
        had_floats, x = x.is_floating_point(), convert(x, dtype or x.dtype)
        if not (x.is_floating_point() or x.is_complex()):
            return getattr(torch.ops.aten, name)(x, *args, dtype=dtype, **kwargs) if had_floats else NotImplemented
        if x.is_complex() and name == "sum":
            return torch.complex(run(x.real, *args, **kwargs), run(x.imag, *args, **kwargs))
        working(x.dtype)
        return convert(function(x, *args, **kwargs), x.dtype)

    formula(name)(run)


def _over_dims(function: Formula) -> Formula:
    def run(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        axes = axes_of(x, dim)
        return squeezed(function(x, axes), axes, keepdim)

    return run


def _cumsum(x: Tensor, dim: int) -> Tensor:
    return sums.running_total(XP, torch.atleast_1d(x), dim, name_of(x.dtype)).reshape(x.shape)


def cumprod(x: Tensor, dim: int) -> Tensor:
    products = formulas.running_product(XP, torch.atleast_1d(x).movedim(dim, -1))
    return products.movedim(-1, dim).reshape(x.shape).contiguous()


def _prod(x: Tensor, axes: list[int]) -> Tensor:
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if not x.numel():
        return x.new_ones(shape)
    return formulas.product(XP, x.movedim(axes, list(range(-len(axes), 0))).reshape(*shape, -1))


def vector_norm(x: Tensor, order: float = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    axes = axes_of(x, dim)
    if order == 2:
        result = formulas.euclidean_norm(XP, x, axes)
    elif math.isinf(order):
        result = (torch.amax if order > 0 else torch.amin)(x.abs(), axes, True)
    elif order in (0, 1):
        result = total(x.abs() if order else (x != 0).to(x.dtype), axes)
    else:
        result = power(total(power(widen(x).abs(), order), axes), 1 / order)
    return squeezed(result, axes, keepdim)


_takes_dtype("sum", _over_dims(total))
_takes_dtype("nansum", _over_dims(lambda x, axes: total(x.masked_fill(x != x, 0.0), axes)))
_takes_dtype("mean", _over_dims(mean))
_takes_dtype("prod", _over_dims(_prod))
_takes_dtype("cumsum", _cumsum)
_takes_dtype("cumprod", cumprod)
_takes_dtype("linalg_vector_norm", vector_norm)
_takes_dtype("norm", lambda x, order=2, *args: vector_norm(x, 2 if order is None else order, *args))
_takes_dtype("linalg__powsum", lambda x, order=2, *args: _over_dims(total)(power(widen(x).abs(), order), *args))
_takes_dtype("trace", lambda x: total(x.diagonal(), [0])[0])
widened("dist")(lambda a, b, order=2: vector_norm(a - b, order))


@formula("logsumexp")
def _logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    x = x if x.is_floating_point() or x.is_complex() else convert(x, torch.get_default_dtype())
    axes = axes_of(x, dim)
    result = formulas.logsumexp(XP, widen(x), axes) if x.numel() else total(x, axes) - math.inf
    return convert(squeezed(result, axes, keepdim), x.dtype)


@widened("_logcumsumexp logcumsumexp")
def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    sums_so_far, distance = torch.atleast_1d(x).movedim(dim, 0).clone(), 1
    while distance < len(sums_so_far):
        sums_so_far[distance:] = logaddexp(sums_so_far[distance:], sums_so_far[:-distance])
        distance *= 2
    return sums_so_far.movedim(0, dim).reshape(x.shape)


@widened("var_mean")
def _var_mean(x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False) -> Any:
    axes = axes_of(x, dim)
    centre, _, variance = formulas.moments(XP, x, axes, 1 if correction is None else correction)
    return squeezed(variance, axes, keepdim), squeezed(centre, axes, keepdim)


@widened("std_mean")
def _std_mean(*args: Any, **kwargs: Any) -> Any:
    variance, centre = _var_mean(*args, **kwargs)
    return evaluate("sqrt", variance), centre


widened("var")(lambda *args, **kwargs: _var_mean(*args, **kwargs)[0])
widened("std")(lambda *args, **kwargs: _std_mean(*args, **kwargs)[0])


@widened("renorm")
def renorm(x: Tensor, order: float, dim: int, limit: float) -> Tensor:
    norms = vector_norm(x, order, [axis for axis in range(x.ndim) if axis != dim % x.ndim], True)
    return x * torch.where(norms > limit, x.new_full((), limit) / (norms + 1e-7), 1.0)


@widened("histc")
def _histc(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    if low == high and x.numel():
        low, high = x.min().item(), x.max().item()
    if low == high:
        low, high = low - 1, high + 1
    inside = x[(x >= low) & (x <= high)].double()
    places = XP.divide((inside - low) * bins, high - low).long().clamp(max=bins - 1)
    return places.bincount(minlength=bins).double()
