"""A .keras file: a zip of the weights in HDF5 and the model's description. Keras itself is never imported."""

import shutil
import tempfile
import weakref
import zipfile
from pathlib import Path
from typing import Any

from repro_audit.storage.readers import hdf5
from repro_audit.storage.reading.base import NotTensors, check_expansion, put
from repro_audit.storage.reading.formats import head_of
from repro_audit.storage.reading.zip_members import data_offset, member_fingerprint
from repro_audit.storage.tensor import Bundle

WEIGHTS = "model.weights.h5"
# These hold the time of saving and the addresses of objects, so they differ between two saves of one model.
DESCRIPTIONS = ("config.json", "metadata.json")


def read(path: Path) -> Bundle:
    if head_of(path).startswith(b"\x89HDF"):  # Keras 2 wrote plain HDF5 under this suffix
        return hdf5.read(path)
    with zipfile.ZipFile(path) as archive:
        if WEIGHTS not in archive.namelist():
            raise NotTensors(f"{path} has no {WEIGHTS}.\nSave the model again with model.save().")
        for member in archive.infolist():
            check_expansion(path, member.filename, member.file_size)
        bundle = _Unzipped(path, archive).read()
        for member in archive.infolist():
            if member.filename not in (WEIGHTS, *DESCRIPTIONS) and not member.is_dir():
                put(bundle, member.filename, member_fingerprint(archive, member))
    bundle.notes = [f"{path}: the weights are compared, but not layer names, {' or '.join(DESCRIPTIONS)}."]
    return bundle


class _Unzipped(hdf5.Reader):
    """HDF5 seeks all over its file, and seeking in a zip member reads it from the start."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        super().__init__(path)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with archive.open(WEIGHTS) as stream:
            shutil.copyfileobj(stream, self._file)
        with open(path, "rb") as file:
            self.start = data_offset(file, archive.getinfo(WEIGHTS))

    def open(self) -> Any:
        return self.h5py.File(self._file, "r")
