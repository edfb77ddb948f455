"""Reports the files that Python creates, once there are many, so that the kernel need not pause it for each.

A pause costs about as much as writing a small file. An `open` that carries the job's mark in the unused bits of its
mode is not paused. Its path goes into a log, which the parent reads.
"""

import builtins
import io
import os
from typing import Any

from repro_audit.protocol.job import WRITTEN
from repro_audit.worker.outside.hooks import hook

_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT


def log_written_files(scratch: str, mark: int) -> None:
    log = os.path.join(scratch, WRITTEN)

    def opener(path: Any, flags: int) -> int:
        descriptor = os.open(log, _APPEND, 0o600 | mark)
        try:
            os.write(descriptor, os.path.join(os.getcwdb(), os.fsencode(path)) + b"\0")
        finally:
            os.close(descriptor)
        return os.open(path, flags, 0o666 | mark)

    def around(original: Any, /, *args: Any, **named: Any) -> Any:
        mode = args[1] if len(args) > 1 else named.get("mode")
        if isinstance(mode, str) and "w" in mode and len(args) < 8 and not named.get("opener"):
            named["opener"] = opener
        return original(*args, **named)

    # This call has no mark, so the parent learns from it where the log is.
    os.close(os.open(log, _APPEND, 0o600))
    if builtins.open is io.open:
        io.open = hook(builtins, "open", around)
