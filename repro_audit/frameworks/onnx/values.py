"""Runs a session on dtypes that `InferenceSession.run` cannot pass as NumPy arrays."""

import ctypes
from typing import Any

import numpy as np
import onnxruntime as ort

from repro_audit.errors import require
from repro_audit.storage.tensor import Array


def run_any_dtype(session: Any, feed: dict[str, Array]) -> list[Any]:
    types = " ".join(arg.type for arg in (*session.get_inputs(), *session.get_outputs()))
    if "bfloat16" not in types and "float8" not in types:
        return list(session.run(None, feed))
    helper = require("onnx.helper", "an ONNX model with bfloat16 or FP8 inputs or outputs")
    arrays = {name: np.ascontiguousarray(array) for name, array in feed.items()}
    values = {
        name: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
            array.view(f"u{array.itemsize}"), helper.np_dtype_to_tensor_dtype(array.dtype)
        )
        for name, array in arrays.items()
    }
    return [
        np.frombuffer(
            ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()),
            helper.tensor_dtype_to_np_dtype(value.element_type()),
        ).reshape(value.shape())
        for value in session.run_with_ort_values(None, values)
    ]
