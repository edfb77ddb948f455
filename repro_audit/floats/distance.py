"""The number of steps between two values of a format, computed on the bits."""

import numpy as np

from repro_audit.floats.formats import DType
from repro_audit.floats.tables import Array, rank_table


def distance(a: Array, b: Array, dtype: DType) -> Array:
    """Exact distances between two flat, contiguous storage arrays, as unsigned integers.

    The two zeros are one value. A complex distance is the larger of the two parts' distances.
    Where either side is NaN or Inf there is no distance, and the result there means nothing.
    """
    if dtype.kind == "complex":
        part = dtype.component
        both = distance(a.view(part.storage), b.view(part.storage), part)
        return np.asarray(np.maximum(both[0::2], both[1::2]))
    if dtype.kind == "bool":
        return _span(a.view(np.uint8), b.view(np.uint8))
    if dtype.kind != "float":
        return _span(a, b)
    if dtype.itemsize == 1:
        return _span(rank_table(dtype).take(a), rank_table(dtype).take(b))
    signed = f"i{dtype.itemsize}"
    return _sign_magnitude(a.view(signed), b.view(signed))


def _span(a: Array, b: Array) -> Array:
    # A signed difference may wrap, and is right when read as unsigned.
    steps: Array = np.maximum(a, b)
    steps -= np.minimum(a, b)
    return steps.view(f"u{a.itemsize}")


def _sign_magnitude(a: Array, b: Array) -> Array:
    sign_bit = 8 * a.itemsize - 1
    crossing: Array = a ^ b
    if crossing.min(initial=0) >= 0:
        steps: Array = np.abs(np.subtract(a, b, out=crossing), out=crossing)
        return steps.view(f"u{a.itemsize}")
    mask = (1 << sign_bit) - 1
    size_a, size_b = a & mask, b & mask
    smaller = np.minimum(size_a, size_b)
    steps = np.maximum(size_a, size_b, out=size_a)
    # -1 where the signs differ, so that the smaller magnitude is added there and subtracted elsewhere.
    crossing >>= sign_bit
    smaller ^= crossing
    steps -= smaller
    steps += crossing
    return np.asarray(steps).view(f"u{a.itemsize}")
