"""Ends a run's processes and removes its unfinished files, even if repro-audit itself is killed.

Run as a script, with the standard library alone, it waits for its input to close. The kernel closes it however the
parent dies.
"""

import contextlib
import os
import signal
import sys


def end_processes(group: int, marker: bytes) -> None:
    """End a worker's process group, and any descendant that left it, which still has `marker` in its environment."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
    for pid in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environment:
            if marker in environment.read().split(b"\0"):
                os.kill(int(pid), signal.SIGKILL)


if __name__ == "__main__":
    # The parent writes a line to start and to stop watching each worker.
    workers: dict[int, bytes] = {}
    for line in sys.stdin.buffer:
        group, _, marker = line.rstrip(b"\n").partition(b" ")
        workers[int(group)] = marker
    for number, marker in workers.items():
        if marker:
            end_processes(number, marker)
    # Each run has a guard, which usually finds nothing left, and importing this would double its cost.
    if os.path.lexists(sys.argv[1]):
        import shutil

        shutil.rmtree(sys.argv[1], ignore_errors=True)
