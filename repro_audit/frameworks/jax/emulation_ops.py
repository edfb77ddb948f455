"""The operations that emulations are written in, in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from repro_audit.frameworks.jax.devices import has_tf32


class JaxOps:
    def __init__(self, allows_tf32: bool) -> None:
        self._allows_tf32 = allows_tf32

    def dtype(self, x: Any) -> str:
        return str(x.dtype)

    def cast(self, x: Any, dtype: str) -> Any:
        # Without the barrier, XLA may drop a cast that is followed by the cast back.
        return x if self.dtype(x) == dtype else lax.optimization_barrier(x.astype(dtype))

    def bitcast(self, x: Any, dtype: str) -> Any:
        return lax.bitcast_convert_type(x, dtype)

    def where(self, condition: Any, x: Any, y: Any) -> Any:
        return jnp.where(condition, x, y)

    def take(self, table: Any, index: Any) -> Any:
        return jnp.asarray(table)[index]

    def isinf(self, x: Any) -> Any:
        return jnp.isinf(x)

    def any(self, x: Any) -> Any:
        return jnp.any(x)

    def full(self, like: Any, value: float) -> Any:
        return jnp.asarray(value, like.dtype)

    def exact_sqrt(self, x: Any) -> Any:
        """A GPU's float32 root is not exact, but its rounded float64 one is. The barrier keeps 1 / sqrt from rsqrt."""
        if _device().platform == "cpu":
            return lax.optimization_barrier(lax.sqrt(x))
        with jax.enable_x64(True):
            return lax.optimization_barrier(lax.sqrt(self.cast(x, "float64")).astype(x.dtype))

    def has_tf32(self, x: Any) -> bool:
        return self._allows_tf32 and has_tf32(_device())


def _device() -> Any:
    chosen = jax.config.jax_default_device
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]
