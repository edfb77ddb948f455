"""A private folder for runs in progress, which is removed whatever happens."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from repro_audit.execute import cleanup_guard


@contextmanager
def guarded(folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Remove `folder` after the block. Write "GROUP MARKER" to the yielded process to have a worker ended too."""
    command = [sys.executable, "-I", "-S", cleanup_guard.__file__, str(folder)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as it:
        try:
            yield it
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def workspace(parent: Path | None = None) -> Iterator[Path]:
    """In `parent`, a finished capture can be moved out without copying, and a launcher's other nodes can reach it."""
    folder = Path(tempfile.mkdtemp(prefix=".repro-audit-", dir=parent)).absolute()
    with guarded(folder):
        yield folder
