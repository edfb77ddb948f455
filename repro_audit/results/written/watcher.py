"""Learns which files a run wrote."""

import os
import re
import select
import stat
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from repro_audit.errors import AuditError
from repro_audit.protocol.job import WRITTEN, Checkout
from repro_audit.results.written import seccomp
from repro_audit.results.written.databases import LOG_SUFFIXES, Snapshot, is_database_file, snapshot_of
from repro_audit.results.written.undo import Undo
from repro_audit.worker.copy_on_write import detach

MAX_FILES = 200_000
# SQLite opens a database for writing even to read it, so a run may open many.
MAX_SNAPSHOTS = 8
_NOT_FILES = ("/proc/", "/sys/", "/dev/fd/", "/dev/std")
_TEMPORARY_NAME = re.compile(r"tmp[a-z0-9_]{8}")


class WrittenFile(NamedTuple):
    # The file's inode, size and time of change before the run touched it. None if it did not exist or was emptied.
    before: tuple[int, int, int] | None = None
    # If the run only added to it, the size that it had.
    appended_at: int | None = None
    # If it was a database, what it held.
    database: Snapshot | None = None


class FileWatcher:
    def __init__(
        self,
        own_folder: str,
        working_folder: str,
        scan: bool = False,
        checkout: Checkout | None = None,
        undo: Undo | None = None,
    ) -> None:
        """`own_folder` holds the capture and the worker's other files, which are not the workload's."""
        self.started = time.time()
        # The files and folders that were made as `tempfile` and `mktemp` make them.
        self.temporary: dict[str, None] = {}
        # How many workers were seen to start. A launcher may have started others out of sight.
        self.workers: set[str] = set()
        # Whether the working folder has to be scanned, because the kernel cannot report every write.
        self.is_blind = scan
        self.working_folder = working_folder
        self._own = (os.path.abspath(own_folder) + os.sep, os.path.realpath(own_folder) + os.sep)
        # A temporary copy of the project may be in there too.
        self._project = (working_folder + os.sep,) if working_folder.startswith(self._own) else ()
        self._files: dict[str, WrittenFile] = {}
        self._overflowed = False
        self._snapshots = 0
        # The log of the files that workers created with no pause, and how much of it has been read.
        self._log, self._logged_bytes = "", 0
        self._checkout = checkout if checkout and checkout.linked else None
        self._undo = undo
        # The kernel's clock for files is coarser than `time.time`, so the start is read from a file.
        with tempfile.TemporaryFile(dir=own_folder) as file:
            self._started_ns = os.fstat(file.fileno()).st_ctime_ns

    @contextmanager
    def watching[T](self, start: Callable[[], T]) -> Iterator[T]:
        """Call `start`, and watch the processes that it starts until the block ends."""
        # A filter cannot be removed, so it goes on a thread of its own. That thread has to outlive the worker, which
        # asks to be killed when its parent ends.
        with ExitStack() as stack:
            thread = stack.enter_context(ThreadPoolExecutor(1))
            protects_files = bool(self._checkout or self._undo)
            listener = None if self.is_blind else thread.submit(seccomp.install, protects_files).result()
            if listener is not None:
                stack.callback(os.close, listener)
            elif self._undo:
                raise AuditError("the files that a run changes cannot be watched here, so they could not be put back.")
            stack.enter_context(self.serving(listener))
            yield thread.submit(start).result()

    @contextmanager
    def serving(self, listener: int | None) -> Iterator[None]:
        """Answer the calls that a filter pauses, until the block ends. None means that there is no filter."""
        with ExitStack() as stack:
            if listener is None:
                self.is_blind = True
            else:
                stop, stopper = os.pipe()
                thread = threading.Thread(target=self._serve, args=(os.dup(listener), stop), daemon=True)
                thread.start()
                stack.callback(thread.join)
                stack.callback(os.close, stopper)
            yield

    def files(self) -> dict[str, WrittenFile]:
        """The regular files that the run left changed, in the order in which it first wrote them."""
        self._read_log()
        if self._overflowed:
            raise AuditError(
                f"the workload wrote more than {MAX_FILES:,} files, which is the limit.\n"
                "Name those that are its results with --collect GLOB."
            )
        scanned = self._changed_under(self.working_folder) if self.is_blind else ()
        found = dict.fromkeys(scanned, WrittenFile()) | self._files
        changed = {path: written for path, written in found.items() if _stamp(path) not in (None, written.before)}
        # A database that was not closed has its last changes in its log.
        for log in [path for path in changed if path.endswith(LOG_SUFFIXES)]:
            if (database := log[: -len("-wal")]) in found and is_database_file(database):
                del changed[log]
                changed |= {database: found[database]} if os.path.getsize(log) else {}
        return changed

    def _serve(self, listener: int, stop: int) -> None:
        poll = select.poll()
        poll.register(listener, select.POLLIN)
        poll.register(stop, select.POLLIN)
        try:
            while stop not in dict(poll.poll()):
                # A process may be killed at any point of this.
                with suppress(FileNotFoundError, InterruptedError):
                    self._answer(seccomp.Paused.receive(listener), listener)
        finally:
            os.close(listener)
            os.close(stop)

    def _answer(self, paused: seccomp.Paused, listener: int) -> None:
        permitted = True
        try:
            self._read_log()
            self._note(event := paused.event())
            if self._undo and self._is_users(os.path.normpath(event.path)):
                permitted = self._undo.permits(event)
        except PermissionError:
            self.is_blind = True
        except OSError, OverflowError:
            # The call has a bad argument, and will fail too.
            return
        finally:
            paused.resume(listener, permitted)

    def _is_users(self, path: str) -> bool:
        return path.startswith(self._project) or not path.startswith((*self._own, *_NOT_FILES))

    def _read_log(self) -> None:
        """Before each paused call too, since that may rename a file that is in the log."""
        if not self._log:
            return
        with open(self._log, "rb", buffering=0) as log:
            while paths := os.pread(log.fileno(), 1 << 16, self._logged_bytes).rpartition(b"\0")[0]:
                self._logged_bytes += len(paths) + 1
                for path in paths.split(b"\0"):
                    self._note(seccomp.Event("open", os.fsdecode(path), os.O_WRONLY | os.O_TRUNC))

    def _note(self, event: seccomp.Event) -> None:
        if event.path.startswith(_NOT_FILES):
            return
        if self._checkout:
            self._protect_links(self._checkout, event)
        # Links to folders are kept in the name: `outputs/` is the same result wherever it points.
        path = os.path.normpath(event.path) if ".." not in event.path else os.path.realpath(event.path)
        if not self._is_users(path):
            self.workers.update(re.findall(r"/started-(\d+)$", path))
            self._log = path if re.search(rf"/\.worker-[^/]*/{WRITTEN}$", path) else self._log
        elif event.action == "move":
            self._move(
                os.path.normpath(event.source) if ".." not in event.source else os.path.realpath(event.source), path
            )
        elif event.action == "mkdir":
            if event.mode == 0o700 and _is_temporary_name(path):
                self._add_temporary(path)
        elif event.flags & seccomp.WRITING:
            self._open(path, event.flags, event.mode)

    def _protect_links(self, checkout: Checkout, event: seccomp.Event) -> None:
        """The call is still paused, so it will find a copy in place of any link to the user's own files."""
        if event.action == "enter" or event.flags & seccomp.WRITING:
            detach(checkout, event.path, with_contents=not event.flags & os.O_TRUNC)
        elif event.action != "open":
            for path in filter(None, (event.path, event.source)):
                detach(checkout, os.path.dirname(os.path.normpath(path)), with_contents=True)

    def _open(self, path: str, flags: int, mode: int) -> None:
        if flags & os.O_EXCL and mode & 0o777 == 0o600 and _is_temporary_name(path):
            self._add_temporary(path)
        if flags & os.O_TRUNC:
            self._add(path, WrittenFile())
        elif path not in self._files:
            before = _stamp(path)
            database = snapshot_of(path) if before and self._snapshots < MAX_SNAPSHOTS else None
            self._snapshots += bool(database)
            appended_at = (before[1] if before else 0) if flags & os.O_APPEND else None
            self._add(path, WrittenFile(before, appended_at, database))

    def _move(self, source: str, destination: str) -> None:
        """A file that the run only renamed, as when it backs up an earlier run's output, is not its result."""
        if os.path.isdir(source):
            inside = [path for path in self._files if path.startswith(source + os.sep)]
            for path in inside:
                self._add(destination + path[len(source) :], self._files[path])
        elif source in self._files or source.startswith("/proc/"):
            self._add(destination, self._files.get(source, WrittenFile()))

    def _add(self, path: str, written: WrittenFile) -> None:
        if len(self._files) >= 2 * MAX_FILES and not self._overflowed:
            self._files = {known: entry for known, entry in self._files.items() if os.path.exists(known)}
            self._overflowed = len(self._files) > MAX_FILES
        if not self._overflowed:
            self._files[path] = written

    def _add_temporary(self, path: str) -> None:
        if len(self.temporary) < MAX_FILES:
            self.temporary[path] = None

    def _changed_under(self, root: str) -> list[str]:
        """Where the kernel cannot tell us, the files of the working folder that changed while the run lasted."""
        changed = []
        for folder, subfolders, names in os.walk(root):
            subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "site-packages"]
            paths = (os.path.join(folder, name) for name in names)
            changed += [path for path in paths if (stamp := _stamp(path)) and stamp[2] >= self._started_ns]
        return sorted(changed)


def _is_temporary_name(path: str) -> bool:
    folder, name = os.path.split(path)
    in_temporary_folder = folder in (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm")
    return (in_temporary_folder and len(name) >= 6) or bool(_TEMPORARY_NAME.match(name))


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_ino, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
