"""The side git=REV, and bisection."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from repro_audit.audit.explain.git import untracked
from repro_audit.audit.explain.git.bisect import bisect
from repro_audit.audit.explain.git.checkout import check_out
from repro_audit.audit.explain.git.repository import resolve
from repro_audit.audit.explain.sides import cache_for
from repro_audit.errors import AuditError
from repro_audit.execute.runs import Runs
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.manifest import Target
from tests.audit.explain.repositories import Repository

WORK = """
import numpy as np
from library import scaled
def main():
    return scaled(np.loadtxt("data.txt", dtype="f4"))
"""
MAIN = Target("function", "work.py", "main")


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "home" / "project")


@pytest.fixture
def run_at(repository, monkeypatch, tmp_path):
    def run(commit, target=MAIN):
        monkeypatch.chdir(repository.folder)
        cache = cache_for(Runs(Path(tempfile.mkdtemp(dir=tmp_path)), lambda _: None), RunSpec(target=target))
        return [tensor.load().tolist() for tensor in cache.run({"git": commit}, "").tensors.values()]

    return run


def library(expression):
    return f"import numpy as np\ndef scaled(x):\n    return {expression}\n"


@pytest.mark.medium
def test_the_first_commit_is_found_and_nothing_of_the_users_changes(repository, cli):
    repository.commit({"runs/work.py": WORK, "src/library.py": library("x * 2"), ".gitignore": "data.txt"})
    repository.git("tag", "v1")
    repository.commit()
    broken = repository.commit({"src/library.py": "def scaled(:"})
    repository.commit({"src/library.py": library("x + x")})
    guilty = repository.commit({"src/library.py": library("x * 3")})
    repository.commit()
    repository.write({"runs/data.txt": "1 2 3", "runs/work.py": WORK + "# Not committed.\n"})
    before = repository.state()
    # As an editable install does, this points at the user's own tree.
    env = {"PYTHONPATH": os.pathsep.join([str(repository.folder / "src"), os.environ.get("PYTHONPATH", "")])}
    found = cli("explain", "work.py:main", "-a", "git=v1", "--json", "-", cwd=repository.folder / "runs", env=env).json
    assert (found["causes"], found["commit"], found["fix"]) == (["git"], guilty, None)
    assert [(each["commit"], each["may_be_first"]) for each in found["skipped_commits"]] == [(broken, False)]
    assert found["origins"][0]["source"] == f"{repository.folder}/src/library.py:3"
    assert repository.state() == before


@pytest.mark.slow
def test_an_uncommitted_change_is_no_commit_and_a_script_prints_the_same_paths(repository, cli):
    script = (
        WORK + "import os\nprint('in', os.getcwd(), __file__)\nnp.save('y.npy', main())\nprint('sum', main().sum())"
    )
    repository.commit({"work.py": script, "library.py": library("x * 2"), "data.txt": "1 2"})
    repository.commit()
    assert cli("explain", "work.py", "-a", "git=HEAD~", cwd=repository.folder).out.startswith("IDENTICAL")
    repository.write({"library.py": library("x * 3")})
    done = cli("explain", "work.py", "-a", "git=HEAD~", cwd=repository.folder)
    assert "first shows in your uncommitted changes" in done.out and "library.py:3" in done.out, done


@pytest.mark.parametrize("revision", ["nowhere", "HEAD~9", "--output=x", "HEAD:work.py", "", "^HEAD", "HEAD..HEAD"])
def test_a_bad_revision_is_refused_by_name(repository, revision):
    repository.commit({"work.py": ""})
    with pytest.raises(AuditError, match="there is no such commit") as error:
        resolve(repository.folder, revision)
    assert f"git={revision}:" in str(error.value)


def test_a_revision_without_the_target_or_a_folder_without_a_repository(repository, cli):
    repository.commit()
    repository.commit({"work.py": WORK})
    cli("explain", "work.py:main", "-a", "git=HEAD~", cwd=repository.folder).refused("side A (git=HEAD~)", "no work.py")
    (repository.folder.parent / "work.py").write_text(WORK)
    cli("explain", "work.py:main", "-a", "git=HEAD", cwd=repository.folder.parent).refused("needs a git repository")


@pytest.mark.parametrize("budget", [untracked.COPY_BYTES, 0], ids=["copied", "linked"])
def test_a_revisions_run_reads_untracked_files_and_clobbers_none(repository, monkeypatch, run_at, budget):
    monkeypatch.setattr(untracked, "COPY_BYTES", budget)
    monkeypatch.setattr(untracked, "COPY_FILES", budget)
    source = """
