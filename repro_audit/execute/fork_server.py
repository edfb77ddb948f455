"""Starts a fork server (`worker/fork_server.py`), and asks it for workers."""

import functools
import math
import os
import pickle
import select
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from repro_audit.errors import AuditError
from repro_audit.execute.cleanup_guard import end_processes
from repro_audit.execute.command import worker_command
from repro_audit.execute.spec import RunSpec
from repro_audit.execute.streams import Streams
from repro_audit.execute.workspace import guarded
from repro_audit.protocol.forking import LOG_IS_WHOLE, READY, WHOLE_LOG, ForkRequest, ImportLog, LiveImports, ServerJob
from repro_audit.protocol.job import MARKER, SERVER_JOB

if TYPE_CHECKING:
    from repro_audit.results.written.watcher import FileWatcher

# The settings that act on a process before it loads any library, other than through its environment.
# Each is a flag, and off unless it is set.
EARLY_SETTINGS = ("flush_denormals",)
# The variables that a fork sets even where the server was given the same value.
_OF_EACH_RUN = (MARKER, "MALLOC_PERTURB_", "PYTHONHASHSEED")
_POLL_SECONDS = 0.1


class ForkedWorker:
    """It has the parts of `subprocess.Popen` that a run needs."""

    def __init__(self, report: int) -> None:
        self._report = open(report, "rb")  # noqa: SIM115
        self._lock = threading.Lock()
        self.returncode = 1
        if not (line := self._report.readline()):
            self._report.close()
            raise AuditError("the fork server has ended.")
        self.pid = int(line)

    def wait(self) -> int:
        with self._lock:
            if not self._report.closed:
                with self._report:
                    self.returncode = int(self._report.readline() or 1)
        return self.returncode

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)


