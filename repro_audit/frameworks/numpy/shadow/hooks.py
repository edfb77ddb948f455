"""What rewritten code calls. Each hook returns quickly if no operand has a shadow."""

from __future__ import annotations

import itertools
import operator
import sys
import typing
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from repro_audit.frameworks.numpy.shadow import rewrite, scalars
from repro_audit.frameworks.numpy.shadow.callees import is_own_class, operator_callee
from repro_audit.frameworks.numpy.shadow.calls import Calls
from repro_audit.frameworks.numpy.shadow.indexing import get_item, set_item
from repro_audit.frameworks.numpy.shadow.ops import Op
from repro_audit.frameworks.numpy.shadow.replay import Unrepeatable, check_writable, inner_operands
from repro_audit.frameworks.numpy.shadow.store import INERT
from repro_audit.worker.shadow.original_functions import defined
from repro_audit.worker.shadow.source_locations import line_of
from repro_audit.worker.user_code import is_users

_OPERATORS = (*rewrite.BINARY.values(), *rewrite.IN_PLACE.values(), *rewrite.COMPARISONS.values())
_WHOLE_ARRAY = frozenset({"T", "mT", "real", "imag"})
_RUNS_THE_TARGET = "repro_audit.worker.targets.function"
_NO_TENSORS = INERT | {float, np.float64, np.float32}
_KEPT_MEMBERS = 256
_GETATTR = operator_callee("getattr")._replace(parameters=("self", "name"))
_SETATTR = operator_callee("setattr")._replace(parameters=("self", "name", "value"))


class Hooks(SimpleNamespace):
    """Its attributes are the hooks that `rewrite.py` names."""

    def __reduce__(self) -> Any:
        """In another process, a function that was pickled by value runs with no shadows, and needs no repro-audit."""
        plain: dict[str, Any] = {name: getattr(operator, name) for name in (*_OPERATORS, *rewrite.UNARY.values())}
        identities = ("after", "source", "target", "updated", "shown", "returned", "defined", "kept", "kept_all")
        plain |= dict.fromkeys(identities, partial(typing.cast, None))
        plain |= {"before": partial, "each": typing.cast, "unpacked": typing.cast, "has_effects": int}
        return SimpleNamespace, (), plain


