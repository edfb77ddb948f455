"""The few array operations that the primitives are written in, and their NumPy version."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from repro_audit.floats.convert import decode, encode
from repro_audit.floats.formats import DTYPES

Array = Any


class Arrays(Protocol):
    """Arrays also take NumPy's indexing, `reshape`, `swapaxes`, `sum`, `cumsum` and the operators.

    The operators +, - and * must be IEEE operations, and so must / between two arrays. Sums and matrix products may add
    in any order, with or without fused multiply-adds. Elementary functions may be off by 64 float64 ULPs.
    """

    # A module with NumPy's names for `where`, `amax`, `isfinite`, `concatenate` and the like.
    lib: Any

    def block(self, like: Array) -> int:
        """How many elements to work on at a time. This changes the speed and the memory, and never a result."""

    def dtype(self, x: Array) -> str: ...

    def cast(self, x: Array, dtype: str) -> Array:
        """This may return `x` itself, and it may round twice on the way from float64 to 16 bits."""

    def packed(self, x: Array, dtype: str) -> Array:
        """A new array in row-major order."""

    def bits(self, x: Array) -> Array:
        """A view of the elements as signed integers."""

    def from_bits(self, x: Array) -> Array:
        """A view of int64 elements as float64."""

    def nonzero(self, x: Array) -> Array:
        """The indices of the nonzero elements of a vector."""

    def empty(self, shape: Sequence[int], dtype: str, like: Array) -> Array: ...
    def arange(self, start: int, stop: int, like: Array) -> Array: ...
    def to_host(self, x: Array) -> Array: ...
    def from_host(self, x: Array, like: Array) -> Array: ...
    def permute(self, x: Array, axes: Sequence[int]) -> Array: ...
    def take(self, x: Array, index: Array, axis: int) -> Array: ...

    def largest(self, x: Array) -> float:
        """The largest magnitude in an array that is not empty, or NaN if it holds one."""

    def norms(self, x: Array) -> Array:
        """The Euclidean norms along the last axis, which is kept."""

    def is_row_major(self, x: Array) -> bool:
        """Whether a matrix is quicker to read row by row. This changes no result."""

    def add_product(self, x: Array, a: Array, b: Array, in_place: bool = False) -> Array:
        """x + a * b, fused or not."""

    def divide(self, x: Array, divisor: float) -> Array:
        """A true division, and not a multiplication by the reciprocal."""

    def add_rows(self, count: int, index: Array, rows: Array) -> Array:
        """`count` rows of zeros, with each of `rows` added to the one that `index` names, in any order."""

    def windows(self, x: Array, size: int, axis: int) -> Array:
        """A view of every run of `size` elements along `axis`, with a new last axis that runs along each."""

    def function(self, name: str, *operands: Array) -> Array:
        """The library's own float64 elementary function, by its name in C."""

    def argsort(self, x: Array) -> Array:
        """A stable sort of integers along the last axis."""


class HostArrays:
    """NumPy has no bfloat16, so those values are held as float32."""

    lib: Any = np

    def block(self, like: Array) -> int:
        return 1 << 20

    def dtype(self, x: Array) -> str:
        return str(x.dtype.name)

    def cast(self, x: Array, dtype: str) -> Array:
        if dtype == "bfloat16":
            return decode(encode(np.asarray(x, np.float64), DTYPES[dtype]), DTYPES[dtype]).astype(np.float32)
        return np.asarray(x).astype(dtype, copy=False)

    def packed(self, x: Array, dtype: str) -> Array:
        return np.array(self.cast(x, dtype), order="C")

    def bits(self, x: Array) -> Array:
        return x.view(f"i{x.itemsize}")

    def from_bits(self, x: Array) -> Array:
        return x.view(np.float64)

    def nonzero(self, x: Array) -> Array:
        return np.flatnonzero(x)

    def empty(self, shape: Sequence[int], dtype: str, like: Array) -> Array:
        return np.empty(shape, "float32" if dtype == "bfloat16" else dtype)

    def arange(self, start: int, stop: int, like: Array) -> Array:
        return np.arange(start, stop, dtype=np.int64)

    def to_host(self, x: Array) -> Array:
        return x

    def from_host(self, x: Array, like: Array) -> Array:
        return x

    def permute(self, x: Array, axes: Sequence[int]) -> Array:
        return x.transpose(axes)

    def take(self, x: Array, index: Array, axis: int) -> Array:
        return x.take(index, axis)

    def largest(self, x: Array) -> float:
        return float(np.abs(x).max())

    def norms(self, x: Array) -> Array:
        return np.sqrt(np.einsum("...k,...k->...", x, x))[..., None]

    def is_row_major(self, x: Array) -> bool:
        return bool(x.strides[1] <= x.strides[0])

    def add_product(self, x: Array, a: Array, b: Array, in_place: bool = False) -> Array:
        return np.add(x, a * b, out=x if in_place else None)

    def divide(self, x: Array, divisor: float) -> Array:
        return x / x.dtype.type(divisor)

    def add_rows(self, count: int, index: Array, rows: Array) -> Array:
        total = np.zeros((count, *rows.shape[1:]), rows.dtype)
        np.add.at(total, index, rows)
        return total

    def windows(self, x: Array, size: int, axis: int) -> Array:
        return np.lib.stride_tricks.sliding_window_view(x, size, axis)

    def function(self, name: str, *operands: Array) -> Array:
        if name in ("erf", "erfc", "lgamma"):
            return np.vectorize(_lgamma if name == "lgamma" else getattr(math, name), [np.float64])(*operands)
        return getattr(np, "power" if name == "pow" else f"arc{name[1:]}" if name[0] == "a" else name)(*operands)

    def argsort(self, x: Array) -> Array:
        return np.argsort(x, kind="stable")


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


HOST: Arrays = HostArrays()
