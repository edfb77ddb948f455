"""Measures one block. The caller turns off NumPy's warnings and flush-to-zero."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from repro_audit.compare.argmax import Piece, survey_rows
from repro_audit.compare.histogram import count_distances
from repro_audit.compare.moments import Moments, Sized, moments_of
from repro_audit.compare.pair import Block
from repro_audit.floats.convert import widen
from repro_audit.floats.distance import distance
from repro_audit.floats.formats import DType
from repro_audit.storage.tensor import Array


class Reading(Struct):
    block: Block
    unequal: Array
    mismatches: int
    # The largest finite magnitudes of A and B.
    scale: float
    scale_b: float
    moments: Moments
    argmax: tuple[int, list[Piece]] = (0, [])
    # The rest is measured only in a block with mismatches. Arrays hold 0 where a value is not finite.
    distances: Array | None = None
    counts: Array | None = None
    values_a: Array | None = None
    values_b: Array | None = None
    max_ulp: int = 0
    max_abs: float = 0.0
    max_rel: float = 0.0
    no_distance: Array | None = None
    other_nans: Array | None = None


class _Finite(NamedTuple):
    """A block with 0 on both sides wherever either is not finite."""

    stored_a: Array
    stored_b: Array
    a: Array
    b: Array
    no_distance: Array | None = None
    both_nan: Array | None = None


def measure(block: Block, dtype: DType, width: int, *, figures: bool = True) -> Reading:
    """`width` is the length of the rows whose argmax is compared, or 0. Without `figures`, it is only fit to judge."""
    unequal = block.unequal()
    mismatches = int(np.count_nonzero(unequal))
    a = widen(block.a, dtype)
    b = widen(block.b, dtype) if mismatches else a
    argmax = survey_rows(block.start, a, b, width) if width else (0, [])
    if not dtype.inexact:
        a, b = a.astype(np.float64), b.astype(np.float64)

    # In a block that lies within one row, the argmax has found each side's highest value already.
    whole = argmax[1][0] if width >= a.size and len(argmax[1]) == 1 else None
    scale = peak_a = peak(a, whole and whole.a.value)
    scale_b = peak_b = peak(b, whole and whole.b.value) if mismatches else peak_a
    finite = _Finite(block.a, block.b, a, b)
    if not (math.isfinite(peak_a) and math.isfinite(peak_b)) or (block.lost is not None and block.lost.any()):
        scale, scale_b = finite_peak(a), finite_peak(b)
        finite = _finite_only(block, a, b)
        peak_a, peak_b = peak(finite.a), peak(finite.b)

    reading = Reading(block, unequal, mismatches, scale, scale_b, Moments(), argmax)
    error = _measure_gaps(reading, finite, dtype) if mismatches else None
    if figures:
        reading.moments = moments_of(a.size, Sized(parts(finite.a), peak_a), Sized(parts(finite.b), peak_b), error)
        if reading.distances is not None:
            reading.counts = count_distances(reading.distances, reading.max_ulp)
    return reading


def parts(values: Array) -> Array:
    """Complex values as pairs of reals."""
    return values.view(values.real.dtype) if values.dtype.kind == "c" else values


def peak(values: Array, highest: float | None = None) -> float:
    """The largest magnitude of a part. It is not finite if any value is not."""
    values = parts(values)
    return max(float(np.maximum.reduce(values) if highest is None else highest), -float(np.minimum.reduce(values)))


def finite_peak(values: Array) -> float:
    if math.isfinite(largest := peak(values)):
        return largest
    # Inf times 0 is NaN, which fmax passes over.
    sizes = np.abs(parts(values))
    sizes *= sizes < math.inf
    return float(np.fmax.reduce(sizes, initial=0))


def as_double(values: Array) -> Array:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)


def _finite_only(block: Block, a: Array, b: Array) -> _Finite:
    """The parts of a complex number are taken apart, so that a NaN in one hides nothing in the other."""
    count = 1 + (a.dtype.kind == "c")
    part_a, part_b = parts(a), parts(b)
    special = ~(np.isfinite(part_a) & np.isfinite(part_b))
    both_nan = np.isnan(part_a) & np.isnan(part_b)
    no_distance = special & (part_a != part_b) & ~both_nan
    bits = f"u{block.a.itemsize // count}"
    both_nan &= block.a.view(bits) != block.b.view(bits)
    if count == 2:
        no_distance, both_nan = no_distance[0::2] | no_distance[1::2], both_nan[0::2] | both_nan[1::2]
    if block.lost is not None:
        no_distance |= block.lost
    keep = ~(special | (no_distance.repeat(2) if count == 2 else no_distance))

    def cleared(array: Array) -> Array:
        return np.asarray(array.view(f"u{array.itemsize // count}") * keep).view(array.dtype)

    return _Finite(cleared(block.a), cleared(block.b), cleared(a), cleared(b), no_distance, both_nan & ~no_distance)


def _measure_gaps(reading: Reading, finite: _Finite, dtype: DType) -> Sized:
    """Fill in the distances and maxima. Returns the absolute differences."""
    reading.distances = distances = distance(finite.stored_a, finite.stored_b, dtype)
    reading.max_ulp = int(np.maximum.reduce(distances))
    reading.no_distance = finite.no_distance
    if finite.both_nan is not None:
        reading.other_nans = finite.both_nan & (distances == 0)
    if not dtype.inexact:
        reading.max_abs = reading.max_ulp
        return Sized(distances.astype(np.float64), float(reading.max_ulp))

    reading.values_a, reading.values_b = a, b = finite.a, finite.b
    if dtype.kind == "complex":
        a, b = as_double(a), as_double(b)
    gaps, reading.max_abs, reading.max_rel = _gaps(a, b)
    if gaps.itemsize == 4 and (reading.max_abs == math.inf or (reading.max_rel == math.inf and not gaps[a == 0].any())):
        gaps, reading.max_abs, reading.max_rel = _gaps(as_double(a), as_double(b))
    if gaps.itemsize == 4 and reading.max_ulp >> dtype.mantissa_bits:
        # Values more than a factor of two apart have a rounded difference. Rounding keeps order, so the largest
        # exact one is among the largest rounded ones.
        top = (gaps == reading.max_abs).nonzero()[0]
        reading.max_abs = float(np.abs(as_double(a[top]) - as_double(b[top])).max())
    return Sized(gaps, reading.max_abs)


def _gaps(a: Array, b: Array) -> tuple[Array, float, float]:
    """Absolute differences, the largest of them, and the largest relative to A."""
    gaps = a - b
    if a.dtype.kind == "c":
        gaps, a = np.abs(gaps), np.abs(a)
        # Against a modulus too large for float64, any difference would look like none.
        a[a == math.inf] = 0
    else:
        np.abs(gaps, out=gaps)
    # 0/0 is NaN, which fmax and fmin pass over.
    ratios = gaps / a
    relative = max(0.0, float(np.fmax.reduce(ratios)), -float(np.fmin.reduce(ratios)))
    return gaps, float(np.maximum.reduce(gaps)), relative
