"""`check` in a scratch repository, as a user would try it."""

import json
import shutil

import numpy as np
import pytest

from tests.audit.check.conftest import MODEL

COUNTING = """\
import pathlib
import numpy as np

def predict():
    counter = pathlib.Path("counter")
    steps = counter.read_text().split()
    counter.write_text(" ".join(steps[1:] + steps[:1]))
    return {"y": (np.ones(4, np.float32).view(np.int32) + int(steps[0])).view(np.float32), "fixed": np.ones(2)}
"""


def verdicts(audit):
    return {tensor["name"]: tensor["verdict"] for tensor in audit["tensors"]}


@pytest.mark.slow
def test_a_new_users_path(project):
    project.check().refused("repro-audit check --init")
    assert project.check("--init", "model.py:predict").code == 0
    project.check("--init").refused("already lists")
    missing = project.check()
    assert missing.code == 1 and "no baseline yet" in missing.out and "check --update" in missing.out
    project.accept()
    assert project.check().code == 0
    assert project.audit("--update", code=0)["verdict"] == "unchanged"
    assert not project.git("status", "--porcelain")
    assert not list((project.root / "repro-baselines").rglob("*.raw"))

    project.nudge()
    failed = project.check("--json", "result.json")
    assert failed.code == 1 and "Your change moved the numbers" in failed.out and "logits" in failed.out
    (audit,) = json.loads((project.root / "result.json").read_text())["audits"]
    assert verdicts(audit) == {"hidden": "identical", "logits": "different"}
    assert audit["origins"][0]["source"] == "model.py:8"
    assert "captures" not in project.git("status", "--porcelain")


def test_init_gives_every_target_an_audit(project):
    project.check("--init", "model.py:f_3", "model.py:f", "other:f")
    assert (project.root / "repro-audit.toml").read_text().count("\n[audits.") == 3


@pytest.mark.slow
def test_the_starter_file_works_as_it_is(project):
    assert project.check("--init").code == 0
    project.accept()
    assert len(project.audit(code=0)["tensors"]) > 20


@pytest.mark.slow
def test_a_baseline_is_the_same_bytes_wherever_and_whenever_it_is_written(project, tmp_path):
    np.save(project.root / "x.npy", np.ones(3))
    project.write("model.py", "def predict(x):\n    return x / 3\n")
    project.configure('inputs = { x = "x.npy" }', "values = true", quick=False)
    project.accept()
    shutil.rmtree(project.root / "repro-baselines")
    project.root = project.root.rename(tmp_path / "elsewhere")
    assert project.check("--update").code == 0 and project.clean
    text = (project.baseline / "manifest.json").read_text()
    assert "cpu." not in text and str(tmp_path) not in text


@pytest.mark.slow
def test_another_isa_is_a_new_class_with_a_baseline_of_its_own(project, other_isa):
    project.configure()
    project.accept()
    first = project.baseline
    done = project.check(env=other_isa)
    assert done.code == 1 and "This machine has no baseline yet" in done.out
    assert f"The outputs match the baseline of {first.name}" in done.out
    project.nudge()
    audit = project.audit(code=1, env=other_isa)
    assert audit["verdict"] == "new-class" and audit["class"] != first.name
    assert [other["matches"] for other in audit["other_classes"]] == [False]
    assert project.audit("--update", code=0, env=other_isa)["verdict"] == "created"
    assert (
        project.git("status", "--porcelain", "repro-baselines")
        == f"?? {audit['baseline'][:-8]}{audit['class'][-8:]}/\n"
    )
    assert project.audit(code=0, env=other_isa)["verdict"] == "identical"
    assert project.audit(code=1)["verdict"] == "different"


@pytest.mark.slow
def test_an_upgrade_is_never_a_new_machine(project, other_isa):
    project.configure()
    project.accept()
    project.edit("manifest.json", lambda manifest: manifest["environment"].update({"version.numpy": "1.0.0"}))
    assert project.check().code == 0
    project.nudge()
    same_class, other_class = project.check(), project.check(env=other_isa)
    for done in (same_class, other_class):
        assert done.code == 1 and f"numpy 1.0.0 -> {np.__version__}" in done.out and "The numbers moved" in done.out
        assert "Your change moved" not in done.out and "This machine has no baseline" not in done.out
    assert "libraries-changed" in other_class.out


