"""Numba's generators. Compiled code has its own copies of NumPy's and Python's, which only compiled code can seed.

A draw in compiled code cannot be intercepted. So draws are found in the bytecode of the jitted functions, and a held
generator is seeded anew before each call that Python makes to one of them.
"""

import dis
import functools
import os
import random
import sys
from collections.abc import Iterator
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from repro_audit.protocol.outside import Read
from repro_audit.worker.outside.call_site import Callers, Place, Process, locate
from repro_audit.worker.outside.hooks import Function, wrap
from repro_audit.worker.outside.log import Log, Reader, Site
from repro_audit.worker.user_code import is_users, shown

_NAME = "Numba's own generator"


class _Use(NamedTuple):
    """A line of a jitted function that names a function of a global generator."""

    filename: str
    line: int
    # "random" or "np.random". Numba keeps a state for each.
    module: str
    seeds: bool


def watch_numba(log: Log) -> None:
    log.after_import("numba", lambda: _Watcher(log, sys.modules["numba"]).start())


class _Watcher:
    def __init__(self, log: Log, numba: Any) -> None:
        self._log = log
        self._numba = numba
        # The modules whose generator the workload's compiled code has seeded. They are left as they are from then on.
        self._seeded: set[str] = set()

    def start(self) -> None:
        watch, dispatcher = self._log.watch, self._numba.core.dispatcher.Dispatcher
        if _NAME in watch.held or (_NAME in watch.seeded and not Process.is_child):
            for module in ("random", "np.random"):
                self._reseed(module, watch.variants.get(_NAME, 0))
        os.register_at_fork(after_in_child=self._seeded.clear)
        wrap(dispatcher, "compile", self._compile)
        if _NAME in watch.held:
            wrap(dispatcher, "__call__", self._call)

    def _compile(self, original: Function, dispatcher: Any, /, *args: Any, **named: Any) -> Any:
        # Numba writes one distribution in terms of another, and compiles that as it would any function.
        if not str(dispatcher.py_func.__module__).startswith("numba."):
            self._draws(dispatcher.py_func)
        return original(dispatcher, *args, **named)

    def _call(self, original: Function, dispatcher: Any, /, *args: Any, **named: Any) -> Any:
        seeds: dict[str, int] = {}
        for module, site in self._draws(dispatcher.py_func):
            seeds[module] = seeds.get(module, 0) ^ site.seed()
        for module, seed in seeds.items():
            self._reseed(module, seed)
        return original(dispatcher, *args, **named)

    def _draws(self, function: FunctionType) -> list[tuple[str, Site]]:
        """Log the lines that a call of this function would draw at, while their generator is not seeded."""
        uses = _uses(function)
        caller = locate(Callers.ANY) if uses else None
        draws = [use for use in uses if not use.seeds and use.module not in self._seeded]
        self._seeded.update(use.module for use in uses if use.seeds)
        return [(use.module, self._site(use, caller)) for use in draws] if caller else []

    def _site(self, use: _Use, caller: Place) -> Site:
        own = is_users(use.filename)

        def describe(read: Read, place: Place) -> Read:
            return replace(read, generator=_NAME, called_at=caller.source if own else "")

        what = f"{_NAME}, which {use.module}.seed() in ordinary Python does not reach"
        advice = f"Call {use.module}.seed(0) inside a jitted function, once, before this one runs."
        place = Place(f"{shown(use.filename)}:{use.line}", "", "", False) if own else caller
        return self._log.site_at(Reader("entropy", what, advice, describe=describe), place)

    def _reseed(self, module: str, seed: int) -> None:
        native = self._numba._helperlib
        native.rnd_seed(native.rnd_get_py_state_ptr() if module == "random" else native.rnd_get_np_state_ptr(), seed)


@functools.cache
def _uses(function: FunctionType) -> list[_Use]:
    """Those of this function, and of the jitted functions that it calls."""
    uses, functions = [], [function]
    for each in functions:
        for line, value in _named(each):
            owner = getattr(value, "__self__", None)
            if isinstance(owner, random.Random) or type(owner).__name__ == "RandomState" or _is_seed(value):
                module = "random" if isinstance(owner, random.Random) else "np.random"
                uses.append(_Use(each.__code__.co_filename, line, module, _is_seed(value)))
            elif isinstance(callee := getattr(value, "py_func", None), FunctionType) and callee not in functions:
                functions.append(callee)
    return uses


def _is_seed(value: Any) -> bool:
    return callable(value) and getattr(value, "__name__", "") == "seed" and not hasattr(value, "py_func")


def _named(function: FunctionType) -> Iterator[tuple[int, Any]]:
    """The globals and the attributes of modules that a function names, each with its line."""
    value: Any = None
    for instruction in dis.get_instructions(function):
        if instruction.opname == "LOAD_GLOBAL":
            value = function.__globals__.get(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType):
            value = getattr(value, instruction.argval, None)
        else:
            value = None
        if value is not None:
            line = instruction.positions.lineno if instruction.positions else None
            yield line or function.__code__.co_firstlineno, value
