"""Reduces a tensor and its shadow to the few numbers that the value graph keeps."""

import functools
import math
import sys
from typing import NamedTuple

import numpy as np

from repro_audit.floats.convert import all_finite, decode, encode
from repro_audit.floats.formats import DType
from repro_audit.protocol.shadow import FULL_WINDOW, KEY_OFFSET
from repro_audit.storage.tensor import Array
from repro_audit.worker.shadow.values import Value

PROBES = 128
# Even the largest tensor keeps this share of its values, so that a small slice of it on the other side finds some.
NARROWEST_WINDOW = 16
# Three passes over a block of this many elements stay in the cache.
_BLOCK = 1 << 16
# Anything larger is taken for a mask, and is left out of the sums.
_MASK = 1e30
_GOLDEN = (math.sqrt(5) - 1) / 2
_WEIGHTS = np.sin(np.arange(1.0, PROBES + 1) ** 2)
_FIRST_WEIGHT = float(_WEIGHTS[0])
_NO_SAMPLES = np.empty(0)
_KEY_OFFSET = np.uint16(KEY_OFFSET)
# BLAS uses no threads for a vector this short. For a longer one they would compete with the framework's.
_ONE_THREAD = 1 << 13
_ONES = np.ones(_ONE_THREAD)


class Sketch(NamedTuple):
    total: float = math.nan
    squares: float = math.nan
    samples: Array = _NO_SAMPLES
    window: int = 0


NO_SKETCH = Sketch()


def of_one_float(value: Value, sampled: bool) -> tuple[Sketch, float, float, int]:
    """The sketch, order, error and fingerprint of a single float32 or float64, which NumPy would be slow for."""
    shadow, bits = value.shadow.item(), int.from_bytes(value.actual.tobytes(), sys.byteorder)
    window, fingerprint = FULL_WINDOW * sampled, (bits + (bits >> 32)) & 0xFFFFFFFF
    if not 0 < (size := abs(shadow)) < _MASK:
        return Sketch(0.0, 0.0, _NO_SAMPLES, window), 0.0, 0.0, fingerprint
    found = Sketch(shadow, shadow * shadow, np.array([size]) if sampled else _NO_SAMPLES, window)
    error = abs(value.actual.item() - shadow) / size
    return found, _FIRST_WEIGHT * shadow, error if error < _MASK else _MASK, fingerprint


def sketch(shadow: Array, wanted: int) -> Sketch:
    """The sums, and about `wanted` magnitudes. They are chosen by value, so any reordering keeps the same ones."""
    flat = shadow.ravel("K")
    if flat.dtype.kind == "c":
        flat = flat.view(np.float64)
    elif flat.dtype.kind != "f" and flat.size > wanted:
        wanted = 0
    window = min(FULL_WINDOW, max(NARROWEST_WINDOW, FULL_WINDOW * wanted // flat.size)) if wanted else 0
    total = squares = 0.0
    picked = []
    for start in range(0, flat.size, _BLOCK):
        block = flat[start : start + _BLOCK].astype(np.float64, copy=False)
        sums = _sums(block)
        if not sums[1] < _MASK**2:
            sums = _sums(block := block[np.abs(block) < _MASK])
        total, squares = total + sums[0], squares + sums[1]
        if window:
            picked.append(_in_window(block, window))
    if not picked:
        return Sketch(total, squares)
    samples = np.abs(picked[0] if len(picked) == 1 else np.concatenate(picked))
    samples.sort()
    distinct = samples > 0
    distinct[1:] &= samples[1:] != samples[:-1]
    return Sketch(total, squares, samples[distinct], window)


def _sums(block: Array) -> tuple[float, float]:
    if block.size <= _ONE_THREAD:
        return float(block.dot(_ONES[: block.size])), float(block.dot(block))
    return float(np.einsum("i->", block)), float(np.einsum("i,i", block, block))


def _in_window(block: Array, window: int) -> Array:
    if window == FULL_WINDOW:
        return block
    if window <= 256:
        block = block.compress(block.view(np.uint8)[5::8] == KEY_OFFSET >> 8)
    return block.compress(block.view(np.uint16)[2::4] - _KEY_OFFSET < window)


def probe(array: Array) -> Array:
    """Up to PROBES elements, at positions in C order that depend on the size alone."""
    if array.size <= PROBES:
        return array.reshape(-1)
    probed: Array = array.take(_offsets(array.size)) if array.flags.c_contiguous else array[_positions(array.shape)]
    return probed


@functools.lru_cache(maxsize=512)
def _offsets(size: int) -> Array:
    return (np.arange(1, PROBES + 1) * _GOLDEN % 1 * size).astype(np.intp)


@functools.lru_cache(maxsize=512)
def _positions(shape: tuple[int, ...]) -> tuple[Array, ...]:
    return np.unravel_index(_offsets(math.prod(shape)), shape)


def order_of(probed: Array) -> float:
    """A weighted sum, which changes if the same values come in another order."""
    if probed.dtype.kind == "c":
        probed = probed.real + _GOLDEN * probed.imag
    weights = _WEIGHTS[: probed.size]
    order = float(weights.dot(probed))
    return order if abs(order) < _MASK else float(weights @ np.where(np.abs(probed) < _MASK, probed, 0))


def error_of(value: Value, probed: Array) -> float:
    """How far the program's values are from their shadow. `probed` is the probe of the shadow."""
    if not value.dtype.inexact:
        return int(np.count_nonzero(value.actual != value.shadow)) / value.actual.size
    size = np.abs(probed)
    seen = (size > 0) & (size < _MASK)
    errors = (np.abs(decode(probe(value.actual), value.dtype) - probed) / size)[seen]
    if not errors.size:
        return 0.0
    # The upper quartile: a mean would be set by the elements that happen to be near zero.
    errors.sort()
    error = float(errors[errors.size * 3 // 4])
    return error if error < _MASK else _MASK


def overflows(value: Value) -> bool:
    """Whether a float16 result has an Inf or a NaN that its shadow has not."""
    if value.dtype.name != "float16" or all_finite(value.actual, value.dtype):
        return False
    return bool((np.abs(value.shadow) < _MASK)[~np.isfinite(value.actual)].any())


def fingerprint_of(actual: Array) -> int:
    flat = actual.ravel("K")
    return int(np.add.reduce(flat.view(f"u{min(flat.itemsize, 4)}"), dtype=np.uint32))


def absorbed(first: Array, second: Array, dtype: DType, scale: float = 1.0) -> float:
    """The share of the smaller operand that `first + scale * second` rounds away. Both are `dtype.storage` arrays."""
    x, y = (decode(probe(operand), dtype).astype(np.float64) for operand in (first, second))
    y = y * scale
    with np.errstate(all="ignore"):
        sizes = float(x @ x), float(y @ y)
        if not (min(sizes) > 0 and max(sizes) < 1e8 * x.size):  # nothing to add, or a mask
            return 0.0
        lost = decode(encode(x + y, dtype), dtype) - (x + y)
        return math.sqrt(float(lost @ lost) / min(sizes))
