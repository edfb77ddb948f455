"""GGUF, through llama.cpp's gguf library. Quantised tensors are compared by the float32 values that they decode to."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from repro_audit.errors import require
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.reading.base import brief, checked_shape, packed_summary, put, put_texts
from repro_audit.storage.reading.spool import SpooledTensor
from repro_audit.storage.reading.tiling import Pieces
from repro_audit.storage.tensor import ArrayTensor, Bundle, FileTensor, Tensor
from repro_audit.storage.values import METADATA_NAME

# How many blocks of a quantised tensor are decoded at a time.
_BLOCKS = 1 << 12


def read(path: Path) -> Bundle:
    gguf = require("gguf", f"Reading {path}")
    file = _open(gguf, path)
    bundle = Bundle(str(path), {})
    for stored in file.tensors:
        put(bundle, stored.name, entry := _entry(gguf, stored, path, big_endian=file.endianess.name == "BIG"))
        if isinstance(entry, Tensor):
            entry.stores_ties_once = True
    for key, field in file.fields.items():
        if not key.startswith("GGUF."):  # the library's own entries for the version and the counts
            _add_metadata(bundle, f"{METADATA_NAME}.{key}", field)
    decoded = (stored for stored in file.tensors if isinstance(bundle.tensors.get(stored.name), SpooledTensor))
    if kinds := sorted({stored.tensor_type.name for stored in decoded}):
        bundle.notes.append(f"{path}: its {', '.join(kinds)} tensors are decoded to float32.")
    return bundle


def _open(gguf: Any, path: Path) -> Any:
    class Reader(gguf.GGUFReader):  # type: ignore[misc]
        """The library reads past the end of a file as nothing, so a damaged count would keep it looping."""

        def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
            if offset + int(count) * np.dtype(dtype).itemsize > len(self.data):
                raise ValueError(f"it ends inside the data at byte {offset:,}")
            return np.asarray(super()._get(offset, dtype, count, override_order))

    return Reader(path)


def _entry(gguf: Any, stored: Any, path: Path, big_endian: bool) -> Tensor | str:
    shape, kind = checked_shape(reversed(stored.shape.tolist())), stored.tensor_type
    if kind.name == "BF16" or stored.data.dtype != np.uint8:
        dtype = DTYPES["bfloat16" if kind.name == "BF16" else stored.data.dtype.name]
        return FileTensor(path, dtype, shape, offset=stored.data_offset, big_endian=big_endian)
    packed = FileTensor(path, DTYPES["uint8"], (stored.n_bytes,), offset=stored.data_offset)
    if big_endian or not _can_decode(gguf, kind):
        return packed_summary(kind.name, shape, packed)
    values, width = gguf.GGML_QUANT_SIZES[kind]

    def pieces() -> Pieces:
        for start in range(0, packed.size, _BLOCKS * width):
            blocks = packed.read(start, min(start + _BLOCKS * width, packed.size)).reshape(1, -1)
            with np.errstate(all="ignore"):
                decoded = gguf.dequantize(blocks, kind)
            yield start // width * values, decoded.reshape(-1)

    return SpooledTensor(DTYPES["float32"], shape, pieces, f"{path}:{stored.name}")


@functools.cache
def _can_decode(gguf: Any, kind: Any) -> bool:
    try:
        gguf.dequantize(np.zeros((1, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), kind)
    except NotImplementedError:
        return False
    return True


def _add_metadata(bundle: Bundle, name: str, field: Any) -> None:
    """A lone value is a setting, so it is compared as text, to which no tolerance applies."""
    parts, is_list = [field.parts[index] for index in field.data], field.types[0].name == "ARRAY"
    if field.types[-1].name == "STRING":
        texts = [part.tobytes().decode(errors="backslashreplace") for part in parts]
        put_texts(bundle, name, texts) if is_list else put(bundle, name, brief(repr(texts[0])))
    elif is_list and parts:
        values = np.concatenate(parts)
        put(bundle, name, ArrayTensor(values, DTYPES[values.dtype.name]))
    else:
        put(bundle, name, str(parts[0][0]) if parts else "empty")
