"""Finds the user's line, the library's line and the worker's task behind the call that is running."""

import enum
import functools
import numbers
import os
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from repro_audit.worker.user_code import is_plumbing, is_users, shown

# These modules of the standard library read outside state for their caller. Any other reads it for itself.
_GO_BETWEENS = (
    *("os", "glob", "pathlib", "uuid", "secrets", "random", "_pydatetime", "concurrent.futures"),
    *("multiprocessing.context", "multiprocessing.dummy"),
)
_SEED_PARAMETERS = ("random_state", "rng", "seed", "random_seed", "generator")
_MAIN_THREAD = threading.main_thread()


class Role(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()
    GO_BETWEEN = enum.auto()
    HOOK = enum.auto()
    IMPORT = enum.auto()
    # The rest of the standard library, and of repro-audit.
    OTHER = enum.auto()


class Callers(enum.Enum):
    """Whose reads count, as long as the user's code is somewhere behind them."""

    USER = enum.auto()
    # Libraries too, but not the standard library or repro-audit reading for themselves.
    WORKLOAD = enum.auto()
    ANY = enum.auto()


class Place(NamedTuple):
    source: str
    # Empty unless a library is between the user's line and the read.
    inner_source: str
    # The function of the standard library that was called, such as glob.glob, if the read is inside one.
    call: str
    importing: bool


class Process:
    """What this process knows of how it was started."""

    is_child = False
    # The user's line that spawned it.
    started_at = ""


class Task:
    """One call of the user's code by a worker thread or process.

    It is kept as the frame's trace function, which is never called while tracing is off. So it ends with the call, and
    keeps none of the call's variables alive.
    """

    def __init__(self, frame: FrameType) -> None:
        code, scope = frame.f_code, frame.f_locals
        arguments: Iterator[Any] = (scope.get(name) for name in code.co_varnames[: code.co_argcount])
        # Which worker gets a task is chance. Its whole numbers, such as an index, tell it from others in every run.
        self.name = f"{code.co_name}{[int(each) for each in arguments if issubclass(type(each), numbers.Integral)]}"
        self.counts: Counter[object] = Counter()

    def __call__(self, *event: object) -> None:
        return None


def locate(callers: Callers = Callers.WORKLOAD) -> Place | None:
    frame: FrameType | None = sys._getframe(1)
    # Most reads end at this loop, so it is kept as cheap as it can be.
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    inner, call, importing = "", "", False
    while frame:
        role = _role_of(frame)
        if role is Role.USER:
            return Place(line_of(frame), inner, call, importing)
        if callers is Callers.USER and role is not Role.HOOK:
            return None
        if role is Role.LIBRARY:
            inner = inner or f"{_library_path(frame.f_code.co_filename)}:{frame.f_lineno}"
        elif inner or role is Role.HOOK:
            importing = importing or role is Role.IMPORT
        elif role is Role.GO_BETWEEN:
            call = f"{frame.f_globals['__name__'].partition('.')[0]}.{frame.f_code.co_qualname}"
        elif callers is not Callers.ANY:
            return None
        frame = frame.f_back
    started_at = getattr(threading.current_thread(), "_repro_audit_started_at", Process.started_at)
    return Place(started_at, inner, call, importing) if started_at and inner else None


def line_of(frame: FrameType) -> str:
    return f"{shown(frame.f_code.co_filename)}:{frame.f_lineno}"


def in_worker() -> bool:
    return Process.is_child or threading.get_ident() != _MAIN_THREAD.ident


def current_task() -> Task | None:
    """The outermost call of the user's code in this worker. None in the main thread of the main process."""
    if not in_worker():
        return None
    outermost = None
    for frame in frames():
        # Below this, a forked child still has the frames of its parent.
        if frame.f_code.co_qualname == "BaseProcess._bootstrap":
            break
        if _role_of(frame) is Role.USER:
            outermost = frame
    if outermost is None:
        return None
    task = outermost.f_trace
    if not isinstance(task, Task):
        task = outermost.f_trace = Task(outermost)
    return task


def unset_seed_parameter() -> tuple[str, str] | None:
    """The library function or class that the user called without a seed, and the parameter that would take one."""
    found = None
    for frame in frames():
        role, code = _role_of(frame), frame.f_code
        if role is Role.USER:
            break
        if role is Role.LIBRARY:
            scope, parameters = frame.f_locals, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            owner = type(scope["self"]) if "self" in parameters and "self" in scope else None
            attributes: dict[str, Any] = getattr(scope["self"], "__dict__", {}) if owner else {}
            for name in _SEED_PARAMETERS:
                if name in parameters and scope.get(name, 0) is None and not code.co_name.startswith("_"):
                    found = f"{code.co_name}()", name
                elif owner and attributes.get(name, 0) is None:
                    found = owner.__name__, name
    return found


def frames() -> Iterator[FrameType]:
    """The running calls, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _role_of(frame: FrameType) -> Role:
    filename = frame.f_code.co_filename
    return Role.USER if is_users(filename) else _role(filename, frame.f_globals.get("__name__") or "")


@functools.lru_cache(maxsize=1 << 14)
def _role(filename: str, module: str) -> Role:
    if module.startswith("repro_audit.") and {"outside", "outside_state", "random_ids"} & set(module.split(".")):
        return Role.HOOK
    if module.startswith(("importlib._bootstrap", "_frozen_importlib")):
        return Role.IMPORT
    if f"{module}.".startswith(tuple(f"{name}." for name in _GO_BETWEENS)):
        return Role.GO_BETWEEN
    is_standard = module.partition(".")[0] in sys.stdlib_module_names
    return Role.OTHER if is_standard or is_plumbing(filename) else Role.LIBRARY


@functools.cache
def _library_path(filename: str) -> str:
    return filename.rpartition(f"-packages{os.sep}")[2]
