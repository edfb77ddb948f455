"""Pooling and interpolation, as one weighted sum along each axis in turn.

The weights are worked out with IEEE operations on the host. The products are added in float64 in the order of the taps,
so the result is one fixed formula, and is rounded to the tensor's dtype only at the end.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from repro_audit.arithmetic.exact.arrays import Array, Arrays
from repro_audit.arithmetic.exact.rounding import narrow


class Taps(NamedTuple):
    """Output i is the sum over t of weight[i, t] * input[index[i, t]]. An index of `length` stands for no element."""

    index: Array
    weight: Array
    length: int

    def transposed(self) -> "Taps":
        """The taps of the gradient."""
        outputs, taps = np.nonzero(self.index < self.length)
        order = np.argsort(self.index[outputs, taps], kind="stable")
        outputs, taps = outputs[order], taps[order]
        inputs = self.index[outputs, taps]
        slots = np.arange(len(inputs)) - np.searchsorted(inputs, inputs)
        index = np.full((self.length, slots.max(initial=0) + 1), len(self.index))
        weight = np.zeros(index.shape)
        index[inputs, slots], weight[inputs, slots] = outputs, self.weight[outputs, taps]
        return Taps(index, weight, len(self.index))


def resample(xp: Arrays, x: Array, axes: Sequence[Taps], dtype: str) -> Array:
    """Apply `axes` to the last axes of `x`, in order."""
    x = xp.cast(x, "float64")
    for axis, taps in enumerate(axes, x.ndim - len(axes)):
        if (taps.index == taps.length).any():
            x = xp.lib.concatenate([x, xp.lib.zeros_like(x[(slice(None),) * axis + (slice(1),)])], axis)
        index, weight = (xp.from_host(np.ascontiguousarray(table.T), x) for table in (taps.index, taps.weight))
        weight = weight.reshape(*weight.shape, *[1] * (x.ndim - axis - 1))
        result = xp.take(x, index[0], axis) * weight[0]
        for tap in range(1, len(index)):
            term = xp.take(x, index[tap], axis)
            term *= weight[tap]
            result += term
        x = result
    return narrow(xp, x + 0.0, dtype)


def selection(index: Array, length: int) -> Taps:
    return Taps(index[:, None], np.ones((len(index), 1)), length)


def averages(starts: Array, stops: Array, divisors: Array, length: int) -> Taps:
    """The sum of the elements that exist in each range, over its divisor."""
    index = starts[:, None] + np.arange((stops - starts).max(initial=1))
    inside = (index >= 0) & (index < np.minimum(stops, length)[:, None])
    return Taps(np.where(inside, index, length), inside / divisors[:, None], length)


def nearest(length: int, size: int, step: float, centred: bool) -> Array:
    """The input that each output copies. The position is a float32, as in the frameworks, to pick the same pixels."""
    positions = (np.arange(size) + 0.5 * centred) * float(np.float32(step))
    return np.minimum(positions.astype(np.float32).astype(np.int64), length - 1)


def interpolation(length: int, size: int, step: float, corners: bool, cubic: bool) -> Taps:
    """Linear or cubic interpolation. `step` is the distance between two outputs, in inputs."""
    positions = np.arange(size) * step if corners else (np.arange(size) + 0.5) * step - 0.5
    if not cubic:
        positions = np.clip(positions, 0, length - 1)
    index = np.floor(positions).astype(np.int64)[:, None] + (np.arange(-1, 3) if cubic else np.arange(2))
    distance = abs(index - positions[:, None])
    weight = _cubic(distance, -0.75) if cubic else 1 - distance
    return Taps(np.where(weight == 0, length, np.clip(index, 0, length - 1)), weight, length)


def antialiased(length: int, size: int, step: float, cubic: bool) -> Taps:
    """Interpolation with a kernel that is stretched by `step` when it shrinks, and whose weights add up to 1."""
    stretch = max(step, 1.0)
    reach = stretch * (2 if cubic else 1)
    centres = (np.arange(size) + 0.5) * step
    starts = np.maximum((centres - reach + 0.5).astype(np.int64), 0)
    stops = np.minimum((centres + reach + 0.5).astype(np.int64), length)
    index = averages(starts, stops, np.ones(size), length).index
    distance = abs(index - centres[:, None] + 0.5) / stretch
    weight = np.where(index < length, _cubic(distance, -0.5) if cubic else np.maximum(1 - distance, 0), 0)
    # A running sum has one order in every NumPy release.
    return Taps(index, weight / weight.cumsum(1)[:, -1:], length)


def _cubic(x: Array, a: float) -> Array:
    """Keys's kernel, at distances from its centre."""
    return np.where(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, np.where(x < 2, (((x - 5) * x + 8) * x - 4) * a, 0))
