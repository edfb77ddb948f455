"""An Orbax checkpoint: a folder of Zarr arrays, which tensorstore reads. JAX and Orbax are never imported."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from repro_audit.errors import AuditError, require
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.reading import formats, tiling
from repro_audit.storage.reading.base import (
    NotTensors,
    absorb,
    check_expansion,
    checked_shape,
    file_fingerprint,
    put,
    put_value,
    sibling,
)
from repro_audit.storage.reading.spool import SpooledTensor
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.values import METADATA_NAME, as_tensor, widened

TREE = "_METADATA"
STEP = "_CHECKPOINT_METADATA"
STRINGS = "_strings.json"
# These hold times, paths and the layout on devices, which change between two saves of the same values.
_BOOKKEEPING = (STEP, "_sharding", "commit_success.txt", "orbax.checkpoint", "manifest.ocdbt")


def read(folder: Path) -> Bundle:
    """A folder holds one tree, or is a step whose folders are its items. A lone item adds nothing to the names."""
    if (folder / TREE).is_file():
        bundle = _read_tree(folder)
    else:
        bundle, items = Bundle(str(folder), {}), sorted(path for path in folder.iterdir() if path.is_dir())
        for item in items:
            part = _read_tree(item) if (item / TREE).is_file() else _read_files(item)
            absorb(bundle, part, item.name if len(items) > 1 else "")
    if (folder / STEP).is_file():
        _add_metadata(bundle, json.loads((folder / STEP).read_bytes()), "step_")
    for path in sorted(folder.iterdir()):
        if path.is_file() and path.name not in (TREE, STRINGS, *_BOOKKEEPING):
            put(bundle, path.name, file_fingerprint(path))
    bundle.notes.append(f"{folder}: the time of saving and the sharding of the arrays are not compared.")
    return bundle


def _read_tree(folder: Path) -> Bundle:
    metadata = json.loads((folder / TREE).read_bytes())
    strings = json.loads((folder / STRINGS).read_bytes()) if (folder / STRINGS).is_file() else {}
    store: dict[str, Any] = {"driver": "file", "path": f"{os.path.abspath(folder)}/"}
    if metadata.get("use_ocdbt", (folder / "manifest.ocdbt").exists()):
        sibling(folder / TREE, "manifest.ocdbt")
        store = {"driver": "ocdbt", "base": store}
    arrays = _Arrays(folder, store, metadata)
    bundle = Bundle(str(folder), {})
    for leaf in metadata["tree_metadata"].values():
        name, stored = ".".join(str(key["key"]) for key in leaf["key_metadata"]), leaf["value_metadata"]
        if stored["value_type"] == "string" and name in strings:
            put_value(bundle, name, strings[name])
        elif stored["skip_deserialize"]:  # None, or an empty container
            put(bundle, name, "None" if stored["value_type"] == "None" else "empty")
        else:
            put_value(bundle, name, arrays.open(name))
    _add_metadata(bundle, metadata, "")
    return bundle


class _Arrays:
    def __init__(self, folder: Path, store: dict[str, Any], metadata: dict[str, Any]) -> None:
        self._folder = folder
        self._tensorstore = require("tensorstore", f"Reading {folder}")
        self._store = self._tensorstore.KvStore.open(store).result()
        self._size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        self._spec = {
            "driver": "zarr3" if metadata.get("use_zarr3") else "zarr",
            # Where Orbax wrote every chunk, a missing one is damage, and must not read as zeros.
            "fill_missing_data_reads": not metadata.get("store_array_data_equal_to_fill_value"),
        }

    def open(self, name: str) -> object:
        if ".." in name.replace("\\", "/").split("/"):
            raise AuditError(f"{self._folder} points outside its folder, to {name!r}. That array was not read.")
        array = self._tensorstore.open(self._spec, kvstore=self._store / f"{name}/", read=True).result()
        shape, element = checked_shape(array.shape), array.dtype.numpy_dtype
        check_expansion(self._folder, name, array.size * element.itemsize, self._size)
        if (dtype := DTYPES.get(element.name)) is None:
            tensor = as_tensor(values := array.read().result())
            return widened(tensor, element.name) if tensor else values
        chunk = tuple(max(length, 1) for length in array.chunk_layout.read_chunk.shape or ())
        extents = tiling.chunk_extents(shape, dtype.itemsize, chunk)

        def pieces() -> tiling.Pieces:
            return tiling.pieces(shape, extents, lambda tile: np.ravel(array[tile].read().result()).view(dtype.storage))

        return SpooledTensor(dtype, shape, pieces, f"{self._folder}:{name}")


def _read_files(item: Path) -> Bundle:
    """An item that is not a tree of arrays. Orbax saves JSON under names with no suffix."""
    bundle = Bundle(str(item), {})
    for path in sorted(path for path in item.rglob("*") if path.is_file() and path.name not in _BOOKKEEPING):
        name = path.relative_to(item).as_posix()
        try:
            absorb(bundle, formats.JSON.reader().read(path), "" if name in ("metadata", "metrics") else name)
        except NotTensors:
            put(bundle, name, file_fingerprint(path))
    return bundle


def _add_metadata(bundle: Bundle, metadata: dict[str, Any], prefix: str) -> None:
    for key in ("metrics", "custom_metadata"):
        if metadata.get(key):
            put_value(bundle, f"{METADATA_NAME}.{prefix}{key}", metadata[key])
