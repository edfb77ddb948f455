"""`check` on a script as people write it: its result is what it prints and writes."""

import json
import re
import shutil

import pytest

from tests.conftest import ROOT

SCRIPT = """\
import os, sys, time
started = time.time()
print("connecting with", sys.argv[1:], os.environ.get("ACME_TOKEN"))
print("R2", 0.86)
print(f"took {time.time() - started:.6f} s")
open("notes.txt", "w").write("fine")
"""


@pytest.mark.medium
def test_a_printed_score_that_drops_fails_with_both_values(project):
    project.write("train.py", SCRIPT)
    assert project.check("--init", "train.py").code == 0
    written = project.check("--update")
    assert written.code == 0 and "train: left out" in written.out and "`leave_out`" in written.out
    assert project.audit(code=0)["left_out"]
    project.write("train.py", SCRIPT.replace("0.86", "0.38"))
    done = project.check()
    assert done.code == 1 and re.search(r"R2.*: 0\.86 -> 0\.38 \(-55\.8%\)", done.out)
    assert re.search(r"0\.86 +0\.38 +-0\.48 +-55\.8% *\n", done.out)


@pytest.mark.medium
def test_an_older_baseline_of_recorded_values_passes_until_it_is_updated(project):
    source = "import repro_audit\nrepro_audit.record('w', 1.5)\n"
    project.write("train.py", source)
    project.configure("any_class = true", target="train.py")
    project.accept()
    record = project.root / "repro-baselines/model/any/audit.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 1}))
    project.write("train.py", source + "print('R2', 0.43 * 2)")
    assert "were not checked" in project.audit(code=0)["notes"][0]
    assert project.audit("--update", code=0)["verdict"] == "updated"
    project.write("train.py", source + "print('R2', 0.19 * 2)")
    assert project.audit(code=1)["verdict"] == "different"


@pytest.mark.medium
def test_keep_and_leave_out_are_part_of_the_definition(project):
    project.write("train.py", SCRIPT)
    project.configure('leave_out = "notes.txt"', target="train.py")
    project.accept()
    project.write("train.py", SCRIPT.replace("fine", "other"))
    assert project.audit(code=0)["verdict"] == "identical"
    project.configure('leave_out = "notes.txt"', 'keep = "*took*"', target="train.py")
    audit = project.audit(code=1)
    assert [change["key"] for change in audit["definition"]] == ["keep"]
    assert any("took" in tensor["name"] for tensor in audit["tensors"])


@pytest.mark.medium
def test_secrets_reach_no_file_and_may_change(project):
    project.write("train.py", SCRIPT)

    def check(secret, *flags):
        project.configure(f'args = ["--wandb-key", "{secret}"]', "trace = true", target="train.py", quick=False)
        return project.check(*flags, env={"ACME_TOKEN": f"{secret}-env"})

    assert check("FAKEsecret12345", "--update").code == 0
    assert check("FAKEother67890xyz").code == 0
    project.write("train.py", SCRIPT.replace("0.86", "0.38"))
    failed = check("FAKEother67890xyz", "--json", "captures.json")
    files = [
        path for pattern in ("repro-baselines/**/*", "captures/**/*", "*.json") for path in project.root.glob(pattern)
    ]
    assert failed.code == 1 and "FAKE" not in failed.out
    assert [path for path in files if path.is_file() and b"FAKE" in path.read_bytes()] == []


@pytest.fixture
def old_baseline(project):
    """Written by the first release, for a script that it could only trace, with an argument that it did not hide."""
    project.write("train.py", "import numpy as np\ny = np.ones(3) / 4\nprint('mean', y.mean())\n")
    project.configure("any_class = true", 'args = ["--wandb-key", "FAKEsecret12345"]', target="train.py")
    shutil.copytree(ROOT / "tests/fixtures/baseline-format-1-script", project.root / "repro-baselines/model/any")


@pytest.mark.medium
def test_a_baseline_of_the_op_trace_alone_is_stale_and_says_what_is_new(project, old_baseline):
    done = project.check()
    assert done.code == 1 and "stale" in done.out and "FAKE" not in done.out
    assert re.search(r"has no baseline yet: .*mean", done.out)
    assert project.audit("--update", code=0)["verdict"] == "updated"
    assert "FAKE" not in (project.baseline / "manifest.json").read_text() and project.check().code == 0
