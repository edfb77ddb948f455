"""The package as users get it: built, and installed with no extras into environments of their own."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT, Finished
from tests.support import EXAMPLES, capture, write

pytestmark = pytest.mark.slow
OLD_NUMPY = "1.26.4"


def call(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment(folder, *installs):
    call(sys.executable, "-m", "venv", folder)
    for requirement in installs:
        call(folder / "bin/python", "-m", "pip", "install", "--quiet", requirement)
    return folder


def installed(venv, *args, cwd):
    command = [venv / "bin/repro-audit", *args]
    return Finished(subprocess.run(command, cwd=cwd, capture_output=True, text=True))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("repro_audit", "configs"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    for words in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
        call("git", *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def with_old_numpy(repository, tmp_path_factory):
    pytest.skip(f"NumPy {OLD_NUMPY} has no wheel for this Python")
    folder = tmp_path_factory.mktemp("old")
    call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=repository)
    return environment(folder / "venv", f"numpy=={OLD_NUMPY}", *folder.glob("*.whl"))


def assert_the_main_job_works(venv, folder):
    ran = installed(venv, "run", "--profile", "deterministic", "--json", "-", cwd=folder).json
    assert ran["verdict"] == "repeatable" and not ran["skipped"]
    assert {tensor["name"].partition(".")[0] for tensor in ran["tensors"]} == {"numpy"}
    done = installed(
        venv, "diff", EXAMPLES / "amd.raw", EXAMPLES / "intel.raw", "--json", "-", "--html", "r.html", cwd=folder
    )
    assert (done.code, done.json["tensors"][0]["mismatches"]) == (1, 46) and (folder / "r.html").exists()
    installed(venv, "run", "--framework", "torch", cwd=folder).refused("pip install torch")
    return ran["environment"]


def test_the_wheel_works_and_leaves_numpy_alone(with_old_numpy, tmp_path):
    assert assert_the_main_job_works(with_old_numpy, tmp_path)["version.numpy"] == OLD_NUMPY


def test_a_git_url(repository, tmp_path):
    assert_the_main_job_works(environment(tmp_path / "venv", f"git+{repository.as_uri()}"), tmp_path)


def test_explain_an_upgrade_of_numpy(with_old_numpy, tmp_path, cli):
    source = """
        import numpy as np
        def main():
            total = 0.0
            for price in np.arange(1, 1001, dtype=np.float32) / np.float32(7):
                total += price
            return {"total": total}
    """
    done = cli("explain", write(tmp_path, source) + ":main", "-a", f"python={with_old_numpy}", "--json", "found.json")
    found = json.loads((tmp_path / "found.json").read_text())
    assert (done.code, found["causes"], found["fix"]) == (1, ["python"], None)
    assert (found["tensors"][0]["dtype_a"], found["tensors"][0]["dtype_b"]) == ("float64", "float32")
    assert found["origins"][0]["source"] == "work.py:6"
    assert all(word in done.out for word in ("version.numpy", OLD_NUMPY, "float64", "float32"))


def test_diff_under_old_numpy_gives_the_same_figures(with_old_numpy, tmp_path, cli):
    capture(tmp_path, "--framework", "numpy", "-o", "a")
    capture(tmp_path, "--framework", "numpy", "-p", "tf32", "-p", "fast-math", "-o", "b")
    old, new = (
        installed(with_old_numpy, "diff", "a", "b", "--json", "-", cwd=tmp_path).json,
        cli("diff", "a", "b", "--json", "-").json,
    )
    exact = ("name", "mismatches", "max_ulp", "median_ulp", "max_abs", "histogram")
    assert old["verdict"] == "different"
    assert [[each[field] for field in exact] for each in old["tensors"]] == [
        [each[field] for field in exact] for each in new["tensors"]
    ]