class ForkServer:
    def __init__(
        self, spec: RunSpec, environment: dict[str, str], imports: ImportLog | str, observed: bool, hash_seed: int
    ) -> None:
        """`hash_seed` is used unless the spec fixes one. A server that is `observed` serves only observed runs.

        If `imports` is the name of a log, it follows the run that will write that log, until `stop_following`.
        """
        self._spec, self._environment, self._imports = spec, environment, imports
        self._observed, self._hash_seed = observed, hash_seed
        self._deadline = math.inf
        self._stack = ExitStack()
        self._listener: int | None = None
        self._lock = threading.Lock()
        self._is_ready: bool | None = None
        self._closed = threading.Event()

    def ready(self, parent: Path, patience: float, cancelled: threading.Event) -> bool:
        """The first call starts it. False if the libraries cannot be forked, or took more than `patience` seconds."""
        with self._lock:
            if self._is_ready is None and not self._closed.is_set():
                self._is_ready = False
                self._deadline = min(self._deadline, time.monotonic() + patience)
                try:
                    self._is_ready = self._is_needed(cancelled) and self._start(parent, cancelled)
                finally:
                    if not self._is_ready:
                        self._stack.close()
            return self.is_running

    def stop_following(self, imports: ImportLog, patience: float) -> None:
        """`imports` starts with all that the run's `LiveImports` lists."""
        self._imports, self._deadline = imports, time.monotonic() + patience

    @property
    def is_running(self) -> bool:
        return bool(self._is_ready) and not self._closed.is_set()

    def close(self) -> None:
        """If another thread is still starting it, that thread gives up first."""
        self._closed.set()
        with self._lock:
            self._stack.close()

    def fork(
        self, job_file: Path, environment: dict[str, str], streams: Streams, watcher: FileWatcher | None, run: ExitStack
    ) -> ForkedWorker:
        """`watcher` hears of the files that the worker writes, until `run` is closed."""
        if bool(watcher) != self._observed:
            raise AuditError("the fork server was started for another kind of run.")
        if watcher:
            run.enter_context(watcher.serving(self._listener))
        names = {name for name, _ in environment.items() ^ self._environment.items()}.union(_OF_EACH_RUN)
        request = ForkRequest(str(job_file), {name: environment.get(name) for name in names})
        report, reporter = os.pipe()
        # If the server has ended, nothing is reported.
        with suppress(OSError):
            descriptors = [streams.descriptor("stdout"), streams.descriptor("stderr"), reporter]
            socket.send_fds(self._requests, [pickle.dumps(request, protocol=5)], descriptors)
        os.close(reporter)
        return ForkedWorker(report)

    def _is_needed(self, cancelled: threading.Event) -> bool:
        """A run is followed only once one of its imports is slow, since most runs without one are never forked."""
        earlier = ""
        while isinstance(log_file := self._imports, str):
            if (current := LiveImports(log_file).in_progress()) and current == earlier:
                break
            earlier = current
            if self._closed.wait(_POLL_SECONDS) or cancelled.is_set():
                return False
        return True

    def _start(self, parent: Path, cancelled: threading.Event) -> bool:
        spec, enter = self._spec, self._stack.enter_context
        # A fork writes its own marker over the server's, so this name is as long as a worker's.
        folder = Path(tempfile.mkdtemp(prefix=".server-", dir=parent))
        marker = os.fsencode(f"{MARKER}={folder}")
        guard, streams = enter(guarded(folder)), enter(Streams(folder, echo=spec.verbose))
        self._requests, theirs = map(enter, socket.socketpair(type=socket.SOCK_SEQPACKET))
        settings = {key: spec.settings[key] for key in EARLY_SETTINGS if key in spec.settings}
        job = ServerJob(self._imports, settings, theirs.fileno())
        (folder / SERVER_JOB).write_bytes(pickle.dumps(job, protocol=5))
        environment = self._environment | {MARKER: str(folder)}
        if "OMP_WAIT_POLICY" not in environment:
            # Forks go side by side, where one's idle OpenMP threads would spin for milliseconds on another's core.
            environment.setdefault("GOMP_SPINCOUNT", "10000")
        if not fixes_hash_seed(environment):
            environment["PYTHONHASHSEED"] = str(self._hash_seed)
        start = functools.partial(
            subprocess.Popen,
            worker_command(spec, folder / SERVER_JOB),
            cwd=spec.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=streams.descriptor("stdout"),
            stderr=streams.descriptor("stderr"),
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
        with ExitStack() as importing:
            # Forks inherit the filter that reports the files they write. It cannot be taken off a thread again.
            thread = enter(ThreadPoolExecutor(1))
            if self._observed:
                from repro_audit.results.written import seccomp, watcher

                if (listener := thread.submit(seccomp.install, spec.protects_files).result()) is not None:
                    self._stack.callback(os.close, listener)
                self._listener = listener
                importing.enter_context(watcher.FileWatcher(str(parent), spec.folder).serving(listener))
            process = thread.submit(start).result()
            theirs.close()
            self._stack.callback(process.wait)
            self._stack.callback(end_processes, process.pid, marker)
            assert guard.stdin
            guard.stdin.write(b"%d %s\n" % (process.pid, marker))
            self._stack.callback(guard.stdin.write, b"%d\n" % process.pid)
            while not select.select([self._requests], [], [], _POLL_SECONDS)[0]:
                if job.imports is not self._imports:
                    job.imports = self._imports
                    (folder / WHOLE_LOG).write_bytes(pickle.dumps(job.imports, protocol=5))
                    with suppress(OSError):
                        self._requests.send(LOG_IS_WHOLE)
                if cancelled.is_set():
                    raise KeyboardInterrupt
                if self._closed.is_set() or time.monotonic() > self._deadline:
                    return False
        # A server that ends with a message unread resets the connection.
        with suppress(ConnectionResetError):
            return self._requests.recv(len(READY)) == READY
        return False


def fixes_hash_seed(environment: dict[str, str]) -> bool:
    return environment.get("PYTHONHASHSEED", "").isdigit()
