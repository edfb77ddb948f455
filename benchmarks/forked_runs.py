"""Runs many small workloads cheaply: each in a real worker session, forked from a process that has imported torch."""

import dataclasses
import itertools
import multiprocessing.forkserver
import os
from pathlib import Path
from unittest import mock

from repro_audit import __version__
from repro_audit.protocol.borrowed_libraries import borrowed_paths
from repro_audit.protocol.job import Job, Rank
from repro_audit.protocol.manifest import Target
from repro_audit.protocol.shadow import NO_HINTS
from repro_audit.shadow.verdict import judge_runs
from repro_audit.storage.capture import open_capture, write_manifest

_WORKER = ("numpy.ma", *(f"repro_audit.worker.{name}" for name in ("run", "adapter", "outputs", "shadow.recorder")))


class ForkedRuns:
    def __init__(self, folder, preload=("torch", "torch._dynamo")):
        self.folder = Path(folder)
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([*preload, __name__, *_WORKER])
        with mock.patch.dict(os.environ, borrowed_paths()):
            multiprocessing.forkserver.ensure_running()
        self._numbers = itertools.count()
        self._remembered = {}

    def remembered(self, key, capture):
        """What `capture()` gave the first time that it was asked for under this key."""
        if key not in self._remembered:
            self._remembered[key] = capture()
        return self._remembered[key]

    def capture(self, file, function, kwargs=None, cwd=None, **how):
        """`how` are fields of the worker's Job, such as `shadow` and `tracing`."""
        capture = self.folder / f"capture-{next(self._numbers)}"
        capture.mkdir()
        target = Target("function", str(file), function, params=kwargs or {})
        job = Job(tool=__version__, target=target, settings={}, device="", capture=str(capture))
        process = self._context.Process(target=_work, args=(dataclasses.replace(job, **how), cwd or self.folder))
        process.start()
        process.join()
        if process.exitcode:
            raise RuntimeError(f"{file}:{function} failed:\n{(capture / 'log').read_text()[-3000:]}")
        return open_capture(capture)

    def shadowed(self, file, function, kwargs=None, hints=NO_HINTS):
        return self.capture(file, function, kwargs, shadow=hints)

    def judge(self, file, a, b, kwargs_a=None, kwargs_b=None):
        return judge_runs(
            lambda hints: self.shadowed(file, a, kwargs_a, hints), lambda hints: self.shadowed(file, b, kwargs_b, hints)
        )


def _work(job, cwd):
    from repro_audit.worker.run import run_session
    from repro_audit.worker.session import Session

    capture = Path(job.capture)
    log = os.open(capture / "log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.chdir(cwd)
    os.environ["REPRO_AUDIT_RUN"] = str(capture)
    write_manifest(capture, run_session(Session(job, Rank(), capture, os.getpid())))
