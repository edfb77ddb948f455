"""The gate: a reordered sum or another CPU passes, and a bug or a drop in precision fails, with no tolerance."""

import json
import shutil

import numpy as np
import pytest

from repro_audit.audit.check.rounding import stored_summary
from repro_audit.storage.baseline import open_recorded
from tests.conftest import ROOT
from tests.support import write
from tests.test_pytest_plugin import run_pytest

pytest.importorskip("torch")

# The variable picks a variant, so that one file serves every run.
MODEL = """\
import os
import torch

def predict():
    variant = os.environ.get("VARIANT", "")
    torch.manual_seed(0)
    x, w = torch.randn(64, 300), torch.randn(300, 40)
    if variant == "reordered" or (variant == "racy" and os.environ.get("MALLOC_PERTURB_")):
        y = x[:, 100:] @ w[100:] + x[:, :100] @ w[:100]
    elif variant == "bfloat16":
        y = (x.bfloat16() @ w.bfloat16()).float()
    else:
        y = x @ w
    if variant == "unseeded":
        y = y + y**2 * int.from_bytes(os.urandom(4)) / 2**32
    y = torch.nn.functional.layer_norm(y, (40,), eps=2e-5 if variant == "epsilon" else 1e-5)
    outputs = {"y": y, "loss": y.abs().mean().item(), "label": "dog" if variant == "label" else "cat"}
    return outputs | ({"extra": x} if variant == "extra" else {})
"""
FORMAT_2 = ROOT / "tests" / "fixtures" / "baseline-format-2"
OTHER_CPU = {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE", "ONEDNN_MAX_CPU_ISA": "SSE41"}


@pytest.fixture
def gated(project):
    project.write("model.py", MODEL)
    project.configure("allow_rounding = true")
    project.accept()
    return project


def variant(name):
    return {"VARIANT": name}


@pytest.mark.medium
def test_a_reordered_sum_passes_and_a_smaller_bug_fails(gated):
    assert sum(path.stat().st_size for path in gated.baseline.iterdir()) < 8000 and gated.baseline.name == "any"
    reordered = gated.audit(code=0, env=variant("reordered"))
    bug = gated.audit(code=1, env=variant("epsilon"))
    assert (reordered["verdict"], reordered["nature"]) == ("within-rounding", "rounding")
    assert (bug["verdict"], bug["nature"]) == ("different", "logic") and bug["gap"] < reordered["gap"]


@pytest.mark.slow
def test_another_cpu_needs_no_baseline_of_its_own(gated, other_isa):
    recorded = json.loads((gated.baseline / "audit.json").read_text())["class"]["name"]
    other = OTHER_CPU | other_isa
    audit = gated.audit(code=0, env=other)
    assert audit["class"] != recorded and audit["verdict"] == "within-rounding"
    assert gated.audit("--update", code=0, env=other)["verdict"] == "unchanged" and gated.clean
    assert "not rounding" in gated.check(env=other | variant("epsilon")).out


@pytest.mark.slow
def test_what_is_not_shown_to_be_harmless_fails_with_the_reason(gated):
    for name, reason in (
        ("bfloat16", "less accurate"),
        ("label", "is not a number"),
        ("extra", "has the output extra"),
    ):
        assert reason in gated.audit(code=1, env=variant(name))["refusal"]
    assert gated.audit("--update", "--from", "captures", code=0)["verdict"] == "updated"
    assert "extra" in json.loads((gated.baseline / "shadows.json").read_text())["outputs"]


@pytest.mark.slow
def test_repeats_may_differ_by_rounding_and_by_nothing_else(project):
    project.write("model.py", MODEL.replace("y.abs().mean().item()", "y.abs().mean()"))
    project.configure("allow_rounding = true", "trace = false", quick=False)
    assert project.audit("--update", code=1, env=variant("unseeded"))["verdict"] == "not-repeatable"
    assert project.audit("--update", code=0, env=variant("racy"))["verdict"] == "created"
    assert project.audit(code=0, env=variant("racy"))["passed"]


@pytest.mark.slow
def test_the_flag_uses_the_baselines_that_plain_check_uses(project):
    project.write("model.py", MODEL)
    project.configure()
    project.accept()
    assert "written without shadows" in project.audit("--allow-rounding", code=1, env=variant("reordered"))["refusal"]
    assert project.audit("--update", "--allow-rounding", code=0)["verdict"] == "updated"
    assert project.audit(code=1, env=variant("reordered"))["nature"] is None
    # As if it had been written on another machine.
    project.baseline.rename(project.baseline.with_name("numpy-00000000"))
    assert project.audit("--allow-rounding", code=0, env=variant("reordered"))["verdict"] == "within-rounding"
    assert project.audit("--allow-rounding", code=1, env=variant("epsilon"))["nature"] == "logic"


@pytest.mark.slow
def test_diff(cli, tmp_path):
    write(tmp_path, MODEL)
    for name in ("first", "reordered", "epsilon", "bfloat16", "label"):
        assert cli("run", "work.py:predict", "--shadow", "--repeat", 1, "-o", name, env=variant(name)).code == 0

    def gate(other, *flags):
        done = cli("diff", "first", other, "--allow-rounding", "--json", "-", *flags)
        return done.code, done.json["verdict"], done.json.get("refusal", "")

    assert cli("diff", "first", "reordered").code == 1
    assert gate("reordered", "--junit", "junit.xml") == (0, "within-rounding", "")
    assert "<failure" not in (tmp_path / "junit.xml").read_text()
    shutil.rmtree(tmp_path / "reordered" / "shadow")
    for other, reason in (
        ("epsilon", "logic"),
        ("bfloat16", "less accurate"),
        ("label", ""),
        ("reordered", "--shadow"),
    ):
        code, verdict, refusal = gate(other)
        assert (code, verdict) == (1, "different") and refusal and reason in refusal
    cli("diff", "first", "first", "first", "--allow-rounding").refused("compares two")


@pytest.mark.slow
def test_the_pytest_fixture(tmp_path, monkeypatch):
    test = """
import numpy as np
import pytest

class TestModel:
    @pytest.mark.parametrize("label", ["a b"])
    def test_it(self, repro_baseline, label):
        repro_baseline(1.0, "first")
        repro_baseline(predict(), allow_rounding=True)
"""
    write(tmp_path, MODEL + test, "test_model.py")
    assert "1 passed" in run_pytest(tmp_path, "--repro-update")
    monkeypatch.setenv("VARIANT", "reordered")
    assert "1 passed" in run_pytest(tmp_path)
    monkeypatch.setenv("VARIANT", "epsilon")
    assert "1 failed" in (out := run_pytest(tmp_path)) and "not rounding" in out


STORED = """\
import os
import torch

def predict():
    x = torch.arange(1, 3001, dtype=torch.float32).reshape(300, 10) / 7
    x = x.flip(1) if os.environ.get("VARIANT") == "reordered" else x
    total = sum(x[:, column] for column in range(10)) + (1e-6 if os.environ.get("VARIANT") == "bug" else 0)
    return {"large": total, "small": total[:3] * 2}
"""


def test_format_2_stays_readable():
    baseline = open_recorded(FORMAT_2).capture
    total = sum((np.arange(1, 3001, dtype="f4").reshape(300, 10) / np.float32(7)).T)
    assert baseline.tensors["small"].load().tolist() == (total[:3] * 2).tolist()
    assert baseline.tensors["large"].excerpt.values[[0, 1, -1]].tolist() == total[[0, 9 + 2654435761 % 9, -1]].tolist()
    assert stored_summary(baseline).outputs["small"].shadow == pytest.approx([110 / 7, 310 / 7, 510 / 7], rel=1e-14)


@pytest.mark.slow
def test_the_shadows_of_format_2_keep_their_meaning(project):
    project.write("model.py", STORED)
    project.configure("allow_rounding = true")
    shutil.copytree(FORMAT_2, project.root / "repro-baselines" / "model" / "any")
    assert project.audit(code=0, env=variant("reordered"))["verdict"] == "within-rounding"
    assert project.audit(code=1, env=variant("bug"))["nature"] == "logic"
    assert project.audit("--update", code=0)["verdict"] == "updated"
    assert json.loads((project.baseline / "shadows.json").read_text())["outputs"]["large"]["bands"]
