"""A process that imports a workload's libraries once, and is then forked for each run.

It has the environment that a fresh worker would have, and never runs the user's code. Each fork goes on as an ordinary
worker, and so applies its own settings. Between the server and a worker stands a process that waits for the worker and
reports how it ended.
"""

import ctypes
import gc
import importlib.util
import os
import pickle
import random
import select
import socket
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from repro_audit.floats.fpu import flushing
from repro_audit.protocol.forking import (
    LOG_IS_WHOLE,
    READY,
    WHOLE_LOG,
    ForkRequest,
    ImportLog,
    LibraryImport,
    LiveImports,
    ServerJob,
)
from repro_audit.protocol.job import MARKER
from repro_audit.registry import FRAMEWORKS
from repro_audit.worker.package_versions import imported_versions
from repro_audit.worker.process_settings import die_with_parent, prepare_process

_WORKER_MODULES = ("outputs", "adapter", "targets.function", "targets.script")
# jemalloc, which Arrow loads, starts its thread again in a forked child.
_FORK_SAFE_THREADS = {"jemalloc_bg_thd"}
_STATELESS_FILES = {"/dev/null", "/dev/random", "/dev/urandom"}
_M_PERTURB = -6

_padding: list[object] = []


def serve(job_file: Path) -> Path:
    """Returns only in a forked worker, with the path of its job."""
    job: ServerJob = pickle.loads(job_file.read_bytes())
    requests = socket.socket(fileno=job.descriptor)
    requests.set_inheritable(False)
    prepare_process(job.settings)
    for name in _WORKER_MODULES:
        importlib.import_module(f"repro_audit.worker.{name}")
    flushed, shared = flushing(), _shared_with_forks()
    gc.enable()
    _import_libraries(_libraries(job.imports, job_file.with_name(WHOLE_LOG), requests))
    # It remembers what it has looked up, for the forks.
    imported_versions(())
    if flushing() != flushed:
        sys.exit("A library turned flush-to-zero on, and threads that a fork starts again would inherit it.")
    if left := _shared_with_forks() - shared or _threads_lost_in_fork():
        sys.exit(f"The libraries hold what a fork cannot take along: {', '.join(sorted(left))}.")
    reseeders = _reseeders()
    # A fork would otherwise copy every page of the libraries at its first full collection.
    gc.freeze()
    requests.send(READY)

    while True:
        message, descriptors, _, _ = socket.recv_fds(requests, 1 << 16, 3)
        if not message:
            os._exit(0)
        if not _fork():
            requests.close()
            request: ForkRequest = pickle.loads(message)
            _become_worker(request, *descriptors)
            for reseed in reseeders:
                reseed()
            return Path(request.job_file)
        for descriptor in descriptors:
            os.close(descriptor)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _libraries(log: ImportLog | str, whole_log: Path, requests: socket.socket) -> Iterator[LibraryImport]:
    """Those of a run that is still going come as that run starts to import them."""
    count = 0
    if isinstance(log, str):
        live = LiveImports(log)
        while not select.select([requests], [], [], 0.05)[0]:
            started = live.started()
            yield from started[count:]
            count = len(started)
        if requests.recv(len(LOG_IS_WHOLE)) != LOG_IS_WHOLE:
            os._exit(0)
        log = pickle.loads(whole_log.read_bytes())
        assert isinstance(log, ImportLog)
    yield from log.libraries[count:]
    if hidden := sys.modules.keys() & log.own:
        sys.exit(f"A library would hide the user's module {min(hidden)}.")


def _import_libraries(libraries: Iterable[LibraryImport]) -> None:
    """Each is imported under the variables that the workload had set by then. The workload will set them again."""
    before: dict[str, str | None] = {}
    applied: dict[str, str | None] = {}
    for library in libraries:
        changes = dict(library.variables - applied.items())
        before = {name: os.environ.get(name) for name in changes} | before
        applied |= changes
        _set_variables(changes)
        spec = importlib.util.find_spec(library.module) if library.module not in sys.modules else None
        if spec and spec.origin != library.file:
            sys.exit(f"The workload imports {library.module} from another place.")
        importlib.import_module(library.module)
    _set_variables(before)


def _set_variables(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _shared_with_forks() -> set[str]:
    """Open files, which include a GPU that has been started, and writable shared memory."""
    files = {os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")}
    maps = (line.split() for line in Path("/proc/self/maps").read_text(errors="replace").splitlines())
    # The descriptor that listed the folder has been closed, so its link leads nowhere.
    files = {file for file in files if not os.path.basename(file).isdigit() or not file.startswith("/proc/")}
    return (files | {fields[-1] for fields in maps if fields[1] == "rw-s"}) - _STATELESS_FILES


def _threads_lost_in_fork() -> set[str]:
    """A pool that survives forking, such as OpenBLAS's, ends its threads before a fork. These are the others."""
    if not (child := _fork()):
        os._exit(0)
    os.waitpid(child, 0)
    others = (task for task in os.listdir("/proc/self/task") if int(task) != os.getpid())
    return {Path(f"/proc/self/task/{task}/comm").read_text().strip() for task in others} - _FORK_SAFE_THREADS


def _fork() -> int:
    with warnings.catch_warnings(action="ignore"):
        return os.fork()


def _reseeders() -> list[Callable[[], object]]:
    """A generator that a library made at import would give every fork the same numbers, and hide that it is unseeded.

    One that had a fixed seed is reseeded too. If it matters, forks then differ from fresh runs, and are not used.
    """
    objects = gc.get_objects()
    found: list[Callable[[], object]] = [each.seed for each in objects if issubclass(type(each), random.Random)]
    for framework in FRAMEWORKS.values():
        if framework.module in sys.modules and framework.has("reseed_after_fork"):
            found += framework.load("reseed_after_fork").reseeders(objects)
    return found


def _become_worker(request: ForkRequest, stdout: int, stderr: int, report: int) -> None:
    die_with_parent()
    if worker := _fork():
        status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        with suppress(OSError):
            os.write(report, b"%d\n" % status)
        os._exit(0)
    os.setsid()
    libc = ctypes.CDLL(None)
    libc.getenv.restype = ctypes.c_void_p
    # The guard finds a run's processes in /proc, which shows the environment that the server started with.
    marker = os.fsencode(str(request.variables[MARKER]))
    assert len(marker) == len(os.environb[MARKER.encode()])
    ctypes.memmove(libc.getenv(MARKER.encode()), marker, len(marker))
    _set_variables(request.variables)
    if poison := request.variables.get("MALLOC_PERTURB_"):
        libc.mallopt(_M_PERTURB, int(poison))
    os.write(report, b"%d\n" % os.getpid())
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    for descriptor in (stdout, stderr, report):
        os.close(descriptor)
    sys.argv[-1] = sys.orig_argv[-1] = request.job_file
    _shift_addresses()


def _shift_addresses() -> None:
    """The order of a set of objects, and the alignment of an array, have to vary as they do between fresh processes."""
    draw = random.SystemRandom().randrange
    _padding.extend(bytes(size) for size in range(1, 480, 16) for _ in range(draw(512)))
    _padding.extend(object() for _ in range(draw(512)))
    _padding.extend((draw(1 << 50), float(number)) for number in range(draw(128)))
    _padding.extend(bytes(draw(512, 1 << 16)) for _ in range(16))
