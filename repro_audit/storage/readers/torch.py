"""PyTorch's .pt files, through its loader for weights, which builds nothing but tensors and plain containers."""

import io
import pickle
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from repro_audit.errors import AuditError, require
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.reading import tiling
from repro_audit.storage.reading.base import NotTensors, check_expansion
from repro_audit.storage.reading.spool import SpooledTensor, from_fortran
from repro_audit.storage.reading.zip_members import data_offset
from repro_audit.storage.tensor import Array, Bundle, FileTensor, Tensor
from repro_audit.storage.values import as_tensor, bundle_of

# Before this version a crafted file could run code in spite of `weights_only` (CVE-2025-32434).
OLDEST_SAFE_VERSION = "2.6"


def read(path: Path) -> Bundle:
    records = _records(path)
    storages: list[Any] = []

    def keep_on_cpu(storage: Any, location: str) -> Any:
        storages.append(storage)
        return storage

    value = _load(path, str(path), map_location=keep_on_cpu, mmap=bool(records))
    offsets = _file_offsets(storages, records)
    if records and not offsets:
        # torch checks a storage against its record only when it reads it, not when it maps it.
        value = _load(path, str(path), map_location="cpu")
    return bundle_of(value, str(path), convert=lambda leaf: _in_place(leaf, path, offsets))


def read_bytes(content: bytes, where: str) -> Bundle:
    return bundle_of(_load(io.BytesIO(content), where, map_location="cpu"), where)


def _torch() -> Any:
    return require("torch", "Reading a PyTorch file")


def _load(file: Path | io.BytesIO, where: str, **options: Any) -> Any:
    torch = _torch()
    if torch.__version__ < OLDEST_SAFE_VERSION:
        raise AuditError(f"{where} needs torch {OLDEST_SAFE_VERSION} or later: older ones can run code from a file.")
    try:
        with warnings.catch_warnings(action="ignore"), torch.sparse.check_sparse_tensor_invariants():
            return torch.load(file, weights_only=True, **options)
    except pickle.UnpicklingError as error:
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise NotTensors(
                f"{where} is a pickle that would run code ({found[1]}), so it was not loaded.\n"
                "Save tensors and plain containers only: torch.save(model.state_dict(), FILE)."
            ) from None
        raise ValueError("its pickle is not one that torch can load without running code") from None


def _records(path: Path) -> dict[int, int]:
    """The size of the storage at each offset, or nothing if the file's storages cannot be used as they lie."""
    if not zipfile.is_zipfile(path):
        return {}
    with open(path, "rb") as file, zipfile.ZipFile(path) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "constants.pkl" in members:
            raise NotTensors(f"{path} is a TorchScript program, which is code.\nSave its state_dict() instead.")
        for name, member in members.items():
            check_expansion(path, name, member.file_size)
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            return {}
        places = [(data_offset(file, member), member) for name, member in members.items() if name.startswith("data/")]
    records = {offset: member.file_size for offset, member in places if offset is not None}
    return records if len(records) == len(places) else {}


def _file_offsets(storages: list[Any], records: dict[int, int]) -> dict[int, int]:
    """The offset in the file of each storage's address, or nothing unless the storages lie just as the records do."""
    spans = sorted({(storage.data_ptr(), storage.nbytes()) for storage in storages if storage.nbytes()})
    expected = sorted((offset, size) for offset, size in records.items() if size)
    base = spans[0][0] - expected[0][0] if spans and expected else 0
    if [(address - base, size) for address, size in spans] != expected:
        return {}
    return {address: address - base for address, _ in spans}


def _in_place(value: Any, path: Path, offsets: dict[int, int]) -> object:
    """Reading through the file, not torch's mapping of it, keeps its pages out of this process's memory."""
    torch = _torch()
    if not isinstance(value, torch.Tensor) or value.is_nested:
        return value
    check_expansion(path, "a tensor", value.numel() * value.element_size())
    dtype = DTYPES.get(str(value.dtype).removeprefix("torch."))
    if dtype is None or value.layout != torch.strided or value.is_meta or not value.numel():
        return value
    shape = tuple(value.shape)
    start = offsets.get(value.untyped_storage().data_ptr())
    if start is not None and not (value.is_conj() or value.is_neg()):
        stored = FileTensor(path, dtype, shape, offset=start + value.storage_offset() * dtype.itemsize)
        if value.is_contiguous():
            return stored
        if value.permute(*reversed(range(value.dim()))).is_contiguous():
            return from_fortran(stored)

    def read_tile(tile: tiling.Tile) -> Array:
        part: Tensor | None = as_tensor(value[tile])
        assert part is not None
        return part.load()

    extents = tiling.chunk_extents(shape, dtype.itemsize)
    return SpooledTensor(dtype, shape, lambda: tiling.pieces(shape, extents, read_tile), str(path))
