"""Writes the tensor files of a capture."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from repro_audit.errors import AuditError
from repro_audit.floats.convert import count_nonfinite
from repro_audit.protocol.digests import new_hasher, short_hex
from repro_audit.protocol.manifest import Entry
from repro_audit.storage.tensor import Tensor

_UNSAFE = re.compile(r"[^A-Za-z0-9_.+=-]|^[.-]|^(?=(?:CON|PRN|AUX|NUL|COM\d|LPT\d)(?:\.|$))", re.IGNORECASE)


class TensorWriter:
    """Writes tensors into one subfolder of a capture, under file names that are safe on every file system."""

    def __init__(
        self, capture: Path, subfolder: str, written: Iterable[Entry] = (), earlier: Iterable[Entry] = ()
    ) -> None:
        """`earlier` are tensors of other captures, with absolute paths. One that comes again is linked to."""
        self._earlier: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in earlier:
            self._earlier[entry.name].append(entry)
        self.entries = {entry.name: entry for entry in written}
        self._capture = capture
        self._subfolder = subfolder
        self._taken = {Path(entry.file).stem.lower() for entry in self.entries.values() if entry.file}

    def add(self, name: str, tensor: Tensor) -> Entry:
        if name in self.entries:
            raise AuditError(f"two tensors are named {name!r}. Give each its own name.")
        file = self._claim(name)
        self.entries[name] = self._link(name, tensor, file) or self._write(name, tensor, file)
        return self.entries[name]

    def _link(self, name: str, tensor: Tensor, file: str) -> Entry | None:
        alike = [x for x in self._earlier.get(name, ()) if (x.dtype, x.shape) == (tensor.dtype.name, tensor.shape)]
        digest = tensor.digest() if alike else None
        for entry in alike:
            # The other capture may be gone, and the file system may have no links.
            with suppress(OSError):
                if entry.digest == digest:
                    os.link(str(entry.file), self._capture / file)
                    return replace(entry, file=file)
        return None

    def _write(self, name: str, tensor: Tensor, file: str) -> Entry:
        hasher, nan, inf = new_hasher(), 0, 0
        with open(f"{self._capture}/{file}", "wb") as out:
            for chunk in tensor.chunks():
                out.write(chunk.data)
                hasher.update(chunk.data)
                nans, infs = count_nonfinite(chunk, tensor.dtype)
                nan, inf = nan + nans, inf + infs
        tensor.verify(hasher.hexdigest())
        return Entry(name, tensor.dtype.name, tensor.shape, hasher.hexdigest(), file, nan, inf)

    def _claim(self, name: str) -> str:
        if not self._taken:
            (self._capture / self._subfolder).mkdir(parents=True, exist_ok=True)
        stem = _UNSAFE.sub("_", name)[:120]
        if stem != name or not stem or stem.lower() in self._taken:
            stem = f"{stem}~{short_hex(name.encode())}"
        self._taken.add(stem.lower())
        return f"{self._subfolder}/{stem}.raw"