import os, numpy as np
def main():
    total = sum(np.loadtxt(name) for name in ("data/deep/x.txt", "../outside.txt", "link.txt"))
    open("log.txt", "a").write("more")
    np.savetxt("link.txt", [0]), np.savetxt("data/deep/x.txt", [0])
    os.mkdir("data/new"), os.remove("data/old.txt")
    return total + len(open("log.txt").read())
"""
    commit = repository.commit({"work.py": source, ".gitignore": "data"})
    repository.write({"data/deep/x.txt": "100", "data/old.txt": "", "../outside.txt": "20", "log.txt": "log"})
    (repository.folder / "link.txt").symlink_to("data/deep/x.txt")
    before = repository.state()
    assert run_at(commit) == [227]
    assert repository.state() == before


def test_native_code_and_other_programs_write_to_copies_of_linked_files(repository, monkeypatch, run_at):
    monkeypatch.setattr(untracked, "COPY_BYTES", 0)
    monkeypatch.setattr(untracked, "COPY_FILES", 0)
    source = """
import ctypes, os, shutil
def main():
    shutil.rmtree("cache/old")
    os.system("echo 4 >> big.txt; echo 5 > data/deep/x.txt; rm data/old.txt; cd more && mv y.txt z.txt")
    ctypes.CDLL(None).truncate(b"data/cut.txt", ctypes.c_long(1))
    return sum(int(open(name).read()) for name in ("big.txt", "data/deep/x.txt", "data/cut.txt", "more/z.txt"))
"""
    commit = repository.commit({"work.py": source})
    names = ("big.txt", "data/deep/x.txt", "data/old.txt", "data/cut.txt", "more/y.txt", "cache/old/a/b.txt")
    repository.write(dict.fromkeys(names, "10"))
    before = repository.state()
    assert run_at(commit) == [104 + 5 + 1 + 10]
    assert repository.state() == before


def test_submodules_are_at_their_pinned_commits_even_once_removed(repository, tmp_path):
    inner = Repository(tmp_path / "inner")
    inner.commit({"value.txt": "old"})
    repository.git("submodule", "add", "-q", str(inner.folder), "vendor")
    commit = repository.commit({"work.py": ""})
    repository.write({"vendor/value.txt": "edited", "vendor/weights.bin": "untracked"})
    before = repository.state()
    check_out(repository.folder, commit, tmp_path / "first")
    copy = tmp_path / "first" / commit / "project/vendor"
    assert [(copy / name).read_text() for name in ("value.txt", "weights.bin")] == ["old", "untracked"]
    assert repository.state() == before
    repository.git("rm", "-qf", "vendor")
    check_out(repository.folder, commit, tmp_path / "second")
    assert (tmp_path / "second" / commit / "project/vendor/value.txt").read_text() == "old"


def test_an_editable_install_with_a_finder_gives_the_revisions_code(repository, monkeypatch, run_at, tmp_path):
    source = "import numpy as np, package.inner\ndef main(): return np.array(package.inner.VALUE)"
    commit = repository.commit({"work.py": source, "lib/package/__init__.py": "", "lib/package/inner.py": "VALUE = 1"})
    repository.commit({"lib/package/inner.py": "VALUE = 2"})
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(f"""
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "package":
            return importlib.util.spec_from_file_location(name, "{repository.folder}/lib/package/__init__.py")
