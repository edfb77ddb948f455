"""Pooling, interpolation, and the gradients of padding and of unfolding."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from repro_audit.arithmetic.exact import NoExactForm, resampling
from repro_audit.arithmetic.exact.resampling import Taps
from repro_audit.frameworks.torch.exact.arrays import XP, Tensor, name_of
from repro_audit.frameworks.torch.exact.indexing import positions_in, scatter_sum
from repro_audit.frameworks.torch.exact.linear import bmm
from repro_audit.frameworks.torch.exact.table import formula, in_format_of, working

# From the lengths of the input's spatial axes and the op's other arguments, the taps along each axis.
Plan = Callable[..., list[Taps]]


def _forward(plan: Plan, rank: int, x: Tensor, *args: Any) -> Tensor:
    if x.dtype is torch.uint8:
        # torchvision resizes an image in this way wherever it has no kernel for bytes.
        return _forward(plan, rank, x.float(), *args).clamp(0, 255).round().to(x.dtype)
    if not x.is_floating_point():
        raise NoExactForm(f"it rounds to {name_of(x.dtype)}")
    return _resampled(x, plan(x.shape[-rank:], *args))


def _resampled(x: Tensor, axes: Sequence[Taps]) -> Tensor:
    working(x.dtype)
    return in_format_of(x, resampling.resample(XP, x, axes, name_of(x.dtype)))


def _backward(plan: Plan, rank: int, grad: Tensor, shape: Sequence[int], *args: Any) -> Tensor:
    return _resampled(grad, [taps.transposed() for taps in plan(shape[-rank:], *args)])


def _each(values: Sequence[int], rank: int) -> list[int]:
    return [*values] * rank if len(values) == 1 else [*values]


def _average(
    lengths: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> list[Taps]:
    axes: list[Taps] = []
    spread = (_each(values, len(lengths)) for values in (kernel, stride or kernel, padding))
    for length, size, step, pad in zip(lengths, *spread, strict=True):
        starts = np.arange(-pad, length + pad - size + (step if ceil_mode else 1), step)
        starts = starts[starts < length]
        if not len(starts):
            raise RuntimeError(f"a window of {size} does not fit an input of {length}. Output size is too small")
        stops = np.minimum(starts + size, length + pad)
        counts = stops - starts if count_padding else np.minimum(stops, length) - np.maximum(starts, 0)
        if divisor:
            counts = np.full(len(starts), 1 if axes else divisor)
        axes.append(resampling.averages(starts, stops, counts, length))
    return axes


def _adaptive(lengths: Sequence[int], sizes: Sequence[int]) -> list[Taps]:
    axes = []
    for length, size in zip(lengths, sizes, strict=True):
        starts, stops = np.arange(size) * length // size, -(np.arange(1, size + 1) * -length // size)
        axes.append(resampling.averages(starts, stops, stops - starts, length))
    return axes


def _steps(
    lengths: Sequence[int], sizes: Sequence[int], scales: Sequence[float | None], corners: bool
) -> Iterator[tuple[int, int, float]]:
    """For each axis: its length, its new size, and the distance between two outputs, in inputs."""
    for length, size, scale in zip(lengths, sizes, [*scales, None, None, None], strict=False):
        if corners:
            yield length, size, (length - 1) / (size - 1) if size > 1 else 0.0
        else:
            yield length, size, 1 / scale if scale and size != length else length / size


def _interpolation(cubic: bool, lengths: Sequence[int], sizes: Sequence[int], corners: bool, *scales: Any) -> Any:
    return [resampling.interpolation(*axis, corners, cubic) for axis in _steps(lengths, sizes, scales, corners)]


def _antialiased(cubic: bool, lengths: Sequence[int], sizes: Sequence[int], corners: bool, *scales: Any) -> Any:
    return [resampling.antialiased(*axis, cubic) for axis in _steps(lengths, sizes, scales, corners)]


def _nearest(centred: bool, lengths: Sequence[int], sizes: Sequence[int], *scales: Any) -> list[Taps]:
    steps = _steps(lengths, sizes, scales, False)
    return [resampling.selection(resampling.nearest(*axis, centred), axis[0]) for axis in steps]


def _select(plan: Plan, rank: int, x: Tensor, *args: Any) -> Tensor:
    result = x
    for axis, taps in enumerate(plan(x.shape[-rank:], *args), -rank):
        result = result.index_select(axis, XP.from_host(taps.index[:, 0].copy(), x))
    return in_format_of(x, result)


def _padding(reflects: bool, lengths: Sequence[int], pads: Sequence[int]) -> list[Taps]:
    axes = []
    for length, before, after in zip(lengths, pads[-2::-2], pads[::-2], strict=True):
        places = np.arange(-before, length + after)
        index = length - 1 - abs(length - 1 - abs(places)) if reflects else places.clip(0, length - 1)
        axes.append(resampling.selection(index, length))
    return axes


def _enter_upsampling(name: str, plan: Plan, rank: int, forward: Any = _forward) -> None:
    formula(name)(functools.partial(forward, plan, rank))
    formula(f"{name}_backward")(lambda grad, sizes, shape, *args: _backward(plan, rank, grad, shape, sizes, *args))


def _enter_rank(rank: int, linear: str) -> None:
    partial = functools.partial
    _enter_upsampling(f"upsample_{linear}{rank}d", partial(_interpolation, False), rank)
    _enter_upsampling(f"upsample_nearest{rank}d", partial(_nearest, False), rank, _select)
    _enter_upsampling(f"_upsample_nearest_exact{rank}d", partial(_nearest, True), rank, _select)
    for name, plan in ("reflection", partial(_padding, True)), ("replication", partial(_padding, False)):
        formula(f"{name}_pad{rank}d_backward")(
            lambda grad, x, pads, plan=plan: _backward(plan, rank, grad, x.shape, pads)
        )
    formula(f"avg_pool{rank}d" * (rank > 1))(partial(_forward, _average, rank))
    formula(f"avg_pool{rank}d_backward")(lambda grad, x, *args: _backward(_average, rank, grad, x.shape, *args))
    formula(f"_adaptive_avg_pool{rank}d")(partial(_forward, _adaptive, rank))
    formula(f"_adaptive_avg_pool{rank}d_backward")(
        lambda grad, x: _backward(_adaptive, rank, grad, x.shape, grad.shape[-rank:])
    )
    formula(f"max_pool{rank}d_with_indices_backward adaptive_max_pool{rank}d_backward")(partial(_unpool, rank))


def _unpool(rank: int, grad: Tensor, x: Tensor, *args: Any) -> Tensor:
    planes, area = x.shape[:-rank], x.shape[-rank:].numel()
    starts = torch.arange(planes.numel(), device=x.device).reshape(*planes, *[1] * rank) * area
    return in_format_of(x, scatter_sum(x.numel(), (args[-1] + starts).reshape(-1), grad.reshape(-1)).reshape(x.shape))


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _enter_rank(_rank, _linear)
_enter_upsampling("upsample_bicubic2d", functools.partial(_interpolation, True), 2)
_enter_upsampling("_upsample_bilinear2d_aa", functools.partial(_antialiased, False), 2)
_enter_upsampling("_upsample_bicubic2d_aa", functools.partial(_antialiased, True), 2)


@formula("unfold_backward")
def _unfold_backward(grad: Tensor, shape: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    places = positions_in(shape, grad)
    return scatter_sum(places.numel(), places.unfold(dim, size, step).reshape(-1), grad.reshape(-1)).reshape(shape)


@formula("col2im")
def _col2im(columns: Tensor, size: Sequence[int], kernel: Sequence[int], *geometry: Any) -> Tensor:
    area = size[0] * size[1]
    # Counted from 1, so that the padding, which im2col fills with zeros, goes to a row that is then dropped.
    places = positions_in([1, *size], columns).double() + 1
    places = torch.ops.aten.im2col(places, kernel, *geometry).long().reshape(-1)
    planes = scatter_sum(area + 1, places, columns.reshape(-1, len(places)).T)[1:].T
    return planes.reshape(*columns.shape[:-2], columns.shape[-2] // (kernel[0] * kernel[1]), *size).contiguous()


@formula("affine_grid_generator")
def _affine_grid(theta: Tensor, size: Sequence[int], corners: bool) -> Tensor:
    lines = [(2 * np.arange(n) + 1.0 - n) / max(n - corners, 1) for n in size[2:]]
    base = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(size[2:])], -1)
    points = XP.from_host(base, theta).to(working(theta.dtype)).to(theta.dtype).reshape(1, -1, len(size) - 1)
    return bmm(points.expand(len(theta), -1, -1), theta.mT).reshape(len(theta), *size[2:], len(size) - 2)
