"""Layer, group and batch normalisation. The statistics that are saved for the backward pass stay in float32."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from repro_audit.arithmetic.exact import formulas
from repro_audit.frameworks.torch.exact.arrays import XP, Tensor, convert
from repro_audit.frameworks.torch.exact.table import divide, evaluate, formula, in_format_of, mean, total, widen


def _normalized(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The standardised values, the mean, the variance, and the reciprocal of the standard deviation."""
    centre, deviations, variance = formulas.moments(XP, widen(x), axes)
    standard, scale = formulas.standardize(XP, deviations, variance, eps)
    return standard, centre, variance, scale


def _affine(x: Tensor, weight: Tensor, bias: Tensor, shape: Sequence[int], dtype: Any) -> Tensor:
    """This overwrites `x`."""
    if weight is not None:
        x *= widen(weight).reshape(shape)
    if bias is not None:
        x += widen(bias).reshape(shape)
    return convert(x, dtype)


def _through(grad: Tensor, standard: Tensor, scale: Tensor, mean_grad: Tensor, mean_product: Tensor) -> Tensor:
    """The gradient by the input of a standardisation."""
    result = grad - mean_grad
    result -= standard * mean_product
    result *= scale
    return result


def _like(parameter: Tensor, x: Tensor, gradient: Tensor, shape: Sequence[int]) -> Tensor:
    return convert(gradient.reshape(shape), (x if parameter is None else parameter).dtype)


@formula("native_layer_norm")
def _layer_norm(x: Tensor, shape: Sequence[int], weight: Tensor, bias: Tensor, eps: float) -> Any:
    if tuple(x.shape[x.ndim - len(shape) :]) != tuple(shape):
        raise RuntimeError(f"normalized_shape is {list(shape)}, but the input has the shape {list(x.shape)}")
    standard, centre, _, scale = _normalized(x.contiguous(), range(x.ndim - len(shape), x.ndim), eps)
    return _affine(standard, weight, bias, shape, x.dtype), centre, scale


@formula("native_layer_norm_backward")
def _layer_norm_backward(
    grad: Tensor, x: Tensor, shape: Any, centre: Tensor, scale: Tensor, weight: Tensor, bias: Tensor, wanted: Any
) -> Any:
    outer, inner = range(x.ndim - len(shape)), range(x.ndim - len(shape), x.ndim)
    grad, standard = widen(grad), (widen(x) - centre) * scale
    by_input = by_weight = by_bias = None
    if wanted[0]:
        weighted = grad if weight is None else grad * widen(weight)
        by_input = _through(weighted, standard, scale, mean(weighted, inner), mean(weighted * standard, inner))
        by_input = convert(by_input, x.dtype).contiguous()
    if wanted[1] and weight is not None:
        by_weight = _like(weight, x, total(grad * standard, outer), shape)
    if wanted[2] and bias is not None:
        by_bias = _like(bias, x, total(grad, outer), shape)
    return by_input, by_weight, by_bias


