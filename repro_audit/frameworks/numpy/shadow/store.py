"""Everything that has a shadow: arrays, scalars and libraries' objects, and how each gets its first one."""

from __future__ import annotations

import copy
import math
import sys
import threading
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any

import numpy as np

from repro_audit.frameworks.numpy.shadow.callees import LIBRARIES, is_own_class
from repro_audit.frameworks.numpy.shadow.data_frames import (
    is_table,
    library_of,
    value_of_table,
    widened_query,
    widened_table,
)
from repro_audit.frameworks.numpy.shadow.memory import Memory, format_of, value_of
from repro_audit.frameworks.numpy.shadow.object_shadows import Identities, Number, Twin, per_class
from repro_audit.protocol.shadow import UNRECORDED, Call, Kind, Place
from repro_audit.storage.tensor import Array
from repro_audit.worker.shadow.recorder import ShadowRecorder
from repro_audit.worker.shadow.source_locations import place_here
from repro_audit.worker.shadow.values import Tracked

# Values of these types never have a shadow.
INERT = frozenset({int, bool, str, bytes, type(None), list, tuple, dict, set, slice, range, type, type(len)})
# The libraries' objects that only describe something, or that stand for a file.
_NO_TWIN = ("Dtype", "DType", "File", "Reader", "Writer", "Store", "info", "state", "flagsobj", "nditer", "ndindex")
_NO_TWIN_MODULES = ("numpy.random", "pandas._libs.tslibs", "pandas._libs.missing", "pandas._config", "polars.datatypes")
_NOWHERE = Place()
_DEEPEST_ATTRIBUTE = 4


class LibraryCall:
    """What a library call shares with the user's functions that it calls."""

    def __init__(self) -> None:
        # Of its operands, in their order, and each once.
        self.nodes: dict[int, None] = {}
        # Whether any operand is more than a constant.
        self.has_values = False
        # The user's functions that have returned to the library, and the arrays that they have made in the replay.
        self.returned: set[CodeType] = set()
        self.fresh: weakref.WeakValueDictionary[int, Array] | None = None


class ThreadState(threading.local):
    # The library call that is running, and may call the user's code.
    running: LibraryCall | None = None
    # That call has come back to one function twice, and its further calls are not recorded.
    paused = False
    # The call that is being repeated on shadows.
    replaying: LibraryCall | None = None


@per_class
def has_twins(kind: type) -> bool:
    """Whether objects of this class are shadowed as a whole, as estimators, tables and sparse matrices are."""
    plain = (np.ndarray, np.generic, np.dtype, np.ufunc, type(np.sum), tuple, type, BaseException)
    if library_of(kind) not in LIBRARIES or issubclass(kind, plain):
        return False
    return not (kind.__name__.endswith(_NO_TWIN) or kind.__module__.startswith(_NO_TWIN_MODULES))


@per_class
def extends_library(kind: type) -> bool:
    """A user's own estimator, say."""
    return is_own_class(kind) and any(map(has_twins, kind.__mro__))


def generator_types() -> tuple[type, ...]:
    random = sys.modules.get("numpy.random")
    return (random.Generator, random.RandomState) if random else ()


