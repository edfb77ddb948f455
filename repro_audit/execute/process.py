"""Starts one worker, waits for it, and leaves no process of it behind."""

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from repro_audit.errors import AuditError, UnsupportedError
from repro_audit.execute.command import worker_command, worker_environment
from repro_audit.execute.guard import end_processes
from repro_audit.execute.spec import RunSpec
from repro_audit.execute.workspace import guarded
from repro_audit.profiles.secrets import Scrubber
from repro_audit.protocol.job import LOST, MARKER, PROGRESS, Job, Outcome
from repro_audit.protocol.manifest import Manifest
from repro_audit.worker.sources import is_plumbing

Progress = Callable[[str], None]
LOG_LINES = 15
# XLA aborts on a flag that it does not know, and cannot be asked beforehand.
_OLD_XLA = re.compile(r"Unknown flags? in XLA_FLAGS: .*--xla_cpu_(max_isa|enable_platform_dependent_math)")


def run_worker(spec: RunSpec, job: Job, progress: Progress, cancelled: threading.Event | None = None) -> list[Manifest]:
    """What each rank captured, in order. Without a launcher there is one."""
    scratch = Path(tempfile.mkdtemp(prefix=".worker-", dir=Path(job.capture).parent))
    with guarded(scratch) as guard:
        (scratch / "job").write_bytes(pickle.dumps(job, protocol=5))
        command, environment = worker_command(spec, scratch / "job"), worker_environment(spec) | {MARKER: str(scratch)}
        with (scratch / "log").open("wb") as log:
            output = sys.stderr if spec.verbose else log
            worker = subprocess.Popen(
                command,
                cwd=spec.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        marker = os.fsencode(f"{MARKER}={scratch}")
        assert guard.stdin
        try:
            guard.stdin.write(b"%d %s\n" % (worker.pid, marker))
            finished = _wait(worker, spec.timeout, scratch / PROGRESS, progress, cancelled)
        finally:
            end_processes(worker.pid, marker)
            worker.wait()
            with suppress(OSError):
                guard.stdin.write(b"%d\n" % worker.pid)
        try:
            if not finished:
                raise AuditError(f"the workload did not finish within --timeout {spec.timeout:g} s.{_log_end(scratch)}")
            return _manifests(spec, scratch, worker.returncode)
        except AuditError as error:
            raise type(error)(*(_shown(text, spec) for text in (str(error), error.brief))) from None


def _shown(message: str, spec: RunSpec) -> str:
    message = message.replace(spec.checkout.copy, spec.checkout.project) if spec.checkout else message
    return Scrubber(spec.target.args, spec.settings, spec.launcher).text(message)


def _wait(
    worker: subprocess.Popen[bytes],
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


def _manifests(spec: RunSpec, scratch: Path, status: int) -> list[Manifest]:
    files = sorted(scratch.glob("outcome-*"), key=lambda path: path.stat().st_mtime_ns)
    try:
        outcomes = [msgspec.json.decode(path.read_bytes(), type=Outcome) for path in files]
    except msgspec.DecodeError:
        raise AuditError(f"the worker could not write its result. Is the disk full?{_log_end(scratch)}") from None
    if (scratch / LOST).exists():
        raise AuditError((scratch / LOST).read_text())
    started = len(list(scratch.glob("started-*")))
    for outcome in outcomes:
        if outcome.error:
            rank = f"rank {outcome.rank}: " if started > 1 else ""
            kind = UnsupportedError if outcome.unsupported else AuditError
            raise kind(f"{rank}{outcome.error}{_log_end(scratch) if outcome.show_log else ''}", outcome.brief)
    if outcomes and len(outcomes) == started and status == 0:
        return [outcome.manifest for outcome in sorted(outcomes, key=lambda each: each.rank) if outcome.manifest]
    log = _log_end(scratch)
    if status == -signal.SIGABRT and "isa_xla" in spec.settings and _OLD_XLA.search(_tail(scratch)):
        raise UnsupportedError(
            f"isa_xla={spec.settings['isa_xla']} is unsupported in this TensorFlow, whose XLA lacks the flags for it.\n"
            "Upgrade TensorFlow, or pass --set isa_xla=native."
        )
    if status < 0:
        hint = " That is often the kernel's answer to running out of memory." if status == -signal.SIGKILL else ""
        raise AuditError(f"the workload crashed with {signal.Signals(-status).name}.{hint}{log}")
    raise AuditError(
        f"the {'workload' if started else 'worker'} stopped before it had finished, with exit code {status}.{log}"
    )


def _tail(scratch: Path) -> str:
    with (scratch / "log").open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - (1 << 16)))
        return log.read().decode(errors="replace")


def _log_end(scratch: Path) -> str:
    kept = [line[:300] for line in _tail(scratch).splitlines() if line.strip() and not _is_noise(line)]
    return (
        "".join(f"\n{line}" for line in ["Its last output:", *(f"  {line}" for line in kept[-LOG_LINES:])])
        if kept
        else ""
    )


def _is_noise(line: str) -> bool:
    frame = re.match(r'\s*File "(.*)", line \d+ in ', line)
    return is_plumbing(frame[1]) if frame else line.startswith("Extension modules: ")
