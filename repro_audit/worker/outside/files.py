"""Notes the files that a workload reads and the folders that it lists. It is always on, as an audit hook."""

import os
import site
import sys
import threading
from contextlib import suppress
from typing import Any

from repro_audit.protocol.digests import file_digest, short_hex
from repro_audit.protocol.outside import LOG, FileRead, Listing, LogLine
from repro_audit.protocol.records import to_json
from repro_audit.worker.outside.call_site import Callers, locate
from repro_audit.worker.outside.directories import describe_order
from repro_audit.worker.outside.written_files import log_written_files
from repro_audit.worker.user_code import is_plumbing, is_users, shown

# Each process notes no more than this, so that a large data set does not slow a run down.
MAX_FILES = 5000
MAX_LISTINGS = 200
MAX_LISTED_NAMES = 100_000
# Once a process has created this many files, it reports the others itself.
PAUSED_FILES = 100

_EVENTS = frozenset(("open", "exec", "os.listdir", "os.scandir", "os.rename", "os.remove"))
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/usr/lib", "/usr/share/")
_INSTALLED = ("/site-packages/", "/dist-packages/", "/__pycache__/")
_WRITING = os.O_WRONLY | os.O_RDWR


def watch_files(scratch: str, open_mark: int = 0) -> None:
    handle = _Files(scratch, open_mark).handle

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in _EVENTS:
            handle(event, args)

    sys.addaudithook(audit)


def append(scratch: str, line: LogLine) -> None:
    """One write to a file in append mode, so that the lines of several processes stay whole."""
    with suppress(OSError):
        descriptor = os.open(os.path.join(scratch, LOG), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, to_json(line) + b"\n")
        finally:
            os.close(descriptor)


class _Files:
    def __init__(self, scratch: str, open_mark: int) -> None:
        self._open_mark, self._created = open_mark, 0
        self._scratch = scratch
        # It holds the scratch folder and the capture.
        self._workspace = os.path.join(os.path.dirname(scratch), "")
        self._changes_files = False
        self._project = os.path.join(os.getcwd(), "")
        installed = (os.path.join(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix, site.getuserbase()))
        self._ignored = (*_SYSTEM, *installed)
        # Files that were read and are as they were then, and files that need no further attention.
        self._read: set[str] = set()
        self._done: set[str] = set()
        # The sizes that files had before the run first appended to them.
        self._appended: dict[str, int] = {}
        self._listed: set[tuple[str, str]] = set()
        self._names_left = MAX_LISTED_NAMES
        self._local = threading.local()

    def handle(self, event: str, args: tuple[Any, ...]) -> None:
        if getattr(self._local, "busy", False) or isinstance(args[0], int):
            return
        self._local.busy = True
        # An error here would be raised by the workload's own call, which has its own errors for bad arguments.
        try:
            with suppress(OSError, TypeError, ValueError, AttributeError):
                if event == "open":
                    self._opening(args[0], args[2])
                elif event == "exec":
                    self._running(args[0].co_filename)
                elif event in ("os.listdir", "os.scandir"):
                    self._listing(event, args[0] or ".")
                else:
                    for path in args[: 2 if event == "os.rename" else 1]:
                        self._changing(_absolute(path))
        finally:
            self._local.busy = False

    def _opening(self, given: Any, flags: int) -> None:
        full = len(self._read) >= MAX_FILES
        if (full and not flags & _WRITING) or not self._is_data(path := _absolute(given)):
            return
        reads = not flags & (os.O_WRONLY | os.O_TRUNC) and path not in self._read
        if reads and not full and (path not in self._done or path in self._appended) and (place := locate(Callers.ANY)):
            self._note(path, place.source)
        if flags & os.O_TRUNC:
            self._appended.pop(path, None)
            self._created += 1
            if self._created == PAUSED_FILES and self._open_mark:
                log_written_files(self._scratch, self._open_mark)
        elif flags & os.O_APPEND and path not in self._done and len(self._done) < MAX_FILES and os.path.isfile(path):
            self._appended[path] = os.path.getsize(path)
        if flags & _WRITING:
            self._changing(path)

    def _running(self, filename: str) -> None:
        if not filename.startswith("<") and is_users(filename) and (path := _absolute(filename)) not in self._read:
            self._note(path, "")

    def _note(self, path: str, source: str) -> None:
        self._read.add(path)
        # Most files that are appended to are logs that are never read, so only their size was taken.
        digest = f"size:{short_hex(str(self._appended[path]).encode())}" if path in self._appended else ""
        append(self._scratch, LogLine(file=FileRead(path, digest, source)))

    def _changing(self, path: str) -> None:
        """The parent digests files after the run, which would be too late for this one."""
        if path in self._done:
            return
        if len(self._done) < MAX_FILES:
            self._done.add(path)
        is_in_project = path.startswith(self._project) and not path.startswith(self._workspace)
        if is_in_project and not self._changes_files and self._is_data(path):
            self._changes_files = True
            append(self._scratch, LogLine(changes_files=True))
        if path in self._read and os.path.isfile(path):
            append(self._scratch, LogLine(file=FileRead(path, file_digest(path))))

    def _listing(self, event: str, given: Any) -> None:
        folder = _absolute(given)
        if len(self._listed) >= MAX_LISTINGS or self._names_left <= 0 or not self._is_data(os.path.join(folder, "")):
            return
        if not (place := locate()) or place.importing or (folder, place.source) in self._listed:
            return
        self._listed.add((folder, place.source))
        names = os.listdir(folder)
        self._names_left -= len(names)
        if len(names) > 1:
            order = describe_order(names) if self._names_left >= 0 else ("", "")
            described = shown(folder), *order, place.call or event, place.source, place.inner_source
            append(self._scratch, LogLine(listing=Listing(*described)))

    def _is_data(self, path: str) -> bool:
        if any(part in path for part in _INSTALLED) or is_plumbing(path) or path.startswith(self._scratch):
            return False
        return not path.startswith(self._ignored) or (path.startswith(self._project) and self._project != os.sep)


def _absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))