class Store:
    def __init__(self, recorder: ShadowRecorder) -> None:
        self.recorder = recorder
        self.memory = Memory(recorder, self._adopt_array)
        self.numbers: Identities[Number] = Identities()
        self.twins: Identities[Twin] = Identities()
        self.thread = ThreadState()

    def here(self) -> Place:
        return place_here() if self.recorder.recording else _NOWHERE

    def knows(self, value: object) -> bool:
        """Whether an op on it has to be repeated on shadows."""
        kind = type(value)
        if kind in INERT:
            return False
        if kind is float or kind is complex:
            return self.number(value) is not None
        return issubclass(kind, np.ndarray | np.generic) or id(value) in self.twins.entries or has_twins(kind)

    def number(self, value: Any) -> Number | None:
        """None for a number that no shadowed op made."""
        known = self.numbers.entries.get(id(value))
        if known is None and isinstance(value, float | np.floating) and self.thread.replaying is None:
            shadow, node = self.recorder.number(actual := float(value))
            if shadow is not actual:
                return Number(shadow if type(value) is float else np.float64(shadow), node)
        return known

    def adopt_number(self, value: np.generic) -> Number:
        """A NumPy float from code that was not followed. A round one, such as `finfo.eps`, is a constant."""
        own = value_of(np.asarray(value))
        size = abs(own.shadow.item())
        if not 0 < size < 1e30 or math.frexp(size)[0] == 0.5 or float(f"{size:.3g}") == size:
            number = Number(own.shadow[()], UNRECORDED, 1)
        else:
            number = Number(own.shadow[()], self.recorder.add(Call("a number", Kind.LOST, self.here()), own))
        self.numbers.put(value, number)
        return number

    def foreign(self, value: object) -> Tracked | None:
        """The shadow of another framework's tensor."""
        if not hasattr(type(value), "__array__") or isinstance(value, np.ndarray | np.generic):
            return None
        return next(filter(None, (find(value) for find in self.recorder.finders)), None)

    def twin(self, value: Any) -> Twin:
        twin = self.twins.get(value)
        if twin is None:
            running = self.thread.running
            lost = running is not None and running.has_values
            return self.adopt(value, Call("input", Kind.LOST if lost else Kind.INPUT, self.here()), [])
        if is_table(type(value)) and (twin.shadow is None or twin.shadow.shape != value.shape):
            return self.adopt(value, Call("a change to a table", Kind.LOST, self.here()), [twin.node])
        return twin

    def adopt(self, value: Any, call: Call, inputs: list[int]) -> Twin:
        """Start a twin from the object as it is. `call` is `Kind.LOST` if that loses the shadows of `inputs`."""
        if is_table(type(value)):
            shadow = widened_table(value)
            numbers = value_of_table(value, shadow) if self.recorder.recording else None
            twin = Twin(shadow, self.recorder.add(call, numbers, inputs))
        elif call.kind is Kind.LOST or isinstance(value, Iterator):
            twin = Twin(None, self.recorder.add(call._replace(kind=Kind.LOST), None, inputs))
        elif library_of(type(value)) == "polars":
            twin = Twin(widened_query(value), self.recorder.add(call._replace(kind=Kind.JOIN), None, inputs))
        else:
            shadows = {id(array): self.memory.read(array) for array, _ in arrays_in(value, value)}
            nodes = [node for _, node in shadows.values()]
            # With a copy of a generator, the twin would miss the program's other draws and seeds.
            generators = [part for part, _ in parts_of(value, value) if isinstance(part, generator_types())]
            shared = {key: shadow for key, (shadow, _) in shadows.items()} | {id(x): x for x in generators}
            try:
                shadow = copy.deepcopy(value, shared)
            except Exception:  # it may hold anything, such as an open file
                shadow = None
            twin = Twin(shadow, self.recorder.add(call._replace(kind=Kind.JOIN), None, [*inputs, *nodes]))
            twin.generators = generators
        self.twins.put(value, twin)
        return twin

    def lose(self, value: object) -> None:
        """The object has changed in a way that its twin has not."""
        if twin := self.twins.get(value):
            twin.shadow = None
            for owner in twin.owners:
                self.lose(owner)

    def _adopt_array(self, array: Array, earlier: list[int] | None) -> Tracked:
        value = value_of(array)
        if earlier is None and (running := self.thread.running) is not None and running.has_values:
            earlier = list(running.nodes)
        if earlier is None:
            return self.recorder.enter(value.actual, value.dtype, self.here())
        call = Call("a write by other code", Kind.LOST, self.here())
        return self.recorder.known(value) or Tracked(value, self.recorder.add(call, value, earlier))


def parts_of(value: Any, other: Any, depth: int = _DEEPEST_ATTRIBUTE) -> Iterator[tuple[Any, Any]]:
    """The members and attributes of an object, at any depth, each beside the same one of a like object."""
    yield value, other
    if not depth or is_table(type(value)) or type(value) is not type(other):
        return
    if isinstance(value, list | tuple):
        pairs = list(zip(value, other, strict=False))
    elif isinstance(value, dict):
        pairs = [(member, other[key]) for key, member in value.items() if key in other]
    elif (has_twins(type(value)) or is_own_class(type(value))) and hasattr(value, "__dict__"):
        yield from parts_of(vars(value), vars(other), depth)
        return
    else:
        return
    for member, counterpart in pairs:
        if type(member) not in (int, str, bool):
            yield from parts_of(member, counterpart, depth - 1)


def arrays_in(value: Any, other: Any) -> Iterator[tuple[Array, Array]]:
    """The float arrays that an object holds, each beside the one that a like object has in its place."""
    for array, counterpart in parts_of(value, other):
        known = format_of(array.dtype) if type(array) is type(counterpart) is np.ndarray else None
        if known and known.inexact and array.shape == counterpart.shape:
            yield array, counterpart
