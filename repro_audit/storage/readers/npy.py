"""NumPy's .npy format. The header is read here because NumPy refuses the `<f1` that it writes for FP8."""

import ast
import functools
import io
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.storage.reading.base import NotTensors, checked_shape
from repro_audit.storage.reading.unknown_floats import Opaque
from repro_audit.storage.tensor import ArrayTensor, Bundle, FileTensor, Tensor
from repro_audit.storage.values import BARE_NAME, bundle_of

MAX_HEADER_BYTES = 1 << 16


class Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool
    # Whether `dtype` is only the unsigned integer that holds the bits.
    opaque: bool
    length: int

    @property
    def big_endian(self) -> bool:
        return self.dtype.str.startswith(">")


def read(path: Path) -> Bundle:
    def stored(header: Header, dtype: DType) -> Tensor:
        return FileTensor(path, dtype, header.shape, offset=header.length, big_endian=header.big_endian)

    with open(path, "rb") as file:
        return read_stream(file, path.stat().st_size, str(path), stored)


def read_bytes(content: bytes, where: str) -> Bundle:
    def stored(header: Header, dtype: DType) -> Tensor:
        return ArrayTensor(np.frombuffer(content, header.dtype, offset=header.length).reshape(header.shape), dtype)

    return read_stream(io.BytesIO(content), len(content), where, stored)


def read_stream(file: IO[bytes], size: int, where: str, stored: Callable[[Header, DType], Tensor]) -> Bundle:
    """`stored` gives the elements after the header, in the order in which they lie."""
    header = _read_header(file)
    if header.dtype.hasobject:
        raise NotTensors(f"{where} holds pickled Python objects, which could run code.\nSave plain arrays instead.")
    _check_size(header, size, where)
    dtype = DTYPES.get(header.dtype.name)
    if dtype is None:
        values = np.frombuffer(file.read(), header.dtype).reshape(header.shape, order="F" if header.fortran else "C")
        return bundle_of(values, where)
    tensor = stored(header, dtype)
    if header.fortran and tensor.size > max(tensor.shape, default=1):
        from repro_audit.storage.reading.spool import from_fortran

        tensor = from_fortran(tensor)
    return Bundle(where, {BARE_NAME: Opaque(tensor) if header.opaque else tensor}, bare=True)


def _read_header(file: IO[bytes]) -> Header:
    major, minor = np.lib.format.read_magic(file)
    if major not in (1, 2, 3):
        raise ValueError(f"its format version is {major}.{minor}")
    width = 2 if major == 1 else 4
    length = int.from_bytes(file.read(width), "little")
    if length > MAX_HEADER_BYTES:
        raise ValueError(f"its header claims {length:,} bytes, and the limit is {MAX_HEADER_BYTES:,}")
    if len(text := file.read(length)) < length:
        raise ValueError("it ends inside its header")
    return Header(*_parse_header(text.decode("utf-8" if major == 3 else "latin-1")), 8 + width + length)


@functools.lru_cache(maxsize=256)
def _parse_header(text: str) -> tuple[np.dtype[Any], tuple[int, ...], bool, bool]:
    with warnings.catch_warnings(action="ignore"):
        try:
            fields = ast.literal_eval(text)
            descr, shape, fortran = fields["descr"], fields["shape"], fields["fortran_order"]
        except SyntaxError, ValueError, KeyError, TypeError:
            raise ValueError("its header is not a table of descr, fortran_order and shape") from None
        if not isinstance(fortran, bool) or not isinstance(shape, tuple):
            raise ValueError("its header's fortran_order or shape is of the wrong type")
        opaque = isinstance(descr, str) and descr[1:] in ("V1", "V2", "f1")
        dtype = np.dtype(f"{descr[0]}u{descr[2]}") if opaque else np.lib.format.descr_to_dtype(descr)
    return dtype, checked_shape(shape), fortran, opaque


def _check_size(header: Header, size: int, where: str) -> None:
    claimed, held = math.prod(header.shape) * header.dtype.itemsize, size - header.length
    if held < claimed:
        raise AuditError(f"{where} is truncated: its header claims {claimed:,} bytes of data, and it holds {held:,}.")
    if held > claimed:
        raise AuditError(
            f"{where} has {held - claimed:,} bytes after its array, which would not be compared.\n"
            "If it holds several arrays, save them with np.savez."
        )
