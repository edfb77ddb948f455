"""Runs the probe ops whose bits define a numerical class. Each framework has its own, in its `suite.py`.

Committed baselines are filed under a digest of these results, so any change to a probe or to its input renames every
class. Raise VERSION with such a change. The probes share no op or input with the op suite, which is free to grow.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from repro_audit.registry import BASE, FRAMEWORKS
from repro_audit.storage.tensor import Array
from repro_audit.suite.backend import suite_of
from repro_audit.suite.inputs import draw

VERSION = 1
Results = dict[str, Any]


def measure(frameworks: Sequence[str], device: str, estimate: bool = False) -> Results:
    """On a GPU, the CPU's probes run too: a workload prepares its data there."""
    probes = {name: suite_of(name, f"measuring the numerical class of {name}").probes for name in frameworks}
    results: Results = {name: run(inputs(), False) for name, run in probes.items()}
    if device == "cuda":
        for name, run in probes.items():
            results[name] |= {f"{probe}_cuda": value for probe, value in run(inputs(), True).items()}
    if estimate:
        from repro_audit.arithmetic.rsqrt_estimate import estimate_table

        results[BASE.name]["estimate"] = estimate_table()[::251]
    return results


def installed() -> dict[str, bool]:
    return {name: spec.is_installed() for name, spec in FRAMEWORKS.items()}


@functools.cache
def inputs() -> dict[str, Array]:
    """Odd lengths reach the kernels' remainder loops. `series` is long enough to be split among 128 threads."""

    def values(name: str, shape: tuple[int, ...], low: float = -4, high: float = 4) -> Array:
        return draw(f"probe {name}", shape, "float32", low, high).load()

    return {
        "x": values("x", (4099,)),
        "p": values("p", (4099,), 0.125, 64),
        "a": values("a", (67, 1031)),
        "b": values("b", (1031, 53)),
        "image": values("image", (1, 24, 15, 15)),
        "kernel": values("kernel", (24, 24, 3, 3)),
        "series": np.tile(values("series", (65537,)), 64),
    }
