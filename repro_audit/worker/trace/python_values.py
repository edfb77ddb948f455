"""Looks inside the Python values that a statement uses, without running any of their code."""

import _random
import contextlib
import os
import pathlib
import random
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from repro_audit.floats.formats import DTYPES
from repro_audit.protocol.digests import short_hex
from repro_audit.registry import FRAMEWORKS
from repro_audit.storage.tensor import ArrayTensor, Tensor
from repro_audit.worker.trace.data_frames import Frame, frame_of, is_frame, is_timing
from repro_audit.worker.trace.statements import Reference
from repro_audit.worker.trace.step_facts import DigestKind

MAX_OBJECTS = 2000
MAX_DEPTH = 4
MISSING = object()

_CODE = (types.ModuleType, types.FunctionType, types.BuiltinFunctionType, type, np.ufunc, type(np.sum))
_ARRAYS = np.ndarray, np.generic
_TEXT = (str, bytes, os.PathLike, np.dtype, slice, range, bool, int, float, complex, type(None), type(...))


def look_up(reference: Reference, scope: dict[str, Any], module: dict[str, Any]) -> Any:
    """The value, or the object that has it as a method or property."""
    value = scope.get(reference[0], module.get(reference[0], MISSING))
    for name in reference[1:]:
        attributes = _attributes(value)
        if attributes is None or name not in attributes:
            break
        value = attributes[name]
    return value


def rebind(reference: Reference, scope: dict[str, Any], module: dict[str, Any], old: Any, new: Any) -> None:
    """Make the variable or attribute `new`, if it is `old`."""
    *path, name = reference
    holder = _attributes(look_up(tuple(path), scope, module)) if path else scope if name in scope else module
    # A function's locals are not a dict from Python 3.13 on, and a class's attributes cannot be set this way.
    if holder is not None and not isinstance(holder, types.MappingProxyType) and holder.get(name) is old:
        holder[name] = new


class Contents:
    """The arrays in some values, and a digest of everything else in them."""

    def __init__(self, peek: Callable[[Any], Tensor | None] | None) -> None:
        """`peek` is given where a framework's tensors count as arrays."""
        self.arrays: list[tuple[Any, Tensor]] = []
        # Something in them could not be seen into.
        self.opaque = False
        self.has_collection = False
        self._peek = peek
        self._rest = bytearray()
        self._room = MAX_OBJECTS

    @property
    def rest(self) -> str:
        return short_hex(self._rest)

    def add(self, value: Any, depth: int = 0) -> None:
        self._room -= 1
        kind = type(value)
        if id(kind) in _native_types and not self._peek:
            self.opaque = True
        elif value is MISSING or issubclass(kind, _CODE):
            return
        elif issubclass(kind, _ARRAYS) and (dtype := DTYPES.get(value.dtype.name)):
            values = np.asarray(value)
            self.arrays.append((value, ArrayTensor(values if dtype.native else values.view(dtype.storage), dtype)))
        elif issubclass(kind, _TEXT):
            self._note(value)
        elif self._peek and (tensor := self._peek(value)) is not None:
            self.arrays.append((value, tensor))
        elif is_frame(kind) and DigestKind.is_chunked():
            self._add_frame(frame_of(value))
        elif issubclass(kind, random.Random) and kind is not random.SystemRandom:
            self._note(hash(_random.Random.getstate(value)))
        elif kind.__module__.startswith("numpy.random") and kind.__name__ == "Generator":
            self._note(value.bit_generator.state)
        elif (members := self._members(value)) is None or depth == MAX_DEPTH or len(members) > self._room:
            self.opaque = True
        else:
            self.has_collection = True
            for member in members:
                self.add(member, depth + 1)

    def _add_frame(self, frame: Frame) -> None:
        for columns in frame.groups:
            values = np.stack(columns.views)
            self.arrays.append((columns, ArrayTensor(values, DTYPES[values.dtype.name])))
        self._note(frame.labels)
        self.opaque |= not frame.is_whole

    def _without_timings(self, named: dict[Any, Any]) -> Any:
        """A timing differs in every run, and would make an origin of each statement that comes near it."""
        if len(values := dict.values(named)) > MAX_OBJECTS:
            return values
        kept = [value for name, value in dict.items(named) if type(name) is not str or not is_timing(name)]
        if len(kept) == len(values) or not DigestKind.is_chunked():
            return values
        self.opaque = True
        return kept

    def _members(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, list | tuple):
            # A slice of the built-in type, since a subclass's `__iter__` and `__len__` are the workload's code.
            base: Any = list if issubclass(kind, list) else tuple
            return value if kind is base else base.__getitem__(value, slice(MAX_OBJECTS + 1))
        if issubclass(kind, dict):
            return self._without_timings(value)
        if issubclass(kind, set | frozenset):
            # A set is the same input in any order. What depends on the order is then the statement's doing.
            return sorted(value, key=_text_of) if len(value) <= self._room else None
        # A library's object may keep its state in native code.
        if kind.__module__.partition(".")[0] in _NATIVE_STATE:
            if not issubclass(kind, _ARRAYS) and kind is not object:
                _native_types[id(kind)] = kind
            return None
        attributes = _attributes(value)
        return self._without_timings(attributes) if isinstance(attributes, dict) else None

    def _note(self, value: object) -> None:
        self._rest += _text_of(value).encode(errors="backslashreplace") + b"\0"


def _text_of(value: Any) -> str:
    """Like `repr`, but a subclass's own `__repr__` is the workload's code, so that of the built-in type is used."""
    kind = type(value)
    if kind in (int, float, str, bool):
        return repr(value)
    if issubclass(kind, tuple | frozenset | list | dict):
        base: Any = next(each for each in (tuple, frozenset, list, dict) if issubclass(kind, each))
        texts = [_text_of(member) for member in (dict.items(value) if base is dict else base.__iter__(value))]
        return f"({', '.join(sorted(texts) if base is frozenset else texts)})"
    if kind is slice:
        return f"slice{_text_of((value.start, value.stop, value.step))}"
    if issubclass(kind, pathlib.PurePath):
        # A path that is still in its constructor has no text yet.
        with contextlib.suppress(AttributeError):
            return pathlib.PurePath.__str__(value)
    trusted: Any = next(each for each in kind.__mro__ if each.__module__.partition(".")[0] in ("builtins", "numpy"))
    return kind.__qualname__ if trusted is object else str(trusted.__repr__(value))


_NATIVE_STATE = {"builtins", "_io", *(name for spec in FRAMEWORKS.values() for name in (spec.module, *spec.companions))}
# Those libraries' types that have been seen, by their ids. Most statements that use a framework have no others.
_native_types: dict[int, type] = {}


def _attributes(value: Any) -> dict[str, Any] | None:
    try:
        attributes: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return None
    return attributes
