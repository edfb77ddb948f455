"""The package as users get it: built, and installed with no extras into environments of their own."""

import os
import shutil
import subprocess

import pytest

from tests.conftest import ROOT, Finished
from tests.environments import environment, uv
from tests.support import EXAMPLES, write

pytestmark = pytest.mark.slow
NEWEST = "3.15"
WORK = """
    import numpy as np
    def main():
        x = np.arange(1, 100_001, dtype=np.float32) / np.float32(7)
        return np.sqrt(x)
"""


def installed(command, *args, cwd, **env):
    env = os.environ | {"PYTHONPATH": ""} | env
    return Finished(subprocess.run([command, *args], cwd=cwd, env=env, capture_output=True, text=True))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("repro_audit", "configs"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    for words in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
        subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--wheel", "--out-dir", folder, repository)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_bare_install_on_the_newest_python(source, repository, wheel, tmp_path):
    requirement = wheel if source == "wheel" else f"git+{repository.as_uri()}"
    command = environment(tmp_path / "venv", NEWEST, requirement) / "bin/repro-audit"
    lazy = {"PYTHON_LAZY_IMPORTS": "all"} if source == "git" else {}

    def run(*args):
        return installed(command, *args, cwd=tmp_path, **lazy)

    ran = run("run", "-p", "deterministic", "--json", "-").json
    assert ran["verdict"] == "repeatable" and not ran["skipped"]
    assert ran["environment"]["version.python"].startswith(NEWEST)
    assert {tensor["name"].partition(".")[0] for tensor in ran["tensors"]} == {"numpy"}
    target = write(tmp_path, WORK) + ":main"
    assert (
        run("run", target, "--trace", "-p", "portable", "-o", "traced", "--json", "-").json["verdict"] == "repeatable"
    )
    assert (tmp_path / "traced/trace.jsonl.gz").exists()
    found = run("explain", target, "-b", "approx_sqrt=true", "--json", "-").json
    assert (found["causes"], found["origins"][0]["source"]) == (["approx_sqrt"], "work.py:5")
    assert found["nature"] == "rounding"
    done = run("diff", EXAMPLES / "amd.raw", EXAMPLES / "intel.raw", "--json", "-", "--html", "r.html")
    assert (done.code, done.json["tensors"][0]["mismatches"]) == (1, 46) and (tmp_path / "r.html").exists()
    run("run", "--framework", "torch").refused("pip install torch")


def test_a_tool_install_audits_the_projects_environment(wheel, tmp_path):
    uv("tool", "install", "--python", NEWEST, wheel, UV_TOOL_DIR=tmp_path / "tools", UV_TOOL_BIN_DIR=tmp_path / "bin")
    environment(tmp_path / ".venv", "3.11", "numpy==1.26.4")
    args = "run", write(tmp_path, WORK) + ":main", "--json", "-"
    ran = installed(tmp_path / "bin/repro-audit", *args, cwd=tmp_path, CONDA_PREFIX="").json
    assert ran["environment"]["version.numpy"] == "1.26.4" and "the environment .venv." in " ".join(ran["notes"])