@pytest.mark.slow
def test_any_class_shares_one_baseline_and_still_sees_a_change(project, other_isa):
    project.configure("any_class = true")
    project.accept()
    assert project.audit("--update", code=0, env=other_isa)["verdict"] == "unchanged"
    assert project.check(env=other_isa).code == 0 and project.baseline.name == "any"
    project.nudge()
    done = project.check(env=other_isa)
    assert done.code == 1 and "an audit that is not portable" in done.out


@pytest.mark.slow
def test_values_are_kept_only_where_a_tolerance_needs_them(project):
    project.configure("[audits.model.tolerances.logits]", "max_ulp = 2")
    project.accept()
    assert [path.name for path in project.baseline.rglob("*.raw")] == ["logits.raw"]
    project.nudge(2)
    assert project.audit(code=0)["verdict"] == "within-tolerance"
    assert project.audit("--update", code=0)["verdict"] == "unchanged" and project.clean
    project.nudge(3)
    done = project.check()
    assert done.code == 1 and "by up to 3 ULP" in done.out and "max_ulp = 3" in done.out


@pytest.mark.slow
def test_a_tolerance_added_later_needs_an_update(project):
    project.write("model.py", MODEL.replace("101", "1001"))
    project.configure()
    project.accept()
    project.configure("max_ulp = 2")
    assert project.audit("--update", code=0)["verdict"] == "updated"
    assert len(list(project.baseline.rglob("*.raw"))) == 2
    project.git("checkout", "repro-baselines")
    project.write("model.py", MODEL.replace("101", "1001").replace("(7)", "(7.000001)"))
    done = project.check()
    assert done.code == 1 and "written without values" in done.out


@pytest.mark.parametrize("line, key", [('profile = "deterministic"', "setting seed"), ('args = ["a"]', "args")])
@pytest.mark.medium
def test_a_changed_definition_is_stale_even_with_the_same_outputs(project, line, key):
    project.configure()
    project.accept()
    project.configure(line)
    audit = project.audit(code=1)
    assert audit["verdict"] == "stale" and key in [change["key"] for change in audit["definition"]]
    assert project.audit("--update", code=0)["verdict"] == "updated"


@pytest.mark.slow
def test_other_input_data_is_stale(project):
    project.write("model.py", "def predict(x):\n    return x > 0\n")
    project.configure('inputs = { x = "x.npy" }')
    np.save(project.root / "x.npy", np.ones(3))
    project.accept()
    np.save(project.root / "x.npy", np.full(3, 2.0))
    assert [change["key"] for change in project.audit(code=1)["definition"]] == ["input x"]


@pytest.mark.medium
def test_runs_that_disagree_fail_and_never_become_a_baseline(project):
    project.write("model.py", COUNTING)
    project.write("counter", "0 1")
    project.configure(quick=False)
    audit = project.audit("--update", code=1)
    assert audit["verdict"] == "not-repeatable" and verdicts(audit) == {"y": "different", "fixed": "identical"}
    assert project.audit("--update", "--from", "captures", code=1)["verdict"] == "not-repeatable"
    assert not (project.root / "repro-baselines").exists()
    project.configure('ignore = "y"', "trace = false", quick=False)
    project.accept()
    assert '"y"' not in (project.baseline / "manifest.json").read_text()


@pytest.mark.medium
def test_every_repeat_is_held_to_the_baseline(project):
    project.write("model.py", COUNTING)
    project.write("counter", "0 2")
    project.configure("max_ulp = 2", "trace = false", quick=False)
    project.accept()
    project.write("counter", "2 4")
    assert [tensor["max_ulp"] for tensor in project.audit(code=1)["tensors"]] == [4, 0]


def test_a_comparison_of_nothing_is_trouble(project):
    project.configure('only = "nothing"')
    project.check("--update").refused("matches no output")
    project.configure('ignore = "*"')
    project.check("--update").refused("no tensor to compare")
    assert not (project.root / "repro-baselines").exists()


