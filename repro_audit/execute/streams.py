"""Receives what a worker prints.

The streams are pipes. If they were files, `echo > /dev/stderr` in the workload would erase them.
"""

import os
import selectors
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from repro_audit.errors import AuditError
from repro_audit.protocol.job import CHILDREN, STREAMS

_READ_BYTES = 1 << 16


class Streams:
    """Writes each stream to a file of its name in `scratch`. They are complete when the `with` block has ended."""

    def __init__(self, scratch: Path, echo: bool) -> None:
        self._scratch, self._echo = scratch, echo
        self._pipes = {name: os.pipe() for stream in STREAMS for name in (stream, f"{CHILDREN}-{stream}")}
        self._stop = os.pipe()
        self._thread = threading.Thread(target=self._receive, daemon=True)
        self._tail = b""
        self._error: OSError | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        os.write(self._stop[1], b"\0")
        self._thread.join()
        for pipe in (*self._pipes.values(), self._stop):
            os.close(pipe[0])
            os.close(pipe[1])
        if self._error and not error_type:
            raise AuditError(f"could not store what the workload printed: {self._error.strerror}.")

    def descriptor(self, stream: str) -> int:
        return self._pipes[stream][1]

    def for_children(self) -> dict[int, str]:
        """For the inode of each of the worker's streams, the pipe that its child processes are to print to instead."""
        return {
            os.fstat(
                self.descriptor(stream)
            ).st_ino: f"/proc/{os.getpid()}/fd/{self.descriptor(f'{CHILDREN}-{stream}')}"
            for stream in STREAMS
        }

    def tail(self) -> str:
        """The end of all the streams together."""
        return self._tail.decode(errors="replace")

    def _receive(self) -> None:
        with ExitStack() as stack:
            selector = stack.enter_context(selectors.DefaultSelector())
            for name, (source, _) in self._pipes.items():
                selector.register(source, selectors.EVENT_READ, name)
                self._store(name, b"")
            selector.register(self._stop[0], selectors.EVENT_READ)
            # A process that outlived the run may never stop printing.
            rounds_left = 32
            while rounds_left:
                ready = [key for key, _ in selector.select()]
                chunks = [(key.data, os.read(key.fd, _READ_BYTES)) for key in ready if key.data]
                for name, chunk in chunks:
                    self._store(name, chunk)
                if len(chunks) < len(ready):
                    rounds_left = rounds_left - 1 if chunks else 0
                elif sum(len(chunk) for _, chunk in chunks) < 4096:
                    # Waking for each short line would take a core from the workload.
                    time.sleep(0.002)

    def _store(self, name: str, chunk: bytes) -> None:
        self._tail = self._tail[-_READ_BYTES:] + chunk
        try:
            with (self._scratch / name).open("ab") as file:
                file.write(chunk)
        except OSError as error:
            self._error = error
        if self._echo and chunk:
            with suppress(OSError):
                sys.stderr.buffer.write(chunk)
                sys.stderr.buffer.flush()
