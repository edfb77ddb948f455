"""How TensorFlow runs the op suite, and its probes for a numerical class."""

from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf

from repro_audit.storage.tensor import Array, Tensor
from repro_audit.storage.values import as_array
from repro_audit.suite.backend import Backend


class TensorFlowBackend(Backend):
    module = tf

    def open(self) -> None:
        if self.gpu is not None and self.gpu >= len(tf.config.get_visible_devices("GPU")):
            raise self.no_device()

    def tensor(self, source: Tensor) -> Any:
        with self.scope():
            return tf.constant(as_array(source))

    def fetch(self, value: Any) -> Any:
        return value.numpy() if tf.is_tensor(value) else value

    def scope(self) -> AbstractContextManager[Any]:
        scope: AbstractContextManager[Any] = tf.device("/CPU:0" if self.gpu is None else f"/GPU:{self.gpu}")
        return scope


def probes(inputs: dict[str, Array], gpu: bool) -> dict[str, Any]:
    """Changing these renames stored numerical classes. See `worker/probes.py`."""
    if gpu and not tf.config.get_visible_devices("GPU"):
        return {}
    with tf.device("/GPU:0" if gpu else "/CPU:0"):
        x, p, a, b, image, kernel, series = map(tf.constant, inputs.values())
        return {
            **{name: getattr(tf.math, name)(x) for name in ("exp", "sin", "tanh", "erf", "sigmoid")},
            **{name: getattr(tf.math, name)(p) for name in ("log", "sqrt", "rsqrt", "reciprocal")},
            "softmax": tf.nn.softmax(a),
            "matmul": tf.matmul(a, b),
            "conv": tf.nn.conv2d(tf.transpose(image, (0, 2, 3, 1)), tf.transpose(kernel, (2, 3, 1, 0)), 1, "VALID"),
            # A GPU may add with atomics, in another order each time.
            **({} if gpu else {"sum": tf.stack([tf.reduce_sum(series[shift:]) for shift in range(4)])}),
        }


BACKEND = TensorFlowBackend
