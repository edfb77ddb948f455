"""The hooks for calls and for iteration."""

from __future__ import annotations

import functools
import itertools
import operator
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import BuiltinMethodType, CodeType, FunctionType
from typing import Any

import numpy as np

from repro_audit.frameworks.numpy.shadow.callees import Callee, Route, callee_of, operator_callee, receiver_of
from repro_audit.frameworks.numpy.shadow.comparisons import Choice, Libraries, may_compare_floats
from repro_audit.frameworks.numpy.shadow.indexing import get_item
from repro_audit.frameworks.numpy.shadow.memory import format_of, value_of
from repro_audit.frameworks.numpy.shadow.operands import LONGEST_ARGUMENT, Operands
from repro_audit.frameworks.numpy.shadow.ops import Op, call_method, followed, with_variables
from repro_audit.frameworks.numpy.shadow.outgoing_values import ForeignCall, OutgoingValues
from repro_audit.frameworks.numpy.shadow.replay import Unrepeatable
from repro_audit.frameworks.numpy.shadow.rewrite import Pattern
from repro_audit.frameworks.numpy.shadow.store import INERT, Store, has_twins
from repro_audit.protocol.shadow import PICK, PYTHON_CHOICES, Call, Kind
from repro_audit.worker.shadow.original_functions import is_rewritten
from repro_audit.worker.shadow.recorder import MAX_NUMBERS_AT_ONCE
from repro_audit.worker.user_code import is_users

# These give the numbers of a framework's tensor to Python.
_EXPORTS = frozenset({"item", "numpy", "tolist", "float"})
# The methods of Python's own containers that the user's code may call inside a repeated call.
_READING = frozenset({"get", "items", "keys", "values", "index", "count", "copy", "startswith", "endswith", "split"})
_FOLLOWED_METHODS = ("extend", "sort")
_SUM = Callee(Route.PYTHON_OP, "sum", "sum", Kind.COMPUTE, ("self", "start"))
_NOTHING = object()


