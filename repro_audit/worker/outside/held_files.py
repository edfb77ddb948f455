"""Replays the content of a file that changes between runs."""

import builtins
import io
import os
import shutil
from typing import Any

from repro_audit.protocol.outside import file_id
from repro_audit.worker.outside.hooks import Function, hook
from repro_audit.worker.outside.log import Log


def replay_files(log: Log) -> None:
    """A held file is read from the copy that the first run to hold it made, until the workload itself writes it."""
    written: set[str] = set()

    def open_held(original: Function, /, file: Any, mode: str = "r", *args: Any, **named: Any) -> Any:
        path = os.path.abspath(os.fsdecode(file)) if isinstance(file, str | bytes | os.PathLike) else ""
        if path and path not in written and (name := file_id(path)) in log.watch.held:
            if set(mode) & set("wax+"):
                written.add(path)
            elif os.path.exists(copy := log.tape_path(name)):
                file = copy
            elif os.path.isfile(path):
                written.add(path)
                shutil.copyfile(path, copy)
                written.remove(path)
        return original(file, mode, *args, **named)

    if any(name.startswith(file_id("")) for name in log.watch.held):
        builtins.open = hook(io, "open", open_held)
