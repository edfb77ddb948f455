"""Logs the random ids that a run draws. A printed UUID is a run's id only if it is one of these, and else a result."""

import functools
import itertools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from repro_audit.protocol.job import DRAWN_IDS, MARKER

# For each function and process. A run that draws more is making data.
MAX_LOGGED = 1000
_FUNCTIONS = {"uuid": ("uuid1", "uuid4", "uuid6", "uuid7", "uuid8"), "secrets": ("token_hex", "token_urlsafe")}


def log_drawn_ids(after_import: Callable[[str, Callable[[], None]], None]) -> None:
    for module in (*_FUNCTIONS, "tempfile"):
        after_import(module, functools.partial(log_ids_of, module))


def log_ids_of(module: str) -> None:
    owner, names = sys.modules[module], _FUNCTIONS.get(module, ("__next__",))
    owner = getattr(owner, "_RandomNameSequence", owner)
    for name in names:
        # The project may have a secrets.py of its own.
        if hasattr(owner, name):
            setattr(owner, name, _logging(getattr(owner, name)))


def _logging(draw: Callable[..., Any]) -> Callable[..., Any]:
    calls = itertools.count()

    @functools.wraps(draw)
    def draw_and_log(*args: Any, **kwargs: Any) -> Any:
        drawn = draw(*args, **kwargs)
        if next(calls) < MAX_LOGGED:
            with suppress(OSError, KeyError):
                path = os.path.join(os.environ[MARKER], DRAWN_IDS)
                descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
                os.write(descriptor, f"{drawn}\n".encode())
                os.close(descriptor)
        return drawn

    return draw_and_log
