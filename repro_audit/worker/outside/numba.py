"""Numba's generators. Compiled code has its own copies of NumPy's and Python's, which only compiled code can seed."""

import dis
import random
import sys
from collections.abc import Iterator
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

from repro_audit.protocol.outside import Read
from repro_audit.worker.outside.hooks import Function, wrap
from repro_audit.worker.outside.log import Log, Reader
from repro_audit.worker.outside.place import Callers, Place, locate
from repro_audit.worker.sources import is_users, shown

_NAME = "Numba's own generator"


def watch_numba(log: Log) -> None:
    log.after_import("numba", lambda: _watch(log))


def _watch(log: Log) -> None:
    numba: Any = sys.modules["numba"]
    if _NAME in log.watch.held:
        native = numba._helperlib
        for state in (native.rnd_get_np_state_ptr(), native.rnd_get_py_state_ptr()):
            native.rnd_seed(state, 0)

    def compile(original: Function, dispatcher: Any, /, *args: Any, **named: Any) -> Any:
        function = dispatcher.py_func
        if (draw := next(_draws(function), None)) and (caller := locate(Callers.ANY)):
            _note(log, function, *draw, caller)
        return original(dispatcher, *args, **named)

    wrap(numba.core.dispatcher.Dispatcher, "compile", compile)


def _note(log: Log, function: FunctionType, line: int, module: str, caller: Place) -> None:
    filename = function.__code__.co_filename
    own = is_users(filename)

    def describe(read: Read, place: Place) -> Read:
        # A draw in compiled code cannot be intercepted, so all of them are held together, under one id.
        return replace(read, id=_NAME, called_at=caller.source if own else "")

    what = f"{_NAME}, which {module}.seed() in ordinary Python does not reach"
    advice = f"Call {module}.seed(0) inside a jitted function, once, before this one runs."
    place = Place(f"{shown(filename)}:{line}", "", "", False) if own else caller
    log.site_at(Reader("entropy", what, advice, describe=describe), place)


def _draws(function: FunctionType) -> Iterator[tuple[int, str]]:
    """The lines that name a function of a global generator other than `seed`, each with that function's module."""
    value: Any = None
    for instruction in dis.get_instructions(function):
        if instruction.opname == "LOAD_GLOBAL":
            value = function.__globals__.get(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType):
            value = getattr(value, instruction.argval, None)
        else:
            value = None
        owner = getattr(value, "__self__", None)
        is_pythons = isinstance(owner, random.Random)
        if (is_pythons or type(owner).__name__ == "RandomState") and value.__name__ != "seed":
            line = instruction.positions.lineno if instruction.positions else None
            yield line or function.__code__.co_firstlineno, "random" if is_pythons else "np.random"
