"""Root mean squares and cosine similarity, kept in a form that cannot overflow or underflow."""

import math
from typing import NamedTuple

import numpy as np

from repro_audit.floats.dot import dot
from repro_audit.storage.tensor import Array


class Moments(NamedTuple):
    size: int = 0
    rms_a: float = 0.0
    rms_b: float = 0.0
    rms_error: float = 0.0
    cosine: float = 0.0

    def merged(self, other: Moments) -> Moments:
        if not self.size:
            return other
        size = self.size + other.size
        mine, theirs = math.sqrt(self.size / size), math.sqrt(other.size / size)
        rms_a = math.hypot(mine * self.rms_a, theirs * other.rms_a)
        rms_b = math.hypot(mine * self.rms_b, theirs * other.rms_b)
        cosine = sum(
            part.cosine * (part.rms_a / rms_a) * (part.rms_b / rms_b) * part.size / size
            for part in (self, other)
            if rms_a and rms_b
        )
        return Moments(size, rms_a, rms_b, math.hypot(mine * self.rms_error, theirs * other.rms_error), cosine)


class Sized(NamedTuple):
    """Finite real values, and a bound within a small factor of their largest magnitude."""

    values: Array
    peak: float


def moments_of(size: int, a: Sized, b: Sized | None, error: Sized | None) -> Moments:
    """`b` and `error` are None where B equals A."""
    unit_a, scaled_a = _scaled(a)
    norm_a = math.sqrt(dot(scaled_a, scaled_a))
    root = math.sqrt(size)
    if b is None or error is None:
        return Moments(size, norm_a / root * unit_a, norm_a / root * unit_a, 0.0, 1.0)
    (unit_b, scaled_b), (unit_error, scaled_error) = _scaled(b), _scaled(error)
    norm_b, norm_error = math.sqrt(dot(scaled_b, scaled_b)), math.sqrt(dot(scaled_error, scaled_error))
    if unit_a == unit_b == unit_error == 1 and norm_error < min(norm_a, norm_b) / 16:
        # The law of cosines saves a pass over both sides. It loses no digits where they are this close.
        cosine = 1 - (norm_error**2 - (norm_a - norm_b) ** 2) / (2 * norm_a * norm_b)
    else:
        cosine = dot(scaled_a, scaled_b) / (norm_a * norm_b) if norm_a and norm_b else 0.0
    return Moments(size, norm_a / root * unit_a, norm_b / root * unit_b, norm_error / root * unit_error, cosine)


def _scaled(sized: Sized) -> tuple[float, Array]:
    values, peak = sized
    if 2.0**-40 < peak < 2.0**40 or peak in (0, math.inf):
        return 1.0, values
    return peak, values.astype(np.float64) / peak
