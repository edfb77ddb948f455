"""The table of file formats. A format is one row here, and one module of `readers` with `read(path) -> Bundle`."""

import functools
import importlib.util
import re
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from repro_audit.errors import AuditError, not_installed
from repro_audit.storage.reading.base import NotTensors, parsing
from repro_audit.storage.tensor import Bundle


class Format(NamedTuple):
    module: str
    kind: str
    suffixes: tuple[str, ...]
    # A pattern for the first bytes, which identifies the format when the name does not.
    magic: bytes | None = None
    # Whether the file is an index of others, which the module's `members(path)` lists.
    is_index: bool = False
    # For a format that is a folder: the names of the files, any one of which marks such a folder.
    markers: tuple[str, ...] = ()
    # Without this library, a file in a folder is compared as bytes, and does not stop the comparison.
    library: str | None = None

    def reader(self) -> Any:
        return _reader(self.module)


@functools.cache
def _reader(module: str) -> Any:
    return importlib.import_module(f"repro_audit.storage.readers.{module}")


FOLDER = Format("folder", "folder", ())
RAW = Format("raw", "headerless file", (".raw", ".bin"))
TEXT = Format("text", "text file", (".txt", ".csv", ".tsv"))
JSON = Format("json", "JSON file", (".json",))
# The pattern finds an index under any other name, whose shards would otherwise go unread.
SHARDED = Format(
    "sharded",
    "index of shards",
    (".safetensors.index.json", ".bin.index.json", ".weights.json"),
    rb'(\xef\xbb\xbf)?\s*\{\s*("metadata"\s*:\s*\{[^{}]*\}\s*,\s*)?'
    rb'"weight_map"\s*:\s*\{\s*"[^"]*"\s*:[\s[]*"[^"]*\.(safetensors|bin|pth?|h5)"',
    is_index=True,
)
# The first row that matches wins.
FORMATS = (
    RAW,
    Format("npy", "NumPy .npy file", (".npy",), rb"\x93NUMPY[\x01-\x03]\x00"),
    Format("npz", "NumPy .npz file", (".npz",), rb"PK\x03\x04.{26}[^\x00]*\.npy"),
    Format("safetensors", "safetensors file", (".safetensors",), rb'.{4}\x00{4}\{"[^\x00]*"(dtype|__metadata__)":'),
    SHARDED,
    Format(
        "torch",
        "PyTorch file",
        (".pt", ".pth", ".ckpt", ".pth.tar"),
        rb"PK\x03\x04.{26}[^\x00]*/data\.pkl|\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8",
    ),
    Format("onnx_tensor", "ONNX tensor", (".pb",)),
    Format("onnx_model", "ONNX model", (".onnx",)),
    Format("hdf5", "HDF5 file", (".weights.h5", ".h5", ".hdf5", ".hdf"), rb"\x89HDF\r\n\x1a\n"),
    Format("keras", "Keras file", (".keras",)),
    Format("tf_checkpoint", "TensorFlow checkpoint", (".index",), is_index=True),
    Format("parquet", "Parquet file", (".parquet", ".pq"), rb"PAR1", library="pyarrow"),
    Format("gguf", "GGUF file", (".gguf",), rb"GGUF", library="gguf"),
    Format("netcdf", "NetCDF file", (".nc", ".nc4"), rb"CDF[\x01\x02\x05]", library="netCDF4"),
    Format("orbax", "Orbax checkpoint", (), markers=("_METADATA", "_CHECKPOINT_METADATA")),
    JSON,
    TEXT,
)
HEAD_BYTES = 512

_BY_SUFFIX = {suffix: row for row in FORMATS for suffix in row.suffixes}
_MAX_DOTS = max(suffix.count(".") for suffix in _BY_SUFFIX)


def split_name(name: str) -> tuple[str, Format | None]:
    """A file name without its format's suffix, and that format."""
    parts = name.split(".")
    for cut in range(max(1, len(parts) - _MAX_DOTS), len(parts)):
        if row := _BY_SUFFIX.get("." + ".".join(parts[cut:]).lower()):
            return ".".join(parts[:cut]) or name, row
    return name, None


def identify(path: Path, named: Format | None, head: bytes | None = None) -> Format | None:
    """The format of a file whose name says `named`.

    The first bytes decide only where the name says little: `pytorch_model.bin` is not headerless.
    """
    if named not in (None, RAW, JSON, SHARDED):
        return named
    head = head_of(path) if head is None else head[:HEAD_BYTES]
    if named is SHARDED and (b'"weight_map"' in head or path.name.lower().endswith(".index.json")):
        return named
    found = (row for row in FORMATS if row.magic and re.match(row.magic, head, re.DOTALL))
    return next(found, JSON if named is SHARDED else named)


def folder_format(folder: Path) -> Format:
    return next((row for row in FORMATS if any((folder / name).is_file() for name in row.markers)), FOLDER)


def head_of(path: Path) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(HEAD_BYTES)


def read_file(path: Path, row: Format) -> Bundle:
    if row is not RAW and not path.stat().st_size and path.is_file():
        raise AuditError(f"{path} is empty.")
    if row.library and not importlib.util.find_spec(row.library):
        raise NotTensors(str(not_installed(row.library, f"reading {path}")))
    reader = row.reader()
    with nullcontext() if row is FOLDER else parsing(path, row.kind):
        bundle: Bundle = reader.read(path)
    return bundle
