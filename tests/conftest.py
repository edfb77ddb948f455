import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None)
settings.load_profile("seeded")

# The tests audit the environment that they run in, whichever one is active, unless AUDITED names another's folder.
# That lets the `gpu` tests use a machine's own frameworks.
AUDITED = os.environ["VIRTUAL_ENV"] = os.environ.get("AUDITED", "")
PYTHON = os.path.join(AUDITED, "bin", "python") if AUDITED else sys.executable

# These have no build for the newest Python. In `make test` all are installed, so nothing is skipped for them.
_ABSENT = [name for name in ("tensorflow", "onnxruntime", "h5py") if not importlib.util.find_spec(name)]
_ABSENT += [name for name in ("keras", "onnx") if _ABSENT and not importlib.util.find_spec(name)]


def _skipped_if_absent(report):
    """A test that fails only because one of those libraries is not installed is skipped."""
    names = "|".join(_ABSENT)
    if (
        _ABSENT
        and report.failed
        and (found := re.search(rf"(?:No module named \W*|needs )({names})\b", report.longreprtext))
    ):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"{found[1]} is not installed")
    return report


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not shutil.which("nvidia-smi"):
        pytest.skip("needs a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skipped_if_absent((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skipped_if_absent((yield))


class Finished:
    def __init__(self, process):
        self.code, self.out, self.err = process.returncode, process.stdout, process.stderr

    def __repr__(self):
        return f"exit {self.code}\n{self.out}\n{self.err}"

    @property
    def json(self):
        assert self.code in (0, 1), self
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not strict JSON"))

    def refused(self, *phrases):
        """Assert exit 2 with a message, not our traceback, that holds each phrase."""
        assert self.code == 2, self
        assert "repro-audit itself failed" not in self.err, self
        for phrase in phrases:
            assert phrase in self.err, self


def run_cli(*args, cwd, env=None):
    command = [sys.executable, "-m", "repro_audit", *map(str, args)]
    environment = {**os.environ, "COLUMNS": "120", **(env or {})}
    return Finished(subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900))


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in a process of its own, in an empty folder."""
    return lambda *args, cwd=tmp_path, env=None: run_cli(*args, cwd=cwd, env=env)


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """Captures functions in workers that are forked from a process with torch imported."""
    pytest.importorskip("torch")
    from benchmarks.forked_runs import ForkedRuns

    return ForkedRuns(tmp_path_factory.mktemp("shadows"))


@pytest.fixture
def public():
    """Other projects' sample files, which are kept beside the checkout and never in it."""
    folder = ROOT.parent / "shared" / "public"
    if not folder.is_dir():
        pytest.skip("the public sample files are not here")
    return folder
