"""NetCDF 3 and 4, through netCDF4: variables by their decoded values, and attributes as PATH@NAME."""

import importlib.util
import math
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

from repro_audit.errors import not_installed, require
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.readers import hdf5
from repro_audit.storage.reading import tiling
from repro_audit.storage.reading.base import NotTensors, check_expansion, checked_shape, put, put_texts, put_value
from repro_audit.storage.reading.formats import head_of
from repro_audit.storage.reading.spool import SpooledTensor
from repro_audit.storage.tensor import Array, Bundle, Tensor

_FILLS = ("_FillValue", "missing_value")
_PACKING = ("scale_factor", "add_offset")
# netCDF-C is not thread-safe, and tensors are read from several threads.
_LOCK = threading.Lock()


def read(path: Path) -> Bundle:
    classic = head_of(path).startswith(b"CDF")
    if not classic:
        if not importlib.util.find_spec("h5py"):
            raise NotTensors(str(not_installed("h5py", f"reading {path}")))
        hdf5.refuse_outside_data(path)
    bundle = Bundle(str(path), {})
    with _LOCK, _open(path) as file:
        if classic:
            _check_length(file, path)
        _add_group(bundle, file, "", path)
    return bundle


def _open(path: Path) -> Any:
    try:
        # An absolute path cannot be taken for the URL of a server.
        file = require("netCDF4", f"Reading {path}").Dataset(os.path.abspath(path))
    except OSError as error:
        # netCDF-C's own errors, as for a damaged file, have negative numbers.
        raise ValueError(error.strerror) if (error.errno or 0) < 0 else error from None
    # The library would also hide values outside `valid_range`, and with them any difference there.
    file.set_auto_maskandscale(False)
    file.set_auto_chartostring(False)
    return file


def _check_length(file: Any, path: Path) -> None:
    """netCDF-C reads the missing end of a NetCDF 3 file as zeros, so add up the least that the format needs."""
    count = 8 if file.data_model == "NETCDF3_64BIT_DATA" else 4
    offset = 4 if file.data_model == "NETCDF3_CLASSIC" else 8

    def counted(value: Any) -> int:
        """A name, or an attribute's values: their number, and then their bytes, padded to a multiple of 4."""
        return count + 4 * math.ceil((len(value) if isinstance(value, str) else np.asarray(value).nbytes) / 4)

    def attributes(owner: Any) -> int:
        return 4 + count + sum(counted(key) + 4 + counted(owner.getncattr(key)) for key in owner.ncattrs())

    needed = 12 + 3 * count + attributes(file) + sum(counted(name) + count for name in file.dimensions)
    for name, variable in file.variables.items():
        needed += counted(name) + (2 + variable.ndim) * count + attributes(variable) + 4 + offset
        needed += math.prod(variable.shape) * variable.dtype.itemsize
    if needed > (size := path.stat().st_size):
        raise ValueError(f"it needs at least {needed:,} bytes, and it holds {size:,}")


def _add_group(bundle: Bundle, group: Any, prefix: str, path: Path) -> None:
    _add_attributes(bundle, prefix.removesuffix("/"), {key: group.getncattr(key) for key in group.ncattrs()})
    for key, variable in group.variables.items():
        name, attributes = prefix + key, {key: variable.getncattr(key) for key in variable.ncattrs()}
        element = variable.dtype if isinstance(variable.datatype, np.dtype) else np.dtype(object)
        check_expansion(path, name, math.prod(variable.shape) * element.itemsize)
        if element.name in DTYPES:
            put(bundle, name, _decoded(variable, name, attributes, path))
        elif element.kind == "S" or variable.dtype is str:
            put_texts(bundle, name, _texts(np.asarray(variable[...])))
            attributes.pop("_Encoding", None)
        else:
            put_value(bundle, name, variable[...])
        if len(variable.dimensions) > 1 and element.name in DTYPES:
            # A square variable with its dimensions swapped has the same shape, and means something else.
            put(bundle, f"{name}@(dimensions)", repr(variable.dimensions))
        _add_attributes(bundle, name, attributes)
    for key, child in group.groups.items():
        _add_group(bundle, child, f"{prefix}{key}/", path)


def _decoded(variable: Any, name: str, attributes: dict[str, Any], path: Path) -> Tensor:
    """The stored numbers, scaled and offset, with NaN for fill values. It takes what it uses out of `attributes`."""
    stored, shape = variable.dtype.newbyteorder("="), checked_shape(variable.shape)
    unsigned = stored.kind == "i" and str(attributes.pop("_Unsigned", "")).lower() == "true"
    element = np.dtype(f"u{stored.itemsize}") if unsigned else stored
    scale, offset = (attributes.pop(key, None) for key in _PACKING)
    packing = [np.asarray(number) for number in (scale, offset) if number is not None]
    # float64 would round a 64-bit integer, so such a variable keeps its fill values.
    fillable = packing or element.kind == "f" or element.itemsize < 8
    numeric = [key for key in _FILLS if key in attributes and not isinstance(attributes[key], str)]
    fills = [fill for key in numeric for fill in np.ravel(attributes.pop(key))] if fillable else []
    dtype = np.result_type(element, np.float32, *packing) if packing or fills else element

    def decode(raw: Array) -> Array:
        raw = np.asarray(raw, stored)
        values = raw.view(element).astype(dtype)
        with np.errstate(all="ignore"):
            values = values if scale is None else values * scale
            values = values if offset is None else values + offset
        return np.asarray(np.where(np.isin(raw, fills), np.nan, values) if fills else values, dtype)

    chunks = variable.chunking()
    extents = tiling.chunk_extents(shape, dtype.itemsize, tuple(chunks) if isinstance(chunks, list) else None)

    def pieces() -> tiling.Pieces:
        with _LOCK, _open(path) as file:
            yield from tiling.pieces(shape, extents, lambda tile: decode(file[name][tile or ...]))

    return SpooledTensor(DTYPES[dtype.name], shape, pieces, f"{path}:{name}")


def _texts(values: Array) -> list[str]:
    """NetCDF 3 has no strings: it stores each as a row of characters."""
    if values.dtype.kind != "S":
        return [str(text) for text in values.ravel()]
    rows = np.atleast_1d(values)
    rows = rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
    return [row.tobytes().rstrip(b"\0").decode(errors="backslashreplace") for row in rows]


def _add_attributes(bundle: Bundle, name: str, attributes: dict[str, Any]) -> None:
    for key, value in attributes.items():
        put_value(bundle, f"{name}@{key}", value)
