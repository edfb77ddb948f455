"""What a failing `check` tells the user to do next."""

import os
import subprocess
import sys

import pytest

from repro_audit.audit.check.results import CheckResult, OtherClass, Outcome
from repro_audit.report import terminal
from repro_audit.report.views.check import document

SCRIPT = "import sys, numpy as np\nnp.save('y.npy', np.linspace(1, 2, 9, dtype='f4') * float(sys.argv[1]) + {bias})\n"


@pytest.mark.slow
def test_the_command_that_a_failure_offers_finds_the_commit_and_the_line(project):
    project.write("work.py", SCRIPT.format(bias=0.1))
    project.configure('args = ["1.5"]', "set = { threads = 1 }", target="work.py")
    project.accept()
    project.write("work.py", SCRIPT.format(bias=0.9))
    project.git("commit", "-qam", "Raise the bias")
    report = project.check().out
    assert "Smallest tolerance" not in report
    (command,) = (line for line in report.splitlines() if "repro-audit explain" in line)
    command = command.replace("repro-audit explain", '"$PYTHON" -m repro_audit explain')
    environment = {**os.environ, "PYTHON": sys.executable}
    done = subprocess.run(["sh", "-c", command], cwd=project.root, env=environment, capture_output=True, text=True)
    assert done.stdout.startswith("BUG") and "work.py:2" in done.stdout and "Raise the bias" in done.stdout, done


def test_a_new_class_is_told_how_to_share_one_baseline(tmp_path):
    other = OtherClass("numpy-0", False, ["numpy.exp"], 15, 0, [])

    def report(verdict):
        outcome = Outcome(name="model", verdict=verdict, other_classes=[other])
        result = CheckResult(config=tmp_path / "repro-audit.toml", updating=False, outcomes=[outcome])
        return terminal.render(document(result, everything=False))

    assert "allow_rounding = true" in report("new-class") and "allow_rounding" not in report("libraries-changed")
