"""Has the threads, pool tasks and child processes that a block starts compute exactly too."""

import concurrent.futures
import functools
import multiprocessing.process
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch.utils._python_dispatch import _pop_mode, _push_mode

from repro_audit.frameworks.torch.exact.mode import ExactMode, active_mode
from repro_audit.worker.exact import exact

# Given torch's or Python's own method, the event that is set at the end of the block, and the method's arguments.
Starter = Callable[..., Any]


def install(undo: ExitStack) -> None:
    for owner, name, starter in (
        (threading.Thread, "start", _start_thread),
        (concurrent.futures.ThreadPoolExecutor, "submit", _submit),
        (multiprocessing.process.BaseProcess, "start", _start_process),
    ):
        own = getattr(owner, name)
        setattr(owner, name, _within_a_block(starter, own))
        undo.callback(setattr, owner, name, own)


def _within_a_block(starter: Starter, own: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(own)
    def method(*args: Any, **kwargs: Any) -> Any:
        mode = active_mode()
        return starter(own, mode.ended, *args, **kwargs) if mode else own(*args, **kwargs)

    return method


def _start_thread(own: Callable[..., None], ended: threading.Event, thread: Any) -> None:
    thread.run = functools.partial(_run_until, ended, thread.run)
    own(thread)


def _submit(own: Callable[..., Any], ended: threading.Event, pool: Any, task: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The pool's threads may be older than the block."""
    return own(pool, functools.partial(_run_until, ended, task), *args, **kwargs)


def _run_until(ended: threading.Event, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if active_mode():
        return function(*args, **kwargs)
    # `with` would also save and restore flags that all threads share, and this thread may outlive the block.
    _push_mode(ExactMode(ended=ended))
    try:
        return function(*args, **kwargs)
    finally:
        _pop_mode()


def _start_process(own: Callable[..., None], ended: threading.Event, process: Any) -> None:
    process.run = functools.partial(_run_process, process)
    try:
        own(process)
    finally:
        del process.run


def _run_process(process: Any) -> None:
    with exact():
        type(process).run(process)
