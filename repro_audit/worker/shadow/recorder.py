"""The interface between a framework's shadows and the capture.

A framework runs each op twice: as the program asked, and in float64 on the shadows of its operands. It keeps every
tensor's shadow and node itself, and tells the recorder what happened:

    x = recorder.enter(array, dtype, place)                     # a tensor that has no shadow yet
    actual, shadow = op(array), op(x.value.shadow)
    node = recorder.add(Call("exp", Kind.COMPUTE, place), Value(actual, dtype, shadow), [x.node])
    recorder.leave(Tracked(value, node), place)                 # it goes to Python or to another framework
    recorder.finders.append(find)                               # how to get the shadow of an output

The rules of a shadow:
- Casts between floats are the identity. Integer and boolean results are computed from the shadows too.
- Python's floats stay float64. Give each to `number` first, in case it came from a tensor.
- Random draws are copied, and the generator must not advance twice.
- Where the program itself computes in float64, `values.perturb` the shadow.
- An op that cannot run in float64 is `Kind.LOST`, with `values.widened` as its shadow. Never guess one.
- If `recorder.is_anchor(actual)`, the shadow starts again as `values.widened`.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from repro_audit.floats.formats import DTYPES, DType
from repro_audit.protocol import shadow as records
from repro_audit.protocol.digests import short_hex
from repro_audit.protocol.records import to_json
from repro_audit.protocol.shadow import UNRECORDED, Call, Kind, Loader, Place, ShadowHints, StepKind, StoredValue
from repro_audit.storage.tensor import Array, ArrayTensor, digest_of
from repro_audit.storage.values import BARE_NAME, as_tensor, leaves
from repro_audit.worker.shadow import measure
from repro_audit.worker.shadow.aliases import AliasLog
from repro_audit.worker.shadow.compared_numbers import ComparedNumbers
from repro_audit.worker.shadow.graph import MAX_NODES, GraphWriter
from repro_audit.worker.shadow.outgoing_values import Handover
from repro_audit.worker.shadow.values import Tracked, Unfollowed, Value, is_float64, perturb, widened

# Of a larger tensor that goes to Python, the single numbers are not remembered.
MAX_NUMBERS_AT_ONCE = 256
MAX_NUMBERS = 2_000_000
STEP_PROBES = 64
# Of the arrays that left a framework, the latest are stored, in case the program wrote them to a file.
STORED_HANDOVER_BYTES = 1 << 26


class ShadowRecorder:
    def __init__(self, capture: Path, rank: int, hints: ShadowHints, files_are_results: bool = True) -> None:
        # Each returns the shadow of one of its framework's tensors, and None for any other object.
        self.finders: list[Callable[[object], Tracked | None]] = []
        # Each sees a whole result before the finders see its parts.
        self.preparers: list[Callable[[object], None]] = []
        self.loaders: list[Loader] = []
        # False after `close`, and in a forked child. Frameworks then run ops with no shadow.
        self.active = True
        # Whether `is_anchor` can ever be true.
        self.anchoring = bool(hints.anchors)
        self._hints = hints
        self._files_are_results = files_are_results
        self._anchor_sizes = {key >> 32 for key in hints.anchors}
        self._folder = capture / records.FOLDER / str(rank)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._graph = GraphWriter(self._folder)
        self._numbers, self._steps, self._outputs = (
            (self._folder / name).open("wb") for name in (records.NUMBERS, records.STEPS, "outputs.bin")
        )
        self._index = (self._folder / records.VALUES).open("wb")
        self.aliases = AliasLog()
        self.compared = ComparedNumbers(self._folder)
        self._saved: dict[str, list[StoredValue]] = {}
        self._handover = Handover()
        self._lines: dict[Place, int] = {}
        self._step_counts = {"optimizer": 0, "token": 0}
        self._number_count = 0
        self._truncated = False
        self._lock = threading.RLock()
        os.register_at_fork(before=self._flush, after_in_child=lambda: setattr(self, "active", False))

    @property
    def recording(self) -> bool:
        """Whether `add` makes nodes now. If not, a framework need not work out places and arguments."""
        return self._step >= self._hints.from_step and not self._truncated and self.active

    @property
    def wants_details(self) -> bool:
        """Whether the graph has room for the intermediates of fused ops."""
        return self.recording and self._graph.count < MAX_NODES // 4

    def add(self, call: Call, value: Value | Array | None, inputs: Iterable[int] = (), detail: float = 0.0) -> int:
        """Record one result of an op, and return its node. `inputs` are the nodes of its operands, in their order.

        For a view or a `Kind.DETAIL`, give the shadow alone. For a `Kind.JOIN`, give None. `detail` is the share that
        an addition rounded away (`measure.absorbed`), or the relative distance of a near tie that was decided
        differently in the shadow.
        """
        with self._lock:
            if not self.recording:
                return UNRECORDED
            node = self._graph.write(call, value, [node for node in inputs if node >= 0], self._step, detail)
            self._truncated = self._graph.count == MAX_NODES
            return node

    def enter(
        self, actual: Array, dtype: DType, place: Place, label: str = "", computed: Unfollowed | None = None
    ) -> Tracked:
        """A new, writable shadow for a tensor from outside the framework: the one that it left with, if it is known."""
        value = Value(actual, dtype, widened(actual, dtype))
        if known := self.known(value):
            return known
        if is_float64(dtype):
            perturb(value.shadow)
        if computed is None:
            return Tracked(value, self.add(Call("input", Kind.INPUT, place, label=label), value))
        call = Call(computed.name, Kind.INPUT, computed.place, ((records.COMPUTED_BY, computed.digest),))
        return Tracked(value, self.add(call, value, computed.nodes))

    def known(self, value: Value) -> Tracked | None:
        """`value` with the shadow that it had when it left a framework, if it did."""
        with self._lock:
            return self._handover.get(value)

    def leave(self, tracked: Tracked, place: Place) -> None:
        """The program is reading these values with Python, NumPy or another framework."""
        (value, node), size = tracked, tracked.value.actual.size
        with self._lock:
            if not (self.active and size):
                return
            if value.dtype.inexact and size > 1:
                self._handover.put(value, node)
            if size <= MAX_NUMBERS_AT_ONCE and value.dtype.kind != "complex":
                own = widened(value.actual, value.dtype).ravel().tolist()
                for actual, shadow in zip(own, value.shadow.ravel().tolist(), strict=True):
                    self.carry(actual, shadow, node, place)
                # Of several numbers, a library can only watch the mean.
                if place.inner_source and value.dtype.inexact and (size == 1 or self.compared.has_watcher):
                    self.compare_unseen([(sum(own) / size, sum(value.shadow.ravel().tolist()) / size)], place)

    def compare_unseen(self, numbers: Iterable[tuple[float, float]], place: Place) -> None:
        """A library has these floats, each given beside its shadow, and may compare them."""
        with self._lock:
            for actual, shadow in numbers if self.active else ():
                self.compared.add(actual, shadow, self._graph.count, self._step, place)

    def carry(self, actual: float, shadow: float, node: int, place: Place) -> None:
        """Python now has the number `actual`. An integer or a bool that is not its shadow is a flipped decision."""
        is_float = isinstance(actual, float)
        with self._lock:
            if is_float:
                self._handover.put_number(actual, shadow, node)
            if self.active and self._number_count < MAX_NUMBERS:
                self._number_count += 1
                line = self._lines.setdefault(place, len(self._lines))
                self._numbers.write(records.NUMBER.pack(actual, shadow, node, self._graph.count, line, is_float))

    def number(self, actual: float) -> tuple[float, int]:
        """The shadow and the node of a Python float. One that came from no tensor is its own shadow."""
        return self._handover.get_number(actual) or (actual, UNRECORDED)

    def is_anchor(self, actual: Array) -> bool:
        """Whether the other side read this very tensor from a file, and so has no unrounded version of it."""
        if actual.size not in self._anchor_sizes:
            return False
        return records.key_of(actual.size, measure.fingerprint_of(actual)) in self._hints.anchors

    def step(self, kind: StepKind, state: Sequence[Tracked]) -> None:
        """An optimiser has updated the parameters in `state`, or a generation step has chosen the tokens in it."""
        with self._lock:
            if not (self.active and state) or (kind == "token" and self._step_counts["optimizer"]):
                return
            node = self.add(Call("step", Kind.JOIN), None, [node for _, node in state])
            values = [value for value, _ in state[:: -(-len(state) // STEP_PROBES)] if value.dtype.kind != "complex"]
            each = STEP_PROBES // max(len(values), 1)
            actual = b"".join(_packed(widened(measure.probe(v.actual)[:each], v.dtype)) for v in values)
            shadow = b"".join(_packed(measure.probe(value.shadow)[:each]) for value in values)
            small = sorted((value.actual for value, _ in state), key=lambda array: (array.size < 4, array.size))[:4]
            keys = [records.key_of(array.size, measure.fingerprint_of(array)) for array in small]
            self._steps.write(to_json(records.Step(kind, node, actual.hex(), shadow.hex(), keys)) + b"\n")
            self._step_counts[kind] += 1

    def output(self, name: str, nest: object) -> None:
        """Store the shadows of a result, under the names that its tensors get in the capture."""
        with self._lock:
            for path, tracked in self._found(nest, name):
                stored = self._store(self._outputs, path or BARE_NAME, "", tracked.value.shadow, tracked.node)
                self._index.write(to_json(stored) + b"\n")

    def saved(self, path: str, nest: object) -> None:
        """The program is writing `nest` to a file, which may be one of its results."""
        self.saved_values(path, (tracked for _, tracked in self._found(nest, "")))

    def saved_values(self, path: str, values: Iterable[Tracked]) -> None:
        with self._lock:
            found = list(values)
            self._save(path, ((digest_of(value.actual), value.shadow, node) for value, node in found))
            # The program may load it again.
            if sum(value.shadow.nbytes for value, _ in found) <= STORED_HANDOVER_BYTES:
                for value, node in found:
                    self._handover.put(value, node)

    def close(self) -> None:
        with self._lock:
            room, latest = STORED_HANDOVER_BYTES, []
            for digest, (shadow, node) in reversed(self._handover.arrays.items()):
                if shadow.nbytes <= room:
                    room -= shadow.nbytes
                    latest.append((digest, shadow, node))
            self._save("", reversed(latest))
            self.active = False
            self._index.writelines(to_json(stored) + b"\n" for values in self._saved.values() for stored in values)
            self._flush()
            header = records.Header(records.VERSION, self._graph.count, self._truncated, self.loaders)
            header.handed_over = [node for _, node in self._handover.arrays.values()]
            header.comparisons, header.aliases = self.compared.described(), self.aliases.described()
            (self._folder / records.HEADER).write_bytes(to_json(header))

    @property
    def _step(self) -> int:
        return self._step_counts["optimizer"] or self._step_counts["token"]

    def _found(self, nest: object, name: str) -> Iterable[tuple[str, Tracked]]:
        for prepare in self.preparers if self.active else ():
            prepare(nest)
        for path, leaf in leaves(nest, name) if self.active else ():
            tracked = next(filter(None, (find(leaf) for find in self.finders)), None)
            if tracked is None and isinstance(leaf, np.ndarray | np.generic) and (tensor := as_tensor(leaf)):
                actual = tensor.load()
                tracked = self._handover.get(Value(actual, tensor.dtype, widened(actual, tensor.dtype)))
            if tracked is not None:
                yield path.encode(errors="backslashreplace").decode(), tracked

    def _save(self, path: str, shadows: Iterable[tuple[str, Array, int]]) -> None:
        """A checkpoint that is written again replaces its shadows too."""
        if self.active and self._files_are_results:
            with (self._folder / f"saved-{short_hex(os.fsencode(path))}.bin").open("wb") as file:
                self._saved[path] = [self._store(file, "", *shadow) for shadow in shadows]

    def _store(self, file: BinaryIO, name: str, digest: str, shadow: Array, node: int) -> StoredValue:
        stored = StoredValue(name, digest, Path(file.name).name, file.tell(), shadow.dtype.name, shadow.size, node)
        file.writelines(ArrayTensor(shadow, DTYPES[shadow.dtype.name]).pieces())
        return stored

    def _flush(self) -> None:
        """Also before a fork, or the child could write the buffers a second time."""
        for file in (*self._graph.files, self._numbers, self._steps, self._outputs, self._index, self.compared.file):
            file.flush()


def _packed(values: Array) -> bytes:
    return values.astype("<f8").tobytes()
