"""The losses that torch has kernels for. The others are written in ops that have formulas already."""

from typing import Any

import torch

from repro_audit.frameworks.torch.exact.activations import log_sigmoid
from repro_audit.frameworks.torch.exact.arrays import Tensor
from repro_audit.frameworks.torch.exact.table import divide, evaluate, mean, total, widened

# torch's numbers for the reductions.
NONE, MEAN, SUM = range(3)


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return (
        losses if reduction == NONE else (mean if reduction == MEAN else total)(losses, range(losses.ndim)).reshape(())
    )


def _spread(grad: Tensor, slopes: Tensor, reduction: int) -> Tensor:
    return slopes * (divide(grad, slopes.numel()) if reduction == MEAN else grad)


def _weighted(x: Tensor, weight: Tensor) -> Tensor:
    return x if weight is None else x * weight


def _classes(x: Tensor, target: Tensor, weight: Tensor, ignored: int) -> tuple[int, Tensor, Tensor, Tensor]:
    """The class axis, and with that axis kept: each sample's class, its weight, and whether it counts."""
    axis = min(x.ndim - 1, 1)
    shape = [1 if number == axis else size for number, size in enumerate(x.shape)]
    counts = (target != ignored).reshape(shape)
    classes = target.long().reshape(shape) * counts
    if ((classes < 0) | (classes >= x.shape[axis])).any():
        raise IndexError(f"a target is out of bounds: there are {x.shape[axis]} classes")
    return axis, classes, counts.to(x.dtype) if weight is None else torch.where(counts, weight[classes], 0.0), counts


@widened("nll_loss_forward nll_loss2d_forward")
def _nll(x: Tensor, target: Tensor, weight: Tensor, reduction: int, ignored: int) -> tuple[Tensor, Tensor]:
    axis, classes, weights, counts = _classes(x, target, weight, ignored)
    losses, weight_sum = torch.where(counts, -x.gather(axis, classes) * weights, 0.0), _reduced(weights, SUM)
    if reduction == NONE:
        return losses.squeeze(axis), weight_sum
    return _reduced(losses, SUM) / weight_sum if reduction == MEAN else _reduced(losses, SUM), weight_sum


@widened("nll_loss_backward nll_loss2d_backward")
def _nll_backward(grad: Tensor, x: Tensor, target: Tensor, weight: Tensor, reduction: int, ignored: int, _: Any) -> Any:
    axis, classes, weights, counts = _classes(x, target, weight, ignored)
    if reduction == NONE:
        grad = grad.reshape(classes.shape)
    elif reduction == MEAN:
        # The saved sum has the dtype of the input, and 16 bits cannot count the samples.
        grad = grad / _reduced(weights, SUM)
    return x.new_zeros(x.shape).scatter_(axis, classes, torch.where(counts, -weights * grad, 0.0))


@widened("mse_loss")
def _mse(x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    error = x - target
    return _reduced(error * error, reduction)


@widened("huber_loss")
def _huber(x: Tensor, target: Tensor, reduction: int = MEAN, delta: float = 1.0) -> Tensor:
    error = (x - target).abs()
    return _reduced(torch.where(error < delta, error * error * 0.5, (error - 0.5 * delta) * delta), reduction)


@widened("smooth_l1_loss")
def _smooth_l1(x: Tensor, target: Tensor, reduction: int = MEAN, beta: float = 1.0) -> Tensor:
    error = (x - target).abs()
    return _reduced(torch.where(error < beta, divide(error * error * 0.5, beta), error - 0.5 * beta), reduction)


@widened("smooth_l1_loss_backward")
def _smooth_l1_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    error = x - target
    return _spread(grad, torch.where(error.abs() < beta, divide(error, beta), error.sign() + 0.0), reduction)


@widened("binary_cross_entropy")
def _bce(x: Tensor, target: Tensor, weight: Tensor = None, reduction: int = MEAN) -> Tensor:
    if not ((x >= 0) & (x <= 1)).all():
        raise RuntimeError("all elements of input should be between 0 and 1")
    losses = (target - 1) * evaluate("log1p", -x).clamp(min=-100) - target * evaluate("log", x).clamp(min=-100)
    return _reduced(_weighted(losses, weight), reduction)


@widened("binary_cross_entropy_backward")
def _bce_backward(grad: Tensor, x: Tensor, target: Tensor, weight: Tensor = None, reduction: int = MEAN) -> Tensor:
    return _spread(grad, _weighted((x - target) / ((1 - x) * x).clamp(min=1e-12), weight), reduction)


widened("mse_loss_backward")(lambda grad, x, target, reduction: _spread(grad, (x - target) * 2, reduction))
widened("huber_loss_backward")(
    lambda grad, x, target, reduction, delta: _spread(grad, (x - target).clamp(-delta, delta), reduction)
)
widened("soft_margin_loss")(lambda x, target, reduction=MEAN: _reduced(-log_sigmoid(x * target), reduction))
widened("soft_margin_loss_backward")(
    lambda grad, x, target, reduction: _spread(grad, -target * evaluate("sigmoid", -x * target), reduction)
)
