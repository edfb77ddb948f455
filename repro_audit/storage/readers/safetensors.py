"""safetensors. The library validates the file, and the tensors are then read in place."""

import json
import re
from pathlib import Path

import safetensors

from repro_audit.floats.formats import DTYPES
from repro_audit.storage.reading.base import brief, checked_shape, packed_summary, put, put_value
from repro_audit.storage.tensor import Bundle, FileTensor
from repro_audit.storage.values import METADATA_NAME, unpack_float4, widened

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def read(path: Path) -> Bundle:
    with open(path, "rb") as file, safetensors.safe_open(path, framework="numpy"):
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    bundle = Bundle(str(path), {})
    metadata = header.pop(METADATA_NAME, None) or {}
    for key, text in sorted(metadata.items()):
        if text in header and key not in header and "." in key:
            header[key] = header[text]  # `save_model` lists each tied name that it left out, with the one it kept
        elif not (key == "format" and text in ("pt", "np", "tf", "flax", "mlx")):  # the framework that wrote the file
            put(bundle, f"{METADATA_NAME}.{key}", brief(repr(text)))
    for name, entry in sorted(header.items(), key=lambda item: _numbers_in_order(item[0])):
        start, stop = (8 + length + offset for offset in entry["data_offsets"])
        shape = checked_shape(entry["shape"])
        if dtype := _DTYPES.get(entry["dtype"]):
            put(bundle, name, tensor := FileTensor(path, DTYPES[dtype], shape, offset=start))
            tensor.storage_key, tensor.stores_ties_once = (path, start, stop), True
            continue
        packed = FileTensor(path, DTYPES["uint8"], (stop - start,), offset=start)
        if entry["dtype"] == "F4":
            put_value(bundle, name, widened(unpack_float4(packed, shape), "float4_e2m1fn"))
        else:
            put(bundle, name, packed_summary(entry["dtype"], shape, packed))
    return bundle


def _numbers_in_order(name: str) -> str:
    """Layer 2 comes before layer 10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name)
