"""The intermediates of fused ops.

Where the other side spells such an op out, they show which of its lines are still right, and so which is the first to
be wrong.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

Named = dict[str, Any]
# Larger operands would cost too much time.
_LARGEST = 1 << 17


def details_of(base: str, wide: Named, shadows: list[Any]) -> list[Any]:
    """`wide` holds the shadows of the op's arguments, and `shadows` those of its results."""
    formula, result = DETAILED.get(base), shadows[0]
    if formula is None or result.dtype is not torch.float64 or result.is_nested or result.layout is not torch.strided:
        return []
    tensors = [x for x in (result, wide.get("self"), wide.get("input")) if isinstance(x, torch.Tensor)]
    if not all(x.layout is torch.strided and x.dtype is torch.float64 and 0 < x.numel() <= _LARGEST for x in tensors):
        return []
    return list(formula(wide, result))


def _normalised(x: Any, mean: Any, variance: Any, eps: float, weight: Any) -> Iterator[Any]:
    centred, deviation = x - mean, (variance + eps).sqrt()
    yield from (
        mean,
        centred,
        centred.square(),
        variance,
        variance + eps,
        deviation,
        1 / deviation,
        centred / deviation,
    )
    if weight is not None:
        yield from (weight / deviation, centred / deviation * weight)


def _layer_norm(wide: Named, result: Any) -> Iterator[Any]:
    x, axes = wide["input"], list(range(-len(wide["normalized_shape"]), 0))
    return _normalised(x, x.mean(axes, True), x.var(axes, correction=0, keepdim=True), wide["eps"], wide["weight"])


def _batch_norm(wide: Named, result: Any) -> Iterator[Any]:
    x = wide["input"].movedim(1, -1).flatten(0, -2)
    if wide.get("training"):
        return _normalised(x, x.mean(0), x.var(0, correction=0), wide["eps"], wide["weight"])
    return _normalised(x, wide["running_mean"], wide["running_var"], wide["eps"], wide["weight"])


def _softmax(wide: Named, result: Any) -> Iterator[Any]:
    shifted = wide["self"] - wide["self"].amax(wide["dim"], True)
    total = shifted.exp().sum(wide["dim"], True)
    yield from (shifted, shifted.exp(), total, total.log(), shifted.exp() / total)


def _attention(wide: Named, result: Any) -> Iterator[Any]:
    query, key = wide["query"], wide["key"]
    if query.shape[:-1].numel() * key.shape[-2] > _LARGEST:
        return
    scale = wide.get("scale") or 1 / math.sqrt(query.shape[-1])
    scores = query @ key.repeat_interleave(query.shape[-3] // key.shape[-3], -3).mT
    yield from (query * scale, scores, scores * scale)
    scores = scores * scale + (0 if wide.get("attn_mask") is None else wide["attn_mask"])
    if wide.get("is_causal"):
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
    yield from _softmax({"self": scores, "dim": -1}, result)


def _gelu(wide: Named, result: Any) -> Iterator[Any]:
    """Of both forms, since the way to either is right in itself."""
    x = wide["self"]
    inner = x + 0.044715 * x**3
    yield from (x / 2, x / math.sqrt(2), x * x, x**3, 0.044715 * x**3, inner, inner * math.sqrt(2 / math.pi))
    for curve in ((x / math.sqrt(2)).erf(), (inner * math.sqrt(2 / math.pi)).tanh()):
        yield from (curve, 1 + curve, (1 + curve) / 2)


def _variance(wide: Named, result: Any) -> Iterator[Any]:
    x, axes = wide["self"], wide.get("dim")
    centred = x - x.mean(axes, keepdim=True)
    yield from (x.mean(axes), centred, centred.square(), centred.square().sum(axes))


DETAILED: dict[str, Callable[[Named, Any], Any]] = {
    "native_layer_norm": _layer_norm,
    "native_batch_norm": _batch_norm,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_softmax": _softmax,
    "_log_softmax": _softmax,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "gelu": _gelu,
    "var": _variance,
    "std": _variance,
    "silu": lambda wide, result: [wide["self"].sigmoid()],
    "mean": lambda wide, result: [result * (wide["self"].numel() / result.numel())],
    "mse_loss": lambda wide, result: [error := wide["self"] - wide["target"], error.square(), error.square().sum()],
    "addmm": lambda wide, result: [result - wide["self"] * wide.get("beta", 1)],
    "convolution": lambda wide, result: [] if wide["bias"] is None else [result.movedim(1, -1) - wide["bias"]],
}
