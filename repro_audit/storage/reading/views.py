"""Tensors that lie inside the bytes of another, in any byte order and with any strides."""

import math
from collections.abc import Iterator

import numpy as np

from repro_audit.floats.formats import DType
from repro_audit.storage.reading import tiling
from repro_audit.storage.reading.spool import SpooledTensor, from_fortran
from repro_audit.storage.tensor import Array, Tensor


class View(Tensor):
    """Values in C order at an offset of `source`, which is a tensor of bytes."""

    def __init__(
        self, source: Tensor, offset: int, dtype: DType, shape: tiling.Shape, big_endian: bool = False
    ) -> None:
        super().__init__(dtype, shape)
        if not 0 <= offset <= source.size - self.nbytes:
            raise ValueError(f"a tensor needs bytes {offset:,} to {offset + self.nbytes:,} of only {source.size:,}")
        self.source = source
        self.offset = offset
        self.big_endian = big_endian

    def __str__(self) -> str:
        return str(self.source)

    def read(self, start: int, stop: int) -> Array:
        width = self.dtype.itemsize
        values = self.source.read(self.offset + start * width, self.offset + stop * width).view(self.dtype.storage)
        return values.byteswap() if self.big_endian else values

    def viewed_as(self, dtype: DType) -> View:
        return View(self.source, self.offset, dtype, (self.nbytes // dtype.itemsize,), self.big_endian)


def strided(storage: View, start: int, shape: tiling.Shape, strides: tiling.Shape, where: str) -> Tensor:
    """The tensor whose first element is `storage[start]`. The strides count elements, and none is negative."""
    dtype, axes = storage.dtype, [axis for axis in zip(shape, strides, strict=True) if axis[0] > 1]
    if not math.prod(shape):
        return View(storage.source, 0, dtype, shape)
    stop = start + 1 + sum((length - 1) * stride for length, stride in axes)
    if not 0 <= start < stop <= storage.size:
        raise ValueError(f"a tensor needs elements {start:,} to {stop:,} of a storage of {storage.size:,}")
    if (in_c_order := _is_contiguous(axes[::-1])) or _is_contiguous(axes):
        stored = View(storage.source, storage.offset + start * dtype.itemsize, dtype, shape, storage.big_endian)
        return stored if in_c_order else from_fortran(stored)

    def pieces() -> Iterator[tuple[int, Array]]:
        steps = [stride * dtype.itemsize for stride in strides]
        values = np.lib.stride_tricks.as_strided(storage.read(start, stop), shape, steps)
        return tiling.pieces(shape, tiling.chunk_extents(shape, dtype.itemsize), values.__getitem__)

    return SpooledTensor(dtype, shape, pieces, where)


def _is_contiguous(axes: list[tuple[int, int]]) -> bool:
    """`axes` are lengths and strides, from the fastest axis to the slowest."""
    return all(stride == math.prod(length for length, _ in axes[:index]) for index, (_, stride) in enumerate(axes))
