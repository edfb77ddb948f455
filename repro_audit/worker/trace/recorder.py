"""Takes the steps that the frameworks' hooks report, and has them written in order, in flat memory."""

from __future__ import annotations

import os
import shutil
import threading
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from repro_audit.protocol.job import Tracing
from repro_audit.protocol.manifest import Entry, TraceDigests
from repro_audit.protocol.trace import TRACE, VALUES, WHOLE_TRACE, Output, Step, checked_steps
from repro_audit.protocol.trace_index import INDEX
from repro_audit.storage.tensor import Array, Tensor
from repro_audit.worker.trace.step_facts import (
    NO_SPECIALS,
    DigestKind,
    Reruns,
    Seen,
    Specials,
    short_digest,
    specials,
)
from repro_audit.worker.trace.step_log import Inputs, StepLog
from repro_audit.worker.trace.writer import Form, TraceWriter

if TYPE_CHECKING:
    from repro_audit.worker.session_interface import Host

MAX_VALUE_BYTES = 16 << 30
# While steps are waiting, as for digests from a device, a batch of them is fetched after every so many steps.
BATCH_STEPS = 512


class Recorder:
    def __init__(self, session: Host, options: Tracing) -> None:
        self.session = session
        self.options = options
        # How many steps have been added, including those that are waiting to be written.
        self.count = 0
        # Whether digests are all that is wanted of a step.
        self.is_plain = not (options.values or options.follow or options.extract)
        # Where ops ran that were not recorded.
        self.gaps: list[str] = []
        self.lock = threading.RLock()
        self.rank = session.rank.number if session.rank.prefix else None
        DigestKind.name, DigestKind.mattered = "whole" if session.job.whole_digests else "chunked", False
        # The traces of several ranks are joined afterwards, and have no index.
        index = None if session.rank.prefix else Path(session.job.capture, INDEX)
        self._writer = TraceWriter(Path(session.job.capture, session.rank.prefix + TRACE), index)
        self.log = StepLog(self._writer, self.rank)
        # What writes each step whose digests are not known yet, and each step after it.
        self._waiting: deque[Callable[[], None]] = deque()
        # Has the waiting steps written with `release`: all of them if it is told to wait, or else those that are ready.
        self.fetch: Callable[[bool], None] = lambda wait: self.release(self.count)
        self.closed = False
        self._values = _ValueStore(session, options) if options.values else None
        self._replay = None
        if options.follow:
            from repro_audit.worker.trace.replay import Replay

            self._replay = Replay(Path(options.follow), options.search_against)
        # What stops the tracers, at the end and in a forked child.
        self.on_close: list[Callable[[], None]] = []
        os.register_at_fork(after_in_child=self._leave_to_parent)

    def in_step(self, step: Step) -> bool:
        """Whether, after this step, its outputs are the same as in the run that is being followed."""
        return self._replay is None or step.reset or self._replay.knows(step)

    def wanted(self, step: Step, inputs: Sequence[Seen]) -> Path | None:
        """The folder to save this step in, if it is the one that was asked for. Call it before the op runs."""
        if self.options.extract is None or self.closed:
            return None
        op, digests, folder = self.options.extract
        return Path(folder) if (step.op, tuple(seen.digest for seen in inputs)) == (op, digests) else None

    def add(
        self,
        step: Step,
        inputs: Sequence[Seen],
        results: Sequence[Tensor],
        given: Callable[[], Specials],
        reruns: Reruns = Reruns(),  # noqa: B008
    ) -> Sequence[Array | None]:
        """Record a step that has run. `given` tells whether its inputs held a NaN, and an Inf.

        In a replay, this returns for each result the values that the hook has to put in its place, if any.
        """
        with self.lock:
            if self.closed:
                return ()
            step.outputs = step.outputs or [Output(short_digest(t), t.dtype.name, t.shape) for t in results]
            found = specials(results) if inputs else NO_SPECIALS
            if self._waiting:
                # The inputs may have changed by the time that the step is written.
                before = given() if any(found) else NO_SPECIALS
                self.add_later(lambda: self.log.add(step, inputs, found, lambda: before))
                return ()
            self.log.prepare(step, inputs, found, given)
            if self._values:
                self._values.keep(step.outputs, results)
            replacements = self._replay.follow(step, results, reruns) if self._replay else ()
            self.log.write(step, replacements)
            self.count += 1
            return replacements

    def add_plain(self, form: Form, args: str, inputs: Inputs, outputs: tuple[str, ...]) -> None:
        """With the lock held, record a step that has nothing but digests, and no Inf or NaN in its outputs."""
        if self._waiting:
            self.add_later(lambda: self.log.add_plain(form, args, inputs, outputs))
        elif not self.closed:
            self.log.add_plain(form, args, inputs, outputs)
            self.count += 1

    def add_later(self, write: Callable[[], None]) -> None:
        """With the lock held and `is_plain`, keep a step's position. Once released, `write` adds it to `log`."""
        if not self.closed:
            self._waiting.append(write)
            self.count += 1
            if not self.count % BATCH_STEPS:
                self.fetch(False)

    def release(self, count: int) -> None:
        """With the lock held, write the steps that wait among the first `count`."""
        while self.log.count < count:
            self._waiting.popleft()()

    def close(self) -> Entry:
        for stop in self.on_close:
            stop()
        with self.lock:
            self.closed = True
            self.fetch(True)
            if self._values:
                self._values.file.close()
            return self._writer.close()

    def digest_kind(self) -> TraceDigests:
        return DigestKind.name if DigestKind.mattered else "either"

    def as_output(self) -> Entry | None:
        """One digest of every output of every step."""
        count, digest = self.log.all_outputs()
        return Entry(self.session.rank.prefix + WHOLE_TRACE, "uint64", (count,), digest) if count else None

    def _leave_to_parent(self) -> None:
        """A forked child, such as a DataLoader's worker, shares the open files and would flush its buffers to them."""
        if self.closed:
            return
        self.closed, self.lock = True, threading.RLock()
        for stop in self.on_close:
            stop()
        if self._values:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._values.file.fileno(), inheritable=False)


class _ValueStore:
    def __init__(self, session: Host, options: Tracing) -> None:
        self.file = Path(session.job.capture, session.rank.prefix + VALUES).open("wb")  # noqa: SIM115
        self._notes = session.notes
        self._room = min(MAX_VALUE_BYTES, shutil.disk_usage(session.job.capture).free // 2)
        steps = checked_steps(Path(options.unless_in)) if options.unless_in else []
        self._unwanted = {output.digest for step in steps for output in step.outputs}

    def keep(self, outputs: Sequence[Output], results: Sequence[Tensor]) -> None:
        for output, tensor in zip(outputs, results, strict=True):
            if output.digest in self._unwanted or not self._room:
                continue
            if self.file.tell() + tensor.nbytes > self._room:
                self._notes.append(f"Only the first {self._room >> 20:,} MiB of the ops' values were stored.")
                self._room = 0
                continue
            output.offset = self.file.tell()
            self.file.writelines(tensor.pieces())
