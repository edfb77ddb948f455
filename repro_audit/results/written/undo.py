"""Takes back what a run did to the user's files, for a run that was told a wrong date.

Such a run would leave files and rows with that date, and might delete what looks out of date. So each path is saved
while the first call that could change it is paused.
"""

import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from repro_audit.errors import AuditError
from repro_audit.results.written import seccomp

MAX_BYTES = 1 << 30
# A run that overlapped another would save that one's changes, and put them back.
_ONE_AT_A_TIME = threading.Lock()


class _Saved(NamedTuple):
    status: os.stat_result
    # Empty for a folder.
    copy: str


class Undo:
    def __init__(self, folder: str) -> None:
        self._folder, self._bytes = folder, 0
        # None for a path that did not exist.
        self._saved: dict[str, _Saved | None] = {}
        # The first path that could not be saved.
        self.refused = ""

    def permits(self, event: seccomp.Event) -> bool:
        """Save what this call may change. False if that is impossible, in which case the call has to fail."""
        try:
            for path in _changed_by(event):
                if path not in self._saved:
                    self._save(path)
        except OSError:
            self.refused = self.refused or event.path
            return False
        return True

    def _save(self, path: str) -> None:
        if not os.path.lexists(path):
            self._saved[path] = None
            return
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode):
            self._saved[path] = _Saved(status, "")
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            self._bytes += status.st_size
            # SQLite's -shm file is there while another process has the database open.
            if self._bytes > MAX_BYTES or path.endswith("-shm"):
                raise OSError
            copy = os.path.join(self._folder, str(len(self._saved)))
            self._saved[path] = _Saved(status, shutil.copy2(path, copy, follow_symlinks=False))

    def restore(self) -> None:
        """A folder sorts before its contents, so paths are removed in reverse order and put back in order."""
        for path, saved in sorted(self._saved.items(), reverse=True):
            with suppress(OSError):
                now = os.lstat(path)
                is_replaced = not saved or (now.st_ino, now.st_mode) != (saved.status.st_ino, saved.status.st_mode)
                if is_replaced or stat.S_ISLNK(now.st_mode):
                    (os.rmdir if stat.S_ISDIR(now.st_mode) else os.unlink)(path)
        for path, saved in sorted(self._saved.items()):
            with suppress(OSError):
                if saved and not saved.copy:
                    os.mkdir(path, stat.S_IMODE(saved.status.st_mode))
                elif saved and not (os.path.lexists(path) and os.lstat(path).st_ctime_ns == saved.status.st_ctime_ns):
                    shutil.copy2(saved.copy, path, follow_symlinks=False)


@contextmanager
def undoing(workspace: Path) -> Iterator[Undo]:
    with _ONE_AT_A_TIME, tempfile.TemporaryDirectory(dir=workspace) as folder:
        undo = Undo(folder)
        try:
            yield undo
        finally:
            undo.restore()
    if undo.refused:
        raise AuditError(f"the run was kept from changing {undo.refused}, which could not have been put back.")


def _changed_by(event: seccomp.Event) -> Iterator[str]:
    if event.action == "open":
        if event.flags & seccomp.WRITING:
            yield os.path.realpath(event.path)
    elif event.action == "move":
        source, destination = _entry(event.source), _entry(event.path)
        below = os.walk(source) if not os.path.islink(source) else ()
        inside = [os.path.join(folder, name) for folder, folders, files in below for name in (*folders, *files)]
        for path in (source, *inside):
            yield from (path, destination + path[len(source) :])
    elif event.action != "enter":
        yield _entry(event.path)


def _entry(path: str) -> str:
    """Its real path, except that a link at its end is not followed."""
    folder, name = os.path.split(path.rstrip(os.sep))
    return os.path.join(os.path.realpath(folder), name)
