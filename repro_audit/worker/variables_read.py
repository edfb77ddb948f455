"""Notices which of a run's environment variables the user's own code reads."""

import os
import sys
from collections.abc import Collection
from typing import Any

from repro_audit.worker.user_code import is_users

# `os.getenv` and `os.environ.get` reach `os.environ[name]` through these modules.
_GO_BETWEENS = ("os", "collections.abc", "_collections_abc")


def watch_variables(names: Collection[str]) -> set[str]:
    """A set that gains each of `names` when the user's code reads it."""
    read: set[str] = set()
    environ: Any = type(os.environ)
    look_up = environ.__getitem__

    def watched(self: Any, name: Any) -> Any:
        if name in names:
            caller = sys._getframe(1)
            while caller.f_back and caller.f_globals.get("__name__") in _GO_BETWEENS:
                caller = caller.f_back
            if is_users(caller.f_code.co_filename):
                read.add(name)
        return look_up(self, name)

    if names:
        environ.__getitem__ = watched
    return read