@pytest.mark.slow
def test_one_audits_trouble_leaves_the_others_running(project):
    project.configure("[audits.gone]", 'target = "gone.py:f"', "[audits.last]", 'target = "model.py:predict"')
    done = project.check("--update", "--json", "-")
    done.refused("gone: there is no file gone.py")
    assert [audit["verdict"] for audit in json.loads(done.out)["audits"]] == ["created", "error", "created"]
    assert project.check("model").code == 0
    project.check("modle").refused("Did you mean model?")
    project.configure()
    assert "repro-baselines/last belongs to no audit" in project.check().out


@pytest.mark.medium
def test_pyproject_and_a_subfolder(project):
    project.write(
        "pyproject.toml", '[tool.repro-audit.audits.model]\ntarget = "model.py:predict"\nprofile = "p.toml"\n'
    )
    project.write("p.toml", "seed = 1\n")
    project.write("deep/er/.keep", "")
    assert project.audit("--update", code=0, cwd="deep/er")["baseline"].startswith("../../repro-baselines/model/")
    assert project.check().code == 0


@pytest.mark.slow
def test_a_capture_from_another_machine_is_accepted_without_running(project, other_isa, tmp_path):
    project.configure()
    project.accept()
    project.nudge()
    kept = project.audit("--artifacts", tmp_path / "download" / "job-1", code=1, env=other_isa)
    project.write("model.py", "raise SystemExit('this must not run')")
    project.configure("set = { seed = 1 }")
    project.check("--update", "--from", tmp_path / "download").refused("another definition", "setting seed")
    project.configure()
    accepted = project.audit("--update", "--from", tmp_path / "download", code=0)
    assert (accepted["verdict"], accepted["class"]) == ("created", kept["class"])
    project.nudge()
    assert project.audit("--update", code=0, env=other_isa)["verdict"] == "unchanged"


@pytest.mark.slow
def test_from_refuses_what_it_cannot_vouch_for(project):
    project.configure()
    project.check("--from", ".").refused("--update")
    project.check("--update", "--from", "absent").refused("no such folder")
    project.check("--update", "--from", ".").refused("holds no capture")
    project.check("--artifacts", "repro-baselines").refused("folders of their own")
    first = project.audit("--artifacts", "jobs/1", code=1)["capture"]
    project.nudge()
    project.audit("--artifacts", "jobs/2", code=1)
    project.check("--update", "--from", "jobs").refused("they differ")
    (project.root / first / "tensors" / "logits.raw").write_bytes(bytes(400))
    project.check("--update", "--from", "jobs/1").refused("damaged")
    record = project.root / first / "audit.json"
    record.write_text(record.read_text().replace('"name": "numpy-', '"name": "../numpy-'))
    project.check("--update", "--from", "jobs/1").refused("is not valid")
    assert not (project.root / "repro-baselines").exists()


@pytest.mark.slow
def test_a_passing_run_removes_its_earlier_failure(project):
    project.configure()
    kept = project.root / project.audit(code=1)["capture"]
    assert kept.is_dir()
    project.accept()
    assert not kept.exists()


@pytest.mark.parametrize(
    "table",
    [
        'target = "script.py"',
        'target = "script.py"\ncollect = "out.npy"\nmax_ulp = 0',
        'exec = ["sh", "-c", "cat numbers.txt > out.txt"]\ncollect = "out.txt"',
    ],
)
@pytest.mark.slow
def test_scripts_and_programs(project, table):
    project.write("script.py", "import numpy as np\ny = np.loadtxt('numbers.txt') / 3\nnp.save('out.npy', y)\n")
    project.write("numbers.txt", "1.5 2.5\n")
    project.write("repro-audit.toml", f"[audits.model]\nrepeat = 1\n{table}\n")
    project.accept()
    assert project.audit("--update", code=0)["verdict"] == "unchanged"
    project.write("numbers.txt", "1.5 2.75\n")
    assert project.audit(code=1)["verdict"] == "different"
