"""Headerless files: the values in C order, and nothing else."""

import functools
import os
from pathlib import Path

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.protocol.manifest import MANIFEST, Entry
from repro_audit.storage.capture import is_capture, open_entries, read_manifest
from repro_audit.storage.reading.base import Inferred, Untyped, single
from repro_audit.storage.reading.options import ReadOptions
from repro_audit.storage.tensor import Bundle, FileTensor, Tensor


def read(path: Path, in_folder: bool = False) -> Bundle:
    return single(path, _from_capture(path) or _Headerless(path, in_folder))


class _Headerless(FileTensor, Untyped):
    """In a folder, a file of an unexpected size counts as a difference, so that the other files are still compared."""

    def __init__(self, path: Path, in_folder: bool) -> None:
        super().__init__(path, DTYPES["uint8"], (path.stat().st_size,))
        self._in_folder = in_folder

    def infer(self, options: ReadOptions, like: Tensor | None) -> Inferred:
        layout, like = like, None if isinstance(like, Untyped) else like
        if not self.size and not (like and like.size == 0):
            raise AuditError(f"{self.path} is empty.")
        dtype = options.dtype or (like.dtype if like else DTYPES["float32"])
        size, spare = divmod(self.size, dtype.itemsize)
        if spare and self._in_folder and not options.dtype and not like:
            return self._as(self.dtype, self.shape, options), [
                "no header, and not whole float32 values; read as uint8."
            ]
        if spare:
            raise self._not_whole(dtype, like)
        shape = options.shape_for(size, str(self.path))
        if shape is None and layout and layout.size == size:
            shape = layout.shape
        if shape is None and like and not (options.dtype or self._in_folder):
            raise AuditError(f"{self.path} holds {self.size:,} bytes, but {self._against(like)}")
        assumed = f"{'flat ' * (shape is None)}{options.byte_order}-endian {dtype.name}"
        known = options.dtype or (like and shape is not None)
        notes = [] if known else [f"no header, so {assumed} was assumed. Set it with --dtype."]
        return self._as(dtype, (size,) if shape is None else shape, options), notes

    def _as(self, dtype: DType, shape: tuple[int, ...], options: ReadOptions) -> Tensor:
        return FileTensor(self.path, dtype, shape, big_endian=options.byte_order == "big")

    def _not_whole(self, dtype: DType, like: Tensor | None) -> AuditError:
        if like:
            advice = f"It may be truncated: {self._against(like)}"
        elif self.size % 2:
            advice = "It may be truncated. If it is 8-bit data, pass --dtype uint8, int8 or an FP8 format."
        else:
            advice = "It may be truncated. If it is 16-bit data, pass --dtype float16 or --dtype bfloat16."
        return AuditError(
            f"{self.path} holds {self.size:,} bytes, which is not a whole number of {dtype.name} values "
            f"({dtype.itemsize} bytes each).\n{advice}"
        )

    def _against(self, like: Tensor) -> str:
        fitting = [name for name in ("float64", "float32", "float16", "bfloat16", "uint8", "int8")
                   if DTYPES[name].itemsize * like.size == self.size]  # fmt: skip
        advice = " or ".join(f"--dtype {name}" for name in fitting)
        return f"the other side is {like.size:,} {like.dtype.name} values, or {like.nbytes:,} bytes.\n" + (
            f"Its size fits {advice}." if advice else "If it is not truncated, describe it with --dtype and --shape."
        )


def _from_capture(path: Path) -> Tensor | None:
    """The tensor as its capture describes it, if the file lies in one."""
    parent, name = os.path.split(os.path.abspath(path))
    folder, subfolder = os.path.split(parent)
    try:
        stat = os.stat(os.path.join(folder, MANIFEST))
    except OSError:
        return None
    entry = _entries(folder, (stat.st_ino, stat.st_mtime_ns, stat.st_size)).get(f"{subfolder}/{name}")
    return open_entries(Path(folder), [entry])[entry.name] if entry else None


@functools.lru_cache(maxsize=4)
def _entries(folder: str, version: object) -> dict[str | None, Entry]:
    """`version` is only a part of the cache's key."""
    if not is_capture(Path(folder)):
        return {}
    manifest = read_manifest(Path(folder))
    return {entry.file: entry for entry in (*manifest.inputs, *manifest.tensors)}
