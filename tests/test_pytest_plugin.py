import os
import subprocess
import sys

import pytest

from tests.support import write

TESTS = """
import os
import numpy as np
import pytest

def output():
    return (np.ones(4, np.float32).view(np.int32) + int(os.environ["STEPS"])).view(np.float32)

@pytest.mark.parametrize("name", ["a/b", "A/b"])
def test_exact(repro_baseline, name):
    repro_baseline({"logits": output(), "name": name})

def test_close(repro_baseline):
    repro_baseline(output(), max_ulp=1)
    repro_baseline(np.arange(3), "second")
"""


def run_pytest(folder, *args, steps=0):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "repro-audit", *args]
    env = os.environ | {"STEPS": str(steps), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True).stdout


def files_in(folder):
    return {path: (path.read_bytes(), path.stat().st_ino) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_missing_then_updated_then_moved(tmp_path):
    write(tmp_path, TESTS, "test_model.py")
    missing = run_pytest(tmp_path)
    assert "3 failed" in missing and "--repro-update" in missing
    assert "3 passed" in run_pytest(tmp_path, "--repro-update")
    assert len({path.name.lower() for path in (tmp_path / "repro-baselines" / "test_model").iterdir()}) == 4
    before = files_in(tmp_path)
    assert "3 passed" in run_pytest(tmp_path, "--repro-update") and files_in(tmp_path) == before
    moved = run_pytest(tmp_path, steps=1)
    assert "2 failed, 1 passed" in moved and "DIFFERENT: logits" in moved
    assert "by up to 2 ULP" in run_pytest(tmp_path, steps=2)


def test_misuse_fails_even_when_updating(tmp_path):
    source = """
    def test_twice(repro_baseline):
        repro_baseline(1.0)
        repro_baseline(2.0)

    def test_misspelt(repro_baseline):
        repro_baseline(1.0, max_ulps=1)

    def test_nothing(repro_baseline):
        repro_baseline({})
    """
    write(tmp_path, source, "test_model.py")
    out = run_pytest(tmp_path, "--repro-update")
    assert "3 failed" in out and "a name of its own" in out and "Did you mean max_ulp" in out and "no tensors" in out


def test_a_secret_stays_out_of_the_baseline(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")
    source = "def test_it(repro_baseline):\n    repro_baseline({'y': 1.0, 'token': 'hunter2hunter2'})\n"
    write(tmp_path, source, "test_model.py")
    assert "1 passed" in run_pytest(tmp_path, "--repro-update")
    (manifest,) = tmp_path.rglob("manifest.json")
    assert "token" in manifest.read_text() and "hunter2" not in manifest.read_text()


@pytest.mark.medium
def test_methods_of_one_name_in_two_classes_have_a_baseline_each(tmp_path):
    source = """
    class TestOne:
        value = 1.0

        def test_it(self, repro_baseline):
            repro_baseline(self.value)

    class TestTwo(TestOne):
        value = 2.0
    """
    write(tmp_path, source, "test_model.py")
    assert "2 passed" in run_pytest(tmp_path, "--repro-update")
    assert "2 passed" in run_pytest(tmp_path)


def test_it_imports_nothing_heavy_until_it_is_called(tmp_path):
    source = """
    import sys

    def test_light(repro_baseline):
        assert not {"numpy", "msgspec", "click", "rich", "repro_audit.audit"} & sys.modules.keys()
    """
    write(tmp_path, source, "test_model.py")
    assert "1 passed" in run_pytest(tmp_path)


@pytest.mark.slow
def test_the_class_follows_the_values_framework_and_its_threads(tmp_path):
    source = """
    import torch

    def test_threads(repro_baseline):
        state = torch.get_rng_state()
        for threads in (1, 2):
            torch.set_num_threads(threads)
            repro_baseline(torch.ones(3), str(threads))
        repro_baseline(1.0, "plain")
        assert torch.equal(state, torch.get_rng_state())
    """
    write(tmp_path, source, "test_model.py")
    assert "1 passed" in run_pytest(tmp_path, "--repro-update")
    classes = {path.parent.name for path in tmp_path.rglob("audit.json")}
    assert sorted("torch" in name for name in classes) == [False, True, True]
