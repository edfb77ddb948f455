"""HDF5: datasets by path, and attributes as PATH@NAME."""

from pathlib import Path
from typing import Any

import numpy as np

from repro_audit.errors import AuditError, require
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.reading import tiling
from repro_audit.storage.reading.base import brief, check_expansion, checked_shape, fingerprint, put, put_value
from repro_audit.storage.reading.spool import SpooledTensor
from repro_audit.storage.reading.unknown_floats import Opaque, Retyped
from repro_audit.storage.tensor import ArrayTensor, Bundle, FileTensor, Tensor
from repro_audit.storage.values import MAX_DEPTH

# Opening the file again for so few bytes takes longer than comparing them.
_READ_AT_ONCE = 1 << 12


def read(path: Path) -> Bundle:
    return Reader(path).read()


def refuse_outside_data(path: Path) -> None:
    """For a file that another library is about to read, which would follow its links to other files."""
    reader = Reader(path)
    with reader.open() as file:

        def check(name: str, link: Any) -> None:
            member = file[name] if isinstance(link, reader.h5py.HardLink) else None
            stored_outside = isinstance(member, reader.h5py.Dataset) and (member.is_virtual or member.external)
            if stored_outside or isinstance(link, reader.h5py.ExternalLink):
                found.append(name)

        found: list[str] = []
        file.visititems_links(check)
    if found:
        raise _outside(path, found[0])


class Reader:
    """Reads the HDF5 file at `path`. A subclass overrides `open` for one that lies inside an archive."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.h5py = require("h5py", f"Reading {path}")
        # Where the HDF5 data starts in `path`, or None if it does not lie there as it is.
        self.start: int | None = 0
        self._bundle = Bundle(str(path), {})
        self._groups: dict[object, str] = {}
        self._layer_names = False

    def open(self) -> Any:
        return self.h5py.File(self.path, "r", locking=False)

    def read(self) -> Bundle:
        with self.open() as file:
            if file.userblock_size:
                self.start = None
            self._group(file, "", 0)
        if self._layer_names:
            self._bundle.notes.append(f"{self.path}: the names that Keras gave the layers are not compared.")
        return self._bundle

    def _group(self, group: Any, name: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise AuditError(f"{self.path} is nested more than {MAX_DEPTH} groups deep, which is the limit.")
        if (first := self._groups.setdefault(group.id, name)) != name:
            put(self._bundle, name, f"the same group as /{first}")
            return
        self._attributes(group, name)
        for key in group:
            path, link = f"{name}/{key}" if name else str(key), group.get(key, getlink=True)
            if isinstance(link, self.h5py.ExternalLink):
                raise _outside(self.path, path)
            if isinstance(link, self.h5py.SoftLink):
                put(self._bundle, path, f"link to {link.path}")
            elif isinstance(member := group[key], self.h5py.Group):
                self._group(member, path, depth + 1)
            elif isinstance(member, self.h5py.Dataset):
                self._dataset(member, path)
            else:
                put(self._bundle, path, f"the type {member.dtype}")

    def _dataset(self, dataset: Any, name: str) -> None:
        if dataset.is_virtual or dataset.external:
            raise _outside(self.path, name)
        opaque = dataset.dtype.kind == "V" and not dataset.dtype.names and dataset.dtype.str[2:] in ("1", "2")
        if dataset.shape is not None:
            check_expansion(self.path, name, dataset.nbytes)
        if dataset.shape is None or not (opaque or dataset.dtype.name in DTYPES):
            self._values(dataset[()], name, dataset)
            self._attributes(dataset, name)
            return
        tensor = self._tensor(dataset, name, np.dtype(f"u{dataset.dtype.itemsize}") if opaque else dataset.dtype)
        # Keras saves bfloat16 as opaque bytes, with an attribute that says so.
        stated = DTYPES.get(str(dataset.attrs.get("dtype"))) if opaque else None
        if stated and stated.itemsize == tensor.dtype.itemsize:
            put(self._bundle, name, Retyped(tensor, stated))
            self._attributes(dataset, name, "dtype")
        else:
            put(self._bundle, name, Opaque(tensor) if opaque else tensor)
            self._attributes(dataset, name)

    def _tensor(self, dataset: Any, name: str, element: np.dtype[Any]) -> Tensor:
        dtype, shape = DTYPES[element.name], checked_shape(dataset.shape)
        offset = dataset.id.get_offset()
        # HDF5 also has number formats of its own, which h5py converts as it reads.
        plain = dataset.id.get_type() == self.h5py.h5t.py_create(dataset.dtype, logical=True)
        if self.start is not None and offset is not None and plain and dataset.id.get_storage_size() == dataset.nbytes:
            return FileTensor(self.path, dtype, shape, offset=self.start + offset, big_endian=element.str[0] == ">")
        if dataset.nbytes <= _READ_AT_ONCE:
            return ArrayTensor(np.asarray(dataset[()]).view(element), dtype)
        extents, address = tiling.chunk_extents(shape, dtype.itemsize, dataset.chunks), dataset.name

        def pieces() -> tiling.Pieces:
            with self.open() as file:
                stored = file[address]
                yield from tiling.pieces(shape, extents, lambda tile: np.asarray(stored[tile]).view(element))

        return SpooledTensor(dtype, shape, pieces, f"{self.path}:{name}")

    def _attributes(self, owner: Any, name: str, used: str = "") -> None:
        for key in owner.attrs:
            if key == "name" and name.rpartition("/")[2] == "vars":
                self._layer_names = True  # numbered by how many layers the process had built before
            elif key != used:
                self._values(owner.attrs[key], f"{name}@{key}", owner)

    def _values(self, value: Any, name: str, owner: Any) -> None:
        if isinstance(value, self.h5py.Empty):
            value = f"empty {value.dtype}"
        if isinstance(value, np.ndarray) and self.h5py.check_string_dtype(value.dtype):
            put(self._bundle, name, brief(repr(value.tolist())))
            return
        put_value(self._bundle, name, value, lambda leaf: self._plain(leaf, owner))

    def _plain(self, leaf: Any, owner: Any) -> object:
        if isinstance(leaf, self.h5py.RegionReference) and leaf:
            return (
                f"region of {owner.file[leaf].name}, {fingerprint([self.h5py.h5r.get_region(leaf, owner.id).encode()])}"
            )
        if isinstance(leaf, self.h5py.Reference):
            return f"reference to {owner.file[leaf].name if leaf else None}"
        if isinstance(leaf, np.ndarray | np.void) and leaf.dtype.kind == "V":
            return fingerprint([leaf.tobytes()])
        return leaf


def _outside(path: Path, name: str) -> AuditError:
    return AuditError(
        f"{path} keeps {name!r} in another file, and links out of a file are not followed.\n"
        "Compare that file itself, or copy its data into this one."
    )
