"""Puts a finished capture in its place in one step, so that it is complete or absent."""

import ctypes
import errno
import itertools
import os
import shutil
from pathlib import Path

from repro_audit.errors import AuditError
from repro_audit.protocol.manifest import MANIFEST
from repro_audit.protocol.shadow import FOLDER as SHADOWS
from repro_audit.protocol.trace import TRACE, VALUES


def check_destination(folder: Path, force: bool) -> None:
    """Refuse a place that holds anything but, with `force`, a capture."""
    if Path.cwd().is_relative_to(folder.resolve()):
        raise AuditError(f"{folder} is the current folder, or holds it. Give the capture a folder of its own.")
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    # These import NumPy, which a run into a new folder need not wait for.
    from repro_audit.protocol.trace_index import INDEX
    from repro_audit.storage.capture import is_capture

    if not is_capture(folder):
        raise AuditError(f"{folder} exists and is not a capture, so it is never replaced. Choose another folder.")
    ours = (MANIFEST, "tensors", "inputs", TRACE, INDEX, SHADOWS)
    if extra := [path.name for path in folder.iterdir() if path.name not in ours and not path.name.endswith(VALUES)]:
        raise AuditError(f"{folder} holds {extra[0]} beside its capture, so it is never replaced. Move that out first.")
    if not force:
        raise AuditError(f"{folder} already holds a capture. Pass --force to replace it, or choose another folder.")


def place(draft: Path, folder: Path, force: bool) -> None:
    """Move `draft`, which is on the same file system, to `folder`."""
    try:
        check_destination(folder, force)
        if force and (folder / MANIFEST).exists():
            swap_in(draft, folder.resolve())
        elif not _moved(draft, folder.resolve()):
            raise AuditError(f"another command has just written {folder}.")
    except AuditError as error:
        raise AuditError(f"{error}\nThis run's capture is in {place_beside(draft, folder)}.") from None


def place_beside(draft: Path, folder: Path) -> Path:
    """Move `draft` to `folder`, or to the first of `folder-2`, `folder-3`, ... that is free."""
    names = itertools.chain([folder], (folder.with_name(f"{folder.name}-{n}") for n in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(name) and _moved(draft, name))


def swap_in(draft: Path, folder: Path) -> None:
    """Replace one folder with another. If this is interrupted, the old one or the new one is there, whole."""
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    # -100 is AT_FDCWD, and 2 is RENAME_EXCHANGE.
    if exchange is None or exchange(-100, bytes(draft), -100, bytes(folder), 2):
        # Not every file system can swap. Between these two steps the old folder is whole, under another name.
        old = place_beside(folder, folder.with_name(f"{folder.name}.replaced"))
        draft.rename(folder)
        draft = old
    shutil.rmtree(draft)


def _moved(draft: Path, folder: Path) -> bool:
    try:
        draft.rename(folder)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True
