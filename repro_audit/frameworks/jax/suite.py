"""How JAX runs the op suite, and its probes for a numerical class."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from repro_audit.frameworks.jax.devices import gpus
from repro_audit.storage.tensor import Array, Tensor
from repro_audit.storage.values import as_array
from repro_audit.suite.backend import Backend


class JaxBackend(Backend):
    module = jax

    def open(self) -> None:
        if self.gpu is not None and self.gpu >= len(gpus()):
            raise self.no_device()
        self._device = jax.devices("cpu")[0] if self.gpu is None else gpus()[self.gpu]

    def tensor(self, source: Tensor) -> Any:
        with self.scope():
            return jax.device_put(as_array(source))

    def fetch(self, value: Any) -> Any:
        return np.asarray(value) if isinstance(value, jax.Array) else value

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Without x64, JAX would round the float64 operands to float32."""
        with jax.default_device(self._device), jax.enable_x64(True):
            yield


def probes(inputs: dict[str, Array], gpu: bool) -> dict[str, Any]:
    """Changing these renames stored numerical classes. See `worker/probes.py`."""
    if gpu and not gpus():
        return {}
    with jax.default_device(gpus()[0] if gpu else jax.devices("cpu")[0]):
        x, p, a, b, image, kernel, series = map(jnp.asarray, inputs.values())
        return {
            **{name: getattr(jax.lax, name)(x) for name in ("exp", "sin", "tanh", "erf", "logistic")},
            **{name: getattr(jax.lax, name)(p) for name in ("log", "sqrt", "rsqrt")},
            # Most JAX code is compiled, so its bits depend on whether XLA has an FMA instruction to use.
            "multiply_add": jax.jit(lambda x, p: x * p + x)(x, p),
            "softmax": jax.nn.softmax(a),
            "matmul": a @ b,
            "conv": jax.lax.conv(image, kernel, (1, 1), "VALID"),
            "sum": jnp.stack([series.sum(), series[1:].sum()]),
            "random": jax.random.bits(jax.random.key(0), (64,), jnp.uint32),
        }


BACKEND = JaxBackend