sys.meta_path.append(Finder)
""")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    assert run_at(commit, Target("function", str(repository.folder / "work.py"), "main")) == [1]


def test_an_installed_copy_of_the_project_is_refused(repository, monkeypatch, run_at, tmp_path):
    source = "import numpy as np, package\ndef main(): return np.array(package.VALUE)"
    commit = repository.commit({"work.py": source, "src/package/__init__.py": "VALUE = 1"})
    (tmp_path / "site-packages/package").mkdir(parents=True)
    (tmp_path / "site-packages/package/__init__.py").write_text("VALUE = 2")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    with pytest.raises(AuditError, match="package is imported from an installed copy"):
        run_at(commit)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_working_trees_build_of_other_sources_is_refused(repository, run_at):
    build = "cc -shared -fPIC value.c -o value.so"
    load = "import ctypes, os, numpy as np\ndef main():\n    {}\n    return np.array(ctypes.CDLL('./value.so').value())"
    loads = repository.commit({"work.py": load.format(""), "value.c": "int value() { return 1; }"})
    builds = repository.commit({"work.py": load.format(f"os.system({build!r})")})
    current = repository.commit({"work.py": load.format(""), "value.c": "int value() { return 2; }"})
    subprocess.run(build.split(), cwd=repository.folder, check=True)
    assert (run_at(builds), run_at(current)) == ([1], [2])
    with pytest.raises(AuditError, match=r"value\.so was built from your working tree, but value\.c differs"):
        run_at(loads)
    with pytest.raises(AuditError, match="was built from your working tree"):
        run_at(loads, Target("exec", args=("./value.so",)))


def test_a_kill_leaves_the_tree_as_it_was_and_no_copy(repository, tmp_path):
    started, temporary = tmp_path / "started", tmp_path / "temporary"
    source = f"import time\ndef main():\n    open('out.txt', 'w'), open({str(started)!r}, 'w')\n    time.sleep(600)"
    repository.commit({"work.py": source})
    repository.write({"work.py": "def main(): return 1.0", "out.txt": "mine"})
    before = repository.state()
    temporary.mkdir()
    command = [sys.executable, "-m", "repro_audit", "explain", "work.py:main", "-a", "git=HEAD"]
    with subprocess.Popen(command, cwd=repository.folder, env=os.environ | {"TMPDIR": str(temporary)}) as process:
        try:
            wait_until(started.exists)
        finally:
            process.kill()
    wait_until(lambda: not any(temporary.iterdir()))
    assert repository.state() == before


def wait_until(condition):
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def bisected(repository, older, newer):
    """A revision's result is its value.txt, and one that says "broken" does not run."""

    def differs(reference, commit):
        before, after = (repository.git("show", f"{each}:value.txt") for each in (reference, commit))
        if after == "broken":
            raise AuditError("it failed")
        return before != after

    return bisect(repository.folder, older, newer, differs)


def test_bisection_takes_few_tries_wherever_the_commit_is(repository):
    commits = [repository.commit() for _ in range(17)]
    for guilty in commits[1:]:
        tried = []

        def differs(reference, commit, guilty=guilty, tried=tried):
            tried.append(commit)
            return commits.index(commit) >= commits.index(guilty)

        assert bisect(repository.folder, commits[0], commits[-1], differs).commit.hash == guilty and len(tried) == 4


def test_skipped_commits_just_before_the_first_are_suspects_too(repository):
    commits = [repository.commit({"value.txt": value}) for value in ("1", "1", "broken", "broken", "2", "2")]
    found = bisected(repository, commits[0], commits[-1])
    assert (found.commit.hash, found.untested) == (commits[4], commits[2:4])
    assert {(each.hash, each.problem) for each in found.skipped} == {(commit, "it failed") for commit in commits[2:4]}


def test_bisection_goes_into_a_merged_branch_that_forked_before_the_start(repository):
    repository.commit({"value.txt": "1"})
    repository.git("checkout", "-qb", "feature")
    _, guilty, _ = (repository.commit({"value.txt": value}) for value in "122")
    repository.git("checkout", "-q", "main")
    start = repository.commit({"other.txt": ""})
    repository.commit()
    repository.git("merge", "-q", "--no-edit", "feature")
    assert bisected(repository, start, repository.commit()).commit.hash == guilty


def test_a_linked_worktree_of_a_shallow_clone_can_still_ask_git_for_its_revision(repository, tmp_path):
    commits = [repository.commit({"value.txt": value}) for value in "123"]
    repository.git("tag", "v2", commits[1])
    repository.git("clone", "-q", "--depth=2", f"file://{repository.folder}", str(tmp_path / "clone"))
    repository.git("-C", str(tmp_path / "clone"), "worktree", "add", "-q", str(tmp_path / "linked"))
    checkout = check_out(tmp_path / "linked", resolve(tmp_path / "linked", "HEAD~"), tmp_path / "workspace")
    assert repository.git("-C", checkout.copy, "describe", "--tags", "--dirty") == "v2"
    with pytest.raises(AuditError, match="This clone is shallow"):
        resolve(tmp_path / "linked", "HEAD~2")