def hooks_for(calls: Calls) -> Hooks:
    store, outgoing = calls.store, calls.outgoing
    thread, knows = store.thread, store.knows

    def binary(name: str, base: str) -> Callable[[Any, Any], Any]:
        function, callee, in_place = getattr(operator, name), operator_callee(base), name != base
        is_arithmetic = base in ("add", "sub", "mul", "truediv")
        op = callee.op if "." in callee.op else f"numpy.{callee.op}"

        def hook(left: Any, right: Any) -> Any:
            if type(left) is int is type(right):
                return function(left, right)
            if is_arithmetic and (result := scalars.arithmetic(store, op, function, left, right)) is not None:
                return result
            if in_place and thread.replaying is not None:
                check_writable(store, left)
            if name == "mod" and isinstance(left, str):
                return left % shown(right)
            if not (knows(left) or knows(right)):
                return function(left, right)
            for operand in (left, right):
                if not (type(operand) in INERT or isinstance(operand, float | complex) or knows(operand)):
                    if not is_own_class(type(operand)) and hasattr(type(operand), "__array__"):
                        return calls.foreign_operator(callee, function, left, right)
                    if is_own_class(type(operand)):
                        return function(left, right)
            changes = in_place and hasattr(type(left), f"__{name}__")
            return Op(store, callee, function, (left, right), {}, changes).run()

        return hook

    def unary(name: str) -> Callable[[Any], Any]:
        function, callee = getattr(operator, name), operator_callee(name)
        return lambda value: Op(store, callee, function, (value,), {}).run() if knows(value) else function(value)

    class Member:
        """Stands in front of an object while the program takes or stores one attribute or item."""

        __slots__ = ("owner",)

        def __getattribute__(self, name: str) -> Any:
            owner = owner_of(self)
            if isinstance(owner, np.ndarray | np.generic | float) and name not in _WHOLE_ARRAY:
                return getattr(owner, name)
            if name.startswith("__") or name in ("shape", "dtype", "dtypes", "ndim", "size", "empty", "plot"):
                return getattr(owner, name)
            return Op(store, _GETATTR, getattr, (owner, name), {}).run()

        def __setattr__(self, name: str, value: Any) -> None:
            Op(store, _SETATTR, setattr, (owner_of(self), name, value), {}, in_place=True).run()

        def __delattr__(self, name: str) -> None:
            Op(store, operator_callee("delattr"), delattr, (owner_of(self), name), {}, in_place=True).run()

        def __getitem__(self, key: Any) -> Any:
            return get_item(store, owner_of(self), key)

        def __setitem__(self, key: Any, value: Any) -> None:
            set_item(store, owner_of(self), key, value)

        def __delitem__(self, key: Any) -> None:
            Op(store, operator_callee("delitem"), operator.delitem, (owner_of(self), key), {}, in_place=True).run()

    class Updated:
        """The same for `owner[key] += value`, whatever the owner, since its member may have a shadow."""

        __slots__ = ("owner",)

        def __getattribute__(self, name: str) -> Any:
            return Operand(getattr(source(object.__getattribute__(self, "owner")), name))

        def __setattr__(self, name: str, value: Any) -> None:
            setattr(target(object.__getattribute__(self, "owner")), name, value)

        def __getitem__(self, key: Any) -> Any:
            return Operand(source(object.__getattribute__(self, "owner"))[key])

        def __setitem__(self, key: Any, value: Any) -> None:
            target(object.__getattribute__(self, "owner"))[key] = value

    class Operand:
        def __init__(self, value: Any) -> None:
            self.value = value

    def owner_of(member: Member) -> Any:
        return object.__getattribute__(member, "owner")

    def standing_for(kind: type, owner: Any) -> Any:
        proxy: Any = object.__new__(kind)
        object.__setattr__(proxy, "owner", owner)
        return proxy

    def source(owner: Any) -> Any:
        kind = type(owner)
        return standing_for(Member, owner) if kind is np.ndarray or (kind not in INERT and knows(owner)) else owner

    def target(owner: Any) -> Any:
        if thread.replaying is not None:
            check_writable(store, owner)
        return source(owner)

    def updated(owner: Any) -> Any:
        return standing_for(Updated, owner)

    def shown(value: Any) -> Any:
        if calls.is_following():
            outgoing.shown(value)
        return value

    def returned(value: Any) -> Any:
        """A library that called the user's function, as a data loader or an optimiser does, gets this value."""
        frame = sys._getframe(1)
        if type(value) in (int, str, bool) or (frame.f_back and is_users(frame.f_back.f_code.co_filename)):
            return value
        if thread.replaying is not None:
            is_number = isinstance(value, np.ndarray | np.generic | float | list | tuple)
            return inner_operands(store).widen(value) if is_number else value
        if calls.is_following():
            is_result = frame.f_back is not None and frame.f_back.f_globals.get("__name__") == _RUNS_THE_TARGET
            calls.returned_to_library(frame.f_code, value, is_result)
        return value

    def kept(value: Any) -> Any:
        """The program stores this value, which may be a tensor that it has under another name too."""
        if type(value) not in _NO_TENSORS and store.recorder.recording and thread.replaying is None:
            store.recorder.aliases.kept(value, line_of(sys._getframe(1)))
        return value

    def kept_all(nest: Any) -> Any:
        """The same for the members of a container that has just been made."""
        if store.recorder.recording and thread.replaying is None:
            source = line_of(sys._getframe(1))
            for member in _tensors_among(nest, depth=2):
                store.recorder.aliases.kept(member, source)
        return nest

    def has_effects() -> None:
        if thread.replaying is not None:
            raise Unrepeatable

    hooks = Hooks(before=calls.before, after=calls.after, each=calls.each, unpacked=calls.unpacked, defined=defined)
    vars(hooks).update(source=source, target=target, updated=updated, shown=shown)
    vars(hooks).update(returned=returned, has_effects=has_effects, kept=kept, kept_all=kept_all)
    for node, name in (*rewrite.BINARY.items(), *rewrite.COMPARISONS.items()):
        setattr(hooks, name, binary(name, name))
        if in_place := rewrite.IN_PLACE.get(node):
            setattr(hooks, in_place, hook := binary(in_place, name))
            setattr(Operand, f"__{in_place}__", lambda self, other, hook=hook: hook(self.value, other))
    vars(hooks).update({name: unary(name) for name in rewrite.UNARY.values()})
    calls.add = hooks.add
    return hooks


def _tensors_among(nest: Any, depth: int) -> Iterator[Any]:
    if isinstance(nest, dict | list | tuple):
        members = dict.values(nest) if isinstance(nest, dict) else nest
        for member in itertools.islice(members, _KEPT_MEMBERS if depth else 0):
            yield from () if type(member) in (int, float, str) else _tensors_among(member, depth - 1)
    elif type(nest) not in _NO_TENSORS:
        yield nest
