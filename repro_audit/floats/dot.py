"""A dot product of two flat arrays that is as quick as one pass over them, and stays on the calling thread."""

import numpy as np

from repro_audit.floats.tables import Array

# A dot product this short is accurate in float32, and no BLAS starts threads for it.
_SEGMENT = 1024


def dot(x: Array, y: Array) -> float:
    whole = x.size - x.size % _SEGMENT if x.size > _SEGMENT else 0
    total = float(x[whole:].dot(y[whole:]))
    if whole:
        total += float((x[:whole].reshape(-1, 1, _SEGMENT) @ y[:whole].reshape(-1, _SEGMENT, 1)).sum(dtype=np.float64))
    return total
