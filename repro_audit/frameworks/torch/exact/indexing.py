"""Scattered sums, and writes by index. Where several values are written to one element, the last one stays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from repro_audit.arithmetic.exact import NoExactForm, sums
from repro_audit.frameworks.torch.exact.arrays import XP, Tensor, convert, name_of
from repro_audit.frameworks.torch.exact.pointwise import scaled
from repro_audit.frameworks.torch.exact.reductions import renorm
from repro_audit.frameworks.torch.exact.table import formula, widen, working

_ATEN = torch.ops.aten
# Picks out of a tensor the elements that an op writes to, in the shape of the values that it writes.
Selection = Callable[[Tensor], Tensor]


def positions_in(shape: Sequence[int], like: Tensor) -> Tensor:
    return torch.arange(math.prod(shape), device=like.device).reshape(shape)


def scatter_sum(count: int, index: Tensor, rows: Tensor, base: Tensor = None) -> Tensor:
    """`count` rows: those of `base`, or zeros, plus each of `rows` at its index, rounded once."""
    working(rows.dtype)
    if base is None and count <= 2 * len(index):
        return sums.scattered_total(XP, count, index, rows, name_of(rows.dtype))
    # Only the rows that are written to take part, so the others keep their bits.
    result = rows.new_zeros((count, *rows.shape[1:])) if base is None else base.clone()
    if count <= 8 * len(index):
        is_touched = index.new_zeros(count, dtype=torch.bool).index_fill_(0, index, True)
        touched = is_touched.nonzero()[:, 0]
        slots = (
            index.new_empty(count).index_copy_(0, touched, positions_in(touched.shape, index)).index_select(0, index)
        )
    else:
        touched, slots = index.unique(return_inverse=True)
    if base is not None:
        slots, rows = torch.cat([slots, positions_in(touched.shape, slots)]), torch.cat([rows, base[touched]])
    return result.index_copy_(0, touched, sums.scattered_total(XP, len(touched), slots, rows, name_of(rows.dtype)))


def _accumulate(x: Tensor, select: Selection, values: Tensor) -> Any:
    if not (x.is_floating_point() or x.is_complex()):
        return NotImplemented
    places = select(positions_in(x.shape, x))
    values = _spread(values, places, x).reshape(-1)
    return scatter_sum(x.numel(), places.reshape(-1), values, x.reshape(-1)).reshape(x.shape)


def _spread(values: Tensor, places: Tensor, x: Tensor) -> Tensor:
    """The values in the shape of the places that they go to. Assignment allows them extra leading axes of length 1."""
    return values.to(x.device).reshape(values.shape[max(values.ndim - places.ndim, 0) :]).expand(places.shape)


def keep_last_writes(x: Tensor, select: Selection, values: Tensor) -> None:
    """After a native write to `x`, whose kernel lets any one of several values for an element win."""
    written = select(x)
    values = _spread(values, written, x)
    as_bits = XP.bits if x.is_floating_point() and x.itemsize > 1 else lambda same: same
    if torch.equal(as_bits(written), as_bits(values)):
        return
    places = select(positions_in(x.shape, x)).reshape(-1)
    last = places.new_zeros(x.numel()).scatter_reduce_(0, places, positions_in(places.shape, x), "amax")
    torch.atleast_1d(x).index_put_(sums.unravel(places, x.shape), values.reshape(-1)[last[places]])


def _corner(values: Tensor, index: Tensor) -> Tensor:
    """The part of `values` that a scatter uses."""
    return values[tuple(map(slice, index.shape))] if values.ndim and index.ndim else values.reshape(-1)[0]


def _selection(name: str, x: Tensor, *args: Any) -> tuple[Selection, Tensor] | None:
    """What a native write writes to, and the values. None if it cannot write two values to one element."""
    if name == "index_put" and any(i is not None and i.dtype not in (torch.bool, torch.uint8) for i in args[0]):
        return (lambda tensor: _ATEN.index(tensor, args[0]), args[1]) if args[1].numel() > 1 else None
    if name == "scatter" and isinstance(args[2], torch.Tensor) and args[1].numel() > 1:
        return lambda tensor: tensor.gather(args[0], args[1]), _corner(args[2], args[1])
    if name == "index_copy" and args[1].numel() > 1:
        return lambda tensor: tensor.index_select(args[0], args[1]), args[2]
    if name == "put" and args[0].numel() > 1:
        return lambda tensor: tensor.take(args[0]), args[1].reshape(args[0].shape)
    return None


def write(name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
    """Run one of WRITES natively, so that it costs no more than what it writes, and then settle any conflict."""
    result = func(*args, **kwargs)
    if chosen := _selection(name, *args):
        keep_last_writes(result, *chosen)
    return result


# The ops that write by index, and how to tell from their arguments that they accumulate instead.
WRITES: dict[str, Callable[[Sequence[Any], dict[str, Any]], bool]] = {
    "index_put": lambda args, kwargs: len(args) > 3 and args[3],
    "put": lambda args, kwargs: len(args) > 3 and args[3],
    "scatter": lambda args, kwargs: "reduce" in kwargs,
    "index_copy": lambda args, kwargs: False,
}
ALIASES = {"_index_put_impl": "index_put", "_unsafe_index_put": "index_put"}

formula("index_put")(lambda x, indices, values, *flags: _accumulate(x, lambda t: _ATEN.index(t, indices), values))
formula("put")(lambda x, index, values, flag: _accumulate(x, lambda t: t.take(index), values.reshape(index.shape)))


@formula("scatter_add")
def _scatter_add(x: Tensor, dim: int, index: Tensor, values: Tensor) -> Any:
    return _accumulate(x, lambda t: t.gather(dim, index), _corner(values, index)) if index.numel() else x.clone()


@formula("scatter")
def _scatter_with_reduce(x: Tensor, dim: int, index: Tensor, values: Any, reduce: str) -> Any:
    values = values if isinstance(values, torch.Tensor) else x.new_full(index.shape, values)
    return _scatter_reduce(x, dim, index, values, "sum" if reduce == "add" else "prod")


@formula("scatter_reduce")
def _scatter_reduce(x: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str, include_self: bool = True) -> Any:
    if not (x.is_floating_point() or x.is_complex()):
        return NotImplemented
    if reduce in ("amax", "amin"):
        return x.scatter_reduce(dim, index, values, reduce, include_self=include_self) + 0.0
    if reduce == "prod":
        raise NoExactForm("it covers the reductions sum, mean, amax and amin")
    result = _scatter_add(x if include_self else x.scatter(dim, index, 0.0), dim, index, values)
    if reduce == "sum":
        return result
    counts = torch.full_like(x, include_self, dtype=torch.int64).scatter_add_(dim, index, torch.ones_like(index).long())
    return convert(widen(result) / counts.clamp(min=1).to(working(x.dtype)), x.dtype)


@formula("index_add")
def _index_add(x: Tensor, dim: int, index: Tensor, values: Tensor, alpha: float = 1) -> Any:
    if not (x.is_floating_point() or x.is_complex()):
        return NotImplemented
    base, rows = (torch.atleast_1d(t).movedim(dim, 0) for t in (x, convert(scaled(widen(values), alpha), x.dtype)))
    return scatter_sum(len(base), index.reshape(-1).long(), rows, base).movedim(0, dim).reshape(x.shape)


@formula("index_reduce")
def _index_reduce(x: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str, include_self: bool = True) -> Any:
    index = index.long().reshape([-1 if axis == dim % x.ndim else 1 for axis in range(x.ndim)]).expand(values.shape)
    return _scatter_reduce(x, dim, index, values, reduce, include_self)


@formula("bincount")
def _bincount(index: Tensor, weights: Tensor = None, minlength: int = 0) -> Any:
    if weights is None:
        return NotImplemented
    weights = weights if weights.dtype is torch.float32 else weights.double()
    return scatter_sum(len(index.bincount(minlength=minlength)), index.long(), weights)


@formula("embedding_dense_backward")
def _embedding_backward(grad: Tensor, index: Tensor, count: int, padding: int, by_frequency: bool) -> Tensor:
    index = index.reshape(-1).long()
    result = scatter_sum(count, index, grad.reshape(len(index), grad.shape[-1]))
    if by_frequency:
        frequencies = index.bincount(minlength=count).clamp(min=1).to(working(grad.dtype))
        result = convert(widen(result) / frequencies[:, None], grad.dtype)
    if padding >= 0:
        result[padding] = 0.0
    return result


@formula("embedding_renorm")
def _embedding_renorm(weight: Tensor, index: Tensor, limit: float, order: float) -> Tensor:
    index = index.unique().long()
    return weight.index_copy_(0, index, convert(renorm(widen(weight[index]), order, 0, limit), weight.dtype))
