"""A tensor that is read a range at a time, wherever it lives, and a named set of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DType
from repro_audit.protocol.manifest import Manifest

Array = NDArray[Any]
CHUNK_BYTES = 1 << 22
# Up to this size, copying a tensor's bytes costs less than making an array of them.
SMALL_BYTES = 1 << 12
_TILE = 128


class Tensor(ABC):
    """Elements are addressed flat, in C order. `read` may be called from several threads at once."""

    # The digest that the bytes are said to have. Whoever reads them all must `verify` it.
    stored_digest: str | None = None
    # Equal for the tensors of a file that are stored as one, as tied weights are.
    storage_key: Any = None
    # Whether its format leaves out the other names of a tied weight.
    stores_ties_once = False
    # Whether it is a column of a table, and so pairs only by its title.
    is_column = False

    def __init__(self, dtype: DType, shape: tuple[int, ...]) -> None:
        self.dtype = dtype
        self.shape = shape
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """Elements [start, stop) as a contiguous little-endian array of `dtype.storage`. Do not write to it."""

    def raw(self) -> bytes | memoryview:
        """All its bytes, unverified."""
        return self.read(0, self.size).data

    def chunks(self) -> Iterator[Array]:
        step = CHUNK_BYTES // self.dtype.itemsize
        for start in range(0, self.size, step):
            yield self.read(start, min(start + step, self.size))

    def pieces(self) -> Iterable[bytes | memoryview]:
        """All its bytes, unverified: in one piece, or in chunks where one piece would be a large copy."""
        return [self.raw()]

    def chunks_in_any_order(self) -> Iterator[Array]:
        return self.chunks()

    def load(self) -> Array:
        """The whole tensor in memory, in its shape, verified."""
        values = self.read(0, self.size)
        if self.stored_digest:
            self.verify(digest_of(values))
        return values.reshape(self.shape)

    def digest(self) -> str:
        """The digest of the bytes as they are now, verified."""
        # `repro_audit.exact()` imports this module where only NumPy and a framework are installed.
        from repro_audit.protocol.digests import new_hasher

        hasher = new_hasher()
        for chunk in self.chunks():
            hasher.update(chunk.data)
        digest: str = hasher.hexdigest()
        self.verify(digest)
        return digest

    def verify(self, digest: str) -> None:
        if self.stored_digest not in (None, digest):
            raise AuditError(
                f"{self} is damaged: its digest is {digest}, and the manifest says {self.stored_digest}.\n"
                "Copy the capture again, or capture it again."
            )


class ArrayTensor(Tensor):
    """A tensor in memory, in any byte order and with any strides."""

    def __init__(self, values: Array, dtype: DType) -> None:
        super().__init__(dtype, values.shape)
        # A large array that is not stored as it is read is put in order a range at a time.
        self._is_flat = self.nbytes <= CHUNK_BYTES or (values.flags.c_contiguous and values.dtype == dtype.storage)
        self._values = np.ascontiguousarray(values, dtype.storage).reshape(-1) if self._is_flat else np.asarray(values)

    def read(self, start: int, stop: int) -> Array:
        if self._is_flat:
            return self._values[start:stop]
        start, stop, _ = slice(start, stop).indices(self.size)
        values = np.empty(max(stop - start, 0), self.dtype.storage)
        _copy_range(self._values, start, values)
        return values

    def pieces(self) -> Iterable[bytes | memoryview]:
        return super().pieces() if self._is_flat else (chunk.data for chunk in self.chunks())

    def chunks_in_any_order(self) -> Iterator[Array]:
        if self._is_flat:
            return self.chunks()
        as_in_memory = np.argsort([-abs(stride) for stride in self._values.strides], kind="stable")
        return ArrayTensor(self._values.transpose(as_in_memory), self.dtype).chunks()


def _copy_range(source: Array, start: int, out: Array) -> None:
    """Fill the flat array `out` with the elements of `source` in C order, from `start` on."""
    row_size = math.prod(source.shape[1:])
    while out.size:
        row, offset = divmod(start, row_size)
        if offset or out.size < row_size:
            count = min(row_size - offset, out.size)
            _copy_range(source[row], offset, out[:count])
        else:
            rows = source[row : row + out.size // row_size]
            count, target = rows.size, out[: rows.size].reshape(rows.shape)
            # Where each column lies in another part of memory, only so many of them fit in the cache together.
            is_transposed = rows.size >= 16 * rows.shape[-1] and abs(rows.strides[-1]) > _TILE
            width = _TILE if is_transposed else rows.shape[-1]
            for column in range(0, rows.shape[-1], width):
                target[..., column : column + width] = rows[..., column : column + width]
        start, out = start + count, out[count:]


class FileTensor(Tensor):
    """A tensor stored in C order at an offset of a file. It holds no file open between reads."""

    def __init__(
        self,
        path: Path,
        dtype: DType,
        shape: tuple[int, ...],
        *,
        offset: int = 0,
        big_endian: bool = False,
        stored_digest: str | None = None,
    ) -> None:
        super().__init__(dtype, shape)
        self.path = path
        self.offset = offset
        self.big_endian = big_endian
        self.stored_digest = stored_digest

    def __str__(self) -> str:
        return str(self.path)

    def read(self, start: int, stop: int) -> Array:
        values = np.empty(stop - start, self.dtype.storage)
        unread = values.view(np.uint8).data
        with open(self.path, "rb", buffering=0) as file:
            file.seek(self.offset + start * self.dtype.itemsize)
            while unread and (count := file.readinto(unread)):
                unread = unread[count:]
        if unread:
            raise AuditError(f"{self.path} is truncated: it should hold {self.offset + self.nbytes:,} bytes.")
        return values.byteswap(inplace=True) if self.big_endian else values


@dataclass
class Bundle:
    """Everything found in one file, folder, capture or Python value."""

    label: str
    tensors: dict[str, Tensor]
    # Entries that are not tensors, as text, so that they are compared too.
    others: dict[str, str] = field(default_factory=dict)
    # What the reader assumed, or wants the user to know.
    notes: list[str] = field(default_factory=list)
    # Set for a capture, with its folder and the inputs that it stored.
    manifest: Manifest | None = None
    folder: Path | None = None
    inputs: dict[str, Tensor] = field(default_factory=dict)
    # One unnamed or picked tensor, which pairs with the other side's only tensor whatever its name.
    bare: bool = False
    # For each column of text in `others`, by its text there: its cells, as a JSON list.
    text_columns: dict[str, str] = field(default_factory=dict)
    # The comments and titles of each text file, by the name of the entry that they become where they are compared.
    comments: dict[str, list[str]] = field(default_factory=dict)


def digest_of(values: Array) -> str:
    """XXH3-128 of an array's bytes in C order."""
    # `repro_audit.exact()` imports this module where only NumPy and a framework are installed.
    from repro_audit.protocol.digests import new_hasher

    return str(new_hasher(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data).hexdigest())
