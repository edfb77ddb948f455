"""Gives each part of an op's result its shadow and its node."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from repro_audit.frameworks.numpy.shadow import decisions
from repro_audit.frameworks.numpy.shadow.data_frames import is_table, library_of, value_of_table, widened_table
from repro_audit.frameworks.numpy.shadow.memory import FEW_PARTS, format_of, value_of, wide_dtype
from repro_audit.frameworks.numpy.shadow.object_shadows import Number, Twin
from repro_audit.frameworks.numpy.shadow.operands import Operands, perturbed
from repro_audit.frameworks.numpy.shadow.replay import NO_SHADOW
from repro_audit.frameworks.numpy.shadow.store import INERT, Store, arrays_in, has_twins, parts_of
from repro_audit.protocol.shadow import UNRECORDED, Call, Kind
from repro_audit.storage.tensor import Array
from repro_audit.worker.shadow.recorder import ShadowRecorder
from repro_audit.worker.shadow.source_locations import place_here
from repro_audit.worker.shadow.values import Value, is_float64, perturb

# A scalar that more ops than this made from constants is a computation, such as a recurrence, and gets a node.
_DEEPEST_CONSTANT = 8
_FLOAT64 = np.dtype(np.float64)


class Results:
    """With `call.kind` `INPUT` or `DRAW`, a result that is given `NO_SHADOW` starts from its own values."""

    def __init__(self, store: Store, call: Call, name: str, operands: Operands) -> None:
        self._store = store
        self._recorder = store.recorder
        self._name = name
        self._operands = operands
        self._inputs = list(operands.nodes)
        if call.kind in (Kind.MOVE, Kind.COPY) and not 0 < len(self._inputs) <= FEW_PARTS:
            call = call._replace(kind=Kind.COMPUTE)
        self._call = call
        self._without_shadow = call if call.kind in (Kind.INPUT, Kind.DRAW) else call._replace(kind=Kind.LOST)
        # Says how near a tie was, from the program's result and its shadow.
        self.margin: Callable[[Array, Array], float] = lambda actual, shadow: 0.0

    def bind(self, actual: Any, shadow: Any) -> None:
        kind = type(actual)
        if isinstance(actual, np.ndarray):
            self._array(actual, shadow)
        elif kind in (float, int, bool, complex) or isinstance(actual, np.generic):
            self._scalar(actual, shadow)
        elif has_twins(kind) or (isinstance(actual, Iterator) and self._operands.has_values):
            # Code that was not followed may only have passed the object on, as a progress bar does.
            if shadow is not NO_SHADOW or id(actual) not in self._store.twins.entries:
                self.object(actual, shadow)
        elif isinstance(actual, list | tuple):
            self._sequence(actual, shadow if isinstance(shadow, list | tuple) and len(shadow) == len(actual) else None)
        elif isinstance(actual, dict):
            for key, member in actual.items():
                self.bind(member, shadow.get(key, NO_SHADOW) if isinstance(shadow, dict) else NO_SHADOW)

    def written(self, array: Array, shadow: Any) -> None:
        """The op has changed this operand."""
        value, node = self._recorded(array, shadow)
        if block := self._store.memory.find(array):
            self._recorder.aliases.overwritten(block.node, node)
        self._store.memory.write(array, value.shadow, node).last_write = self._call

    def object(self, actual: Any, shadow: Any) -> None:
        """A new object, or one that the op has changed."""
        store, operands = self._store, self._operands
        known = store.twins.get(actual)
        if type(shadow) is not type(actual) or (is_table(type(actual)) and shadow.shape != actual.shape):
            twin = store.adopt(actual, self._without_shadow, self._inputs)
        elif is_table(type(actual)):
            twin = self._table(actual, shadow)
        else:
            twin = Twin(shadow, generators=operands.generators, calls_back=operands.calls_back)
            recipes = [other.recipe for _, other in operands.objects]
            twin.recipe = zlib.crc32(repr((self._call.op, self._call.arguments, recipes)).encode())
            twin.node = self._node_of_object(actual, twin)
            if self._name == "getattr":
                twin.owners = [owner for owner, _ in operands.objects[:1] if owner is not actual]
        store.twins.put(actual, twin)
        if known is not None:
            twin.owners = known.owners
        # An estimator that fits its steps has changed them too.
        for part, _ in parts_of(actual, shadow) if library_of(type(actual)) == "sklearn" else ():
            if (inner := store.twins.get(part)) and not is_table(type(part)):
                inner.node = twin.node

    def _array(self, actual: Any, shadow: Any) -> None:
        if hasattr(actual, "mask") and hasattr(actual, "filled"):
            actual, shadow = actual.data, getattr(shadow, "data", NO_SHADOW)
        memory, operands = self._store.memory, self._operands
        if format_of(actual.dtype) is None:
            if actual.dtype.kind in "OV" and operands.has_values:
                self._store.adopt(actual, self._call._replace(kind=Kind.LOST), self._inputs)
            return
        block = memory.find(actual)
        if block is not None and (shadow is NO_SHADOW or not operands.objects):
            if self._recorder.recording and block.key(actual) not in block.views and shadow is not NO_SHADOW:
                call = self._call._replace(kind=Kind.MOVE)
                block.viewed(actual, self._recorder.add(call, block.shadow(actual), self._inputs))
            return
        value, node = self._recorded(actual, shadow)
        is_attribute = self._name in ("getattr", "to_numpy") and isinstance(shadow, np.ndarray) and operands.objects
        if is_attribute and block:
            block.on_write = None
        # An object or the user's code may hold on to what the repeated call gave.
        is_spare = not (operands.objects or operands.calls_back) and (shadow is NO_SHADOW or bool(operands.arrays))
        block = memory.write(actual, value.shadow, node, is_spare)
        if is_attribute and shadow.flags.writeable and shadow.shape == actual.shape:
            block.on_write = partial(
                self._pass_on, self._recorder, block.shadow(actual), shadow, operands.objects[0][1]
            )

    @staticmethod
    def _pass_on(recorder: ShadowRecorder, written: Array, attribute: Array, twin: Twin, node: int) -> None:
        """As after `model.coef_[0] = 0`."""
        attribute[...] = written
        twin.node = recorder.add(Call("write", Kind.JOIN), None, [node, twin.node])

    def _recorded(self, actual: Array, shadow: Any) -> tuple[Value, int]:
        call, detail = self._call, 0.0
        fits = isinstance(shadow, np.ndarray) and shadow.shape == actual.shape
        if not (fits and shadow.dtype == wide_dtype(actual.dtype)):
            value = value_of(actual)
            if known := self._without_shadow.kind is not Kind.DRAW and self._recorder.known(value):
                return known
            call = self._without_shadow
        else:
            value = value_of(actual, np.asarray(shadow))
            if decisions.jumps(self._name, actual) and not _equal(actual, shadow):
                detail = self.margin(actual, shadow)
                if actual.size > 1 and decisions.only_float64(self._operands):
                    value, call = value_of(actual), self._without_shadow
        if self._recorder.anchoring and value.dtype.inexact and self._recorder.is_anchor(value.actual):
            value = value_of(actual)
        if is_float64(value.dtype) and (call.kind is not Kind.MOVE):
            if self._operands.objects or not value.shadow.flags.writeable:
                value = value._replace(shadow=value.shadow.copy())
            perturb(value.shadow)
        return value, self._recorder.add(call, value, self._inputs, detail)

    def _scalar(self, actual: Any, shadow: Any) -> None:
        store, operands = self._store, self._operands
        own = np.asarray(actual)
        if format_of(own.dtype) is None or id(actual) in store.numbers.entries:
            return
        is_whole = own.dtype.kind in "biu"
        if is_whole and not operands.has_values and self._call.kind is not Kind.DRAW:
            return
        usable = isinstance(shadow, np.generic | float | int | complex) and not isinstance(shadow, np.float32)
        if usable and not operands.has_values and operands.constant_depth < _DEEPEST_CONSTANT:
            store.numbers.put(actual, Number(shadow, UNRECORDED, operands.constant_depth + 1))
            return
        if usable and own.dtype == _FLOAT64 and not self._recorder.recording and isinstance(shadow, float):
            store.numbers.put(actual, Number(type(shadow)(perturbed(shadow)), UNRECORDED))
            return
        usable = usable and np.can_cast(np.asarray(shadow).dtype, wide_dtype(own.dtype))
        value, node = self._recorded(own, np.array(shadow, wide_dtype(own.dtype)) if usable else NO_SHADOW)
        wide = value.shadow[()] if isinstance(actual, np.generic) else value.shadow.item()
        # Python keeps one object for each small integer, so from here on those have no shadow.
        if is_whole and (wide != actual or type(actual) is int) and self._name != "getattr":
            self._recorder.carry(int(actual), int(wide), node, place_here())
        if not (isinstance(actual, int | np.bool_)):
            follows = is_whole and wide != actual and decisions.only_float64(operands)
            store.numbers.put(actual, Number(type(actual)(int(actual)) if follows else wide, node))

    def _sequence(self, actual: list[Any] | tuple[Any, ...], shadow: Any) -> None:
        own = list(_flattened(actual)) if isinstance(actual, list) else []
        if own and all(type(x) is float and id(x) not in self._store.numbers.entries for x in own):
            wide = list(_flattened(shadow or ()))
            value, node = self._recorded(np.array(own), np.array(wide) if wide else NO_SHADOW)
            for number, shadow_number in zip(own, value.shadow.tolist(), strict=True):
                self._store.numbers.put(number, Number(shadow_number, node))
            return
        for index, member in enumerate(actual):
            if type(member) not in INERT or isinstance(member, list | tuple | dict):
                self.bind(member, shadow[index] if shadow else NO_SHADOW)

    def _table(self, actual: Any, shadow: Any) -> Twin:
        operands, call = self._operands, self._call
        # A table of plain numbers, or of what a lazy query read from a file, has not been perturbed yet.
        derived = operands.arrays or any(is_table(type(x)) or twin.recipe for x, twin in operands.objects)
        if not derived or self._name == "collect":
            shadow = widened_table(shadow)
        is_column = len(actual.shape) == 1
        value = value_of_table(actual, shadow) if self._recorder.recording or is_column else None
        flipped = value and decisions.jumps(self._name, value.actual) and not _equal(value.actual, value.shadow)
        if flipped and decisions.only_float64(operands):
            return self._store.adopt(actual, self._without_shadow, self._inputs)
        if value is None:
            call = call._replace(kind=Kind.JOIN)
        return Twin(shadow, self._recorder.add(call, value, self._inputs))

    def _node_of_object(self, actual: Any, twin: Twin) -> int:
        """An estimator or a sparse matrix is recorded by the arrays that it holds, and anything else by its recipe."""
        if not self._recorder.recording:
            return UNRECORDED
        holds_results = library_of(type(actual)) not in ("pandas", "polars")
        given = {id(array) for array, _ in self._operands.arrays}
        pairs = [pair for pair in arrays_in(actual, twin.shadow) if id(pair[0]) not in given] if holds_results else []
        if not any(array.size for array, _ in pairs):
            return self._recorder.add(self._call._replace(kind=Kind.JOIN), np.array([twin.recipe + 1.0]), self._inputs)
        own, wide = (np.concatenate([array.ravel() for array in side]) for side in zip(*pairs, strict=True))
        return self._recorder.add(self._call, value_of(own, wide.astype(wide_dtype(own.dtype))), self._inputs)


def _equal(actual: Array, shadow: Array) -> bool:
    if actual.dtype.kind != "f":
        return bool((actual == shadow).all())
    # The shadow of a rounded float64 differs from it in the last bits.
    return not (np.abs(actual - shadow) > 64 * np.finfo(actual.dtype).eps * np.abs(shadow)).any()


def _flattened(values: Any) -> Iterator[Any]:
    for member in values:
        if isinstance(member, list):
            yield from _flattened(member)
        else:
            yield member
