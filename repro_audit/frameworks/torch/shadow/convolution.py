"""Convolutions in float64 on the CPU, as large matrix products.

torch's own float64 kernel unfolds the whole batch into fresh memory, and then makes a small product for each image and
each group. Here the channels come last, so that a window is copied in long runs, and the windows of a few images at a
time go into one buffer. A depthwise convolution is a sum of shifted images.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

Named = dict[str, Any]
# With fewer multiplications than this, torch's kernel is as quick.
SMALLEST = 1 << 22
# How many windows go into one product, as long as they have no more elements than this.
_ROWS, _ELEMENTS = 1024, 1 << 22


def is_worthwhile(wide: Named) -> bool:
    x, weight, groups = wide["input"], wide["weight"], wide["groups"]
    if not (x.is_cpu and x.dtype is weight.dtype is torch.float64 and x.layout is weight.layout is torch.strided):
        return False
    if wide["transposed"] or x.dim() != weight.dim() or not (groups == 1 or groups == x.shape[1] == len(weight)):
        return False
    return bool(x.numel() * weight.numel() // x.shape[1] >= SMALLEST) if x.numel() else False


def forward(wide: Named) -> list[Any]:
    weight, windows = wide["weight"], _windows(_padded(wide), wide)
    result = _like_operands(wide, (len(windows), len(weight), *windows.shape[1 : weight.dim() - 1]))
    target, filters = result.movedim(1, -1), weight.movedim(1, -1)
    if wide["groups"] > 1:
        total = _zeros(*target.shape)
        for at in _taps(weight):
            total.addcmul_(windows[at], filters[at].flatten())
        target.copy_(total)
    else:
        matrix = filters.flatten(1).T
        for part, rows in _parts(windows, weight):
            rows.view(windows[part].shape).copy_(windows[part])
            target[part] = (rows @ matrix).view(target[part].shape)
    if wide["bias"] is not None:
        target += wide["bias"]
    return [result]


def backward(wide: Named) -> list[Any]:
    """The gradients that are asked for, of the input, the weight and the bias."""
    weight, gradient, wanted = wide["weight"], wide["grad_output"].movedim(1, -1), wide["output_mask"]
    padded, filters = _padded(wide), weight.movedim(1, -1).contiguous()
    of_padded, of_filters = _zeros(*padded.shape), _zeros(*filters.shape)
    windows, of_windows = _windows(padded, wide), _windows(of_padded, wide)
    if wide["groups"] > 1:
        gradient = gradient.contiguous()
        for at in _taps(weight):
            of_windows[at].addcmul_(gradient, filters[at].flatten())
            of_filters[at] = (gradient * windows[at]).flatten(0, -2).sum(0).view(of_filters[at].shape)
    else:
        for part, rows in _parts(windows, weight):
            own, unfolded = gradient[part].flatten(0, -2), rows.view(windows[part].shape)
            if wanted[1]:
                unfolded.copy_(windows[part])
                of_filters.flatten(1).addmm_(own.T, rows)
            if wanted[0]:
                torch.mm(own, filters.flatten(1), out=rows)
                # Windows overlap, so they are added one tap at a time.
                for at in _taps(weight):
                    of_windows[part][at].add_(unfolded[at])
    of_input = _like_operands(wide, wide["input"].shape)
    if wanted[0]:
        _transpose(_inside(of_padded, wide), of_input.movedim(1, -1))
    of_weight = _like_operands(wide, weight.shape).copy_(of_filters.movedim(-1, 1))
    of_bias = gradient.sum(tuple(range(gradient.dim() - 1))) if wanted[2] else None
    return [each for each, is_wanted in zip((of_input, of_weight, of_bias), wanted, strict=True) if is_wanted]


def _per_axis(wide: Named, name: str) -> list[int]:
    """One number stands for every axis."""
    axes: int = wide["weight"].dim() - 2
    return list(wide[name]) * (axes // len(wide[name]))


def _padded(wide: Named) -> Any:
    """The input with its channels last, and zeros around it."""
    x = wide["input"].movedim(1, -1)
    sizes = (size + 2 * pad for size, pad in zip(x.shape[1:], _per_axis(wide, "padding"), strict=False))
    padded = _zeros(len(x), *sizes, x.shape[-1])
    _transpose(x, _inside(padded, wide))
    return padded


def _transpose(source: Any, target: Any) -> None:
    """Image by image, the copy stays in the cache."""
    for image, place in zip(source, target, strict=True):
        place.copy_(image)


def _inside(padded: Any, wide: Named) -> Any:
    return padded[(slice(None), *(slice(pad, -pad or None) for pad in _per_axis(wide, "padding")))]


def _windows(padded: Any, wide: Named) -> Any:
    """A view whose axes are the image, the position in the result, the position in the filter, and the channel."""
    kernel, steps = wide["weight"].shape[2:], padded.stride()[1:-1]
    axes = list(zip(padded.shape[1:-1], kernel, _per_axis(wide, "stride"), _per_axis(wide, "dilation"), strict=True))
    sizes = [(size - dilation * (taps - 1) - 1) // stride + 1 for size, taps, stride, dilation in axes]
    strides = [step * axis[column] for column in (2, 3) for step, axis in zip(steps, axes, strict=True)]
    return padded.as_strided((len(padded), *sizes, *kernel, padded.shape[-1]), (padded.stride(0), *strides, 1))


def _taps(weight: Any) -> Iterator[tuple[Any, ...]]:
    """An index for each position in the filter, which fits both the windows and the filters."""
    return ((..., *tap, slice(None)) for tap in itertools.product(*map(range, weight.shape[2:])))


def _parts(windows: Any, weight: Any) -> Iterator[tuple[tuple[slice, slice], Any]]:
    """A few images, or a few lines of one, and a matrix with a row for each of their windows."""
    width, height = weight[0].numel(), windows.shape[1]
    per_line = math.prod(windows.shape[2 : weight.dim() - 1])
    lines = max(min(_ROWS, _ELEMENTS // width) // per_line, 1)
    images, lines = min(max(lines // height, 1), len(windows)), min(lines, height)
    buffer = _zeros(images * lines * per_line, width)
    for image, line in itertools.product(range(0, len(windows), images), range(0, height, lines)):
        part = slice(image, image + images), slice(line, line + lines)
        yield part, buffer[: windows[part].numel() // width]


def _like_operands(wide: Named, shape: tuple[int, ...]) -> Any:
    """In the layout that the program's result most likely has, which saves a copy."""
    x = wide["input"]
    if any(each.stride(1) == 1 and not each.is_contiguous() for each in (x, wide["weight"])):
        return _zeros(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
    return _zeros(*shape)


def _zeros(*shape: int) -> Any:
    """NumPy asks for huge pages, and so saves most of the time that the first write to fresh memory takes."""
    return torch.from_numpy(np.zeros(shape))
