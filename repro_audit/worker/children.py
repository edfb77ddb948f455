"""The workload's own processes. A forked one inherits the settings; a fresh interpreter has to be given them."""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
import os
import pickle
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repro_audit.protocol.job import Job, Rank
from repro_audit.registry import FRAMEWORKS
from repro_audit.worker.bytecode import manage_bytecode
from repro_audit.worker.checkout import enter_checkout
from repro_audit.worker.child_output import divert_output, print_whole_lines, report_failures
from repro_audit.worker.outside.call_site import Process
from repro_audit.worker.outside.files import watch_files
from repro_audit.worker.random_ids import log_ids_of
from repro_audit.worker.user_code import ALIAS, is_users, users_line

if TYPE_CHECKING:
    from repro_audit.worker.session_interface import Host

# Each has a `get_preparation_data`, whose result is the first thing that a new process unpickles.
_SPAWNERS = ("multiprocessing.spawn", "loky.backend.spawn", "joblib.externals.loky.backend.spawn")
_FORK_SERVER = "from multiprocessing.forkserver import main"

# In a child process, the job that it has been set up for.
_inherited: Job | None = None


def watch_children(session: Host) -> None:
    for name in _SPAWNERS:
        session.imports.after(name, functools.partial(_set_up_spawned, session, name))
    session.imports.after("multiprocessing.util", lambda: _set_up_fork_server(session))
    session.imports.after("multiprocessing.process", report_failures)
    os.register_at_fork(after_in_child=functools.partial(divert_output, session.job.child_streams))
    if _needs_session(session.job):
        session.imports.after("subprocess", lambda: _note_interpreters(session))


class _Inheritance:
    """Unpickling this sets a child process up as its parent is."""

    def __init__(self, parent: Host) -> None:
        self._parent = parent

    def __reduce__(self) -> tuple[Any, ...]:
        parent = self._parent
        # Processes that would have drawn different numbers still do.
        seed = {"seed": parent.entropy.draw("spawn") % 2**32} if "seed" in parent.settings else {}
        job = dataclasses.replace(parent.job, settings=parent.settings | seed, tracing=None, shadow=None)
        aliased = getattr(sys.modules.get(ALIAS), "__file__", None)
        return _inherit, (type(parent), job, parent.rank, str(parent.scratch), parent.pid, aliased, users_line())


def _inherit(
    kind: Callable[..., Any], job: Job, rank: Rank, scratch: str, pid: int, aliased: str | None, started_at: str
) -> None:
    global _inherited
    Process.is_child, Process.started_at = True, started_at
    if aliased:
        sys.meta_path.append(_AliasFinder(aliased))
    if _inherited:
        # This is a fork of the fork server. Frameworks that the server had not imported get this child's own seed.
        _inherited.settings.update(job.settings)
        return
    _inherited = job
    print_whole_lines()
    divert_output(job.child_streams)
    manage_bytecode()
    if job.checkout:
        enter_checkout(job.checkout)
    if _needs_session(job):
        kind(job, rank, Path(scratch), pid).attach()
    else:
        report_failures()
        watch_files(scratch)
    if job.observed:
        importlib.import_module("uuid")
        log_ids_of("uuid")


class _AliasFinder:
    """Finds a target file whose name no `import` could spell, such as model.v2.py."""

    def __init__(self, path: str) -> None:
        self._path = path

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return importlib.util.spec_from_file_location(name, self._path) if name == ALIAS else None


def _needs_session(job: Job) -> bool:
    has_hooks = bool(job.watch or job.listing_orders or job.other_day)
    return has_hooks or not all(key.startswith(("env.", "ascend.")) for key in job.settings)


def _set_up_spawned(session: Host, name: str) -> None:
    module: Any = sys.modules[name]
    prepare = module.get_preparation_data
    module.get_preparation_data = lambda *args, **named: prepare(*args, **named) | {__name__: _Inheritance(session)}


def _set_up_fork_server(session: Host) -> None:
    """The server imports `__main__` before anything that can be configured, so its command line sets it up first."""
    module: Any = sys.modules["multiprocessing.util"]
    spawn = module.spawnv_passfds

    def spawn_after_setup(path: Any, args: list[Any], descriptors: Any) -> Any:
        if "-c" in args and _FORK_SERVER in args[code := args.index("-c") + 1]:
            file = session.scratch / f"fork-server-{session.rank.number}-{os.getpid()}"
            file.write_bytes(pickle.dumps(_Inheritance(session)))
            setup = f"import pathlib, pickle; pickle.loads(pathlib.Path({str(file)!r}).read_bytes()); "
            args = [*args[:code], setup + args[code], *args[code + 1 :]]
        return spawn(path, args, descriptors)

    module.spawnv_passfds = spawn_after_setup


def _note_interpreters(session: Host) -> None:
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
        launchers = (name for spec in FRAMEWORKS.values() for name in spec.launchers)
        if program.startswith(("python", *launchers)) and is_users(caller.f_code.co_filename):
            session.notes.append(f"The workload started {program}, which got only the settings that are variables.")

    popen.__init__ = noted
