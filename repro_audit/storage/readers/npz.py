"""NumPy's .npz format: a zip file of .npy files, compressed or not."""

import functools
import zipfile
from pathlib import Path

from repro_audit.floats.formats import DType
from repro_audit.storage.readers import npy
from repro_audit.storage.reading.base import NotTensors, absorb, check_expansion, put
from repro_audit.storage.reading.spool import SpooledTensor
from repro_audit.storage.reading.zip_members import data_offset, member_fingerprint, member_pieces
from repro_audit.storage.tensor import Bundle, FileTensor, Tensor


def read(path: Path) -> Bundle:
    bundle = Bundle(str(path), {})
    with open(path, "rb") as file, zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            check_expansion(path, member.filename, member.file_size)
            name = member.filename.removesuffix(".npy")
            if name != member.filename:
                stored = functools.partial(_stored, path, member, data_offset(file, member))
                try:
                    with archive.open(member) as stream:
                        absorb(bundle, npy.read_stream(stream, member.file_size, f"{path}:{name}", stored), name)
                    continue
                except NotTensors:
                    bundle.notes.append(
                        f"{path}: {name} is a pickle, which could run code, so it is compared as bytes."
                    )
            if member.file_size or not member.is_dir():
                put(bundle, name, member_fingerprint(archive, member))
    return bundle


def _stored(path: Path, member: zipfile.ZipInfo, offset: int | None, header: npy.Header, dtype: DType) -> Tensor:
    if offset is not None:
        return FileTensor(path, dtype, header.shape, offset=offset + header.length, big_endian=header.big_endian)

    pieces = functools.partial(member_pieces, path, member, header.dtype, header.length)
    return SpooledTensor(dtype, header.shape, pieces, f"{path}:{member.filename.removesuffix('.npy')}")
