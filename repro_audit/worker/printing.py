"""Records what only the running script knows about its output: which thread printed a line, and which statement."""

import os
import sys
import threading
from collections import Counter
from contextlib import suppress
from typing import Any, BinaryIO

from repro_audit.protocol.job import TIMING_END, TIMING_START, WORKER_STARTS, Job


class PrintWatcher:
    """Stands in for the `write` of one standard stream.

    Lines from other threads go to the pipe of the child processes, whole, since their order is a race too. A timing
    that is printed with no label is marked, since nothing in the output would tell it from a result.
    """

    def __init__(self, stream: Any, job: Job) -> None:
        self._stream, self._write = stream, stream.write
        self._job = job
        self._main = threading.get_ident()
        self._timed_lines = {line for _, line in job.bare_timings}
        self._writes: Counter[tuple[str, int]] = Counter()
        # Each thread's unfinished line, and the threads that are redrawing a progress bar.
        self._unfinished: dict[int, list[str]] = {}
        self._drawing: set[int] = set()
        self._inode = os.fstat(stream.fileno()).st_ino
        self._pipe: BinaryIO | None = None
        # A rank on another machine cannot reach the pipe.
        with suppress(OSError, KeyError):
            self._pipe = open(job.child_streams[self._inode], "wb")  # noqa: SIM115
        stream.write = self.write
        os.register_at_fork(after_in_child=self._after_fork)

    def write(self, text: str) -> int:
        thread = threading.get_ident()
        if thread != self._main:
            return self._write_from(thread, text)
        if self._timed_lines and (frame := sys._getframe().f_back) and frame.f_lineno in self._timed_lines:
            place = os.path.realpath(frame.f_code.co_filename), frame.f_lineno
            if timed := self._job.bare_timings.get(place):
                # `print` writes each argument, and after it the separator or the end of the line.
                argument, is_separator = divmod(self._writes[place] % (2 * len(timed)), 2)
                self._writes[place] += 1
                if timed[argument] and not is_separator and self._is_captured():
                    text = f"{TIMING_START}{text}{TIMING_END}"
        return int(self._write(text))

    def finish(self) -> None:
        """Pass on the lines that threads left unfinished."""
        for thread in list(self._unfinished):
            self._write_from(thread, "\n")

    def _write_from(self, thread: int, text: str) -> int:
        if self._pipe is None or not isinstance(text, str) or not self._is_captured():
            return int(self._write(text))
        if "\r" in text.replace("\r\n", "") or thread in self._drawing:
            # Several threads draw one bar, so it stays in one stream.
            (self._drawing.discard if text.endswith("\n") else self._drawing.add)(thread)
            if "\r" in text or not text.strip():
                return int(self._write(text))
            self._drawing.discard(thread)
        lines, newline, rest = text.rpartition("\n")
        if newline:
            whole = "".join([*self._unfinished.pop(thread, ()), lines, newline])
            self._pipe.write(whole.encode(self._stream.encoding, self._stream.errors))
            self._pipe.flush()
        if rest:
            self._unfinished.setdefault(thread, []).append(rest)
        return len(text)

    def _is_captured(self) -> bool:
        """The script may have pointed the stream's descriptor at a file."""
        return os.fstat(self._stream.fileno()).st_ino == self._inode

    def _after_fork(self) -> None:
        """A child process prints to the children's pipe as it is."""
        self._main, self._pipe = threading.get_ident(), None


def mark_start() -> None:
    """Tell the launcher's notices from the workload's output. The mark passes through a launcher on another machine."""
    for descriptor in (1, 2):
        os.write(descriptor, f"{WORKER_STARTS}\n".encode())


def watch_printing(job: Job) -> list[PrintWatcher]:
    streams = (sys.__stdout__, sys.__stderr__) if job.uses_threads or job.bare_timings else ()
    return [PrintWatcher(stream, job) for stream in streams if stream and not stream.closed]
