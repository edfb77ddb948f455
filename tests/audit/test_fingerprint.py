"""The numerical class, through `env`."""

import json
import shutil

import numpy as np
import pytest
import xxhash

from repro_audit.worker import probes
from repro_audit.worker.machine import cpu_features
from tests.conftest import ROOT

needs_avx2 = pytest.mark.skipif("avx2" not in cpu_features(), reason="needs a CPU with AVX2")
needs_qemu = pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="QEMU is not installed")


def moved(a, b):
    return {name for name in a["probes"] if a["probes"][name] != b["probes"][name]}


@pytest.fixture
def env(cli):
    return lambda framework, *args: cli("env", "--framework", framework, "--json", "-", *args).json


def test_the_probes_inputs_are_frozen():
    """Users' baselines are filed under the probes' results. If this has to change, so does probes.VERSION."""
    digest = xxhash.xxh3_64_hexdigest(b"".join(values.tobytes() for values in probes.inputs().values()))
    assert (probes.VERSION, digest) == (1, "cf13391d886841f7")


@pytest.mark.slow
def test_env_describes_the_machine_and_gives_the_class_that_check_uses(cli, env, tmp_path):
    described = env("numpy", "-p", "deterministic")
    assert described["environment"]["version.numpy"] == np.__version__ and described["environment"]["cpu.model"]
    assert cli("env", "--framework", "np").out.startswith(f"CLASS {described['class']}\n")
    (tmp_path / "m.py").write_text("def f():\n    return 1.0\n")
    (tmp_path / "repro-audit.toml").write_text('[audits.a]\ntarget = "m.py:f"\nrepeat = 1\ntrace = false\n')
    assert cli("check", "--json", "-", env={"GITHUB_ACTIONS": ""}).json["audits"][0]["class"] == described["class"]
    cli("env", "--framework", "troch").refused("torch")


@needs_avx2
@pytest.mark.slow
def test_numpys_class_follows_each_library_and_the_threads(env):
    plain = env("numpy", "--set", "threads=1")
    assert "numpy.exp" in moved(plain, env("numpy", "--set", "threads=1", "--set", "isa_numpy=baseline"))
    assert "numpy.matmul" in moved(plain, env("numpy", "--set", "threads=1", "--set", "isa_openblas=baseline"))
    assert "numpy.dot64" in moved(plain, env("numpy", "--set", "threads=2"))
    assert env("numpy", "--set", "threads=1", "--set", "output_dtype=float16")["class"] == plain["class"]
    assert "numpy.estimate" in env("numpy", "--set", "approx_sqrt=true")["probes"]


@pytest.mark.slow
@needs_avx2
@pytest.mark.long
def test_the_other_frameworks_are_steady_and_follow_isa_and_threads(env):
    every = "torch,tensorflow,onnx"
    plain = env(every, "--set", "threads=2")
    assert env(every, "--set", "threads=2") == plain
    assert {"torch.sum", "tensorflow.sum"} <= moved(plain, env(every, "--set", "threads=1"))
    older = env(every, "--set", "threads=2", "--set", "isa=baseline")
    assert {"torch", "tensorflow"} <= {name.partition(".")[0] for name in moved(plain, older)}


@pytest.mark.slow
@needs_avx2
@needs_qemu
@pytest.mark.long
def test_the_projects_own_audit_holds_on_other_cpus_in_one_class(cli, tmp_path):
    shutil.copytree(ROOT / "repro-baselines", tmp_path / "repro-baselines")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "repro-audit.toml").write_text((ROOT / "repro-audit.toml").read_text() + "repeat = 1\n")
    runs = [
        cli("check", "--json", "-", "--cpu", cpu, env={"GITHUB_ACTIONS": ""}) for cpu in ("", "Haswell", "EPYC-Rome")
    ]
    audits = [json.loads(done.out)["audits"][0] for done in runs]
    assert [audit["verdict"] for audit in audits] == ["identical"] * 3, runs
    assert len({audit["class"] for audit in audits}) == 1
