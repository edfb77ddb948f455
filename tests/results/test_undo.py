"""What a run did to the user's files can be taken back."""

import os
import subprocess
from contextlib import suppress

import pytest

from repro_audit.errors import AuditError
from repro_audit.results.written import undo
from repro_audit.results.written.watcher import FileWatcher


def contents(folder):
    def described(path):
        if path.is_symlink():
            return os.readlink(path)
        return (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns) if path.is_file() else "folder"

    return {path: described(path) for path in folder.rglob("*")}


@pytest.fixture
def undone(tmp_path, project):
    """Runs a shell command in a small project, and gives the project's contents as the command left them."""
    setup = "mkdir -p d/e k; for f in a b c d/x d/e/y k/z; do echo $f > $f; done; ln -s a link; chmod 444 b"
    subprocess.run(["sh", "-c", setup], cwd=project, check=True)
    (own := tmp_path / "own").mkdir()

    def run(command):
        with undo.undoing(own) as changes:
            watcher = FileWatcher(str(own), str(project), undo=changes)
            with suppress(AuditError), watcher.watching(lambda: subprocess.run(["sh", "-c", command], cwd=project)):
                return contents(project)
        pytest.skip("this kernel cannot report the files that a process writes")

    return run


@pytest.mark.parametrize(
    "command",
    [
        "echo 1 >> link; echo 2 > c; echo 3 > new; mkdir -p n/m; echo 4 > n/m/o",
        "rm -rf d b link; echo 1 > d; mkdir b; ln -s c link",
        "mv d old; mkdir d; echo 1 > d/x; echo 2 >> old/e/y; mv -f a b; mv c k/",
        "mv a t; mv c a; mv t c; ln k/z hard; truncate -s 1 k/z",
    ],
)
def test_every_change_is_taken_back(undone, project, command):
    before = contents(project)
    assert undone(command) != before
    assert contents(project) == before


def test_a_file_that_is_too_large_to_save_is_not_changed(undone, project, monkeypatch):
    monkeypatch.setattr(undo, "MAX_BYTES", 0)
    before = contents(project)
    with pytest.raises(AuditError, match="kept from changing"):
        undone("echo 1 > a; rm c")
    assert contents(project) == before
