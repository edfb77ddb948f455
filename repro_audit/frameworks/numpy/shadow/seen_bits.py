"""Stands in for a copy of a large array's bits, for as long as the array is only used whole."""

import numpy as np

from repro_audit.protocol.digests import short_hex
from repro_audit.storage.tensor import Array

# Below this size, memory comes from the heap and a copy costs less than a digest.
LARGE_BYTES = 1 << 24
_PIECE_BYTES = 1 << 16


def is_large(array: Array) -> bool:
    """And stored in one piece."""
    return array.nbytes >= LARGE_BYTES and (array.flags.c_contiguous or array.flags.f_contiguous)


def memory_of(array: Array) -> Array:
    """The bytes of an array that is stored in one piece, and no copy of them."""
    return np.asarray(array).ravel("K").view(np.uint8)


def digests_of(array: Array) -> list[str]:
    memory = memory_of(array).data
    return [short_hex(memory[start : start + _PIECE_BYTES]) for start in range(0, len(memory), _PIECE_BYTES)]


def copy_as_seen(array: Array, digests: list[str]) -> Array:
    """A copy of its bytes. In each piece that has changed since `digests`, every element differs from the array's."""
    copy = memory_of(array).copy()
    for number, (then, now) in enumerate(zip(digests, digests_of(copy), strict=True)):
        if then != now:
            copy[number * _PIECE_BYTES : (number + 1) * _PIECE_BYTES] ^= 1
    return copy
