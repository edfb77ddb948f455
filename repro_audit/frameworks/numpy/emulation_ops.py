"""The operations that emulations are written in, in NumPy."""

from typing import Any

import numpy as np


class NumpyOps:
    def dtype(self, x: Any) -> str:
        return str(x.dtype.name)

    def cast(self, x: Any, dtype: str) -> Any:
        return np.asarray(x).astype(dtype)

    def bitcast(self, x: Any, dtype: str) -> Any:
        # NumPy 1 widens the result of arithmetic on a 0-d array.
        return np.asarray(x, "int32" if dtype == "float32" else "float32").view(dtype)

    def where(self, condition: Any, x: Any, y: Any) -> Any:
        return np.where(condition, x, y)

    def take(self, table: Any, index: Any) -> Any:
        return table[index]

    def isinf(self, x: Any) -> Any:
        return np.isinf(x)

    def any(self, x: Any) -> Any:
        return np.any(x)

    def full(self, like: Any, value: float) -> Any:
        return np.array(value, like.dtype)

    def exact_sqrt(self, x: Any) -> Any:
        return np.sqrt(x)

    def has_tf32(self, x: Any) -> bool:
        return False
