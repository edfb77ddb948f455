"""Asks git about the user's repository, with commands that only read."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from repro_audit.errors import AuditError

# How many digits of a hash a report shows.
SHORT = 10
# A hook sets these. They would point a command for a temporary copy at the user's own index and files.
_LOCATING = ("DIR", "WORK_TREE", "INDEX_FILE", "COMMON_DIR", "OBJECT_DIRECTORY", "PREFIX")
_READ_ONLY = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_TERMINAL_PROMPT": "0"}


def git(folder: Path, *arguments: str) -> str:
    """What a git command prints, without its last line end."""
    if not shutil.which("git"):
        raise AuditError("git= needs git, which is not installed.")
    environment = {name: value for name, value in os.environ.items() if name.removeprefix("GIT_") not in _LOCATING}
    command = ["git", "-C", str(folder), "-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", *arguments]
    done = subprocess.run(command, env=environment | _READ_ONLY, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise AuditError(f"git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def git_or_empty(folder: Path, *arguments: str) -> str:
    """For a question to which git answers no by failing."""
    try:
        return git(folder, *arguments)
    except AuditError:
        return ""


def project_of(target_path: str) -> Path:
    """The top of the repository that holds the target's file, or else of the one that holds the working folder."""
    return _project(Path.cwd(), Path(target_path).resolve().parent if os.path.exists(target_path) else Path.cwd())


@functools.cache
def _project(working_folder: Path, target_folder: Path) -> Path:
    here, there = (git_or_empty(folder, "rev-parse", "--show-toplevel") for folder in (working_folder, target_folder))
    # A target in a submodule of this repository moves with this repository's revisions.
    above = there
    while above and above != here:
        above = git_or_empty(Path(above), "rev-parse", "--show-superproject-working-tree")
    if top := above or there or here:
        return Path(top).resolve()
    try:
        return Path(git(working_folder, "rev-parse", "--show-toplevel"))
    except AuditError as error:
        raise AuditError(f"git= needs a git repository around the target or the working folder.\n{error}") from None


def resolve(project: Path, revision: str) -> str:
    """The full hash of the commit that a branch, a tag or an expression such as HEAD~3 names."""
    verify = "rev-parse", "--verify", "--quiet", "--end-of-options"
    # Two steps, since ^{commit} would become part of a search such as :/message.
    named = git_or_empty(project, *verify, revision)
    if named.isalnum() and (commit := git_or_empty(project, *verify, f"{named}^{{commit}}")):
        return commit
    shallow = git(project, "rev-parse", "--is-shallow-repository") == "true"
    hint = " This clone is shallow: `git fetch --unshallow` gets the older ones." if shallow else ""
    raise AuditError(f"git={revision}: there is no such commit in {project}.{hint}")


def is_ancestor(project: Path, older: str, newer: str) -> bool:
    return git_or_empty(project, "merge-base", older, newer) == older


def parents_of(project: Path, commit: str) -> list[str]:
    return git(project, "rev-parse", f"{commit}^@").split()


def subject_of(project: Path, commit: str) -> str:
    return git(project, "log", "-1", "--no-show-signature", "--format=%s", commit, "--")


def history(project: Path, older: str, newer: str) -> list[str]:
    """One chain of commits from `older` to `newer`, with both. At a merge it follows the first parent where it can."""
    rows = map(str.split, git(project, "rev-list", "--parents", "--ancestry-path", f"{older}..{newer}").splitlines())
    parents = {commit: others for commit, *others in rows}
    chain = [newer]
    while chain[-1] != older:
        chain.append(next(parent for parent in parents[chain[-1]] if parent in parents or parent == older))
    return chain[::-1]
