"""Writes what the workload took and gave into the capture."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from repro_audit.errors import AuditError
from repro_audit.floats.convert import decode, encode
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.job import MARKER, PROGRESS
from repro_audit.protocol.manifest import Entry
from repro_audit.storage.tensor import Array, Bundle, Tensor
from repro_audit.storage.values import bundle_of
from repro_audit.storage.writer import TensorWriter

if TYPE_CHECKING:
    from repro_audit.worker.shadow.recorder import ShadowRecorder


class Outputs:
    def __init__(
        self,
        capture: Path,
        prefix: str,
        settings: Settings,
        suspend_hooks: Callable[[], AbstractContextManager[None]],
        earlier: Sequence[Entry] = (),
    ) -> None:
        self.tensors = TensorWriter(capture, "tensors", earlier=earlier)
        self.inputs = TensorWriter(capture, "inputs")
        self.others: dict[str, str] = {}
        self.skipped: dict[str, str] = {}
        self.shadows: ShadowRecorder | None = None
        self._prefix = prefix
        self._cast = DTYPES.get(str(settings.get("output_dtype")))
        self._saturate = settings.get("overflow") == "saturate"
        self._suspend_hooks = suspend_hooks
        self._recorded: Counter[str] = Counter()
        self._lock = threading.RLock()

    def input(self, name: str, tensor: Tensor) -> None:
        with self._writing():
            if self._prefix + name not in self.inputs.entries:
                self.inputs.add(self._prefix + name, tensor)

    def output(self, name: str, value: object) -> None:
        with self._writing():
            self.add(bundle_of(value, "the workload's output", name))
            if self.shadows:
                self.shadows.output(name, value)

    def record(self, name: str, value: object) -> None:
        with self._lock:
            self._recorded[name] += 1
            self.output(name if self._recorded[name] == 1 else f"{name}#{self._recorded[name]}", value)

    def add(self, bundle: Bundle) -> None:
        with self._writing():
            for name, tensor in bundle.tensors.items():
                if self._cast and tensor.dtype.kind != "complex":
                    tensor = _Cast(tensor, self._cast, self._saturate)
                self.tensors.add(self._prefix + name, tensor)
            for name, text in bundle.others.items():
                if self._prefix + name in self.others:
                    raise AuditError(f"two outputs are named {name!r}. Give each its own name.")
                self.others[self._prefix + name] = text

    def skip(self, name: str, reason: str) -> None:
        self.skipped[self._prefix + name] = reason

    def progress(self, name: str) -> None:
        Path(os.environ[MARKER], PROGRESS).write_text(name)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock, self._suspend_hooks(), keep_subnormals():
            yield


class _Cast(Tensor):
    def __init__(self, source: Tensor, dtype: DType, saturate: bool) -> None:
        super().__init__(dtype, source.shape)
        self._source = source
        self._saturate = saturate

    def read(self, start: int, stop: int) -> Array:
        return encode(decode(self._source.read(start, stop), self._source.dtype), self.dtype, saturate=self._saturate)
