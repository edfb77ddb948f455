"""The large outputs that runs have stored, which most later runs give again and need not write."""

import math
import os
import threading
from copy import replace
from pathlib import Path

from repro_audit.protocol.manifest import Entry, Manifest

# Writing a smaller output costs next to nothing.
_FEWEST_ELEMENTS = 1 << 18


class StoredOutputs:
    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], Entry] = {}
        self._lock = threading.Lock()

    def add(self, folder: Path, manifest: Manifest) -> None:
        with self._lock:
            for entry in manifest.tensors:
                if entry.file and math.prod(entry.shape) >= _FEWEST_ELEMENTS:
                    path = str(folder.absolute() / entry.file)
                    self._entries.setdefault((entry.name, entry.digest), replace(entry, file=path))

    def still_there(self) -> tuple[Entry, ...]:
        """Captures are discarded and moved at any time."""
        with self._lock:
            self._entries = {key: entry for key, entry in self._entries.items() if os.path.exists(str(entry.file))}
            return tuple(self._entries.values())
