"""Shadows of the tensors that are made from Python's numbers and NumPy's arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from repro_audit.frameworks.tensorflow.shadow.tensors import Shadow, Tensors, attach, is_shape, tensor_of
from repro_audit.protocol.shadow import Call, Kind, Place
from repro_audit.worker.shadow import results


def converted(tensors: Tensors, value: Any, tensor: Any, place: Callable[[], Place]) -> None:
    """`tensor` was made from `value`. Any tensor that gets no shadow here gets one when it is first used."""
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    if not tensor.dtype.is_floating:
        # TensorFlow's own shapes are int32, so these are more likely labels or token ids.
        if is_array and value.dtype == np.int64 and tensor.dtype.size == 8 and is_shape(tensor):
            tensors.enter(tensor, place())
    elif is_array:
        held = results.stored(value)
        if held and held[1].kind == "float" and value.dtype.name != tensor.dtype.name and value.shape == tensor.shape:
            given, node = tensors.recorder.enter(*held, place())
            tensors.record(Call("tf.Cast", Kind.COPY, place()), tensor, given.shadow, [node])
        else:
            tensors.of(tensor, place())
    elif isinstance(value, float | int | np.floating | np.integer | np.ndarray) and tensor._num_elements() == 1:
        number, node = tensors.recorder.number(float(value))
        attach(tensor, Shadow(tensor_of(np.full(tensor._shape_tuple(), number)), node, is_plain=True))
