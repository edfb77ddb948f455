"""The runs that one question needs: numbered, counted, and kept in one workspace."""

import functools
import itertools
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from copy import replace
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING

from repro_audit.errors import AuditError
from repro_audit.execute.lookalikes import Lookalikes
from repro_audit.execute.once import run_once
from repro_audit.execute.spec import RunSpec
from repro_audit.execute.stored_outputs import StoredOutputs
from repro_audit.execute.workspace import workspace
from repro_audit.protocol.manifest import Manifest
from repro_audit.protocol.outside import OtherDay

if TYPE_CHECKING:
    from repro_audit.execute.fork_server import ForkServer
    from repro_audit.execute.forks import Forks
    from repro_audit.storage.tensor import Bundle

Progress = Callable[[str], None]
Bits = frozenset[tuple[object, ...]]

# Bytes to fill fresh memory with. As floats of any width they are ordinary numbers, and unlike each other.
POISONS = (0x3F, 0xC1)


class Forking(IntEnum):
    """What a fork of a server may be used for, in place of a fresh process."""

    NEVER = 0
    # Traces, shadows and the search for causes.
    TO_SEARCH = 1
    # Also as a repeat, which is evidence against luck.
    TO_PROVE = 2


class Runs:
    def __init__(self, folder: Path, progress: Progress) -> None:
        self.folder = folder
        self.count = 0
        self._progress = progress
        self._numbers = itertools.count(1)
        self._cancelled = threading.Event()
        # What is known so far, which the line of progress starts with.
        self.known = ""
        self.only_fresh = False
        self.forking = Forking.NEVER
        # How many runs were forks, and how many of those were set aside because a fresh run gave other bits.
        self.forked = self.set_aside = 0
        self.lookalikes = Lookalikes()
        # What the repeats have shown, for the report.
        self.notes: list[str] = []
        self.has_tried_other_days = False
        # The lines that take a seed from the date. Each later run gets a date of its own there, so that they vary.
        self.date_lines: list[str] = []
        self._forks: Forks | None = None
        self._fresh_bits: set[Bits] = set()
        self._stored = StoredOutputs()
        self._changes_files = False
        self._spare_cores: ThreadPoolExecutor | None = None

    def run(self, spec: RunSpec, purpose: str) -> Bundle:
        """In a fresh process."""
        capture = self._run(spec, purpose)
        if self._forks:
            self._fresh_bits.add(bits_of(capture))
        return capture

    def run_logging_imports(self, spec: RunSpec, purpose: str, many_runs: bool = False) -> Bundle:
        """A fresh run, from which a fork server can later learn what to import, for a few runs or for `many_runs`."""
        from repro_audit.execute.forks import Forks, can_fork

        if self.only_fresh or not can_fork(spec):
            return self.run(spec, purpose)
        is_first = self._forks is None
        self._forks = self._forks or Forks(self.folder, self._cancelled)
        log = self.folder / f"imports-{self.count + 1}"
        if is_first and not many_runs and _may_import_beside([spec]):
            self._forks.follow(spec, log)
        capture = self.run(replace(spec, import_log=str(log)), purpose)
        self._forks.learn(spec, log, manifest_of(capture), many_runs)
        return capture

    def start_servers(self, specs: Sequence[RunSpec]) -> None:
        """A server runs none of the workload's code, so it can import while a fresh run goes on."""
        if self._forks and _may_import_beside(specs):
            self._forks.start_in_background(specs)

    def try_forks(self, runs: Sequence[tuple[RunSpec, str]]) -> list[Bundle | None]:
        """Forks that nobody trusts yet, or None for each if forking would not pay. Their servers start side by side."""
        if not (self._forks and all(self._forks.is_worthwhile(spec) for spec, _ in runs)):
            return [None] * len(runs)
        self._say("importing the libraries for the later runs")
        # A server that was started early is of no use if the second side then imported other libraries.
        self._forks.close(but_for=[spec for spec, _ in runs])
        with self._pool(len(runs)) as pool:
            if not all(list(pool.map(self._forks.server_for, (spec for spec, _ in runs)))):
                return [None] * len(runs)
        return self._each(self._fork, runs)

    def forks_cheaply(self, spec: RunSpec) -> bool:
        """Whether its server is running already, and a fork takes a small part of a fresh run's time."""
        return bool(self.forking and self._forks and self._forks.is_cheap(spec))

    def share_a_server(self, a: RunSpec, b: RunSpec) -> bool:
        return not self._forks or self._forks.server_key(a) == self._forks.server_key(b)

    def prove_only_on_one_server(self, a: RunSpec, b: RunSpec) -> None:
        """Two servers may differ by luck in what a library read at import, and all their forks would repeat that."""
        if not self.share_a_server(a, b):
            self.forking = min(self.forking, Forking.TO_SEARCH)

    def stop_forking(self) -> None:
        self.forking = Forking.NEVER
        if self._forks:
            self._forks.close()

    def run_quickly(self, spec: RunSpec, purpose: str, use: Forking = Forking.TO_SEARCH) -> Bundle:
        """A fork, if forks are trusted for this `use` and it gives bits that a fresh run gave. Else a fresh run."""
        if self.forking < use:
            return self.run(spec, purpose)
        forked = self._fork(spec, purpose)
        if forked and bits_of(forked) in self._fresh_bits:
            return forked
        if forked:
            discard(forked)
        fresh = self.run(spec, purpose)
        if forked and bits_of(forked) != bits_of(fresh):
            self.set_aside += 1
            self.forking = Forking.NEVER
        return fresh

    def attempt(self, spec: RunSpec, purpose: str, use: Forking | None = None) -> Bundle | AuditError:
        """For a variant whose failure is a result. With `use`, as in `run_quickly`."""
        try:
            return self.run_quickly(spec, purpose, use) if use else self.run(spec, purpose)
        except AuditError as error:
            return error

    @contextmanager
    def run_in_background(self, spec: RunSpec, purpose: str) -> Iterator[Callable[[], Bundle | AuditError]]:
        """Make this run beside those in the block, if it may go side by side. Yields what fetches its result."""
        if self.side_by_side(spec) == 1:
            yield lambda: self.attempt(spec, purpose, Forking.TO_SEARCH)
            return
        with self._pool(1) as pool:
            yield pool.submit(self.attempt, spec, purpose, Forking.TO_SEARCH).result

    def attempt_all(self, runs: Sequence[tuple[RunSpec, str]], use: Forking | None = None) -> list[Bundle | AuditError]:
        """Side by side where they cannot affect each other's bits. Their timings mean nothing."""
        return self._each(functools.partial(self.attempt, use=use), runs)

    def start_on_spare_cores(self, runs: Sequence[tuple[RunSpec, str]]) -> list[Future[Bundle | AuditError]]:
        """Fresh runs that go on beside the caller's next ones. There are none unless they may go side by side."""
        self.free_spare_cores()
        if (spare := self._width(runs) - 1) < 1:
            return []
        self._spare_cores = ThreadPoolExecutor(spare)
        return [self._spare_cores.submit(self.attempt, *each) for each in runs]

    def free_spare_cores(self) -> None:
        """Cancel the runs there that have not started, and wait for the others."""
        if self._spare_cores:
            self._spare_cores.shutdown(cancel_futures=True)

    def side_by_side(self, spec: RunSpec) -> int:
        """How many such runs may go at once. They would share any files, launchers take ports, and GPUs fill up."""
        shared = spec.target.writes_results or self._changes_files or spec.launcher or "cuda" in spec.device
        # Kernels that are chosen by timing them would depend on the load.
        return 1 if shared or spec.settings.get("autotune") else min(core_count(), 4)

    def close(self) -> None:
        self._cancelled.set()
        self.free_spare_cores()
        self.stop_forking()

    def _run(self, spec: RunSpec, purpose: str, server: ForkServer | None = None) -> Bundle:
        number = next(self._numbers)
        self.count = max(self.count, number)
        label = f"run {number}: {purpose}"
        self._say(label)
        folder = self.folder / f"run-{number}"
        day = OtherDay(self.date_lines, number) if self.date_lines else spec.other_day
        informed = replace(
            spec, lookalikes=self.lookalikes.decided, other_day=day, stored_outputs=self._stored.still_there()
        )
        capture = run_once(informed, folder, lambda status: self._say(f"{label}, {status}"), self._cancelled, server)
        self.lookalikes.note(spec, manifest_of(capture))
        self._changes_files |= manifest_of(capture).changes_files
        self._stored.add(folder, manifest_of(capture))
        return capture

    def _fork(self, spec: RunSpec, purpose: str) -> Bundle | None:
        """None if there is no server for it, or if it failed, since only a fresh run's failure is the workload's."""
        # The forks of a server are not watched closely enough to undo a run with another date.
        if self.date_lines or not (self._forks and (found := self._forks.server_for(spec))):
            return None
        server, limited = found
        try:
            return self._run(limited, purpose, server)
        except AuditError:
            return None
        finally:
            self.forked += 1

    def _say(self, message: str) -> None:
        self._progress(f"{self.known}; {message}" if self.known else message)

    def _width(self, runs: Sequence[tuple[RunSpec, str]]) -> int:
        return min((self.side_by_side(spec) for spec, _ in runs), default=1)

    def _each[T](self, run: Callable[[RunSpec, str], T], runs: Sequence[tuple[RunSpec, str]]) -> list[T]:
        with self._pool(self._width(runs)) as pool:
            return list(pool.map(lambda each: run(*each), runs))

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
        runs = Runs(folder, progress)
        try:
            yield runs
        finally:
            runs.close()


def _may_import_beside(specs: Sequence[RunSpec]) -> bool:
    return core_count() > 1 and not any(spec.settings.get("autotune") for spec in specs)


def core_count() -> int:
    return os.process_cpu_count() or 1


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
