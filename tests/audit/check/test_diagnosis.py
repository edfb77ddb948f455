"""A failure's report claims no more than the evidence shows."""

import shutil

import pytest

from tests.audit.check.conftest import MODEL


@pytest.mark.medium
def test_a_new_output_is_not_a_move(project):
    project.configure()
    project.accept()
    project.write("model.py", MODEL.replace('{"hidden"', '{"extra": x, "hidden"'))
    done = project.check()
    assert done.code == 1 and "Outputs were added" in done.out and "moved the numbers" not in done.out


@pytest.mark.medium
def test_one_run_does_not_blame_the_user_for_randomness(project):
    project.write("model.py", "import random\n\ndef predict():\n    return random.random()\n")
    project.configure()
    project.accept()
    done = project.check()
    assert done.code == 1 and "not repeatable (it ran once)" in done.out and "Your change moved" not in done.out


@pytest.mark.medium
def test_other_threads_in_one_class_are_a_suspect(project):
    project.configure("trace = false", quick=False)
    project.accept()
    project.edit("manifest.json", lambda manifest: manifest["environment"].update({"numpy.threads": "999"}))
    project.nudge()
    assert "or other kernels or threads (numpy.threads 999 ->" in project.check().out


@pytest.mark.parametrize("other_class", [False, True])
@pytest.mark.medium
def test_every_library_that_changed_is_named(project, other_class):
    libraries = ["alpha", "beta", "gamma", "delta", "epsilon"]

    def install(version):
        shutil.rmtree(project.root / "site", ignore_errors=True)
        for name in libraries:
            project.write(f"site/{name}.py", "")
            project.write(f"site/py_{name}-{version}.dist-info/RECORD", f"{name}.py,,\n")

    def change_numpy(manifest):
        manifest["environment"]["version.numpy"] = "1.0"

    project.write("model.py", f"import sys\nsys.path.append('site')\nimport {', '.join(libraries)}\n{MODEL}")
    project.configure()
    install("1.0")
    project.accept()
    project.edit("manifest.json", change_numpy)
    if other_class:
        project.baseline.rename(project.baseline.with_name("numpy-00000000"))
        project.edit("audit.json", lambda record: record["class"]["probes"].update({"numpy.other": "0"}))
    install("2.0")
    project.write("model.py", (project.root / "model.py").read_text().replace("(7)", "(9)"))
    out = project.check(env={"COLUMNS": "2000"}).out
    (row,) = (line for line in out.splitlines() if "6 libraries changed" in line)
    (finding,) = (line for line in out.splitlines() if "The numbers moved" in line)
    assert "numpy" not in row and ("libraries-changed" in row) == other_class
    assert all(f"py-{name} 1.0 -> 2.0" in finding for name in libraries) and "numpy 1.0 ->" in finding


@pytest.mark.medium
def test_importing_another_framework_moves_no_probe(project):
    pytest.importorskip("onnxruntime")
    project.configure()
    project.accept()
    project.write("model.py", f"import onnxruntime\n{MODEL}")
    audit = project.audit(code=1)
    assert audit["verdict"] == "libraries-changed" and audit["other_classes"][0]["probes_moved"] == []


@pytest.mark.slow
def test_an_outdated_baseline_does_not_make_a_new_machine_stale(project, other_isa):
    project.configure()
    project.accept()
    old = project.baseline
    # The first baseline is of the very class that runs last, under another name and an earlier definition.
    old.rename(old.with_name("numpy-00000000"))
    project.configure("set = { seed = 1 }")
    assert "left as they are: numpy-00000000" in project.check("--update", env=other_isa).out
    assert project.audit(code=1)["verdict"] == "new-class"


def test_a_workloads_exception_is_on_its_row(project):
    project.write("model.py", "def predict():\n    raise ValueError('no weights')\n")
    project.configure()
    project.check().refused("model: ValueError: no weights")


@pytest.mark.slow
def test_a_misspelt_only_leaves_nothing_unguarded(project):
    project.configure('only = "hidden"')
    project.accept()
    project.configure('only = ["hidden", "logit"]')
    project.nudge()
    for flags in ([], ["--update"]):
        project.check(*flags).refused("'logit' matches no output", "Did you mean logits?")


@pytest.mark.medium
def test_the_runs_own_warnings_are_shown(project):
    project.write("model.py", "import numpy as np\ny = np.ones(3) / 3\n")
    project.configure(target="model.py")
    assert "its op trace is compared" in project.check("--update").out
    project.write("model.py", "def predict():\n    return {'loss': float('nan')}\n")
    project.configure()
    assert "loss is all NaN" in project.check("--update").out


@pytest.mark.medium
def test_from_takes_only_kept_captures(project):
    project.configure()
    project.accept()
    project.write("npm/audit.json", '{"vulnerabilities": {}}')
    project.check("--update", "--from", ".").refused("holds no capture")
    project.nudge()
    kept = project.root / project.audit(code=1)["capture"]
    shutil.move(kept, project.root / "unpacked")
    assert project.audit("--update", "--from", ".", code=0)["verdict"] == "updated"


def test_from_compares_two_jobs_under_the_audits_own_rules(project):
    project.write("model.py", "import os\n\ndef predict():\n    return {'y': 1.0, 'pid': os.getpid()}\n")
    project.configure('ignore = "pid"')
    for job in ("jobs/1", "jobs/2"):
        project.audit("--artifacts", job, code=1)
    assert project.audit("--update", "--from", "jobs", code=0)["verdict"] == "created"


def test_a_secret_is_in_no_report_and_does_not_stop_from(project):
    env = {"MY_TOKEN": "hunter2hunter2"}
    project.configure('args = ["hunter2hunter2"]')
    done = project.check("--launcher", "env A=hunter2hunter2", env=env)
    assert done.code == 1 and "--launcher" in done.out and "hunter2" not in done.out
    assert project.audit("--update", "--from", "captures", code=0, env=env)["verdict"] == "created"
    assert "hunter2" not in (project.baseline / "manifest.json").read_text()
