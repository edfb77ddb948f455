"""The GPUs that JAX can use. Asking starts its backends, after which XLA's flags no longer change."""

from typing import Any

import jax


def gpus() -> list[Any]:
    try:
        return list(jax.devices("gpu"))
    except RuntimeError:
        return []


def has_tf32(device: Any) -> bool:
    return device.platform == "gpu" and float(getattr(device, "compute_capability", 0)) >= 8
