"""Starts one worker, waits for it, and leaves no process of it behind."""

import functools
import importlib
import mmap
import os
import pickle
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from copy import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from repro_audit.errors import AuditError, UnsupportedError
from repro_audit.execute.cleanup_guard import end_processes
from repro_audit.execute.command import worker_command, worker_environment
from repro_audit.execute.lookalikes import pausing
from repro_audit.execute.spec import RunSpec
from repro_audit.execute.streams import Streams
from repro_audit.execute.workspace import guarded
from repro_audit.profiles.secrets import Scrubber
from repro_audit.protocol.job import CHILDREN, LOST, MARKER, PROGRESS, Job, Outcome
from repro_audit.protocol.manifest import Manifest
from repro_audit.registry import FRAMEWORKS
from repro_audit.worker.user_code import is_plumbing, is_users

if TYPE_CHECKING:
    from repro_audit.execute.fork_server import ForkedWorker, ForkServer
    from repro_audit.results.written.watcher import FileWatcher

Progress = Callable[[str], None]
LOG_LINES = 15
# What Python prints after a crash's Python frames, which would push those out of the last lines.
_CRASH_DETAILS = ("Extension modules: ", "Current thread's C stack", "Binary file ", "<truncated rest of calls>")
# A traceback that starts at the top of a file is an uncaught one, unless that file printed it itself.
_UNCAUGHT = re.compile(
    rb'Traceback \(most recent call last\):\n  File "(.*)", line \d+, '
    rb"in (?:<module>|_run_module_as_main)\n(?: .*\n){0,200}.*"
)


class Finished(NamedTuple):
    """A worker that ended well."""

    # What each rank captured, in order. Without a launcher there is one.
    manifests: list[Manifest]
    # It holds what the worker printed.
    scratch: Path
    pid: int


@contextmanager
def run_worker(
    spec: RunSpec,
    job: Job,
    progress: Progress,
    cancelled: threading.Event | None = None,
    watcher: FileWatcher | None = None,
    server: ForkServer | None = None,
) -> Iterator[Finished]:
    """Run the job to its end. Its scratch folder lasts until the end of the block."""
    scratch = Path(tempfile.mkdtemp(prefix=".worker-", dir=Path(job.capture).parent))
    marker = os.fsencode(f"{MARKER}={scratch}")
    with guarded(scratch) as guard:
        with ExitStack() as stack:
            streams = stack.enter_context(Streams(scratch, echo=spec.verbose))
            job = replace(job, child_streams=streams.for_children())
            (scratch / "job").write_bytes(pickle.dumps(job, protocol=5))
            environment = worker_environment(spec) | {MARKER: str(scratch)}
            start = functools.partial(
                subprocess.Popen,
                worker_command(spec, scratch / "job"),
                cwd=spec.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=streams.descriptor("stdout"),
                stderr=streams.descriptor("stderr"),
                start_new_session=True,
            )
            worker: subprocess.Popen[Any] | ForkedWorker
            if server:
                worker = server.fork(scratch / "job", environment, streams, watcher, stack)
            else:
                worker = stack.enter_context(watcher.watching(start)) if watcher else start()
            assert guard.stdin
            try:
                guard.stdin.write(b"%d %s\n" % (worker.pid, marker))
                _import_meanwhile(job.observed)
                with pausing(worker.pid, spec.pause) if spec.pause else nullcontext():
                    finished = _wait(worker, spec.timeout, scratch / PROGRESS, progress, cancelled)
            finally:
                end_processes(worker.pid, marker)
                worker.wait()
                with suppress(OSError):
                    guard.stdin.write(b"%d\n" % worker.pid)
        try:
            if not finished:
                limit = f"--timeout {spec.timeout:g} s"
                raise AuditError(f"the workload did not finish within {limit}.{_last_output(spec, streams.tail())}")
            manifests = _manifests(spec, scratch, worker.returncode, streams.tail())
            _refuse_failed_interpreter(spec, scratch)
        except AuditError as error:
            raise type(error)(*(_shown(text, spec) for text in (str(error), error.brief))) from None
        yield Finished(manifests, scratch, worker.pid)


