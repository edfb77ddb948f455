"""How NumPy runs the op suite, and its probes for a numerical class."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from repro_audit.storage.tensor import Array
from repro_audit.suite.backend import Backend


class NumpyBackend(Backend):
    module = np

    def scope(self) -> AbstractContextManager[Any]:
        return np.errstate(all="ignore")


def probes(inputs: dict[str, Array], gpu: bool) -> dict[str, Any]:
    """Changing these renames stored numerical classes. See `worker/probes.py`."""
    if gpu:
        return {}
    x, p, a, b, series = (inputs[name] for name in ("x", "p", "a", "b", "series"))
    # Divided, so that a float64 product has to round.
    wide_x, wide_p, wide_a, wide_series = (part.astype(np.float64) / 3 for part in (x, p, a, series[: 1 << 18]))
    return {
        **{name: getattr(np, name)(x) for name in ("exp", "sin", "tanh", "arctan")},
        **{f"{name}64": getattr(np, name)(wide_x) for name in ("exp", "sin", "tanh")},
        "log": np.log(p),
        "power": np.power(p, x),
        "power64": np.power(wide_p, wide_x),
        "sum": a.sum(axis=1),
        "matmul": a @ b,
        "matmul64": wide_a @ wide_a.T.copy(),
        "matvec": a @ b[:, 0].copy(),
        "dot64": np.array([np.dot(wide_series[shift:], wide_series[:-shift]) for shift in range(1, 9)]),
    }


BACKEND = NumpyBackend
