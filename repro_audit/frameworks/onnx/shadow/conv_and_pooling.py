"""Convolution, pooling and sampling in float64. ONNX Runtime has no such kernels, and the reference ones are slow."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from repro_audit.storage.tensor import Array

Attributes = dict[str, Any]


class Windows:
    """The positions of a kernel over the spatial axes of an input."""

    def __init__(self, sizes: Sequence[int], kernel: Sequence[int], attributes: Attributes) -> None:
        rank = len(kernel)
        self.kernel = kernel
        self.strides = attributes.get("strides") or [1] * rank
        self.dilations = attributes.get("dilations") or [1] * rank
        self.spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, self.dilations, strict=True)]
        pads, mode = attributes.get("pads") or [0] * 2 * rank, attributes.get("auto_pad", "NOTSET")
        self.pads, self.counts, self._overhangs = [], [], []
        for axis, (size, span, stride) in enumerate(zip(sizes, self.spans, self.strides, strict=True)):
            before, after = pads[axis], pads[axis + rank]
            if mode.startswith("SAME"):
                before, after = split_padding(max((-(-size // stride) - 1) * stride + span - size, 0), mode)
            room = size + before + after - span
            count = room // stride + 1
            if attributes.get("ceil_mode") and room % stride and count * stride < size + before:
                count += 1
            self.pads.append((before, after))
            self.counts.append(count)
            self._overhangs.append((0, max((count - 1) * stride - room, 0)))

    def over(self, x: Array, padding: float, overhang: float) -> Iterator[Array]:
        """For each element of the kernel, the input under it. With `ceil_mode`, a window may overhang the padding."""
        for widths, fill in ((self.pads, padding), (self._overhangs, overhang)):
            if np.any(widths):
                x = np.pad(x, [(0, 0), (0, 0), *widths], constant_values=fill)
        return (x[index] for index in self.indices(self.counts))

    def indices(self, counts: Sequence[int]) -> Iterator[tuple[Any, ...]]:
        for offsets in itertools.product(*map(range, self.kernel)):
            axes = zip(offsets, self.dilations, self.strides, counts, strict=True)
            yield (..., *(slice(at * gap, at * gap + (count - 1) * step + 1, step) for at, gap, step, count in axes))


def split_padding(total: int, mode: str) -> tuple[int, int]:
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return before, total - before


def convolve(x: Array, weight: Array, attributes: Attributes) -> Array:
    windows, groups = Windows(x.shape[2:], weight.shape[2:], attributes), attributes.get("group", 1)
    filters = weight.reshape(groups, len(weight) // groups, -1)
    result = np.empty((len(x), len(weight), *windows.counts))
    # One image at a time, since its patches take as many times its memory as the kernel has elements.
    for row in range(len(x)):
        patches = np.stack(list(windows.over(x[row : row + 1], 0, 0)), 2)
        result[row] = (filters @ patches.reshape(groups, filters.shape[2], -1)).reshape(result.shape[1:])
    return result


def convolve_transposed(x: Array, weight: Array, attributes: Attributes) -> Array:
    sizes, groups, mode = x.shape[2:], attributes.get("group", 1), attributes.get("auto_pad", "NOTSET")
    windows = Windows(sizes, weight.shape[2:], attributes)
    extra = attributes.get("output_padding") or [0] * len(sizes)
    full = [(n - 1) * s + span + e for n, s, span, e in zip(sizes, windows.strides, windows.spans, extra, strict=True)]
    result = np.zeros((len(x), weight.shape[1] * groups, *full))
    filters = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    rows = x.reshape(len(x), groups, len(weight) // groups, -1)
    for tap, index in enumerate(windows.indices(sizes)):
        result[index] += (filters[..., tap].swapaxes(1, 2) @ rows).reshape(*result.shape[:2], *sizes)
    wanted, pads = attributes.get("output_shape"), windows.pads
    if not wanted and mode.startswith("SAME"):
        wanted = [size * stride for size, stride in zip(sizes, windows.strides, strict=True)]
    if wanted:
        pads = [split_padding(size - left, mode) for size, left in zip(full, wanted[-len(full) :], strict=True)]
    kept: list[Any] = [slice(before, size - after) for size, (before, after) in zip(full, pads, strict=True)]
    return result[(slice(None), slice(None), *kept)]


def max_pool(x: Array, attributes: Attributes) -> Iterator[Array]:
    """The maxima, and then their positions in the flattened input."""
    windows = Windows(x.shape[2:], attributes["kernel_shape"], attributes)
    first, *others = windows.over(x, -math.inf, -math.inf)
    largest = first.copy()
    for other in others:
        np.maximum(largest, other, out=largest)
    yield largest
    positions = np.zeros(largest.shape, np.int64)
    numbered = windows.over(np.arange(x.size).reshape(x.shape), 0, 0)
    for values, numbers in reversed(list(zip((first, *others), numbered, strict=True))):
        np.copyto(positions, numbers, where=values == largest)
    yield positions


def average_pool(x: Array, attributes: Attributes) -> Array:
    windows = Windows(x.shape[2:], attributes["kernel_shape"], attributes)
    counts = sum(windows.over(np.ones((1, 1, *x.shape[2:])), attributes.get("count_include_pad", 0), 0))
    return np.asarray(sum(windows.over(x, 0, 0)) / counts)


def grid_sample(x: Array, grid: Array, attributes: Attributes) -> Array:
    """Bilinear, on images."""
    if "linear" not in attributes["mode"] or attributes["padding_mode"] == "reflection":
        raise NotImplementedError
    neighbours = []
    for size, position in zip(x.shape[2:], (grid[..., 1], grid[..., 0]), strict=True):
        at = (position + 1) * (size - 1) / 2 if attributes["align_corners"] else ((position + 1) * size - 1) / 2
        at = np.clip(at, 0, size - 1) if attributes["padding_mode"] == "border" else at
        pixels = np.floor(at) + np.arange(2)[:, None, None, None]
        weights = (1 - np.abs(pixels - at)) * (pixels >= 0) * (pixels < size)
        neighbours.append(list(zip(np.clip(pixels, 0, size - 1).astype(np.intp), weights, strict=True)))
    image = np.arange(len(x))[:, None, None]
    terms = (x[image, :, row, column] * (u * v)[..., None] for (row, u), (column, v) in itertools.product(*neighbours))
    return np.moveaxis(np.asarray(sum(terms)), -1, 1)
