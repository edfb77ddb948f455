"""Discrete Fourier transforms, as float64 operations in a fixed order. The caller rounds the result.

A complex array is a pair of real ones, because a library's complex product may fuse its multiply and add.
"""

import functools
import math

import numpy as np

from repro_audit.arithmetic.exact.arrays import HOST, Array, Arrays
from repro_audit.arithmetic.exact.functions import evaluate
from repro_audit.arithmetic.exact.products import spans

Pair = tuple[Array, Array]


def transform(xp: Arrays, x: Pair, inverse: bool = False) -> Pair:
    """Along the last axis, and not scaled in either direction."""
    shape, length = x[0].shape, x[0].shape[-1]
    # Exchanging the real and the imaginary parts, before and after, turns the transform into its inverse.
    order = slice(None, None, -1 if inverse else 1)
    real, imaginary = (xp.packed(part, "float64").reshape(-1, length) for part in x[order])
    method = _by_convolution if length & (length - 1) else _by_halving
    for rows in spans(len(real), xp.block(real) // (8 * length)):
        real[rows], imaginary[rows] = method(xp, (real[rows], imaginary[rows]))
    first, second = (real.reshape(shape) + 0.0, imaginary.reshape(shape) + 0.0)[order]
    return first, second


def _by_halving(xp: Arrays, x: Pair) -> Pair:
    """The length is a power of two. Each round merges pairs of transforms into one of twice the length."""
    count, length = x[0].shape
    roots = [xp.from_host(part, x[0]) for part in _roots(length)]
    real, imaginary = (part.reshape(count, 1, length) for part in x)
    while half := real.shape[2] // 2:
        cosines, sines = (part[: length // 2 : half, None] for part in roots)
        turned = _times((real[:, :, half:], imaginary[:, :, half:]), (cosines, sines))
        real, imaginary = (
            xp.lib.concatenate([part[:, :, :half] + odd, part[:, :, :half] - odd], 1)
            for part, odd in zip((real, imaginary), turned, strict=True)
        )
    return real[:, :, 0], imaginary[:, :, 0]


def _by_convolution(xp: Arrays, x: Pair) -> Pair:
    """Bluestein's method: any length, as a circular convolution whose length is a power of two."""
    count, length = x[0].shape
    tables = [xp.from_host(table, x[0]) for table in _chirp(length)]
    chirp, spectrum, size = (tables[0], tables[1]), (tables[2], tables[3]), tables[2].shape[1]
    padding = xp.empty((count, size - length), "float64", x[0])
    padding[...] = 0.0
    real, imaginary = (xp.lib.concatenate([part, padding], 1) for part in _times(x, chirp))
    imaginary, real = _by_halving(xp, _times(_by_halving(xp, (real, imaginary)), spectrum)[::-1])
    return _times((real[:, :length], imaginary[:, :length]), chirp)


def _times(x: Pair, y: Pair) -> Pair:
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


@functools.lru_cache(16)
def _roots(count: int) -> Pair:
    """exp(-2 pi i k / count) for each k. The angles are folded into a quarter turn, so the axes are met exactly."""
    quarters, rest = np.divmod(4 * np.arange(count), count)
    cosines, sines = (evaluate(HOST, "sin", part * (math.pi / 2) / count) for part in (count - rest, rest))
    turns = [cosines, -sines, -cosines, sines]
    return np.choose(quarters, turns), np.choose((quarters + 1) % 4, turns)


@functools.lru_cache(16)
def _chirp(length: int) -> tuple[Array, ...]:
    """exp(-pi i k^2 / length) for each k, and the scaled transform of its conjugate, wrapped around."""
    real, imaginary = (part[np.arange(length) ** 2 % (2 * length)] for part in _roots(2 * length))
    size = 1 << (2 * length - 2).bit_length()
    wrapped, offsets = np.zeros((2, 1, size)), np.arange(1 - length, length)
    wrapped[:, 0, offsets] = real[abs(offsets)], -imaginary[abs(offsets)]
    return real, imaginary, *(part / size for part in _by_halving(HOST, (wrapped[0], wrapped[1])))
