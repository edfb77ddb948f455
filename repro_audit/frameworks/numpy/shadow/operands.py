"""Turns the arguments of a call into those of its shadow, and describes the plain ones for the graph."""

from __future__ import annotations

import functools
import hashlib
import math
import sys
from collections.abc import Iterator, KeysView, ValuesView
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from repro_audit.floats.formats import DTYPES
from repro_audit.frameworks.numpy.shadow.callees import LIBRARIES, Callee, is_own_class
from repro_audit.frameworks.numpy.shadow.data_frames import is_table, library_of, wide_table_dtype
from repro_audit.frameworks.numpy.shadow.memory import format_of, wide_dtype
from repro_audit.frameworks.numpy.shadow.object_shadows import Twin
from repro_audit.frameworks.numpy.shadow.store import LibraryCall, Store, extends_library, generator_types, has_twins
from repro_audit.protocol.shadow import Arguments, Call, Kind
from repro_audit.storage.tensor import Array
from repro_audit.worker.shadow.original_functions import is_rewritten
from repro_audit.worker.shadow.values import PERTURBED_BITS, Value

# A list of more plain numbers than this is data. A shorter one is an argument.
LONGEST_ARGUMENT = 16
_UNCHANGED = frozenset({int, bool, str, bytes, type(None), slice, range, type(...), set, frozenset})
_SEEDS = ("random_state", "seed", "rng")
_DTYPES = ("dtype", "dtypes", "otypes")
_QUIET = ("verbose", "disp")
# These have no bearing on the values, or reach the graph in another way.
_UNRECORDED = frozenset({*_SEEDS, *_DTYPES, *_QUIET, "out", "copy", "order", "n_jobs", "subok", "casting", "inplace"})
_KEYS = ("by", "on", "index", "columns")
_NOT_PLAIN = object()


class Materialised(list[Any]):
    """The items of a generator, which the program's call and its shadow each get as a generator again."""


