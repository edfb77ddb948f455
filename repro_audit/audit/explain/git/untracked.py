"""Gives a revision's copy the project's untracked and ignored files, such as its data and its built extensions.

They are copied, smallest first, so that a run which writes to one leaves the user's own alone. Those that would take
the total past COPY_BYTES or COPY_FILES are linked.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from repro_audit.audit.explain.git.repository import git

COPY_BYTES = 1 << 30
COPY_FILES = 20_000
# A folder that holds one of these is an installed environment, which a run only reads.
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def share_untracked(project: Path, copy: Path, repositories: Sequence[Path]) -> tuple[str, ...]:
    """Returns the paths that were linked for their size. Where the revision has a file of its own, that one stays."""
    files: list[tuple[int, Path]] = []
    linked: list[Path] = []
    waiting = [path for repository in repositories for path in _untracked(repository)]
    # Breadth first, so that it is the deep folders of a large data set that are linked.
    for path in waiting:
        theirs = copy / path.relative_to(project)
        if path.name == "__pycache__" or path.name.startswith(".repro-audit-") or _is_taken(theirs, path, copy):
            continue
        theirs.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            theirs.symlink_to(_link_target(path, project, copy))
        elif path.is_file():
            files.append((path.stat().st_size, path))
        elif path.is_dir():
            names = os.listdir(path) if os.access(path, os.R_OK | os.X_OK) else []
            is_environment = any(mark in names for mark in _ENVIRONMENT_MARKS)
            if theirs.exists() or not (is_environment or len(waiting) + len(names) > COPY_FILES):
                theirs.mkdir(exist_ok=True)
                waiting += (path / name for name in names)
            else:
                theirs.symlink_to(path)
                linked += [] if is_environment else [path]
    total = 0
    for size, path in sorted(files):
        theirs = copy / path.relative_to(project)
        if (total := total + size) > COPY_BYTES:
            theirs.symlink_to(path)
            linked.append(path)
        else:
            with suppress(PermissionError, FileNotFoundError):
                shutil.copy2(path, theirs)
    return tuple(str(path.relative_to(project)) for path in linked)


def _untracked(repository: Path) -> Iterator[Path]:
    """With no exclusions given, git lists the ignored files too. A folder with nothing tracked in it is one entry."""
    names = git(repository, "ls-files", "--others", "--directory", "-z").split("\0")
    return (repository / name for name in names if name)


def _is_taken(theirs: Path, ours: Path, copy: Path) -> bool:
    """Whether the revision has something of its own at this path or above it. Two folders are merged."""
    above = (folder for folder in theirs.parents if folder.is_relative_to(copy))
    if any(folder.is_symlink() or folder.is_file() for folder in above):
        return True
    both_folders = all(path.is_dir() and not path.is_symlink() for path in (theirs, ours))
    return os.path.lexists(theirs) and not both_folders


def _link_target(link: Path, project: Path, copy: Path) -> Path:
    target = Path(os.path.realpath(link))
    return copy / target.relative_to(project) if target.is_relative_to(project) else target
