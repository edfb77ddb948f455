"""Replays the content of a file that changes between runs."""

import builtins
import io
import os
import shutil
import tempfile
from typing import Any

from repro_audit.protocol.outside import file_id
from repro_audit.worker.outside.hooks import Function, hook, wrap
from repro_audit.worker.outside.log import Log

_open = open


def replay_files(log: Log) -> None:
    if any(name.startswith(file_id("")) for name in log.watch.held):
        files = _HeldFiles(log)
        builtins.open = hook(io, "open", files.open)
        for name in ("rename", "replace"):
            wrap(os, name, files.move)


class _HeldFiles:
    """A held file starts each run with the content that it had in the first run that held it.

    The user's file is never put back. Reads go to a copy, which also gets whatever this run appends. Once the run has
    replaced the file's content, the file itself is read.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        # The size of each held file when this run first opened it.
        self._sizes: dict[str, int] = {}
        self._replaced: set[str] = set()
        # The copies that this run has opened in order to change them in place.
        self._edited: dict[str, str] = {}

    def open(self, original: Function, /, file: Any, mode: str = "r", *args: Any, **named: Any) -> Any:
        path = _absolute(file)
        if "w" in mode or "x" in mode:
            self._replaced.add(path)
        elif file_id(path) in self._log.watch.held and path not in self._replaced and os.path.isfile(path):
            taped = self._log.tape_path(f"{self._log.watch.variants.get(file_id(path), 0)}/{path}")
            self._sizes.setdefault(path, os.path.getsize(path))
            if not os.path.exists(taped):
                _append(path, 0, taped)
            if path in self._edited:
                file = self._edited[path]
            elif "+" in mode:
                file = self._edited[path] = self._copy(path, taped)
            elif "a" not in mode:
                file = taped if os.path.getsize(path) == self._sizes[path] else self._copy(path, taped)
        return original(file, mode, *args, **named)

    def move(self, original: Function, /, src: Any, dst: Any, **named: Any) -> None:
        original(src, dst, **named)
        self._replaced.add(_absolute(dst))

    def _copy(self, path: str, taped: str) -> str:
        descriptor, copy = tempfile.mkstemp(dir=self._log.scratch)
        os.close(descriptor)
        _append(taped, 0, copy)
        _append(path, self._sizes[path], copy)
        return copy


def _append(source: str, start: int, target: str) -> None:
    with _open(source, "rb") as reader, _open(target, "ab") as writer:
        reader.seek(start)
        shutil.copyfileobj(reader, writer)


def _absolute(file: Any) -> str:
    return os.path.abspath(os.fsdecode(file)) if isinstance(file, str | bytes | os.PathLike) else ""
