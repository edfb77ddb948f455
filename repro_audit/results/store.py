"""Adds printed and written results to a capture that a worker has left."""

import itertools
from contextlib import nullcontext
from pathlib import Path

from repro_audit.protocol.digests import new_hasher
from repro_audit.protocol.manifest import Entry, Manifest, Settings
from repro_audit.storage.tensor import Bundle, Tensor
from repro_audit.storage.writer import TensorWriter
from repro_audit.worker.outputs import Outputs


class ResultStore:
    def __init__(self, folder: Path, manifest: Manifest, settings: Settings) -> None:
        self._outputs = Outputs(folder, "", settings, nullcontext)
        self._outputs.tensors = TensorWriter(folder, "tensors", manifest.tensors)
        self.others = dict(manifest.others)
        self.notes = list(manifest.notes)

    @property
    def tensors(self) -> list[Entry]:
        return list(self._outputs.tensors.entries.values())

    def add_tensor(self, name: str, tensor: Tensor) -> None:
        self._outputs.add(Bundle(name, {self._free(name): tensor}))

    def set_aside(self, name: str, tensor: Tensor) -> Entry:
        """Store the values of something that is not a result so far."""
        self.add_tensor(name, tensor)
        return self._outputs.tensors.entries.popitem()[1]

    def add_text(self, name: str, text: str) -> None:
        self.others[self._free(name)] = text

    def add_digest(self, name: str, digest: str) -> None:
        """Something that is only ever the same or not. Its entry has no values, so no tolerance can pass it."""
        name = self._free(name)
        self._outputs.tensors.entries[name] = Entry(name, "uint8", (16,), new_hasher(digest.encode()).hexdigest())

    def _free(self, name: str) -> str:
        """A name's second use is `name#2`, as with `record`."""
        names = (f"{name}#{count}" if count > 1 else name for count in itertools.count(1))
        return next(each for each in names if each not in self.others and each not in self._outputs.tensors.entries)