class Calls:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.outgoing = OutgoingValues(store)
        self._libraries = Libraries(store)
        # By the id of the frame that makes it: what to do with the result of a call that has started.
        self._pending: dict[int, Callable[[Any], object]] = {}
        self.add: Callable[[Any, Any], Any] = operator.add

    def is_following(self) -> bool:
        thread = self.store.thread
        return self.store.recorder.active and thread.replaying is None and not thread.paused

    def before(self, function: Any, /, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        """The call, ready to be made."""
        if self._pending:
            self._pending.pop(id(sys._getframe(1)), None)
        is_container_method = type(function) is BuiltinMethodType and type(function.__self__) in (list, dict, set)
        if is_container_method and function.__name__ not in _FOLLOWED_METHODS and self.store.thread.replaying is None:
            return partial(function, *args, **kwargs)
        call, finish = self._prepare(function, args, kwargs)
        if finish:
            self._pending[id(sys._getframe(1))] = finish
        return call

    def after(self, result: Any) -> Any:
        if self._pending and (finish := self._pending.pop(id(sys._getframe(1)), None)):
            finish(result)
        return result

    def each(self, pattern: Pattern, values: Any) -> Any:
        """What to iterate over in place of `values`, so that its items have shadows."""
        store = self.store
        if type(values) not in INERT and store.knows(values) and store.recorder.active:
            if isinstance(values, np.flatiter) and not values.index:
                values = values.base.ravel() if values.base.flags.c_contiguous else get_item(store, values, slice(None))
            if isinstance(values, np.ndarray):
                if values.ndim and (format_of(values.dtype) or id(values) in store.twins.entries):
                    values = map(partial(get_item, store, values), range(len(values)))
            elif isinstance(values, Iterable) and not isinstance(values, str | bytes) and self.is_following():
                values = followed(store, Op(store, operator_callee("iter"), _generator_over, (values,), {}).run())
        return values if pattern is None else map(partial(self.unpacked, pattern), values)

    def unpacked(self, pattern: Pattern, values: Any) -> Any:
        if pattern is None:
            return values
        if type(values) not in (tuple, list):
            if not (self.store.knows(values) and isinstance(values, np.ndarray)):
                return self.each(None, values)
            values = list(self.each(None, values))
        if any(pattern) and len(values) == len(pattern):
            return tuple(map(self.unpacked, pattern, values))
        return values

    def foreign_operator(self, callee: Callee, function: Callable[..., Any], left: Any, right: Any) -> Any:
        """One operand is another library's array."""
        if self.store.thread.replaying is not None:
            raise Unrepeatable
        operands = self.outgoing.lend((left, right)) if self.is_following() else None
        result = function(left, right)
        if operands:
            ForeignCall(self.store, callee, None, operands, Kind.LOST).finish(result)
        return result

    def returned_to_library(self, code: CodeType, value: Any, is_result: bool) -> None:
        thread = self.store.thread
        if thread.running is None:
            if self.outgoing.lend(value, is_result) and isinstance(value, float | np.floating):
                self._libraries.given([value])
            return
        # The first call of each function shows a fault in it. Later ones would only show its effects.
        thread.paused = code in thread.running.returned
        thread.running.returned.add(code)
        for member in () if thread.paused else self.outgoing.members(value, LONGEST_ARGUMENT):
            operands = Operands(self.store)
            operands.widen(member)
            thread.running.nodes |= operands.nodes
            thread.running.has_values |= operands.has_values

    def _prepare(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Callable[[], Any], Callable[[Any], object] | None]:
        store = self.store
        while type(function) is partial and not any(type(x).__name__ == "_PlaceholderType" for x in function.args):
            function, args, kwargs = function.func, function.args + args, function.keywords | kwargs
        plain = partial(function, *args, **kwargs)
        receiver = receiver_of(function)
        callee = callee_of(function, receiver)
        route, replaying = callee.route, store.thread.replaying is not None
        if route is Route.PASS or not store.recorder.active:
            if replaying and not _is_harmless(function, receiver, callee):
                raise Unrepeatable
            return plain, None
        if callee.name == "pipe" and args and _is_users_function(args[0]) and not replaying:
            return partial(function, partial(self._piped, receiver, args[0]), *args[1:], **kwargs), None
        if route is Route.DRAW and not replaying and not callee.op.startswith("numpy"):
            return self._python_draw(callee, plain, function, args, kwargs), None
        if route is Route.OP or (route is Route.DRAW and not replaying):
            return self._op(callee, function, receiver, args, kwargs).run, None
        if route is Route.PYTHON_OP and self._computes(args):
            return self._op(callee, function, None, args, kwargs).run, None
        if route is Route.ITERATE:
            if replaying and callee.name in _FOLLOWED_METHODS:
                raise Unrepeatable
            # `max(a, b)` compares its arguments, and `repeat(x)` repeats one, without a look inside.
            iterates = callee.name not in ("repeat", "partial") and (
                callee.name not in ("min", "max") or len(args) == 1
            )
            sequences = 2 if callee.name == "reduce" else len(args) * iterates
            choice = self._choice(callee, args or (receiver,), kwargs.get("key"))
            kwargs = kwargs | {"key": choice.key} if choice else kwargs
            call = partial(function, *map(self._iterated, args[:sequences]), *args[sequences:], **kwargs)
            return call, choice.finish if choice else None
        if route is Route.SUM:
            return partial(self._sum, *args, **kwargs), None
        if route is Route.MEMBER and args and store.knows(args[0]) and not isinstance(args[0], np.ndarray):
            member = operator_callee(callee.name)._replace(parameters=("self", "name", "value"))
            return Op(store, member, function, args, kwargs, in_place=callee.name == "setattr").run, None
        if replaying and route is not Route.PYTHON_OP and callee.name not in ("getattr", "str", "copy"):
            raise Unrepeatable
        if not self.is_following() or route is Route.MEMBER:
            return plain, None
        return plain, self._watch(callee, function, receiver, args, kwargs)

    def _choice(self, callee: Callee, values: tuple[Any, ...], key: Any) -> Choice | None:
        followed = callee.name in PYTHON_CHOICES and self.store.thread.running is None and self.is_following()
        return Choice(self.store, callee.name, key) if followed and may_compare_floats(values, key) else None

    def _op(self, callee: Callee, function: Any, receiver: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Op:
        if receiver is not None:
            function, args = partial(call_method, callee.name), (receiver, *args)
        if callee.name in ("query", "eval") and callee.op.startswith("pandas"):
            kwargs = with_variables(kwargs, args)
        return Op(self.store, callee, function, args, kwargs)

    def _piped(self, original: Any, function: Callable[..., Any], table: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`pipe` only calls the user's function, which the hooks follow. It may pass a copy of the table."""
        self.outgoing.copied(original, table)
        return function(table, *args, **kwargs)

    def _python_draw(
        self, callee: Callee, plain: Callable[[], Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Callable[[], Any]:
        """Picking from a list gives the list's own objects, which keep their shadows."""
        if any(isinstance(value, list | tuple | range) for value in args):
            return partial(self._pick, callee, plain, receiver_of(function), args[0])
        return self._op(callee, function, receiver_of(function), args, kwargs).run

    def _pick(self, callee: Callee, plain: Callable[[], Any], generator: Any, population: Any) -> Any:
        """Leaves the nodes that `shadow/random_choices.py` reads."""
        result, recorder = plain(), self.store.recorder
        if recorder.recording and type(generator) is random.Random:
            picked = population if callee.name == "shuffle" else result if type(result) is list else [result]
            numbers = [x for x in picked[:LONGEST_ARGUMENT] if type(x) in (int, float) and abs(x) < 1e300]
            state = np.array(hash(generator.getstate()[1]) % 2**32)
            call = Call(callee.op, Kind.DRAW, self.store.here(), ((PICK, True),))
            draw = recorder.add(call, value_of(state))
            recorder.add(Call(callee.op, Kind.DETAIL, call.place), np.array(numbers, np.float64), [draw])
        return result

    def _watch(
        self, callee: Callee, function: Any, receiver: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Callable[[Any], object] | None:
        """For a call that runs only once. Returns what its result needs."""
        store, route = self.store, callee.route
        if route is Route.WRITE:
            self.outgoing.written(callee, (receiver, *args), kwargs)
            return None
        if route is Route.COPY:
            return partial(self.outgoing.copied, args[0]) if args else None
        if route is Route.READ:
            return ForeignCall(store, callee, None, None, Kind.INPUT).finish
        tensor = args[0] if route is Route.PYTHON_OP and args else receiver
        if callee.name in _EXPORTS and hasattr(type(tensor), "__array__") and id(tensor) not in store.twins.entries:
            exported = ForeignCall(store, callee, tensor, None, Kind.COPY)
            return lambda result: None if type(result) is type(tensor) else exported.finish(result)
        if route is Route.PYTHON_OP:
            return None
        arguments = [*args, *kwargs.values()]
        operands = None if route is Route.COMPARE else self.outgoing.lend((receiver, *arguments))
        # A heap's other members were given to it one by one.
        given = arguments[1:] if callee.name.startswith(("heappush", "heappop", "heapreplace")) else arguments
        members = list(self.outgoing.members(given, MAX_NUMBERS_AT_ONCE)) if operands or route is Route.COMPARE else []
        self._libraries.called(callee, function, receiver, arguments, members)
        if route is Route.COMPARE:
            return None
        # A pool or a compiler runs the user's function out of the hooks' sight.
        handed = (*args, getattr(function, "py_func", None))
        if operands or any(map(_is_users_function, handed)):
            return ForeignCall(store, callee, receiver, operands, Kind.LOST).finish
        return self._libraries.note_watcher if isinstance(function, type) else None

    def _computes(self, args: tuple[Any, ...]) -> bool:
        for value in args:
            if self.store.knows(value):
                return True
            if isinstance(value, list | tuple) and value and isinstance(value[0], float | np.generic):
                return len(value) > LONGEST_ARGUMENT or any(map(self.store.knows, value))
        return any(isinstance(value, Iterator) for value in args)

    def _iterated(self, value: Any) -> Any:
        """An argument of `zip`, `map` and their like."""
        if isinstance(value, np.ndarray) and value.ndim == 1 and format_of(value.dtype):
            return _Items(partial(get_item, self.store, value), len(value))
        if callable(value) and callee_of(value, receiver_of(value)).route in (Route.OP, Route.PYTHON_OP):
            return lambda *args: self.after(self.before(value, *args)())
        is_column = has_twins(type(value)) and type(value).__name__ == "Series"
        return list(self.each(None, value)) if is_column else value

    def _sum(self, values: Any, /, start: Any = 0) -> Any:
        """Python adds floats with a compensated sum, and anything else one by one."""
        items = iter(self.each(None, values))
        first = next(items, _NOTHING)
        if first is _NOTHING:
            return sum((), start)
        items = itertools.chain([first], items)
        if isinstance(first, float | np.generic):
            numbers = list(items)
            computes = self._computes((numbers, start))
            return Op(self.store, _SUM, sum, (numbers, start), {}).run() if computes else sum(numbers, start)
        return functools.reduce(self.add, items, start) if self.store.knows(first) else sum(items, start)


class _Items:
    """The elements of an array, each with its shadow, for a function that iterates over them or reverses them."""

    def __init__(self, item: Callable[[int], Any], length: int) -> None:
        self._item = item
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        if index >= self._length:
            raise IndexError(index)
        return self._item(index)


def _is_users_function(value: Any) -> bool:
    return type(value) is FunctionType and is_users(value.__code__.co_filename)


def _generator_over(values: Iterable[Any]) -> Iterator[Any]:
    return (value for value in values)


def _is_harmless(function: Any, receiver: Any, callee: Callee) -> bool:
    """Whether a call that the hooks pass on changes nothing, or is guarded by hooks of its own."""
    code = getattr(function, "__code__", None)
    if isinstance(code, CodeType):
        return is_rewritten(code)
    if receiver is not None:
        return isinstance(receiver, str) or callee.name in _READING or (receiver is function and not callee.op)
    return isinstance(function, type) or function in (len, isinstance, callable, hasattr, np.shape, np.ndim, np.size)
