"""Passes two arrays that plainly agree, in a few NumPy calls. Whatever it does not pass gets the full comparison."""

import numpy as np

from repro_audit.compare.judge import within
from repro_audit.compare.tolerance import Tolerance
from repro_audit.floats.fpu import flushing
from repro_audit.storage.tensor import Array

# Blocks of this size, and what is computed from them, stay in the cache.
_BLOCK = 1 << 15
_BITS = {np.dtype(f"=f{size}"): np.dtype(f"=i{size}") for size in (4, 8)}


def plainly_agree(a: Array, b: Array, tolerance: Tolerance) -> bool:
    """For float32 and float64 arrays. False means only that this is not enough to tell."""
    bits = _BITS.get(a.dtype)
    if bits is None or a.dtype != b.dtype or a.shape != b.shape or not a.size or flushing():
        return False
    a, b = a.ravel(), b.ravel()
    if a.size <= _BLOCK:
        return _block_agrees(a, b, bits, tolerance)
    blocks = (slice(start, start + _BLOCK) for start in range(0, a.size, _BLOCK))
    return all(_block_agrees(a[block], b[block], bits, tolerance) for block in blocks)


def _block_agrees(a: Array, b: Array, bits: np.dtype, tolerance: Tolerance) -> bool:
    if a.tobytes() == b.tobytes():
        return True
    if tolerance.atol or tolerance.rtol:
        atol, rtol = tolerance.atol or 0, tolerance.rtol or 0
        with np.errstate(all="ignore"):
            return bool(within(a.astype(np.float64), b.astype(np.float64), atol, rtol, atol).all())
    # Between finite values of one sign, the difference of the bits is the distance. With two signs it is millions.
    if not tolerance.max_ulp or tolerance.max_ulp > 1 << 20:
        return False
    steps = a.view(bits) - b.view(bits)
    furthest = np.maximum.reduce(np.abs(steps, out=steps).view(bits.char.upper()))
    return bool(furthest <= tolerance.max_ulp and np.count_nonzero(np.isfinite(a) & np.isfinite(b)) == a.size)
