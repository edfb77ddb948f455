"""Runs one op twice: as the program asked, and on the shadows of its operands."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from types import GeneratorType
from typing import Any

import numpy as np

from repro_audit.frameworks.numpy.shadow import decisions
from repro_audit.frameworks.numpy.shadow.callees import Callee, Route, operator_callee
from repro_audit.frameworks.numpy.shadow.data_frames import is_table
from repro_audit.frameworks.numpy.shadow.object_shadows import Twin
from repro_audit.frameworks.numpy.shadow.operands import Materialised, Operands, arguments_of
from repro_audit.frameworks.numpy.shadow.replay import MUTATORS, NO_SHADOW, Randomness, inner_op, repeat
from repro_audit.frameworks.numpy.shadow.results import Results
from repro_audit.frameworks.numpy.shadow.store import Store, has_twins
from repro_audit.protocol.shadow import UNRECORDED, Call, Kind
from repro_audit.worker.user_code import is_users

_ONE_SHOT = (GeneratorType, map, zip, filter)
_ALLOCATORS = ("empty", "empty_like", "ndarray")
# Methods that change their object, though they return something else.
_CHANGING = ("fit", "partial_fit", "pop", "set", "drop_in_place", "insert", "replace_column", "step", "integrate")
_END = object()


class Op:
    """`args` starts with the object of a method. `in_place` says that the op writes to `args[0]`."""

    def __init__(
        self,
        store: Store,
        callee: Callee,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        in_place: bool = False,
    ) -> None:
        self._store = store
        self._callee = callee
        self._function = function
        self._args = args
        self._kwargs = kwargs
        self._in_place = in_place or (callee.name in MUTATORS and any(isinstance(x, np.ndarray) for x in args[:2]))

    def run(self) -> Any:
        store, callee, thread = self._store, self._callee, self._store.thread
        if thread.replaying is not None:
            return inner_op(store, callee, self._function, self._args, self._kwargs)
        if thread.paused or not store.recorder.active:
            result = self._function(*self._args, **self._kwargs)
            if self._changes_object(result):
                store.lose(self._args[0])
            return result
        args = self._with_lists_for_generators()
        operands = self._operands = Operands(store)
        try:
            self._wide = _quietly(operands.of_call, callee, self._args, self._kwargs)
        except Exception:  # the program's objects may be of any kind, and it has to run all the same
            operands.repeatable, operands.has_values, self._wide = False, True, ([], {})
        is_numpy = not (
            operands.objects or operands.calls_back or callee.op.startswith(("scipy", "sklearn", "pandas", "polars"))
        )
        self._is_simple = is_numpy and not operands.generators
        draws = (not self._is_simple and callee.kind is not Kind.MOVE) or callee.name == "next"
        self._copies_draw = callee.route is Route.DRAW and not operands.has_values
        self._randomness = Randomness(operands.generators) if draws and not self._copies_draw else None

        outer, thread.running = thread.running, operands
        try:
            with self._randomness.recorded() if self._randomness else nullcontext():
                result = self._function(*args, **self._kwargs)
        finally:
            thread.running, thread.paused = outer, False
        try:
            _quietly(self._shadow, result)
        except Exception:
            self._lose(result)
        is_followed = isinstance(result, _ONE_SHOT) and id(result) in store.twins.entries
        return followed(store, result) if is_followed and callee.name != "iter" else result

    def _with_lists_for_generators(self) -> tuple[Any, ...]:
        """The arguments for the program's own call."""
        if self._callee.name in ("next", "iter") or not any(isinstance(x, _ONE_SHOT) for x in self._args):
            return self._args
        # With a count, the generator may be endless.
        if self._callee.name == "fromiter" and len(self._args) + len(self._kwargs) > 2:
            return self._args
        self._args = tuple(Materialised(x) if isinstance(x, _ONE_SHOT) else x for x in self._args)
        return tuple((item for item in x) if type(x) is Materialised else x for x in self._args)

    def _shadow(self, result: Any) -> None:
        store, callee, operands = self._store, self._callee, self._operands
        if callee.name in _ALLOCATORS and isinstance(result, np.ndarray) and result.base is None:
            if result.dtype.kind in "biufc":
                store.memory.write(result, 0, UNRECORDED)
            return
        written = self._written()
        kind = callee.kind
        if self._copies_draw:
            shadow = NO_SHADOW
        elif not operands.has_values and operands.has_other_data:
            shadow, kind = NO_SHADOW, Kind.INPUT
        else:
            shadow, kind = self._repeated(result)
        if kind is Kind.DRAW and shadow is NO_SHADOW and not self._copies_draw:
            kind = Kind.LOST
        if self._randomness and kind is not Kind.DRAW:
            for state in self._randomness.used():
                operands.add_seed(state)
        recording = store.recorder.recording
        arguments = arguments_of(store, callee, self._args, self._kwargs) if recording else ()
        results = Results(store, Call(self._op_name(), kind, store.here(), arguments), callee.name, operands)
        results.margin = functools.partial(self._margin, dict(arguments).get("axis"))
        for array, wide in written:
            results.written(array, NO_SHADOW if shadow is NO_SHADOW else wide)
        if operands.objects and self._changes_object(result):
            self._update(results, self._args[0], shadow is not NO_SHADOW)
        if not (self._args and result is self._args[0]):
            results.bind(result, shadow)

    def _lose(self, result: Any) -> None:
        store = self._store
        if self._changes_object(result):
            store.lose(self._args[0])
        call = Call(self._op_name(), Kind.LOST, store.here())
        if has_twins(type(result)):
            store.twins.put(result, Twin(None, store.recorder.add(call, None, self._operands.nodes)))
        with suppress(Exception):
            Results(store, call, self._callee.name, self._operands).bind(result, NO_SHADOW)

    def _repeated(self, result: Any) -> tuple[Any, Kind]:
        shadow = self._repeat(self._operands, *self._wide)
        if shadow is not NO_SHADOW and _shape_of(shadow) == _shape_of(result):
            return shadow, self._callee.kind
        # A mask that fell another way picks another number of elements. The program's own mask still fits.
        if self._operands.repeatable and not self._operands.calls_back and self._callee.name in ("getitem", "setitem"):
            operands = Operands(self._store, own_decisions=True)
            return self._repeat(operands, *operands.of_call(self._callee, self._args, self._kwargs)), Kind.LOST
        return shadow, self._callee.kind

    def _repeat(self, operands: Operands, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not operands.repeatable:
            return NO_SHADOW
        function, name = self._function, self._callee.name
        decisions.round_thresholds(name, self._args, args, operands)
        if isinstance(function, type) and issubclass(function, np.inexact):
            function = np.complex128 if issubclass(function, np.complexfloating) else np.float64
        quiet = self._is_simple and (isinstance(function, np.ufunc) or "." not in self._callee.op)
        shadow = repeat(self._store, operands, lambda: function(*args, **kwargs), self._randomness, quiet)
        # NumPy gives a function of small integers as float16 or float32.
        if isinstance(function, np.ufunc) and getattr(shadow, "dtype", None) in (np.float16, np.float32):
            return repeat(self._store, operands, lambda: function(*args, **kwargs, dtype=float), None, quiet)
        return shadow

    def _written(self) -> list[tuple[Any, Any]]:
        """The arrays that the program's call has changed, each beside its shadow."""
        arrays = self._operands.arrays
        out = self._kwargs.get("out") if self._kwargs else None
        if "out" in self._callee.parameters[: len(self._args)]:
            out = self._args[self._callee.parameters.index("out")]
        targets = list(out) if isinstance(out, tuple) else [out]
        if self._in_place and arrays and (self._callee.route is Route.DRAW or arrays[0][0] is self._args[0]):
            targets.append(arrays[0][0])
        only_reads = "." not in self._callee.op or isinstance(self._function, np.ufunc)
        return [
            (array, shadow)
            for array, shadow in {id(pair[0]): pair for pair in arrays}.values()
            if any(array is target for target in targets) or not (only_reads or self._is_unchanged(array))
        ]

    def _is_unchanged(self, array: Any) -> bool:
        block = self._store.memory.find(array)
        return block is None or block.is_unchanged(array)

    def _changes_object(self, result: Any) -> bool:
        if not self._args or id(self._args[0]) not in self._store.twins.entries:
            return False
        returns_itself = result is self._args[0] and self._callee.kind is Kind.COMPUTE
        return self._in_place or result is None or returns_itself or self._callee.name.startswith(_CHANGING)

    def _update(self, results: Results, changed: Any, has_shadow: bool) -> None:
        twin = self._store.twins.get(changed)
        if twin is not None:
            results.object(changed, twin.shadow if has_shadow else NO_SHADOW)
            for owner in twin.owners:
                self._update(results, owner, has_shadow)

    def _op_name(self) -> str:
        op = self._callee.op
        if "." in op or self._callee.route is Route.PYTHON_OP:
            return op
        objects = self._operands.objects
        return f"{type(objects[0][0]).__module__.partition('.')[0] if objects else 'numpy'}.{op}"

    def _margin(self, axis: Any, actual: Any, shadow: Any) -> float:
        return decisions.margin(self._callee.name, self._wide[0], axis, actual, shadow)


def _quietly(function: Callable[..., Any], *args: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(*args)


def call_method(name: str, /, receiver: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(receiver, name)(*args, **kwargs)


def followed(store: Store, iterator: Iterator[Any]) -> Iterator[Any]:
    """The items of a library's iterator, whose twin takes each step too."""
    while (item := Op(store, operator_callee("next"), _next, (iterator,), {}).run()) is not _END:
        yield item


def with_variables(kwargs: dict[str, Any], args: tuple[Any, ...]) -> dict[str, Any]:
    """pandas' `query` and `eval` look for the variables in their text in the caller's frame, which would be ours."""
    frame = sys._getframe(1)
    while frame.f_back and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    text = " ".join(x for x in (*args, kwargs.get("expr")) if isinstance(x, str))
    words = re.findall(r"@(\w+)" if is_table(type(args[0])) else r"\w+", text)
    scope = {**frame.f_globals, **frame.f_locals}
    return {"local_dict": {name: value for name, value in scope.items() if name in words}, **kwargs}


def _next(iterator: Iterator[Any]) -> Any:
    return next(iterator, _END)


def _shape_of(value: Any) -> Any:
    return value.shape if isinstance(value, np.ndarray) or is_table(type(value)) else None
