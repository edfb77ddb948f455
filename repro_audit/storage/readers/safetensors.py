"""safetensors. The library validates the file, and the tensors are then read in place."""

import json
import re
from pathlib import Path

import numpy as np
import safetensors

from repro_audit.floats.formats import DTYPES
from repro_audit.storage.reading.base import brief, checked_shape, fingerprint, put
from repro_audit.storage.tensor import Bundle, FileTensor

METADATA = "__metadata__"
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
    for key, text in sorted((header.pop(METADATA, None) or {}).items()):
        # "format" only names the framework that wrote the file.
        if not (key == "format" and text in ("pt", "np", "tf", "flax", "mlx")):
            put(bundle, f"{METADATA}.{key}", brief(repr(text)))
    for name, entry in sorted(header.items(), key=lambda item: _numbers_in_order(item[0])):
        start, stop = (8 + length + offset for offset in entry["data_offsets"])
        if dtype := _DTYPES.get(entry["dtype"]):
            put(bundle, name, FileTensor(path, DTYPES[dtype], checked_shape(entry["shape"]), offset=start))
        else:
            packed = FileTensor(path, DTYPES["uint8"], (stop - start,), offset=start)
            put(
                bundle,
                name,
                f"{entry['dtype']} {entry['shape']}, {fingerprint(map(np.ndarray.tobytes, packed.chunks()))}",
            )
    return bundle


def _numbers_in_order(name: str) -> str:
    """Layer 2 comes before layer 10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name)