@functools.cache
def _import_meanwhile(observed: bool) -> None:
    """Load what is needed after a run, NumPy above all, while the first worker starts."""
    importlib.import_module("repro_audit.storage.capture")
    importlib.import_module("repro_audit.compare.named_tensors")
    if observed:
        from repro_audit.results.gather import prepare

        prepare()


def _shown(message: str, spec: RunSpec) -> str:
    message = message.replace(spec.checkout.copy, spec.checkout.project) if spec.checkout else message
    return Scrubber(spec.target.args, spec.settings, spec.launcher).text(message)


def _wait(
    worker: subprocess.Popen[Any] | ForkedWorker,
    timeout: float | None,
    status: Path,
    progress: Progress,
    cancelled: threading.Event | None,
) -> bool:
    deadline = time.monotonic() + (timeout or float("inf"))
    # A thread, because `wait` with a time limit polls, and would add up to 50 ms to every run.
    waiter = threading.Thread(target=worker.wait, daemon=True)
    waiter.start()
    while waiter.is_alive():
        if cancelled and cancelled.is_set():
            raise KeyboardInterrupt
        if time.monotonic() > deadline:
            # The worker answers this by printing where it is.
            worker.send_signal(signal.SIGUSR1)
            waiter.join(0.3)
            return False
        waiter.join(0.2)
        with suppress(FileNotFoundError):
            progress(status.read_text())
    return True


def _manifests(spec: RunSpec, scratch: Path, status: int, tail: str) -> list[Manifest]:
    log = _last_output(spec, tail)
    files = sorted(scratch.glob("outcome-*"), key=lambda path: path.stat().st_mtime_ns)
    try:
        outcomes = [msgspec.json.decode(path.read_bytes(), type=Outcome) for path in files]
    except msgspec.DecodeError:
        raise AuditError(f"the worker could not write its result. Is the disk full?{log}") from None
    if (scratch / LOST).exists():
        raise AuditError((scratch / LOST).read_text())
    started = len(list(scratch.glob("started-*")))
    for outcome in outcomes:
        if outcome.error:
            rank = f"rank {outcome.rank}: " if started > 1 else ""
            kind = UnsupportedError if outcome.unsupported else AuditError
            raise kind(f"{rank}{outcome.error}{log if outcome.show_log else ''}", outcome.brief)
    if outcomes and len(outcomes) == started and status == 0:
        return [outcome.manifest for outcome in sorted(outcomes, key=lambda each: each.rank) if outcome.manifest]
    for framework in FRAMEWORKS.values() if status else ():
        if unsupported := framework.crash_hint(spec.settings, tail):
            raise UnsupportedError(unsupported)
    if status < 0:
        hint = " That is often the kernel's answer to running out of memory." if status == -signal.SIGKILL else ""
        raise AuditError(f"the workload crashed with {signal.Signals(-status).name}.{hint}{log}")
    raise AuditError(
        f"the {'workload' if started else 'worker'} stopped before it had finished, with exit code {status}.{log}"
    )


def _refuse_failed_interpreter(spec: RunSpec, scratch: Path) -> None:
    """A Python that the workload started has raised, and the workload went on without its result."""
    target = os.path.join(spec.folder, spec.target.path)
    for path in (scratch / "stderr", scratch / f"{CHILDREN}-stderr"):
        if not (spec.target.is_traceable and path.stat().st_size):
            continue
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            reports = [(os.fsdecode(match[1]), match[0]) for match in _UNCAUGHT.finditer(text)]
        for first, report in reports:
            is_child = first in ("<string>", "<frozen runpy>") or is_users(first)
            if is_child and os.path.realpath(first) != os.path.realpath(target):
                raise AuditError(f"a child process of the workload failed:\n{report.decode(errors='replace')}")


def _last_output(spec: RunSpec, tail: str) -> str:
    """For the end of an error message. With -v the user has seen it already."""
    kept = [line[:300] for line in tail.splitlines() if line.strip() and not _is_noise(line)]
    lines = ["Its last output:", *(f"  {line}" for line in kept[-LOG_LINES:])]
    return "".join(f"\n{line}" for line in lines) if kept and not spec.verbose else ""


def _is_noise(line: str) -> bool:
    frame = re.match(r'\s*File "(.*)", line \d+ in ', line)
    return is_plumbing(frame[1]) if frame else line.lstrip().startswith(_CRASH_DETAILS)
