"""Reads a capture's `shadow/` folder. The ranks of one job become one graph, joined at their collectives."""

import functools
import math
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES
from repro_audit.protocol import shadow as records
from repro_audit.protocol.shadow import Header, Kind, Step, StoredCall, StoredValue
from repro_audit.storage.mapped import mapped
from repro_audit.storage.tensor import Array, Bundle, FileTensor

_NODE = np.dtype([(name, f"<{code}") for name, code in records.NODE_FIELDS])
_NUMBER = np.dtype([(name, f"<{code}") for name, code in records.NUMBER_FIELDS])
_COMPARED = np.dtype([(name, f"<{code}") for name, code in records.COMPARED_FIELDS])
_SHADOW_DTYPES = {name for name, dtype in DTYPES.items() if dtype.native}
FLOAT32_UNIT = 2.0**-24
FLOAT64_UNIT = 2.0**-53
_JUMP = 100
# An error this large came from float32, and a jump from it is only that error amplified.
_NARROW_ERROR = 2.0**-30


def has_shadow(bundle: Bundle) -> bool:
    return bundle.folder is not None and (bundle.folder / records.FOLDER / "0" / records.HEADER).is_file()


def unit_of(dtype: str) -> float:
    """The largest relative error of rounding to this format. 0 for integers."""
    known = DTYPES.get(dtype)
    return 2.0 ** -(known.component.mantissa_bits + 1) if known and known.inexact else 0.0


class _Rank:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.header = msgspec.json.decode((folder / records.HEADER).read_bytes(), type=Header)
        if self.header.version != records.VERSION:
            raise AuditError(f"{folder} holds shadows of version {self.header.version}: upgrade repro-audit.")
        self.calls = self._lines(records.CALLS, StoredCall)
        self.steps = self._lines(records.STEPS, Step)
        self.values = self._lines(records.VALUES, StoredValue)
        self.nodes = np.fromfile(folder / records.NODES, _NODE)
        self.edges = np.fromfile(folder / records.EDGES, "<i4")
        self.samples = np.fromfile(folder / records.SAMPLES, "<f8")
        self.numbers = np.fromfile(folder / records.NUMBERS, _NUMBER)
        lines = self.header.comparisons.lines
        self.compared = np.fromfile(folder / records.COMPARED, _COMPARED) if lines else np.empty(0, _COMPARED)
        if not np.isin(self.compared["line"], np.arange(len(lines))).all() or any(len(line) != 2 for line in lines):
            raise ValueError(f"{records.COMPARED} refers to a line that is not listed")
        sizes = len(self.nodes), len(self.edges), len(self.samples)
        if sizes != (self.header.nodes, self.nodes["inputs"].sum(), self.nodes["samples"].sum()):
            raise ValueError("its files do not have the lengths that they should")
        if (self.edges < 0).any() or (self.edges >= np.repeat(np.arange(sizes[0]), self.nodes["inputs"])).any():
            raise ValueError("a node's input does not come before it")
        if any(Path(value.file).name != value.file or value.dtype not in _SHADOW_DTYPES for value in self.values):
            raise ValueError(f"{records.VALUES} names a file outside the folder, or an unknown dtype")
        self.kinds = np.array([call.kind for call in self.calls], np.int8)[self.nodes["call"]]

    def _lines[Record](self, name: str, kind: type[Record]) -> list[Record]:
        return msgspec.json.Decoder(kind).decode_lines((self.folder / name).read_bytes())


