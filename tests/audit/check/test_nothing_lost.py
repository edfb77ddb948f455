"""Whatever interrupts `check --update`, each baseline is the old one or the new one, whole."""

import itertools
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from repro_audit.storage.baseline import open_recorded
from repro_audit.storage.trace import read_trace
from tests.conftest import ROOT

FORMAT_1 = ROOT / "tests" / "fixtures" / "baseline-format-1"

# Runs the command, and breaks it at the Nth change that it makes among the baselines.
FAULTY = """
import errno, os, signal, sys
from repro_audit.cli.main import exit_code

fault, left = sys.argv[1], int(sys.argv[2])

def hook(event, args):
    global left
    writing = event in ("os.mkdir", "os.rename", "shutil.rmtree") or (event == "open" and args[2] & os.O_WRONLY)
    if writing and "repro-baselines" in str(args[0]) and (fault == "kill" or event != "shutil.rmtree"):
        left -= 1
        if left == 0:
            print("struck", flush=True)
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), args[0])

sys.addaudithook(hook)
sys.exit(exit_code(["check", "--update", "--from", "new"]))
"""


def digests(folder):
    """Read from the values, so a damaged file raises."""
    return {name: tensor.digest() for name, tensor in open_recorded(folder).capture.tensors.items()}


@pytest.fixture
def changed(project):
    """A committed baseline, and the kept capture of a run that differs from it."""
    project.configure("values = true")
    project.accept()
    project.nudge()
    return digests(project.baseline), digests(project.root / project.audit("--artifacts", "new", code=1)["capture"])


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kill", "full"])
def test_a_fault_at_each_write_in_turn(project, changed, fault):
    old, new = changed
    place, seen = project.baseline, []
    for step in itertools.count(1):
        command = [sys.executable, "-c", FAULTY, fault, str(step)]
        done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
        # Where the file system cannot swap two folders, the old one is under this name for an instant.
        aside = place.with_name(f"{place.name}.replaced")
        seen.append(digests(place if place.exists() else aside))
        assert seen[-1] in (old, new)
        if "struck" not in done.stdout:
            break
        if fault == "kill":
            assert done.returncode == -signal.SIGKILL
        elif seen[-1] == old:
            assert done.returncode == 2 and "No space left" in done.stderr and "itself failed" not in done.stderr
        shutil.rmtree(aside, ignore_errors=True)
        project.git("checkout", "repro-baselines")
    assert done.returncode == 0 and seen[-1] == new and seen.count(old) >= 6


def test_a_write_that_the_system_cuts_short(project, changed):
    command = ["prlimit", "--fsize=200", sys.executable, "-m", "repro_audit", "check", "--update", "--from", "new"]
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 2 and "earlier baseline is whole" in done.stderr
    assert project.clean and digests(project.baseline) == changed[0]


@pytest.mark.medium
def test_updates_at_once(project, changed):
    project.nudge(2)
    other = digests(project.root / project.audit("--artifacts", "other", code=1)["capture"])
    with ThreadPoolExecutor(4) as pool:
        finished = list(pool.map(lambda folder: project.check("--update", "--from", folder), ["new", "other"] * 2))
    assert [done.code for done in finished] == [0] * 4, finished
    assert digests(project.baseline) in (changed[1], other)
    assert list(project.baseline.parent.iterdir()) == [project.baseline]


@pytest.mark.medium
def test_a_damaged_baseline_is_trouble_until_it_is_updated(project):
    project.configure("values = true")
    project.accept()
    (project.baseline / "tensors" / "hidden.raw").write_bytes(bytes(400))
    project.check().refused("damaged")
    assert project.audit("--update", code=0)["verdict"] == "updated" and project.clean


@pytest.fixture
def format_1(project):
    project.configure("any_class = true", "[audits.model.tolerances.logits]", "max_ulp = 1", quick=False)
    shutil.copytree(FORMAT_1, project.root / "repro-baselines" / "model" / "any")


@pytest.mark.medium
def test_format_1_stays_readable(project, format_1):
    capture = open_recorded(FORMAT_1).capture
    assert capture.tensors["logits"].load().tolist() == (np.arange(1, 101, dtype="f4") / np.float32(7) * 2).tolist()
    assert read_trace(capture)[0].source == "model.py:5"
    assert project.audit(code=0)["verdict"] == "identical"
    project.nudge(2)
    assert [tensor["max_ulp"] for tensor in project.audit(code=1)["tensors"]] == [0, 2]


@pytest.mark.parametrize("file", ["audit.json", "manifest.json"])
@pytest.mark.medium
def test_a_newer_format_is_refused_and_left_alone(project, format_1, file):
    project.edit(file, lambda fields: fields.update(format=99))
    for flags in ([], ["--update"]):
        done = project.check(*flags)
        done.refused("format 99")
        assert "pgrade repro-audit" in done.out
    assert '"format": 99' in (project.baseline / file).read_text()
