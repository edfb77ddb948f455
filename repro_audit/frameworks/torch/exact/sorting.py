"""Sorting and selecting. Equal elements keep their order, the two zeros are equal, and NaN is the greatest."""

from typing import Any

import torch

from repro_audit.arithmetic.exact.formulas import sort_keys
from repro_audit.frameworks.torch.exact.arrays import XP, Tensor
from repro_audit.frameworks.torch.exact.table import formula, widen


def _keys(x: Tensor, descending: bool) -> Tensor:
    keys = sort_keys(XP, x) if x.is_floating_point() else x.long()
    return ~keys if descending else keys


@formula("sort")
def _sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> tuple[Tensor, Tensor]:
    order = _keys(x, descending).argsort(dim=dim, stable=True)
    return x.gather(dim, order), order


@formula("topk")
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, in_order: bool = True) -> tuple[Tensor, Tensor]:
    if not x.ndim:
        return x.clone(), x.new_zeros((), dtype=torch.int64)
    keys = _keys(x, largest).movedim(dim, -1)
    if x.itemsize <= 4 and x.dtype is not torch.uint32 and keys.shape[-1] <= 1 << 32:
        # With its position in the low half, no key ties, and a selection is quicker than a sort.
        order = ((keys << 32) | torch.arange(keys.shape[-1], device=x.device)).topk(k, largest=False).indices
    else:
        order = keys.argsort(stable=True).narrow(-1, 0, k)
    order = order.movedim(-1, dim).contiguous()
    return x.gather(dim, order), order


def _ranked(x: Tensor, rank: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    values, order = (part.gather(dim, rank) for part in _sort(x, dim))
    return (values, order) if keepdim else (values.squeeze(dim), order.squeeze(dim))


@formula("kthvalue")
def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return _ranked(x, torch.full_like((x != x).sum(dim, True), k - 1), dim, keepdim)


def _median(skips_nan: bool, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _median(skips_nan, x.reshape(-1), 0)[0] if x.numel() else x.median()
    numbers = (x == x).sum(dim, True)
    middle = (numbers - 1).clamp(min=0) // 2
    return _ranked(x, middle if skips_nan else torch.where((x != x).any(dim, True), numbers, middle), dim, keepdim)


formula("median")(lambda *args: _median(False, *args))
formula("nanmedian")(lambda *args: _median(True, *args))


@formula("mode")
def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The least of the commonest values, at its last place."""
    keys = torch.atleast_1d(_keys(x, False)).movedim(dim, -1).sort().values.contiguous()
    ends = torch.searchsorted(keys, keys, right=True)
    rank = ends.gather(-1, (ends - torch.searchsorted(keys, keys)).argmax(-1, keepdim=True)) - 1
    return _ranked(x, rank.movedim(-1, dim) if x.ndim else rank[0], dim, keepdim)


def _enter_unique(name: str) -> None:
    native = getattr(torch.ops.aten, name)
    formula(name)(lambda x, *args: native(x + 0.0, *args) if x.is_floating_point() else NotImplemented)


for _name in ("_unique", "_unique2", "unique_dim", "unique_consecutive"):
    _enter_unique(_name)


@formula("torchvision.nms")
def _suppress_overlaps(boxes: Tensor, scores: Tensor, limit: float) -> Tensor:
    """From the best score down, each box that stays removes those that overlap it by more than `limit`."""
    waiting, boxes, kept = _sort(scores, 0, True)[1], widen(boxes), []
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    while len(waiting):
        best, others = waiting[:1], waiting[1:]
        kept.append(best)
        sides = torch.minimum(boxes[best, 2:], boxes[others, 2:]) - torch.maximum(boxes[best, :2], boxes[others, :2])
        shared = sides[:, 0].clamp(min=0) * sides[:, 1].clamp(min=0)
        waiting = others[~((shared / (areas[best] + areas[others] - shared)).double() > limit)]
    return torch.cat([*kept, waiting])