class Graph:
    """Nodes are numbered so that each comes after its inputs. Arrays named for a fact have one element for each."""

    def __init__(self, bundle: Bundle) -> None:
        assert bundle.folder
        folder = bundle.folder / records.FOLDER
        try:
            count = sum(path.name.isdigit() for path in folder.iterdir())
            self._join([_Rank(folder / str(number)) for number in range(count)])
        except (OSError, ValueError, IndexError, msgspec.DecodeError) as error:
            raise AuditError(f"the shadows in {folder} are damaged: {error}.\nCapture it again.") from None

    def _join(self, ranks: list[_Rank]) -> None:
        self.ranks = len(ranks)
        self.truncated = any(rank.header.truncated for rank in ranks)
        self.loaders = ranks[0].header.loaders
        self.compared, self.comparisons = ranks[0].compared, ranks[0].header.comparisons
        self._calls = [call for rank in ranks for call in rank.calls]
        nodes = np.concatenate([rank.nodes for rank in ranks])
        rank_of = np.repeat(np.arange(self.ranks), [len(rank.nodes) for rank in ranks])
        nodes["call"] += _starts([len(rank.calls) for rank in ranks])[rank_of].astype(np.uint32)
        collective = np.concatenate([rank.kinds for rank in ranks]) == Kind.COLLECTIVE
        epoch = np.concatenate([np.cumsum(rank.kinds == Kind.COLLECTIVE) for rank in ranks])
        order = np.lexsort((~collective, epoch))
        position = np.argsort(order)
        # The last element is for UNRECORDED, which is -1.
        renumber = [np.append(position[rank_of == number], records.UNRECORDED) for number in range(self.ranks)]

        edges = np.concatenate([new[rank.edges] for rank, new in zip(ranks, renumber, strict=True)]).tolist()
        spans = zip(_starts(nodes["inputs"])[order].tolist(), nodes["inputs"][order].tolist(), strict=True)
        self.inputs: list[list[int]] = [edges[start : start + count] for start, count in spans]
        shared: dict[int, list[int]] = {}
        for node in np.flatnonzero(collective[order]).tolist():
            together = shared.setdefault(int(epoch[order[node]]), [])
            together += self.inputs[node]
            self.inputs[node] = together

        self.samples = np.concatenate([rank.samples for rank in ranks])
        self.sample_node = np.repeat(position, nodes["samples"])
        self._sample_start = _starts(nodes["samples"])[order]
        self.nodes, self.rank = nodes[order], rank_of[order]
        self.count = len(order)
        calls = self.nodes["call"]
        self.kind = np.array([call.kind for call in self._calls], np.int8)[calls]
        self.size = np.array([math.prod(call.shape) for call in self._calls], np.int64)[calls]
        self.own_unit = np.array([unit_of(call.dtype) for call in self._calls], np.float64)[calls]
        self.is_complex = np.array([call.dtype.startswith("complex") for call in self._calls], bool)[calls]
        self.error = np.nan_to_num(self.nodes["error"].astype(np.float64))

        self.texts = {call.text for call in self._calls}
        self.integer_texts = {each.text for call in self._calls for each in call.integer_sources}
        self.aliases = ranks[0].header.aliases
        for alias in self.aliases.changed:
            alias.old, alias.new = renumber[0][[alias.old, alias.new]].tolist()
        self.steps = ranks[0].steps
        for step in self.steps:
            step.node = int(renumber[0][step.node])
        # Until an optimiser's first step, the worker counted each argmax as a generated token.
        if first := next((step for step in self.steps if step.kind == "optimizer"), None):
            self.nodes["step"][: first.node + 1] = 0
        self.handed_over: list[int] = []
        self.values: list[tuple[int, Path, StoredValue]] = []
        for number, (rank, new) in enumerate(zip(ranks, renumber, strict=True)):
            self.handed_over += new[rank.header.handed_over].tolist()
            rank.numbers["node"] = new[rank.numbers["node"]]
            for value in rank.values:
                value.node = int(new[value.node])
                self.values.append((number, rank.folder, value))
        self.numbers_by_rank = [rank.numbers for rank in ranks]
        self.numbers = np.concatenate(self.numbers_by_rank)

    def call(self, node: int) -> StoredCall:
        call: StoredCall = self._calls[self.nodes["call"][node]]
        return call

    def makes_call(self, call: StoredCall) -> bool:
        """Whether it runs the same op with the same plain arguments anywhere."""
        return (call.op, repr(call.arguments)) in self._signatures

    @functools.cached_property
    def _signatures(self) -> set[tuple[str, str]]:
        return {(call.op, repr(call.arguments)) for call in self._calls}

    def samples_of(self, node: int) -> Array:
        start = self._sample_start[node]
        return self.samples[start : start + self.nodes["samples"][node]]

    @functools.cached_property
    def line(self) -> Array:
        """A number that is the same, in any graph, for the nodes of one op at one line."""
        lines = [hash((call.op, call.inner_source or call.text, call.phase)) for call in self._calls]
        line: Array = np.array(lines, np.int64)[self.nodes["call"]]
        return line

    @functools.cached_property
    def unit(self) -> Array:
        """The coarsest rounding that went into each value, or float64's if there was none.

        It is float64's too after an op in float64 that made the error jump, since its own rounding may be the cause.
        """
        rounds = ~np.isin(self.kind, (Kind.INPUT, Kind.MOVE))
        units = np.maximum(np.where(rounds, self.own_unit, 0), FLOAT64_UNIT).tolist()
        wide, errors = (self.own_unit == FLOAT64_UNIT).tolist(), self.error.tolist()
        measured, jumped = (~np.isnan(self.nodes["error"])).tolist(), [False] * self.count
        for node, inputs in enumerate(self.inputs):
            if inputs:
                units[node] = max(units[node], *(units[source] for source in inputs))
                before = max(errors[source] for source in inputs)
                errors[node] = errors[node] if measured[node] else before
                jumps = wide[node] and errors[node] > _JUMP * before and before < _NARROW_ERROR
                jumped[node] = (wide[node] or not measured[node]) and (jumps or any(jumped[x] for x in inputs))
        return np.where(jumped, FLOAT64_UNIT, np.array(units, np.float64))

    @functools.cached_property
    def _after_float64(self) -> list[bool]:
        found: list[bool] = ((self.own_unit == FLOAT64_UNIT) & (self.kind == Kind.COMPUTE)).tolist()
        for node, inputs in enumerate(self.inputs) if any(found) else ():
            found[node] = found[node] or any(found[source] for source in inputs)
        return found

    def computes_in_float64(self, nodes: Iterable[int]) -> bool:
        """Whether any of the program's own ops on the way to these nodes does."""
        return any(self._after_float64[node] if node >= 0 else any(self._after_float64) for node in nodes)

    def unit_at(self, nodes: Iterable[int]) -> float:
        """For a value that was computed after the graph ended, the coarsest rounding of any."""
        whole = float(self.unit.max(initial=FLOAT64_UNIT))
        return max((float(self.unit[node]) if node >= 0 else whole for node in nodes), default=whole)

    def ancestors(self, nodes: Iterable[int], through: Array | None = None) -> list[int]:
        """In order, with `nodes` themselves. `through` marks the nodes that the walk may enter."""
        closed = [False] * self.count if through is None else (~through).tolist()
        waiting, found = [node for node in nodes if node >= 0], []
        while waiting:
            if not closed[node := waiting.pop()]:
                closed[node] = True
                found.append(node)
                waiting += self.inputs[node]
        return sorted(found)

    def keys(self, among: Array) -> set[int]:
        return set((self.size[among] << 32 | self.nodes["fingerprint"][among]).tolist())


def read_values(folder: Path, stored: StoredValue) -> Array:
    try:
        return mapped(FileTensor(folder / stored.file, DTYPES[stored.dtype], (stored.size,), offset=stored.offset))
    except (AuditError, OSError, ValueError, MemoryError, OverflowError) as error:
        raise AuditError(f"the shadows in {folder} are damaged: {str(error).rstrip('.')}.\nCapture it again.") from None


def _starts(counts: Array | list[int]) -> Array:
    return np.cumsum(counts, dtype=np.int64) - np.asarray(counts, np.int64)
