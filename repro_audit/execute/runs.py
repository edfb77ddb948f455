"""The runs that one question needs: numbered, counted, and kept in one workspace."""

import itertools
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from repro_audit.errors import AuditError
from repro_audit.execute.once import run_once
from repro_audit.execute.spec import RunSpec
from repro_audit.execute.workspace import workspace
from repro_audit.protocol.manifest import Manifest
from repro_audit.storage.tensor import Bundle

Progress = Callable[[str], None]
Bits = frozenset[tuple[object, ...]]

# Bytes to fill fresh memory with. As floats of any width they are ordinary numbers, and unlike each other.
POISONS = (0x3F, 0xC1)


class Runs:
    def __init__(self, folder: Path, progress: Progress) -> None:
        self.folder = folder
        self.count = 0
        self._progress = progress
        self._numbers = itertools.count(1)
        self._cancelled = threading.Event()

    def run(self, spec: RunSpec, purpose: str) -> Bundle:
        number = next(self._numbers)
        self.count = max(self.count, number)
        label = f"run {number}: {purpose}"
        self._progress(label)
        folder = self.folder / f"run-{number}"
        return run_once(spec, folder, lambda status: self._progress(f"{label}, {status}"), self._cancelled)

    def attempt(self, spec: RunSpec, purpose: str) -> Bundle | AuditError:
        """For a variant whose failure is a result."""
        try:
            return self.run(spec, purpose)
        except AuditError as error:
            return error

    @contextmanager
    def run_in_background(self, spec: RunSpec, purpose: str) -> Iterator[Callable[[], Bundle | AuditError]]:
        """Make this run beside those in the block, if it may go side by side. Yields what fetches its result."""
        if side_by_side(spec) == 1:
            yield lambda: self.attempt(spec, purpose)
            return
        with self._pool(1) as pool:
            yield pool.submit(self.attempt, spec, purpose).result

    def attempt_all(self, runs: Sequence[tuple[RunSpec, str]]) -> list[Bundle | AuditError]:
        """Side by side where they cannot affect each other's bits. Their timings mean nothing."""
        width = min(map(side_by_side, (spec for spec, _ in runs)), default=1)
        with self._pool(width) as pool:
            return list(pool.map(lambda run: self.attempt(*run), runs))

    @contextmanager
    def _pool(self, width: int) -> Iterator[ThreadPoolExecutor]:
        with ThreadPoolExecutor(width) as pool:
            try:
                yield pool
            except BaseException:
                self._cancelled.set()
                raise


@contextmanager
def runs_in(parent: Path | None, progress: Progress) -> Iterator[Runs]:
    with workspace(parent) as folder:
        yield Runs(folder, progress)


def side_by_side(spec: RunSpec) -> int:
    """How many such runs may go at once. Scripts and programs write files, launchers take ports, GPUs fill up."""
    shared = spec.target.writes_results or spec.launcher or "cuda" in spec.device
    # Kernels that are chosen by timing them would depend on the load.
    return 1 if shared or spec.settings.get("autotune") else min(os.cpu_count() or 1, 4)


def manifest_of(capture: Bundle) -> Manifest:
    assert capture.manifest
    return capture.manifest


def bits_of(capture: Bundle) -> Bits:
    """Equal exactly when two captures hold the same outputs."""
    tensors = ((entry.name, entry.dtype, entry.shape, entry.digest) for entry in manifest_of(capture).tensors)
    return frozenset((*tensors, *capture.others.items()))


def discard(capture: Bundle) -> None:
    """Free the disk. The manifest in memory is still good."""
    assert capture.folder
    shutil.rmtree(capture.folder)
