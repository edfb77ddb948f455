"""The workload's own processes. A forked one inherits the settings; a fresh interpreter starts without them."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from repro_audit.worker.sources import is_users

if TYPE_CHECKING:
    from repro_audit.worker.session import Session

# Each has a `get_preparation_data`, whose result is the first thing that a new process unpickles.
_SPAWNERS = ("multiprocessing.spawn", "loky.backend.spawn", "joblib.externals.loky.backend.spawn")


def watch_children(session: Session) -> None:
    if all(key.startswith(("env.", "ascend.")) for key in session.settings):
        return
    for name in _SPAWNERS:
        session.imports.after(name, functools.partial(_pass_settings_on, session, name))
    session.imports.after("subprocess", lambda: _note_interpreters(session))


class _Inheritance:
    """Unpickling this attaches a session to the process."""

    def __init__(self, parent: Session) -> None:
        self._parent = parent

    def __reduce__(self) -> tuple[Any, ...]:
        parent = self._parent
        # Processes that would have drawn different numbers still do.
        seed = {"seed": parent.entropy.draw("spawn") % 2**32} if "seed" in parent.settings else {}
        job = replace(parent.job, settings=parent.settings | seed, tracing=None)
        return _attach, (type(parent), job, parent.rank, parent.scratch, parent.pid)


def _attach(kind: type[Session], *arguments: Any) -> None:
    kind(*arguments).attach()


def _pass_settings_on(session: Session, name: str) -> None:
    module: Any = sys.modules[name]
    prepare = module.get_preparation_data
    module.get_preparation_data = lambda *args, **named: prepare(*args, **named) | {__name__: _Inheritance(session)}


def _note_interpreters(session: Session) -> None:
    popen: Any = sys.modules["subprocess"].Popen
    start = popen.__init__

    @functools.wraps(start)
    def noted(self: Any, *args: Any, **kwargs: Any) -> None:
        start(self, *args, **kwargs)
        caller = sys._getframe(1)
        while caller.f_back and caller.f_globals.get("__name__") == "subprocess":
            caller = caller.f_back
        command = self.args if isinstance(self.args, str | bytes | os.PathLike) else next(iter(self.args), "")
        program = os.path.basename(os.fsdecode(command).strip().partition(" ")[0])
        if program.startswith(("python", "torchrun")) and is_users(caller.f_code.co_filename):
            session.notes.append(f"The workload started {program}, which got only the settings that are variables.")

    popen.__init__ = noted
