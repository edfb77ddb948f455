"""Keeps the lines that several processes print apart, and reports a child process that raised."""

import functools
import importlib
import os
import sys
from contextlib import suppress
from typing import Any

from repro_audit.protocol.job import LOST, MARKER
from repro_audit.worker.user_code import is_plumbing, is_users


def print_whole_lines() -> None:
    """Unbuffered, `print(a, b)` is four writes, and another process's line could come between them."""
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            stream.reconfigure(line_buffering=True, write_through=False)


def divert_output(pipes: dict[int, str]) -> None:
    """In a child, print to pipes of their own, since the order of different children's lines means nothing."""
    for descriptor in (1, 2):
        with suppress(OSError, KeyError):
            pipe = os.open(pipes[os.fstat(descriptor).st_ino], os.O_WRONLY)
            os.dup2(pipe, descriptor)
            os.close(pipe)


def report_failures() -> None:
    """`multiprocessing` prints a child's exception and goes on, without what the child was to compute."""
    process: Any = importlib.import_module("multiprocessing.process").BaseProcess
    bootstrap = process._bootstrap

    @functools.wraps(bootstrap)
    def watched_bootstrap(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.run = functools.partial(_run_reporting, self.run, self.daemon)
        return bootstrap(self, *args, **kwargs)

    process._bootstrap = watched_bootstrap


def fail_run(message: str) -> None:
    """The workload may never learn that its child failed, so this tells repro-audit directly."""
    with open(os.path.join(os.environ[MARKER], LOST), "w", errors="backslashreplace") as file:
        file.write(message)


def _run_reporting(run: Any, daemon: bool) -> None:
    try:
        run()
    except Exception as error:
        import traceback

        report = traceback.TracebackException.from_exception(error)
        # A library's own helper processes often raise while they are being shut down.
        if not daemon or any(is_users(frame.filename) for frame in report.stack):
            report.stack = traceback.StackSummary.from_list([f for f in report.stack if not is_plumbing(f.filename)])
            fail_run("a child process of the workload failed:\n" + "".join(report.format()))
        raise