class Operands(LibraryCall):
    """With `own_decisions`, masks and indices keep the program's own values."""

    def __init__(self, store: Store, own_decisions: bool = False) -> None:
        super().__init__()
        self._store = store
        self._own_decisions = own_decisions
        self.constant_depth = 0
        self.repeatable = True
        # An operand holds data that has no shadow, as an image or a record array does.
        self.has_other_data = False
        # Each beside its shadow.
        self.arrays: list[tuple[Array, Array]] = []
        self.scalars: list[tuple[Any, Any]] = []
        self.objects: list[tuple[Any, Twin]] = []
        self.generators: list[Any] = []
        self.calls_back = False
        self._plain_numbers: list[Any] = []

    def of_call(
        self, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        names = callee.parameters
        wide = [self._named(names[i] if i < len(names) else "", value, callee) for i, value in enumerate(args)]
        return wide, {name: self._named(name, value, callee) for name, value in kwargs.items()}

    def widen(self, value: Any) -> Any:
        kind = type(value)
        if kind in _UNCHANGED:
            return value
        if isinstance(value, np.ndarray):
            return self._array(value)
        if kind is float or kind is complex or isinstance(value, np.generic):
            return self._number(value)
        if kind in (list, tuple, Materialised) or isinstance(value, ValuesView | KeysView):
            self._plain_numbers += [member for member in value if type(member) is int]
            members = list(map(self.widen, value))
            return tuple(members) if kind is tuple else (x for x in members) if kind is Materialised else members
        if isinstance(value, tuple) and hasattr(kind, "_make"):
            return value._make(map(self.widen, value))  # type: ignore[attr-defined]
        if isinstance(value, dict) and not has_twins(kind):
            return {key: self.widen(member) for key, member in value.items()}
        if has_twins(kind) or extends_library(kind) or id(value) in self._store.twins.entries:
            return self._object(value)
        if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
            return _wide_dtype(value)
        if tracked := self._store.foreign(value):
            self.add(tracked.node)
            self.arrays.append((np.zeros(0, np.float32), np.ones(0)))
            return tracked.value.shadow.copy()
        return self._function(value) if callable(value) and not is_own_class(kind) else self._other(value)

    def add(self, node: int) -> None:
        self.has_values = True
        self.nodes[node] = None

    def add_seed(self, seed: object) -> None:
        """A few numbers that follow from a seed or a generator's state stand for the draws that it gives."""
        numbers = np.frombuffer(hashlib.sha256(repr(seed).encode()).digest(), np.uint64) / 2.0**64
        call = Call("seed", Kind.DRAW, self._store.here())
        self.add(self._store.recorder.add(call, Value(numbers, DTYPES["float64"], numbers)))

    def _named(self, name: str, value: Any, callee: Callee) -> Any:
        if name in _DTYPES or (callee.name in ("astype", "cast") and name != "self"):
            return _wide_dtype(value)
        if name in _QUIET:
            return type(value)()
        if name in _SEEDS and isinstance(value, int | np.integer) and self.fresh is None:
            self.add_seed(int(value))
        if name == "out" or (callee.name.endswith("_like") and isinstance(value, np.ndarray)):
            nodes = self.nodes.copy()
            wide, self.nodes = self.widen(value), nodes
            return wide
        self._plain_numbers = []
        wide = self.widen(value)
        if len(self._plain_numbers) > LONGEST_ARGUMENT and self.fresh is None:
            data = np.array(self._plain_numbers)
            if known := format_of(data.dtype):
                self.add(self._store.recorder.enter(data, known, self._store.here()).node)
        return wide

    def _array(self, array: Any) -> Any:
        kind = type(array)
        if isinstance(array, sys.modules["numpy.ma"].MaskedArray if "numpy.ma" in sys.modules else ()):
            return np.ma.masked_array(self._array(array.data), np.ma.getmask(array).copy())
        if format_of(array.dtype) is None:
            self.has_other_data = True
            if twin := self._store.twins.get(array):
                self.add(twin.node)
                self.repeatable = False
            # A repeated call must not write to the program's own array.
            unwritable = array.view()
            unwritable.flags.writeable = False
            return unwritable
        if self.fresh is not None and self._store.memory.find(array) is None:
            return array if array.dtype == wide_dtype(array.dtype) else array.astype(wide_dtype(array.dtype))
        shadow, node = self._store.memory.read(array)
        self.add(node)
        self.arrays.append((array, shadow))
        if self._own_decisions and array.dtype.kind in "biu":
            return np.array(array)
        # Another subclass may give the operators other meanings.
        self.repeatable &= kind in (np.ndarray, np.matrix, np.memmap) or is_own_class(kind)
        return shadow.view(kind) if kind is np.matrix else shadow

    def _number(self, value: Any) -> Any:
        number = self._store.number(value)
        if number is None and self.fresh is None and isinstance(value, np.inexact) and format_of(value.dtype):
            number = self._store.adopt_number(value)
        if number is None:
            if isinstance(value, float | complex):
                self._plain_numbers.append(value)
            return value
        if number.constant_depth:
            self.constant_depth = max(self.constant_depth, number.constant_depth)
        else:
            self.add(number.node)
        self.scalars.append((value, number.shadow))
        return value if self._own_decisions and isinstance(value, np.integer) else number.shadow

    def _object(self, value: Any) -> Any:
        if self.fresh is not None and id(value) not in self._store.twins.entries:
            return value
        twin = self._store.twin(value)
        self.add(twin.node)
        self.objects.append((value, twin))
        self.generators += twin.generators
        self.calls_back |= twin.calls_back or extends_library(type(value))
        self.repeatable &= twin.shadow is not None
        if (
            self._own_decisions
            and is_table(type(value))
            and str(getattr(value, "dtype", "")).lower().startswith("bool")
        ):
            return value
        return twin.shadow

    def _function(self, function: Any) -> Any:
        if isinstance(function, functools.partial):
            return functools.partial(
                self.widen(function.func), *self.widen(function.args), **self.widen(function.keywords)
            )
        if isinstance(function, MethodType) and self._store.knows(function.__self__):
            owner = self.widen(function.__self__)
            return owner and getattr(owner, function.__name__)
        code = getattr(function, "__code__", None) if isinstance(function, FunctionType | MethodType) else None
        if code is not None and is_rewritten(code):
            self.calls_back = True
        elif isinstance(function, type):
            return wide_table_dtype(function) if library_of(function) == "polars" else function
        elif not isinstance(function, np.ufunc):
            module = (getattr(function, "__module__", None) or "").partition(".")[0]
            harmless = module in (*LIBRARIES, "math", "_operator", "statistics") or function in (
                abs,
                len,
                min,
                max,
                sum,
            )
            self.repeatable &= harmless and not isinstance(getattr(function, "__self__", None), generator_types())
        return function

    def _other(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, generator_types()):
            self.generators.append(value)
        elif isinstance(value, Iterator) or hasattr(kind, "read") or hasattr(kind, "write"):
            self.repeatable, self.has_other_data = False, True
        elif is_own_class(kind):
            self.calls_back = True
        elif library_of(kind) in ("pandas", "polars"):
            return wide_table_dtype(value)
        elif library_of(kind) not in (*LIBRARIES, "datetime", "re", "pathlib", "types", "argparse", "zoneinfo"):
            self.repeatable, self.has_other_data = False, True
        return value


def arguments_of(store: Store, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    names = (*callee.parameters, *(f"argument {number}" for number in range(len(callee.parameters), len(args))))
    named = dict(callee.defaults) | dict(zip(names, args, strict=False)) | kwargs
    plain = ((name, _plain(store, value)) for name, value in named.items() if name not in _UNRECORDED)
    # A table's keys may be the names of columns on one side, and computed values on the other.
    plain = ((name, "computed keys" if value is _NOT_PLAIN and name in _KEYS else value) for name, value in plain)
    return tuple((name, value) for name, value in plain if value is not _NOT_PLAIN)


def key_text(key: Any) -> str:
    """A subscript as it is written, with `_` for an array."""
    if isinstance(key, tuple):
        return ", ".join(map(key_text, key))
    if isinstance(key, slice):
        parts = (key.start, key.stop) if key.step is None else (key.start, key.stop, key.step)
        return ":".join("" if part is None else str(part) for part in parts)
    return "..." if key is ... else str(key) if isinstance(key, int | np.integer | str | None) else "_"


def perturbed(number: float) -> float:
    """What `values.perturb` does to an array."""
    if not 1e-300 < abs(number) < 1e308:
        return number
    mantissa, exponent = math.frexp(number)
    kept = 53 - PERTURBED_BITS
    return math.ldexp(round(math.ldexp(mantissa, kept)), exponent - kept)


def _plain(store: Store, value: Any, nested: bool = False) -> Any:
    if type(value) in (bool, int, str, type(None)):
        return value[:200] if isinstance(value, str) else value
    if type(value) in (float, complex) or isinstance(value, np.number | np.bool_):
        number = store.number(value)
        if number is not None and not number.constant_depth:
            return _NOT_PLAIN
        plain = number.shadow if number else value
        return plain.item() if isinstance(plain, np.generic) and format_of(plain.dtype) else _python_number(plain)
    if isinstance(value, slice) or value is ...:
        return key_text(value)
    if isinstance(value, list | tuple | dict) and len(value) <= LONGEST_ARGUMENT and not has_twins(type(value)):
        members = tuple(_plain(store, x, True) for x in (value.items() if isinstance(value, dict) else value))
        return _NOT_PLAIN if any(x is _NOT_PLAIN for x in members) and not nested else _without_holes(members)
    if isinstance(value, np.ufunc | type(np.sum)):
        return value.__name__
    return str(value) if type(value).__module__.startswith(("datetime", "pandas._libs.tslibs")) else _NOT_PLAIN


def _python_number(number: Any) -> Any:
    return number if type(number) in (float, complex) else _NOT_PLAIN


def _without_holes(members: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(None if member is _NOT_PLAIN else member for member in members)


def _wide_dtype(dtype: Any) -> Any:
    if isinstance(dtype, dict):
        return {key: _wide_dtype(member) for key, member in dtype.items()}
    if library_of(dtype if isinstance(dtype, type) else type(dtype)) in ("pandas", "polars"):
        return wide_table_dtype(dtype)
    if not isinstance(dtype, str | type | np.dtype):
        return dtype
    try:
        own = np.dtype(dtype)
    except TypeError:
        return "Float64" if dtype == "Float32" else dtype
    return dtype if wide_dtype(own) == own else wide_dtype(own).type
