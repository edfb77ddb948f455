import json
import subprocess

import pytest

from tests.conftest import run_cli

# Only exactly rounded ops, so its bits are the same in every numerical class.
MODEL = """\
import numpy as np


def predict():
    x = np.arange(1, 101, dtype=np.float32)
    hidden = x / np.float32(7)
    logits = hidden + hidden
    return {"hidden": hidden, "logits": logits}
"""


class Project:
    """A scratch git repository."""

    def __init__(self, root):
        self.root = root
        root.mkdir(exist_ok=True)
        self.git("init", "-q")
        self.write("model.py", MODEL)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def configure(self, *lines, target="model.py:predict", quick=True):
        speed = ["repeat = 1", "trace = false"] * quick
        self.write("repro-audit.toml", "\n".join(["[audits.model]", f'target = "{target}"', *speed, *lines, ""]))

    def nudge(self, steps=1):
        """Move one logit by this many ULPs, on line 8."""
        line = f"    logits = (logits.view(np.int32) + {steps} * (x == 54)).astype(np.int32).view(np.float32)\n"
        self.write("model.py", MODEL.replace("    return", f"{line}    return"))

    def check(self, *args, cwd=".", env=None):
        return run_cli("check", *args, cwd=self.root / cwd, env={"GITHUB_ACTIONS": "", "COLUMNS": "500", **(env or {})})

    def audit(self, *args, code, **options):
        """The JSON on the only audit."""
        done = self.check("--json", "-", *args, **options)
        assert done.code == code, done
        (audit,) = json.loads(done.out)["audits"]
        return audit

    def git(self, *args):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *args]
        return subprocess.run(command, cwd=self.root, check=True, capture_output=True, text=True).stdout

    def accept(self):
        assert (done := self.check("--update")).code == 0, done
        self.git("add", ".")
        self.git("commit", "-q", "--allow-empty", "-m", "baselines")

    @property
    def clean(self):
        return not self.git("status", "--porcelain", "repro-baselines")

    @property
    def baseline(self):
        (folder,) = (self.root / "repro-baselines" / "model").glob("[!.]*")
        return folder

    def edit(self, name, change):
        fields = json.loads((path := self.baseline / name).read_text())
        change(fields)
        path.write_text(json.dumps(fields))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def other_isa():
    """Variables that make NumPy use other kernels, as an older CPU would."""
    from repro_audit.frameworks.numpy.spec import DISABLED_FEATURES
    from repro_audit.worker.machine import cpu_features

    if "avx2" not in cpu_features():
        pytest.skip("this CPU has no AVX2 to turn off")
    return {"NPY_DISABLE_CPU_FEATURES": DISABLED_FEATURES["baseline"], "OPENBLAS_CORETYPE": "Nehalem"}
