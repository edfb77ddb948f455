"""Tensors that cannot be read in place, because they are compressed or not in C order."""

import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import IO

import numpy as np

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DType
from repro_audit.storage.reading import tiling
from repro_audit.storage.reading.base import parsing
from repro_audit.storage.tensor import Array, Tensor

IN_MEMORY_BYTES = 1 << 22


class _Copy:
    """A tensor's values in C order: in memory if they are few, else in a temporary file with no name."""

    def __init__(self, tensor: Tensor) -> None:
        self._dtype = np.dtype(tensor.dtype.storage)
        self._lock = threading.Lock()
        self._file: IO[bytes] = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        if tensor.nbytes > IN_MEMORY_BYTES:
            self._file.fileno()  # moves it to the disk, before a seek far ahead can fill memory

    def write(self, start: int, values: Array) -> None:
        try:
            self._file.seek(start * self._dtype.itemsize)
            self._file.write(np.ascontiguousarray(values, self._dtype).view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise AuditError(
                f"cannot unpack a tensor into {tempfile.gettempdir()}: {error.strerror}.\n"
                "Set TMPDIR to a folder with room for the largest tensor of each side."
            ) from None

    def read(self, start: int, stop: int) -> Array:
        with self._lock:
            self._file.seek(start * self._dtype.itemsize)
            return np.frombuffer(self._file.read((stop - start) * self._dtype.itemsize), self._dtype)


# Only these references keep a copy alive, which bounds the memory, disk and open files that copies take.
_recent: deque[_Copy] = deque(maxlen=8)


class SpooledTensor(Tensor):
    """Unpacks itself when it is first read. `pieces` has to cover each element once."""

    def __init__(self, dtype: DType, shape: tuple[int, ...], pieces: Callable[[], tiling.Pieces], where: str) -> None:
        super().__init__(dtype, shape)
        self._pieces = pieces
        self._where = where
        self._lock = threading.Lock()
        self._copy: Callable[[], _Copy | None] = lambda: None

    @classmethod
    def computed(cls, dtype: DType, shape: tuple[int, ...], values: Callable[[], Array], where: str) -> Tensor:
        """A tensor whose library gives all of its values at once."""
        return cls(dtype, shape, lambda: iter([(0, np.ravel(values()).view(dtype.storage))]), where)

    def __str__(self) -> str:
        return self._where

    def read(self, start: int, stop: int) -> Array:
        if start == stop:
            return np.empty(0, self.dtype.storage)
        with self._lock:
            copy = self._copy() or self._unpack()
            if copy not in tuple(_recent):
                _recent.append(copy)
        return copy.read(start, stop)

    def _unpack(self) -> _Copy:
        copy, written = _Copy(self), 0
        with parsing(self._where, "tensor"):
            for start, values in self._pieces():
                copy.write(start, values)
                written += values.size
            if written != self.size:
                raise ValueError(f"it holds {written:,} values, not {self.size:,}")
        self._copy = weakref.ref(copy)
        return copy


def from_fortran(stored: Tensor) -> Tensor:
    """The tensor of the same shape whose elements `stored` holds in Fortran order."""
    shape = stored.shape

    def read(tile: tiling.Tile) -> Array:
        starts, length = tiling.runs(shape[::-1], tile[::-1])
        values = np.empty((len(starts), length), stored.dtype.storage)
        for row, start in zip(values, starts, strict=True):
            row[:] = stored.read(start, start + length)
        return values.reshape([side.stop - side.start for side in reversed(tile)]).T

    def pieces() -> tiling.Pieces:
        return tiling.pieces(shape, tiling.transposing_extents(shape, stored.dtype.itemsize), read)

    return SpooledTensor(stored.dtype, shape, pieces, str(stored))
