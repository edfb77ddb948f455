"""The series of numbers in one stream or text file. Long ones are moved to disk."""

from array import array
from pathlib import Path

import numpy as np

from repro_audit.floats.formats import DTYPES
from repro_audit.storage.tensor import ArrayTensor, FileTensor, Tensor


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

    def tensor(self, name: str) -> Tensor:
        """Call this once, when the series is complete."""
        if file := self._spilled.get(name):
            with file.open("ab") as out:
                self.values[name].tofile(out)
            return FileTensor(file, DTYPES["float64"], (file.stat().st_size // 8,))
        return ArrayTensor(np.array(self.values[name]).squeeze(), DTYPES["float64"])

    def remove_files(self) -> None:
        for file in self._spilled.values():
            file.unlink()
