"""The series of numbers in one stream or text file. Long ones are moved to disk."""

from array import array
from pathlib import Path

import numpy as np

from repro_audit.floats.formats import DTYPES
from repro_audit.results.store import ResultStore
from repro_audit.storage.tensor import ArrayTensor, FileTensor


class Series:
    def __init__(self, prefix: Path) -> None:
        """Its files' names start with `prefix`."""
        self.values: dict[str, array[float]] = {}
        self._prefix = prefix
        self._spilled: dict[str, Path] = {}

    def spill(self) -> None:
        limit = max(64, (1 << 20) // (len(self.values) or 1))
        for name, values in self.values.items():
            if len(values) > limit:
                with self._spilled.setdefault(name, Path(f"{self._prefix}-{len(self._spilled)}")).open("ab") as out:
                    values.tofile(out)
                del values[:]

    def store(self, name: str, store: ResultStore) -> None:
        if file := self._spilled.get(name):
            with file.open("ab") as out:
                self.values[name].tofile(out)
            store.add_tensor(name, FileTensor(file, DTYPES["float64"], (file.stat().st_size // 8,)))
        else:
            store.add_tensor(name, ArrayTensor(np.array(self.values[name]).squeeze(), DTYPES["float64"]))

    def remove_files(self) -> None:
        for file in self._spilled.values():
            file.unlink()
