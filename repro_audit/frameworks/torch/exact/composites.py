"""Layers for which torch picks a fused kernel by the device, or whose parts or gradients change between releases.

These formulas run above autograd and through the mode. So they may use any op, and their gradients come for free.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from repro_audit.arithmetic.exact import NoExactForm
from repro_audit.frameworks.torch.exact.arrays import Tensor
from repro_audit.frameworks.torch.exact.losses import MEAN, NONE
from repro_audit.frameworks.torch.exact.reductions import cumprod
from repro_audit.frameworks.torch.exact.table import composite, widen

_ATEN = torch.ops.aten


@composite("scaled_dot_product_attention")
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    dtype, (query, key, value) = query.dtype, map(widen, (query, key, value))
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.mT * (1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else scale)
    if is_causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype is torch.bool else scores + mask.to(scores.dtype)
    return (dropout(_ATEN._safe_softmax(scores, -1), dropout_p, True) @ value).to(dtype)


@composite("dropout")
def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    if not 0 <= p <= 1:
        raise RuntimeError(f"dropout probability has to be between 0 and 1, but got {p}")
    return torch.native_dropout(x, p, True)[0] if training and p and x.numel() else x


composite("dropout_")(lambda x, p, training: x.copy_(dropout(x, p, training)) if training and p else x)


@composite("rrelu")
def _rrelu(x: Tensor, low: float = 1 / 8, high: float = 1 / 3, training: bool = False, generator: Any = None) -> Tensor:
    slope = torch.empty_like(x).uniform_(low, high, generator=generator) if training else (low + high) / 2
    return torch.where(x > 0, x, x * slope)


@composite("batch_norm")
def _batch_norm(x: Tensor, *args: Any) -> Tensor:
    return torch.native_batch_norm(x, *args[:-1])[0] if x.ndim > 1 else x.clone()


@composite("rms_norm")
def _rms_norm(x: Tensor, shape: Sequence[int], weight: Tensor = None, eps: float | None = None) -> Tensor:
    wide = widen(x)
    squares = wide.pow(2).mean(list(range(-len(shape), 0)), keepdim=True)
    result = wide * (squares + (torch.finfo(wide.dtype).eps if eps is None else eps)).rsqrt()
    return (result if weight is None else result * widen(weight)).to(x.dtype)


@composite("_weight_norm")
def _weight_norm(direction: Tensor, size: Tensor, dim: int = 0) -> Tensor:
    wide = widen(direction)
    return (wide * (widen(size) / torch.norm_except_dim(wide, 2, dim))).to(direction.dtype)


@composite("cumprod")
def _cumprod(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    x = x.to(dtype or x.dtype)
    if x.is_floating_point():
        return cumprod(x, dim).to(x.dtype)
    return x.to(dtype or torch.promote_types(x.dtype, torch.int64), copy=True).cumprod_(dim)


@composite("binary_cross_entropy_with_logits")
def _bce_logits(
    x: Tensor, target: Tensor, weight: Tensor = None, positive: Tensor = None, reduction: int = MEAN
) -> Any:
    dtype, (x, target, weight, positive) = x.dtype, map(widen, (x, target, weight, positive))
    logs = _ATEN.log_sigmoid(x) if positive is None else _ATEN.log_sigmoid(x) * ((positive - 1) * target + 1)
    losses = (1 - target) * x - logs
    losses = losses if weight is None else losses * weight
    return (losses if reduction == NONE else losses.mean() if reduction == MEAN else losses.sum()).to(dtype)


@composite("bilinear")
def _bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    halfway = (a @ weight.transpose(0, 1).flatten(1)).unflatten(-1, (len(weight), weight.shape[2]))
    result = (halfway @ b[..., None])[..., 0]
    return result if bias is None else result + bias


@composite("tensordot")
def _tensordot(a: Tensor, b: Tensor, a_dims: Sequence[int], b_dims: Sequence[int]) -> Tensor:
    """Always one matmul. Where all axes are summed, torch rounds each product unless both operands are contiguous."""
    if len(a_dims) != len(b_dims):
        raise RuntimeError("both dimension lists should have same length")
    for a_dim, b_dim in zip(a_dims, b_dims, strict=True):
        if b.shape[b_dim] == 1 != a.shape[a_dim]:
            a = a.sum(a_dim, keepdim=True, dtype=a.dtype)
        elif a.shape[a_dim] == 1 != b.shape[b_dim]:
            b = b.sum(b_dim, keepdim=True, dtype=b.dtype)
        elif a.shape[a_dim] != b.shape[b_dim]:
            raise RuntimeError(f"contracted dimensions need to match, but are {a.shape[a_dim]} and {b.shape[b_dim]}")
    count = len(a_dims)
    a, b = a.movedim(tuple(a_dims), tuple(range(-count, 0))), b.movedim(tuple(b_dims), tuple(range(count)))
    rows, inner, columns = a.shape[: a.ndim - count], b.shape[:count].numel(), b.shape[count:]
    return (a.reshape(rows.numel(), inner) @ b.reshape(inner, columns.numel())).reshape(rows + columns)


@composite("multi_margin_loss")
def _multi_margin(
    x: Tensor, target: Tensor, p: float = 1, margin: float = 1, weight: Tensor = None, reduction: int = MEAN
) -> Tensor:
    scores, classes = torch.atleast_2d(widen(x)), target.reshape(-1, 1)
    losses = (margin - scores.gather(1, classes) + scores).relu().pow(p).scatter(1, classes, 0.0).mean(1)
    losses = (losses if weight is None else losses * widen(weight)[classes[:, 0]]).reshape(target.shape)
    return (losses if reduction == NONE else losses.mean() if reduction == MEAN else losses.sum()).to(x.dtype)


@composite("cdist")
def _cdist(a: Tensor, b: Tensor, p: float = 2, mode: int | None = None) -> Tensor:
    """From the differences, a few rows at a time. torch's shortcut through a matmul depends on the number of rows."""
    rows = a.split(max(1, (1 << 22) // max(b.numel(), 1)), -2)
    return torch.cat([torch.linalg.vector_norm(x[..., None, :] - b[..., None, :, :], p, -1) for x in rows], -2)


@composite("pdist")
def _pdist(x: Tensor, p: float = 2) -> Tensor:
    return _cdist(x, x, p)[tuple(torch.triu_indices(len(x), len(x), 1, device=x.device))]


@composite("embedding_bag")
def _embedding_bag(
    weight: Tensor,
    index: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    sample_weights: Tensor = None,
    has_last_offset: bool = False,
    padding: int | None = None,
) -> tuple[Tensor, ...]:
    count = len(offsets) - has_last_offset
    bags = torch.searchsorted(offsets.long(), torch.arange(len(index), device=index.device), right=True) - 1
    used = bags < count if padding is None else (bags < count) & (index != padding % len(weight))
    rows, bags = torch.embedding(weight, index[used], -1, by_frequency, sparse), bags[used]
    if sample_weights is not None:
        rows = rows * sample_weights[used, None]
    result, sizes = weight.new_zeros((count, weight.shape[1])), bags.bincount(minlength=count)
    if mode == 2:
        result = result.scatter_reduce(0, bags[:, None].expand(rows.shape), rows, "amax", include_self=False)
    else:
        result = result.index_add(0, bags, rows)
    return result / sizes.clamp(min=1)[:, None] if mode == 1 else result, bags, sizes, sizes.clone()


@composite("grid_sampler")
def _grid_sample(x: Tensor, grid: Tensor, interpolation: int, padding: int, corners: bool) -> Tensor:
    """`interpolation` is linear or nearest. `padding` is zeros, the border, or a reflection."""
    if interpolation > 1:
        raise NoExactForm("it covers the modes bilinear and nearest")
    neighbours = []
    for size, place in zip(x.shape[2:], reversed(widen(grid).flatten(1, -2).unbind(-1)), strict=True):
        place = (place + 1) * ((size - 1) / 2) if corners else (place + 1) * (size / 2) - 0.5
        if padding == 2 and size > corners:
            span, start = size - corners, 0.0 if corners else -0.5
            place = span - ((place - start).remainder(2 * span) - span).abs() + start
        if padding:
            place = place.clamp(0, size - 1)
        below = place.detach().round() if interpolation else place.detach().floor()
        shares = [place * 0 + 1] if interpolation else [below + 1 - place, place - below]
        neighbours.append([(below.long() + step, share, size) for step, share in enumerate(shares)])
    planes, result = widen(x).flatten(2), 0
    for corner in itertools.product(*neighbours):
        index, weight = 0, 1
        for place, share, size in corner:
            index, weight = index * size + place.clamp(0, size - 1), weight * share * ((place >= 0) & (place < size))
        result = result + planes.gather(2, index[:, None].expand(-1, x.shape[1], -1)) * weight[:, None]  # type: ignore[index]
    return result.reshape(*x.shape[:2], *grid.shape[1:-1]).to(x.dtype)  # type: ignore[attr-defined]


@composite("ctc_loss")
def _ctc_loss(
    logs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int = MEAN,
    zero_infinity: bool = False,
) -> Tensor:
    """The forward recursion over the targets, with a blank around each label."""
    is_batch, dtype = logs.ndim == 3, logs.dtype
    logs = widen(logs if is_batch else logs[:, None])
    frames, labels = (
        torch.as_tensor(x, device=logs.device).reshape(-1).long() for x in (input_lengths, target_lengths)
    )
    rows = targets.split(labels.tolist()) if targets.ndim == 1 and is_batch else torch.atleast_2d(targets)
    states = labels.new_full((len(labels), 2 * int(labels.max()) + 1), blank)
    for number, (row, count) in enumerate(zip(rows, labels.tolist(), strict=True)):
        states[number, 1 : 2 * count : 2] = row[:count]
    # A finite stand-in for the logarithm of 0, whose gradient would be NaN.
    never = -1e30
    emitted = logs.gather(2, states.expand(len(logs), -1, -1)).clamp(min=never)
    cannot_skip = states == torch.constant_pad_nd(states, (2, 0), blank)[:, :-2]
    paths = torch.full_like(emitted[0], never).index_fill(1, labels.new_zeros(1), 0.0)
    for frame, emission in enumerate(emitted.unbind()):
        earlier = torch.constant_pad_nd(paths, (2, 0), never)
        arrivals = torch.stack([paths, earlier[:, 1:-1], earlier[:, :-2].masked_fill(cannot_skip, never)])
        paths = torch.where(frame < frames[:, None], (arrivals.logsumexp(0) + emission).clamp(min=never), paths)
    ends = torch.constant_pad_nd(paths, (1, 0), never).gather(1, torch.stack([2 * labels, 2 * labels + 1], 1))
    losses = -ends.logsumexp(1)
    losses = losses.masked_fill(losses > -never / 2, 0.0 if zero_infinity else math.inf)
    if reduction == NONE:
        return (losses if is_batch else losses[0]).to(dtype)
    return ((losses / labels.clamp(min=1)).mean() if reduction == MEAN else losses.sum()).to(dtype)
