"""The operations that emulations are written in, in TensorFlow."""

import functools
from typing import Any

import tensorflow as tf


class TensorFlowOps:
    def __init__(self, native_tf32: bool) -> None:
        self._native_tf32 = native_tf32

    def dtype(self, x: Any) -> str:
        return str(x.dtype.name)

    def cast(self, x: Any, dtype: str) -> Any:
        return tf.cast(x, dtype)

    def bitcast(self, x: Any, dtype: str) -> Any:
        return tf.bitcast(x, dtype)

    def where(self, condition: Any, x: Any, y: Any) -> Any:
        return tf.where(condition, x, y)

    def take(self, table: Any, index: Any) -> Any:
        return tf.gather(table, index)

    def isinf(self, x: Any) -> Any:
        return tf.math.is_inf(tf.cast(x, tf.float32) if x.dtype.size == 1 else x)

    def any(self, x: Any) -> Any:
        return tf.reduce_any(x)

    def full(self, like: Any, value: float) -> Any:
        return tf.constant(value, like.dtype)

    def exact_sqrt(self, x: Any) -> Any:
        # Builds differ in whether their float32 root is exact. Rounding the float64 one always is.
        return tf.cast(tf.sqrt(tf.cast(x, tf.float64)), x.dtype)

    def has_tf32(self, x: Any) -> bool:
        return self._native_tf32 and _gpu_has_tf32() and "CPU" not in x.device


@functools.cache
def _gpu_has_tf32() -> bool:
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return any(detail.get("compute_capability", (0, 0)) >= (8, 0) for detail in details)
