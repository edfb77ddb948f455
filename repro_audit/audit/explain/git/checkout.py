"""Copies one revision of the project, with its submodules, into a temporary folder. The user's files are only read."""

import filecmp
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from repro_audit.audit.explain.git.repository import SHORT, git, git_or_empty
from repro_audit.audit.explain.git.untracked import share_untracked
from repro_audit.errors import AuditError
from repro_audit.protocol.job import Checkout

# For asking a .git folder whose working tree may be gone, as a removed submodule's is.
_NO_TREE = ("--git-dir=.", "--work-tree=.")
_COMPILED = re.compile(r".*\.(c|cc|cpp|cxx|h|hh|hpp|cu|cuh|pyx|pxd|f|f90|f95|f03|rs)", re.IGNORECASE)
_made: dict[Path, Checkout] = {}


def check_out(project: Path, commit: str, workspace: Path) -> Checkout:
    """The copy is made once for each workspace, and goes when the workspace does."""
    holder = _holder(commit, workspace)
    if holder not in _made:
        copy = holder / (project.name or "project")
        try:
            repositories = list(_fill(copy, project, _store_of(project), commit))
            changed = tuple(sorted(_changed_sources(project, copy)))
            linked = share_untracked(project, copy, repositories)
            _link_siblings(project, holder)
        except (AuditError, OSError) as error:
            shutil.rmtree(holder, ignore_errors=True)
            raise AuditError(f"revision {commit[:SHORT]} could not be copied out: {error}") from None
        _made[holder] = Checkout(str(project), str(copy), linked, changed)
    return _made[holder]


def remove_checkout(commit: str, workspace: Path) -> None:
    holder = _holder(commit, workspace)
    _made.pop(holder, None)
    shutil.rmtree(holder, ignore_errors=True)


def _holder(commit: str, workspace: Path) -> Path:
    return workspace.resolve() / commit


def _fill(copy: Path, tree: Path, store: Path, commit: str) -> Iterator[Path]:
    """Check `commit` out into `copy`, and yield each folder of the user's whose untracked files belong in it.

    `tree` is the user's folder that `copy` stands for. The copy is a repository of its own that borrows the objects in
    `store`, the user's .git, so a workload can still ask git for its revision.
    """
    copy.mkdir(parents=True, exist_ok=True)
    git(copy, "init", "--quiet", "--template=", f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}")
    (copy / ".git/objects/info/alternates").write_bytes(os.fsencode(store / "objects"))
    tags = git(store, *_NO_TREE, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    (copy / ".git/packed-refs").write_bytes(os.fsencode(tags and f"{tags}\n"))
    if (store / "shallow").exists():
        shutil.copy(store / "shallow", copy / ".git")
    git(copy, "checkout", "--quiet", "--no-recurse-submodules", "--detach", commit)
    # Git only warns about the files that a partial clone has not fetched.
    if missing := git(copy, "ls-files", "--deleted"):
        raise AuditError(f"the repository does not hold its {missing.splitlines()[0]}.")
    if (tree / ".git").exists():
        yield tree
    for path, pinned in _submodules(copy):
        if source := _submodule_store(copy, tree, store, path):
            if not git_or_empty(source, *_NO_TREE, "rev-parse", "--verify", "--quiet", f"{pinned}^{{commit}}"):
                raise AuditError(f"the submodule {path} lacks commit {pinned[:SHORT]}. Run `git fetch` in it.")
            yield from _fill(copy / path, tree / path, source, pinned)


def _changed_sources(project: Path, copy: Path) -> Iterator[str]:
    for folder, subfolders, names in copy.walk():
        subfolders[:] = [name for name in subfolders if name != ".git"]
        for path in (folder.relative_to(copy) / name for name in names if _COMPILED.fullmatch(name)):
            theirs, ours = copy / path, project / path
            if theirs.is_file() and not (ours.is_file() and filecmp.cmp(theirs, ours, shallow=False)):
                yield str(path)


def _store_of(tree: Path) -> Path:
    return Path(git(tree, "rev-parse", "--path-format=absolute", "--git-common-dir"))


def _submodules(copy: Path) -> Iterator[tuple[str, str]]:
    """Each submodule's path, and the commit that this revision pins it to."""
    for entry in git(copy, "ls-files", "--stage", "-z").split("\0"):
        if entry.startswith("160000 "):
            yield entry.partition("\t")[2], entry.split()[1]


def _submodule_store(copy: Path, tree: Path, store: Path, path: str) -> Path | None:
    """None for a submodule that the user never fetched, whose folder is empty in their tree too."""
    if (tree / path / ".git").exists():
        return _store_of(tree / path)
    # It has been moved or removed since. Git keeps its objects under its name.
    for entry in git_or_empty(copy, "config", "-z", "--file", ".gitmodules", "--get-regexp", r"\.path$").split("\0"):
        key, _, value = entry.partition("\n")
        kept = store / "modules" / key.removeprefix("submodule.").removesuffix(".path")
        if value == path and kept.is_dir():
            return kept
    return None


def _link_siblings(project: Path, holder: Path) -> None:
    """Let a path such as ../data lead where it does from the project."""
    with suppress(PermissionError):
        for sibling in project.parent.iterdir():
            if sibling != project:
                (holder / sibling.name).symlink_to(sibling)
