"""Turns the TensorFlow tensors that NumPy cannot take into tensors to compare."""

from typing import Any

import tensorflow as tf

from repro_audit.storage import values
from repro_audit.storage.tensor import Tensor


def as_tensor(value: Any) -> Tensor | None:
    # For a 0-d tensor of bfloat16 or FP8, `__array__` returns a scalar, which NumPy refuses.
    scalar = isinstance(value, tf.Tensor) and hasattr(value, "numpy") and value.shape.rank == 0
    return values.as_tensor(value.numpy()) if scalar else None
