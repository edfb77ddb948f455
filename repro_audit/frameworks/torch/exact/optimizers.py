"""One formula for each optimiser. torch has up to three, and picks by the device.

SGD, Adam and AdamW have formulas here. The others always take torch's own formula for a single tensor.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from repro_audit.frameworks.torch.exact.arrays import Tensor

_OTHERS = ("adadelta", "adafactor", "adagrad", "adamax", "asgd", "nadam", "radam", "rmsprop", "rprop")


def replacements() -> Iterator[tuple[Any, str, Callable[..., None]]]:
    """Each of torch's step functions, as its module and its name, and the function to put in its place."""
    for name in ("sgd", "adam", *_OTHERS):
        module = sys.modules.get(f"torch.optim.{name}") or sys.modules[f"torch.optim._{name}"]
        step = {"sgd": _sgd, "adam": _adam}.get(name) or getattr(module, f"_single_tensor_{name}")
        for variant in ("_single_tensor_", "_multi_tensor_", "_fused_"):
            if hasattr(module, variant + name):
                yield module, variant + name, _unscaling(step)


def _unscaling(step: Callable[..., None]) -> Callable[..., None]:
    """A GradScaler leaves the unscaling, and the skipping of a step that overflowed, to a fused optimiser."""

    def run(params: Sequence[Tensor], grads: Sequence[Tensor], *args: Any, **options: Any) -> None:
        if (overflowed := options.get("found_inf")) is not None and overflowed.item():
            return
        if (scale := options.get("grad_scale")) is not None:
            for grad in grads:
                grad.mul_(scale.double().reciprocal().float().reshape(()))
        step(params, grads, *args, **options | {key: None for key in ("grad_scale", "found_inf") if key in options})

    return run


def _sgd(params: Sequence[Tensor], grads: Sequence[Tensor], velocities: list[Tensor], **options: Any) -> None:
    lr, momentum, decay = (float(options[key]) for key in ("lr", "momentum", "weight_decay"))
    for number, (param, grad) in enumerate(zip(params, grads, strict=True)):
        grad = -grad if options["maximize"] else grad
        if decay:
            grad = grad.add(param, alpha=decay)
        if momentum:
            if velocities[number] is None:
                velocities[number] = grad.detach().clone()
            else:
                velocities[number].mul_(momentum).add_(grad, alpha=1 - options["dampening"])
            grad = grad.add(velocities[number], alpha=momentum) if options["nesterov"] else velocities[number]
        param.add_(grad, alpha=-lr)


def _adam(params: Sequence[Tensor], *state: Sequence[Tensor], **options: Any) -> None:
    # A complex parameter counts as two real ones.
    params, grads, means, squares, peaks, steps = (
        [torch.view_as_real(x) if x.is_complex() else x for x in tensors] for tensors in (params, *state)
    )
    lr, beta1, beta2, decay = (float(options[key]) for key in ("lr", "beta1", "beta2", "weight_decay"))
    for number, param in enumerate(params):
        grad = -grads[number] if options["maximize"] else grads[number]
        step = int(steps[number].add_(1))
        if decay and options["decoupled_weight_decay"]:
            param.mul_(1 - lr * decay)
        elif decay:
            grad = grad.add(param, alpha=decay)
        mean = means[number].lerp_(grad.to(means[number].dtype), 1 - beta1)
        square = squares[number].mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        if options["amsgrad"]:
            square = peaks[number].copy_(torch.maximum(peaks[number], square))
        spread = square.sqrt() / math.sqrt(1 - _power(beta2, step)) + options["eps"]
        param.addcdiv_(mean, spread, value=-lr / (1 - _power(beta1, step)))


def _power(base: float, exponent: int) -> float:
    """By repeated squaring, since Python's `**` is the C library's, whose last bit varies."""
    result = 1.0
    for bit in f"{exponent:b}":
        result *= result * base if bit == "1" else result
    return result
