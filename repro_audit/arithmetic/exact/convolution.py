"""Convolutions of any rank and their gradients, as exact matrix products. Padding is zeros.

Images are [N, C, ...] and filters are [O, C / groups, ...].
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from repro_audit.arithmetic.exact.arrays import Array, Arrays
from repro_audit.arithmetic.exact.products import Factor, multiply, spans

# A matmul with fewer rows than this runs below its full speed.
_FEWEST_ROWS = 512


class Axis(NamedTuple):
    """How a filter moves along one axis of an image. Negative padding crops."""

    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0


def convolve(xp: Arrays, images: Array, filters: Array, axes: Sequence[Axis], groups: int, dtype: str) -> Array:
    rank, (count, channels) = len(axes), images.shape[:2]
    spatial = range(2, 2 + rank)
    # With the channels last, a window is a few long runs of memory.
    padded = _padded(xp, xp.permute(images, (0, *spatial, 1)), axes, 1)
    padded = padded.reshape(*padded.shape[:-1], groups, channels // groups)
    windows = _windows(xp, padded, filters.shape[2:], axes, 1)
    positions = windows.shape[1 : 1 + rank]
    # As [group, image, *positions, *taps, channel].
    windows = xp.permute(windows, (rank + 1, *range(rank + 1), *range(rank + 3, 2 * rank + 3), rank + 2))
    depth = math.prod(filters.shape[1:])
    result = xp.empty((count, groups, len(filters) // groups, *positions), dtype, images)
    if 0 in result.shape or not depth:
        result[...] = 0.0
        return result.reshape(count, len(filters), *positions)
    weights = Factor(xp, xp.packed(xp.permute(filters, (0, *spatial, 1)), "float64").reshape(groups, -1, depth))
    pixels = max(2 * xp.block(images) // (groups * max(depth, result.shape[2])), _FEWEST_ROWS // groups)
    for some in spans(count, pixels // math.prod(positions)):
        for lines in spans(positions[0], pixels // math.prod(positions[1:])):
            tile = xp.packed(windows[:, some, lines], "float64")
            sums = multiply(xp, weights, Factor(xp, tile.reshape(groups, -1, depth)), dtype)
            sums = sums.reshape(groups, -1, *tile.shape[1 : 2 + rank])
            result[some, :, :, lines] = xp.permute(sums, (2, 0, 1, *range(3, 3 + rank)))
    return result.reshape(count, len(filters), *positions)


def convolve_transposed(
    xp: Arrays, maps: Array, filters: Array, axes: Sequence[Axis], groups: int, size: Sequence[int], dtype: str
) -> Array:
    """The gradient of `convolve` by its images, whose spatial shape is `size`.

    Positions that are a whole number of strides apart meet the same taps, so each such set is one plain convolution.
    """
    taps = filters.shape[2:]
    channels, outputs = groups * filters.shape[1], len(filters) // groups
    # As [channel, *taps, output], which is the order that `convolve` reads them in.
    filters = filters.reshape(groups, outputs, math.prod(filters.shape[1:])).swapaxes(1, 2)
    filters = xp.packed(filters, xp.dtype(filters)).reshape(channels, *taps, outputs)
    result = xp.empty((len(maps), channels, *size), dtype, maps)
    for phases in itertools.product(*(range(min(axis.stride, n)) for axis, n in zip(axes, size, strict=True))):
        where = (..., *(slice(phase, None, axis.stride) for phase, axis in zip(phases, axes, strict=True)))
        chosen, moves = filters, []
        for number, (phase, axis) in enumerate(zip(phases, axes, strict=True)):
            reach = {tap: phase + axis.before - tap * axis.dilation for tap in reversed(range(taps[number]))}
            offsets = {tap: distance // axis.stride for tap, distance in reach.items() if distance % axis.stride == 0}
            if not offsets:
                result[where] = 0.0
                break
            chosen = xp.take(chosen, xp.from_host(np.array(list(offsets)), maps), 1 + number)
            after = len(range(phase, size[number], axis.stride)) + max(offsets.values()) - maps.shape[2 + number]
            moves.append(Axis(1, axis.dilation // math.gcd(axis.stride, axis.dilation), -min(offsets.values()), after))
        else:
            result[where] = convolve(xp, maps, xp.lib.moveaxis(chosen, -1, 1), moves, groups, dtype)
    return result


def filter_gradient(
    xp: Arrays, images: Array, maps: Array, axes: Sequence[Axis], groups: int, taps: Sequence[int], dtype: str
) -> Array:
    """The gradient of `convolve` by its filters, given the gradient `maps` of its result."""
    rank, channels, outputs = len(axes), images.shape[1] // groups, maps.shape[1] // groups
    result = xp.empty((groups, outputs, channels, *taps), dtype, images)
    if 0 in maps.shape or not channels:
        result[...] = 0.0
        return result.reshape(groups * outputs, channels, *taps)
    padded = _padded(xp, images, axes, 2)
    windows = _windows(xp, padded.reshape(len(images), groups, channels, *padded.shape[2:]), taps, axes, 3)
    windows = windows[(slice(None),) * 3 + tuple(slice(length) for length in maps.shape[2:])]
    # As [group, channel, *taps, image, *positions].
    windows = xp.permute(windows, (1, 2, *range(3 + rank, 3 + 2 * rank), 0, *range(3, 3 + rank)))
    maps = maps.swapaxes(0, 1).reshape(groups, outputs, -1)
    depth = maps.shape[2]
    step = max(2 * xp.block(images) // depth, min(outputs, 128)) // math.prod(taps)
    for some in spans(groups, step // channels):
        gradients = Factor(xp, maps[some])
        for part in spans(channels, step):
            tile = xp.packed(windows[some, part], "float64")
            sums = multiply(xp, gradients, Factor(xp, tile.reshape(len(tile), -1, depth)), dtype)
            result[some, :, part] = sums.reshape(len(tile), outputs, -1, *taps)
    return result.reshape(groups * outputs, channels, *taps)


def _padded(xp: Arrays, x: Array, axes: Sequence[Axis], first: int) -> Array:
    """A row-major copy, with the axes from `first` on padded or cropped."""
    shape, source, target = list(x.shape), [slice(None)] * x.ndim, [slice(None)] * x.ndim
    for number, axis in enumerate(axes, first):
        shape[number] += axis.before + axis.after
        start = max(-axis.before, 0)
        stop = max(start, x.shape[number] + min(axis.after, 0))
        source[number], target[number] = slice(start, stop), slice(start + axis.before, stop + axis.before)
    padded = xp.empty(shape, xp.dtype(x), x)
    if any(axis.before > 0 or axis.after > 0 for axis in axes):
        padded[...] = 0.0
    padded[tuple(target)] = x[tuple(source)]
    return padded


def _windows(xp: Arrays, x: Array, taps: Sequence[int], axes: Sequence[Axis], first: int) -> Array:
    """A view in which the axes from `first` on count the filter's positions, and new last axes count its taps."""
    for number, (count, axis) in enumerate(zip(taps, axes, strict=True), first):
        x = xp.windows(x, (count - 1) * axis.dilation + 1, number)
        x = x[(slice(None),) * number + (slice(None, None, axis.stride), ..., slice(None, None, axis.dilation))]
    return x
