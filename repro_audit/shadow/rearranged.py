"""Recognises a matrix whose columns or rows only changed sign or order, as the components of a PCA may."""

from typing import Literal

import numpy as np

from repro_audit.shadow.result import Rearranged
from repro_audit.storage.tensor import Array

_MOST_VECTORS = 2048


def rearrangement(name: str, shape: tuple[int, ...], a: Array, b: Array, tolerance: float) -> Rearranged | None:
    """`a` and `b` are flat. `tolerance` is the relative RMS distance within which two vectors are the same."""
    if len(shape) != 2 or a.size != shape[0] * shape[1] or not (np.isfinite(a).all() and np.isfinite(b).all()):
        return None
    a, b = a.reshape(shape), b.reshape(shape)
    axes: tuple[tuple[Literal["columns", "rows"], Array, Array], ...] = (("columns", a.T, b.T), ("rows", a, b))
    for axis, first, second in axes:
        count, length = first.shape
        if not 0 < count <= _MOST_VECTORS or length < 2:
            continue
        first, second = first.astype(np.float64), second.astype(np.float64)
        products, sizes = second @ first.T, np.square(first).sum(1)
        partner = np.argmin(sizes - 2 * np.abs(products), axis=1)
        signs = np.where(products[np.arange(count), partner] < 0, -1.0, 1.0)
        distance = np.linalg.norm(second - signs[:, None] * first[partner])
        negated, moved = np.flatnonzero(signs < 0).tolist(), np.flatnonzero(partner != np.arange(count)).tolist()
        close = distance <= min(tolerance * np.sqrt(sizes.sum()), np.linalg.norm(second - first) / 10)
        if (negated or moved) and len(set(partner.tolist())) == count and close:
            return Rearranged(name, axis, negated, moved)
    return None
