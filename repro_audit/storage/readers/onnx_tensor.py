"""An ONNX TensorProto, as in the .pb files of ONNX's test data."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from repro_audit.errors import AuditError, require
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.storage.reading.base import NotTensors, brief, check_expansion, checked_shape, put_value, sibling
from repro_audit.storage.tensor import Array, ArrayTensor, Bundle, FileTensor
from repro_audit.storage.values import BARE_NAME, Verbatim, as_tensor, widened

# ONNX's names, where they are not ours in capitals and without the underscore.
_DTYPES = {name.upper().replace("_", ""): dtype for name, dtype in DTYPES.items()} | {
    "FLOAT": DTYPES["float32"],
    "DOUBLE": DTYPES["float64"],
    "FLOAT8E8M0": DTYPES["float8_e8m0fnu"],
}


def read(path: Path) -> Bundle:
    onnx = require("onnx", f"Reading {path}")
    proto = onnx.TensorProto()
    from google.protobuf.message import DecodeError
    from google.protobuf.unknown_fields import UnknownFieldSet

    try:
        proto.ParseFromString(path.read_bytes())
    except DecodeError:
        raise NotTensors(f"{path} is not an ONNX tensor, or it is truncated.") from None
    # Almost any protobuf message parses as any other, with its fields misread or set aside.
    if not proto.data_type or proto.HasField("segment") or len(UnknownFieldSet(proto)):
        raise NotTensors(
            f"{path} is not an ONNX tensor, but some other protobuf message.\n"
            "If it is an ONNX model, name it .onnx. If it is a SavedModel, give its folder."
        )
    bundle = Bundle(str(path), {})
    put_value(bundle, BARE_NAME, entry_of(proto, path))
    bundle.bare = bool(bundle.tensors)
    return bundle


def entry_of(proto: Any, path: Path) -> object:
    """The tensor, or text that stands for it if it holds strings, as a value for `put_value`."""
    kind = proto.DataType.Name(proto.data_type)
    shape = checked_shape(proto.dims)
    external = _external(proto, path) if proto.data_location == proto.EXTERNAL else None
    dtype = _DTYPES.get(kind)
    if kind == "STRING":
        return Verbatim(f"string {list(shape)}, {brief(repr(list(proto.string_data)))}")
    if dtype is None:
        return _narrow(proto, external, path)
    needed = math.prod(shape) * dtype.itemsize
    if external:
        # Without a length, the data runs on for as long as the shape needs.
        held = (
            external.size if any(item.key == "length" for item in proto.external_data) else min(external.size, needed)
        )
        _check_size(proto, path, needed, held)
        return FileTensor(external.path, dtype, shape, offset=external.offset)
    data = np.frombuffer(proto.raw_data, np.uint8) if proto.HasField("raw_data") else _typed_field(proto, dtype)
    _check_size(proto, path, needed, data.nbytes)
    return ArrayTensor(data.view(dtype.storage).reshape(shape), dtype)


def _narrow(proto: Any, external: FileTensor | None, path: Path) -> object:
    """Values of under 8 bits, which `raw_data` and `int32_data` pack in different ways."""
    check_expansion(external.path if external else path, proto.name, math.prod(proto.dims))
    if external:
        proto = type(proto)(data_type=proto.data_type, dims=proto.dims, raw_data=external.load().tobytes())
    values = require("onnx.numpy_helper", "Reading ONNX").to_array(proto)
    tensor = as_tensor(values)
    assert tensor is not None
    return widened(tensor, values.dtype.name)


def _typed_field(proto: Any, dtype: DType) -> Array:
    """Small floats lie in `int32_data` as their bits, which `onnx.numpy_helper` converts in some versions."""
    field = require("onnx.helper", "Reading ONNX").tensor_dtype_to_field(proto.data_type)
    values = np.array(getattr(proto, field), {"float": "f4", "double": "f8", "uint64": "u8"}.get(field[:-5], "i8"))
    if values.dtype.kind == "f":
        return values
    narrow = values.astype(f"u{dtype.itemsize}" if dtype.inexact else dtype.storage)
    if not np.array_equal(narrow, values):
        raise ValueError(f"its {field} has values that are not {dtype.name}")
    return narrow


def _external(proto: Any, path: Path) -> FileTensor:
    fields = {item.key: item.value for item in proto.external_data}
    file = sibling(path, fields["location"])
    offset, size = int(fields.get("offset", 0)), file.stat().st_size
    length = int(fields.get("length", size - offset))
    if not 0 <= offset <= offset + length <= size:
        raise AuditError(f"{file} is truncated: {path} needs bytes {offset:,} to {offset + length:,} of it.")
    return FileTensor(file, DTYPES["uint8"], (length,), offset=offset)


def _check_size(proto: Any, path: Path, needed: int, held: int) -> None:
    if held != needed:
        name = f" of {proto.name!r}" if proto.name else ""
        raise AuditError(f"{path} is damaged: the shape{name} needs {needed:,} bytes, and it holds {held:,}.")
