"""Follows values out to text, files, other frameworks and unknown libraries, and back in."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from repro_audit.frameworks.numpy.shadow.callees import Callee, is_own_class
from repro_audit.frameworks.numpy.shadow.data_frames import columns_of, is_table, library_of, value_of_table
from repro_audit.frameworks.numpy.shadow.memory import format_of, value_of, wide_dtype
from repro_audit.frameworks.numpy.shadow.object_shadows import Number, Twin
from repro_audit.frameworks.numpy.shadow.operands import Operands
from repro_audit.frameworks.numpy.shadow.replay import NO_SHADOW
from repro_audit.frameworks.numpy.shadow.results import Results
from repro_audit.frameworks.numpy.shadow.seen_bits import LARGE_BYTES
from repro_audit.frameworks.numpy.shadow.store import INERT, Store, arrays_in, has_twins, parts_of
from repro_audit.protocol.shadow import Call, Kind
from repro_audit.registry import FRAMEWORKS
from repro_audit.storage.tensor import digest_of
from repro_audit.worker.shadow.recorder import MAX_NUMBERS_AT_ONCE
from repro_audit.worker.shadow.source_locations import place_here
from repro_audit.worker.shadow.values import Tracked, Value

# NumPy prints only the corners of a larger array, and pandas the ends of a table.
_PRINTED, _CORNER = 1000, 5
_WRITTEN = 100_000
_TEXT_FILES = ("savetxt", "to_csv", "write_csv", "to_json", "write_json", "to_string", "to_markdown")
# Of a container that goes to an unknown library, only so many members are looked at.
_MEMBERS = 256
_FRAMEWORKS = tuple(spec.module for spec in FRAMEWORKS.values())


class OutgoingValues:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._recorder = store.recorder
        # The columns of the tables in the result that is being stored, by their digests.
        self._columns: dict[str, Tracked] = {}
        self._unnamed_files = itertools.count()

    def find(self, value: Any) -> Tracked | None:
        """The shadow of a result."""
        if isinstance(value, float | complex | np.generic):
            number = self._store.number(value)
            own = np.asarray(value)
            return number and Tracked(value_of(own, np.array(number.shadow, wide_dtype(own.dtype))), number.node)
        if self._columns and (isinstance(value, np.ndarray) or library_of(type(value)) in ("pandas", "polars")):
            own = np.asarray(value)
            if format_of(own.dtype) and (column := self._columns.get(digest_of(own))):
                return column
        if isinstance(value, np.ndarray) and format_of(value.dtype) and self._store.memory.find(value):
            return self._store.memory.tracked(value)
        return None

    def node_of_array(self, value: Any) -> int | None:
        block = self._store.memory.find(value) if type(value) is np.ndarray and format_of(value.dtype) else None
        return block.node if block else None

    def prepare(self, nest: object) -> None:
        """A result is about to be taken apart into tensors, which `find` then has to know."""
        self._columns = {}
        for owner in self.members(nest, _WRITTEN):
            if twin := self._store.twins.get(owner):
                self._columns |= {digest_of(each.value.actual): each for each in self._inside(owner, twin)}

    def members(self, nest: Any, limit: int, depth: int = 4) -> Iterator[Any]:
        """The things in nested containers that have a shadow."""
        kind = type(nest)
        if isinstance(nest, list | tuple | dict) and not has_twins(kind):
            for member in itertools.islice(nest.values() if isinstance(nest, dict) else nest, limit if depth else 0):
                yield from self.members(member, limit, depth - 1)
        elif kind in INERT:
            return
        elif isinstance(nest, np.ndarray) and format_of(nest.dtype):
            yield from [nest] if self._store.memory.find(nest) else ()
        elif id(nest) in self._store.twins.entries or (
            isinstance(nest, float | np.number) and self._store.number(nest)
        ):
            yield nest
        elif limit == _WRITTEN and is_own_class(kind) and hasattr(nest, "__dict__"):
            yield from self.members(vars(nest), limit, depth - 1 if depth else 0)

    def shown(self, nest: Any, whole: bool = False) -> None:
        """These values are becoming text, which may be among the program's results."""
        for member in self.members(nest, _WRITTEN):
            for value, node in self._tracked(member):
                actual, shadow = value.actual if value.dtype.native else value_of(member).shadow, value.shadow
                if actual.size > (_WRITTEN if whole else _PRINTED):
                    ends = np.ix_(*(np.unique(np.r_[:_CORNER, -_CORNER:0] % size) for size in actual.shape))
                    actual, shadow = actual[ends], shadow[ends]
                if actual.dtype.kind == "c":
                    actual, shadow = (np.stack([x.real, x.imag], -1) for x in (actual, shadow))
                place = place_here()
                for own, wide in zip(actual.ravel().tolist(), shadow.ravel().tolist(), strict=True):
                    self._recorder.carry(own, wide, node, place)

    def written(self, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The arguments are being printed, or saved to a file."""
        members = list(self.members((args, kwargs), _WRITTEN, depth=6))
        saves = callee.name.startswith(("save", "dump", "to", "write_", "create")) and not callee.op.startswith("json")
        if not saves or callee.name in _TEXT_FILES:
            self.shown(members, whole=saves)
        else:
            self.shown([member for member in members if np.isscalar(member)])
        if saves and members:
            files = (getattr(x, "name", x) if hasattr(x, "write") else x for x in (*args, *kwargs.values()))
            path = next((x for x in files if isinstance(x, str | os.PathLike)), None)
            tracked = [each for member in members for each in self._tracked(member, columns=True)]
            for each in tracked:
                self._hand_over(each, convert=False)
            self._recorder.saved_values(os.path.abspath(path) if path else str(next(self._unnamed_files)), tracked)

    def lend(self, nest: Any, is_result: bool = False) -> Operands | None:
        """These values go to code that is not followed. None if they have no shadows."""
        operands = None
        for member in self.members(nest, _MEMBERS):
            # The target's result is stored at once, so a large one needs no copy by which to know it again.
            if is_result and type(member) is np.ndarray and member.nbytes >= LARGE_BYTES:
                continue
            operands = operands or Operands(self._store)
            if twin := self._store.twins.get(member):
                operands.add(twin.node)
                operands.objects.append((member, twin))
            for tracked in self._tracked(member) if twin is None or is_table(type(member)) else ():
                operands.add(tracked.node)
                self._hand_over(tracked, convert=True)
        return operands

    def copied(self, original: Any, duplicate: Any) -> None:
        """`copy.deepcopy` has copied an object of any kind."""
        store = self._store
        for source, target in parts_of(original, duplicate, depth=8):
            if source is target:
                continue
            if isinstance(source, np.ndarray) and format_of(source.dtype) and store.memory.find(source):
                store.memory.write(target, *store.memory.read(source))
            elif number := store.numbers.get(source):
                store.numbers.put(target, number)
            elif twin := store.twins.get(source):
                store.twins.put(target, twin.copied())

    def _hand_over(self, tracked: Tracked, convert: bool) -> None:
        """With `convert`, also in the forms that a framework gives an array as it takes it in."""
        (actual, dtype, shadow), node = tracked
        forms = [tracked.value]
        if convert and actual.ndim > 1 and actual.flags.f_contiguous and not actual.flags.c_contiguous:
            forms.append(Value(actual.T, dtype, shadow.T))
        if convert and actual.dtype == np.float64:
            with np.errstate(all="ignore"):
                forms.append(value_of(actual.astype(np.float32), shadow))
        for value in forms:
            if value.dtype.inexact and (convert or actual.size > MAX_NUMBERS_AT_ONCE or actual.ndim):
                self._recorder.leave(Tracked(value, node), place_here())

    def _tracked(self, member: Any, columns: bool = False) -> Iterator[Tracked]:
        twin = self._store.twins.get(member)
        if twin is None:
            yield from filter(None, [self.find(member)])
        elif columns or not is_table(type(member)):
            yield from self._inside(member, twin) if columns or isinstance(member, dict) else ()
        elif value := value_of_table(member, (twin := self._store.twin(member)).shadow):
            yield Tracked(value, twin.node)

    def _inside(self, owner: Any, twin: Twin) -> Iterator[Tracked]:
        if is_table(type(owner)):
            twin = self._store.twin(owner)
            pairs = zip(columns_of(owner), columns_of(twin.shadow), strict=False)
            yield from (Tracked(value, twin.node) for pair in pairs if (value := value_of_table(*pair)))
        elif twin.shadow is not None:
            for array, shadow in arrays_in(owner, twin.shadow):
                if shadow.dtype == wide_dtype(array.dtype):
                    yield Tracked(value_of(array, shadow), twin.node)
            for number, shadow in parts_of(owner, twin.shadow):
                if isinstance(number, float | np.floating) and isinstance(shadow, float):
                    self._store.numbers.put(number, Number(shadow, twin.node))


class ForeignCall:
    """A call of code that is not followed, between its start and its result. What it makes of shadows has lost them."""

    def __init__(self, store: Store, callee: Callee, receiver: Any, operands: Operands | None, kind: Kind) -> None:
        self._store = store
        self._callee = callee
        self._receiver = receiver
        self._operands = operands or Operands(store)
        self._kind = kind
        self._signatures = [_signature(value) for value, _ in self._operands.objects]

    def finish(self, result: Any) -> None:
        store, operands = self._store, self._operands
        for (value, _), signature in zip(operands.objects, self._signatures, strict=True):
            if _signature(value) != signature:
                store.lose(value)
        call, shadow = Call(self._callee.op, self._kind, store.here()), NO_SHADOW
        if self._kind is Kind.COPY:
            if not (tensor := store.foreign(self._receiver)):
                return
            operands.add(tensor.node)
            shadow = tensor.value.shadow.copy()
            shadow = shadow.tolist() if isinstance(result, list) else shadow
            shadow = shadow.item() if np.isscalar(result) and shadow.size == 1 else shadow
        elif isinstance(result, float | np.floating) and store.number(result):
            return
        if not isinstance(result, int):
            with np.errstate(all="ignore"):
                Results(store, call, self._callee.name, operands).bind(result, shadow)
        if self._kind is Kind.LOST:
            for holder in (result, self._receiver):
                if _can_hold_values(type(holder)) and id(holder) not in store.twins.entries:
                    store.adopt(holder, call, list(operands.nodes))


def _can_hold_values(kind: type) -> bool:
    """A fitted model or a future, say. The frameworks keep the shadows of their own objects."""
    library = library_of(kind)
    return library != "builtins" and not library.startswith(_FRAMEWORKS) and not is_own_class(kind)


def _signature(value: Any) -> object:
    """Changes if unknown code changes a table or an estimator."""
    if is_table(type(value)):
        numbers = value_of_table(value, value)
        return value.shape, numbers and digest_of(numbers.actual)
    return list(map(id, getattr(value, "__dict__", {}).values()))