@formula("native_group_norm")
def _group_norm(x: Tensor, weight: Tensor, bias: Tensor, n: int, c: int, area: int, groups: int, eps: float) -> Any:
    standard, centre, _, scale = _normalized(x.reshape(n, groups, c // groups, area), (2, 3), eps)
    result = _affine(standard, weight, bias, (groups, -1, 1), x.dtype).reshape(x.shape)
    return in_format_of(x, result), centre.reshape(n, groups), scale.reshape(n, groups)


@formula("native_group_norm_backward")
def _group_norm_backward(grad: Tensor, x: Tensor, centre: Tensor, scale: Tensor, weight: Tensor, *rest: Any) -> Any:
    n, c, area, groups, wanted = rest
    shape, scale = (n, groups, c // groups, area), scale[:, :, None, None]
    grad, standard = widen(grad).reshape(shape), (widen(x).reshape(shape) - centre[:, :, None, None]) * scale
    by_input = None
    if wanted[0]:
        weighted = grad if weight is None else grad * widen(weight).reshape(groups, -1, 1)
        by_input = _through(weighted, standard, scale, mean(weighted, (2, 3)), mean(weighted * standard, (2, 3)))
        by_input = convert(by_input, x.dtype).reshape(x.shape)
    by_weight = _like(weight, x, total(grad * standard, (0, 3)), [c]) if wanted[1] else None
    return by_input, by_weight, _like(weight, x, total(grad, (0, 3)), [c]) if wanted[2] else None


def _per_channel(x: Tensor) -> tuple[list[int], list[int], int]:
    """The axes that batch statistics are taken over, the shape that spreads one over them, and their element count."""
    axes = [0, *range(2, x.ndim)]
    return axes, [x.shape[1], *[1] * (x.ndim - 2)], math.prod(x.shape[axis] for axis in axes)


@formula("native_batch_norm")
def _batch_norm(x: Tensor, weight: Tensor, bias: Tensor, means: Tensor, variances: Tensor, *rest: Any) -> Any:
    training, momentum, eps = rest
    axes, shape, count = _per_channel(x)
    if not training:
        deviations = widen(x) - widen(means).reshape(shape)
        standard, _ = formulas.standardize(XP, deviations, widen(variances).reshape(shape), eps)
        return _affine(standard, weight, bias, shape, x.dtype), standard.new_empty(0), standard.new_empty(0)
    standard, centre, variance, scale = _normalized(x, axes, eps)
    for running, batch in (means, centre), (variances, variance * (count / max(count - 1, 1))):
        if running is not None and count:
            running.copy_(convert(widen(running) * (1 - momentum) + batch.reshape(-1) * momentum, running.dtype))
    return _affine(standard, weight, bias, shape, x.dtype), centre.reshape(-1), scale.reshape(-1)


@formula("_native_batch_norm_legit")
def _batch_norm_legit(x: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Any:
    return _batch_norm(x, weight, bias, *(rest if len(rest) == 5 else (None, None, *rest)))


formula("_native_batch_norm_legit_no_training")(lambda *args: _batch_norm(*args[:5], False, *args[5:]))


@formula("native_batch_norm_backward")
def _batch_norm_backward(grad: Tensor, x: Tensor, weight: Tensor, means: Tensor, variances: Tensor, *rest: Any) -> Any:
    centre, scale, training, eps, wanted = rest
    axes, shape, count = _per_channel(x)
    if not training:
        centre, scale = widen(means), evaluate("rsqrt", widen(variances) + eps)
    grad, scale = widen(grad), scale.reshape(shape)
    standard = widen(x) - centre.reshape(shape)
    standard *= scale
    by_weight, by_bias = total(grad * standard, axes), total(grad, axes)
    gain = scale if weight is None else scale * widen(weight).reshape(shape)
    by_input = (
        _through(grad, standard, gain, divide(by_bias, count), divide(by_weight, count)) if training else grad * gain
    )
    gradients = convert(by_input, x.dtype), _like(weight, x, by_weight, [-1]), _like(weight, x, by_bias, [-1])
    return tuple(gradient if needed else None for gradient, needed in zip(gradients, wanted, strict=True))


@formula("_amp_foreach_non_finite_check_and_unscale")
def _unscale(gradients: Sequence[Tensor], found: Tensor, inverse_scale: Tensor) -> None:
    for gradient in gradients:
        found.masked_fill_(~torch.isfinite(gradient).all(), 1.0)
        gradient.copy_(widen(gradient) * inverse_scale.reshape(()))


@formula("_amp_update_scale_")
def _update_scale(scale: Tensor, streak: Tensor, found: Tensor, growth: float, backoff: float, interval: int) -> Tensor:
    """A GradScaler shrinks its scale after an overflow, and grows it after `interval` steps without one."""
    steps = 0 if found.item() else int(streak) + 1
    streak.fill_(steps % interval)
    changed = (scale.double() * (growth if steps == interval else 1 if steps else backoff)).float()
    return torch.where(changed.isfinite(), changed, scale)
