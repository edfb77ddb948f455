"""Writes the steps that the frameworks' hooks report, in flat memory."""

from __future__ import annotations

import os
import shutil
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from repro_audit.protocol.digests import new_hasher, short_hex
from repro_audit.protocol.job import Tracing
from repro_audit.protocol.manifest import Entry
from repro_audit.protocol.trace import TRACE, VALUES, WHOLE_TRACE, Output, Step, checked_steps
from repro_audit.protocol.trace_index import INDEX
from repro_audit.storage.tensor import Array, Tensor
from repro_audit.worker.trace.step_facts import Reruns, Seen, short_digest, specials
from repro_audit.worker.trace.writer import TraceWriter

if TYPE_CHECKING:
    from repro_audit.worker.host import Host

REMEMBERED_VALUES = 20_000
MAX_VALUE_BYTES = 16 << 30


class Recorder:
    def __init__(self, session: Host, options: Tracing) -> None:
        self.session = session
        self.options = options
        self.count = 0
        # Whether digests are all that is wanted of a step.
        self.is_plain = not (options.values or options.follow or options.extract)
        # Where ops ran that were not recorded.
        self.gaps: list[str] = []
        self.lock = threading.RLock()
        # The traces of several ranks are joined afterwards, and have no index.
        index = None if session.rank.prefix else Path(session.job.capture, INDEX)
        self._writer = TraceWriter(Path(session.job.capture, session.rank.prefix + TRACE), index)
        self._all_outputs, self._output_count = new_hasher(), 0
        self._unhashed: list[str] = []
        # The steps that made the latest values. When the first table is full, it replaces the second.
        self._producers: dict[str, int] = {}
        self._older_producers: dict[str, int] = {}
        self._rank = session.rank.number if session.rank.prefix else None
        self._nan_places: set[object] = set()
        self._inf_places: set[object] = set()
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
        given: Callable[[], tuple[bool, bool]],
        reruns: Reruns = Reruns(),  # noqa: B008
    ) -> Sequence[Array | None]:
        """Record a step that has run. `given` tells whether its inputs held a NaN, and an Inf.

        In a replay, this returns for each result the values that the hook has to put in its place, if any.
        """
        with self.lock:
            if self.closed:
                return ()
            self._link(step, inputs)
            step.outputs = step.outputs or [Output(short_digest(t), t.dtype.name, t.shape) for t in results]
            if results and inputs:
                self._mark_specials(step, results, given)
            if self._values:
                self._values.keep(step.outputs, results)
            replacements = self._replay.follow(step, results, reruns) if self._replay else ()
            self._write(step, replacements)
            return replacements

    def add_digested(self, step: Step, inputs: Iterable[tuple[str, int | None]]) -> None:
        """With the lock held and `is_plain`, record a step that has its outputs already, and no Inf or NaN in them."""
        if not self.closed:
            self._link(step, inputs)
            self._write(step, ())

    def close(self) -> Entry:
        for stop in self.on_close:
            stop()
        with self.lock:
            self.closed = True
            self._hash_outputs()
            if self._values:
                self._values.file.close()
            return self._writer.close()

    def as_output(self) -> Entry | None:
        """One digest of every output of every step."""
        name = self.session.rank.prefix + WHOLE_TRACE
        return (
            Entry(name, "uint64", (self._output_count,), self._all_outputs.hexdigest()) if self._output_count else None
        )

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

    def _link(self, step: Step, inputs: Iterable[tuple[str, int | None]]) -> None:
        step.rank = self._rank
        for digest, producer in inputs:
            if producer is None:
                producer = self._producers.get(digest, self._older_producers.get(digest, self.count))
            step.inputs.append(digest)
            step.parents.append(self.count - producer)

    def _mark_specials(self, step: Step, results: Sequence[Tensor], given: Callable[[], tuple[bool, bool]]) -> None:
        """Each place is marked once. An Inf that both runs have, as in a mask, must not hide a later overflow."""
        nan, inf = specials(results)
        if not (nan or inf):
            return
        nan = nan and step.place not in self._nan_places and "nan" not in step.args
        inf = inf and step.place not in self._inf_places and "inf" not in step.args
        if step.kind != "opaque" and (nan or inf):
            given_nan, given_inf = given()
            step.first_nan, step.first_inf = nan and not given_nan, inf and not given_inf
            self._nan_places.update([step.place] * step.first_nan)
            self._inf_places.update([step.place] * step.first_inf)

    def _hash_outputs(self) -> None:
        self._all_outputs.update("".join(self._unhashed).encode())
        self._output_count += len(self._unhashed)
        self._unhashed.clear()

    def _write(self, step: Step, replacements: Sequence[Array | None]) -> None:
        for output in step.outputs:
            self._producers[output.digest] = self.count
            self._unhashed.append(output.digest)
        for position, new in enumerate(replacements, -len(step.outputs)):
            if new is not None:
                self._unhashed[position] = short_hex(new.tobytes())
        if len(self._producers) > REMEMBERED_VALUES:
            self._producers, self._older_producers = {}, self._producers
        if len(self._unhashed) > 1000:
            self._hash_outputs()
        self._writer.add(step)
        self.count += 1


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
            self.file.write(tensor.read(0, tensor.size).data)
