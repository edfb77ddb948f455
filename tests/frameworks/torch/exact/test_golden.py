"""The digests in golden-N.json never change. A change of any result needs a new version of the arithmetic."""

import contextlib
import json
import os
import shutil
import subprocess

import pytest
import torch

import repro_audit
from repro_audit.arithmetic.exact import functions
from repro_audit.frameworks.torch.exact.arrays import TorchArrays
from tests.conftest import PYTHON, ROOT
from tests.frameworks.torch.exact import golden, workloads
from tests.frameworks.torch.exact.other_device import OtherDevice
from tests.support import CPU, plain_python

GOLDEN = json.loads(golden.FILE.read_text())
PROGRAMS = workloads.programs()


def run_golden(*args, before=(), env=None):
    command = [*before, PYTHON, "-m", golden.__name__, *args]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | (env or {}), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()[:-1]


@pytest.mark.parametrize("dtype", [" float32", " bfloat16", " float16"])
@pytest.mark.medium
def test_this_machine_gives_the_golden_digests(dtype):
    assert PROGRAMS.keys() == GOLDEN.keys()
    assert [name for name in GOLDEN if name.endswith(dtype) and golden.digest(PROGRAMS[name]) != GOLDEN[name]] == []


@contextlib.contextmanager
def on_another_device():
    with OtherDevice(), repro_audit.exact():
        yield


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=pytest.mark.slow)])
@pytest.mark.slow
@pytest.mark.long
def test_kernels_that_round_otherwise_and_other_block_sizes_change_nothing(monkeypatch, dtype):
    monkeypatch.setattr(TorchArrays, "block", lambda self, like: 1 << 13)
    names = [name for name in PROGRAMS if name.endswith(f" {dtype}") and "steps" not in name]
    assert [name for name in names if golden.digest(PROGRAMS[name], on_another_device) != GOLDEN[name]] == []


def test_those_kernels_expose_a_function_that_is_rounded_twice(monkeypatch):
    monkeypatch.setattr(functions, "_SLACK", 0.0)
    monkeypatch.setattr(functions, "undecided", lambda xp, low, high: low[:0])

    def hard():
        return [(torch.arange(1, 60, 2) * 2.0**-23).sigmoid(), (torch.arange(1, 60, 2) * -(2.0**-25)).exp()]

    assert golden.digest(hard) != golden.digest(hard, on_another_device)


@pytest.mark.slow
@pytest.mark.long
def test_the_oldest_instruction_sets_on_other_threads_without_onednn():
    oldest = {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE"}
    other = "--threads", "1" if torch.get_num_threads() > 1 else "2", "--no-onednn"
    assert run_golden(*other, env=oldest) == []
    assert not set(run_golden("--native", "steps, float32")) & set(
        run_golden("--native", "steps, float32", *other, env=oldest)
    )


@pytest.mark.slow
@pytest.mark.skipif("avx2" not in CPU or not shutil.which("qemu-x86_64"), reason="needs AVX2 and QEMU")
@pytest.mark.long
def test_an_emulated_intel_cpu():
    names = (f"{name}, float32" for name in ("unary", "unary on (0, 1)", "matmul", "random", "zeros and NaNs"))
    assert run_golden("--threads", "1", *names, before=["qemu-x86_64", "-cpu", "Haswell"]) == []


@pytest.mark.slow
def test_the_check_needs_only_numpy_and_torch(tmp_path):
    for name in "xxhash", "msgspec", "click", "rich", "gmpy2", "threadpoolctl":
        (tmp_path / f"{name}.py").write_text("raise ModuleNotFoundError(__name__)")
    assert run_golden("ranges", env={"PYTHONPATH": str(tmp_path)}) == []


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_digests():
    if plain_python("import torch; print(torch.cuda.is_available())") == "False":
        pytest.skip("no CUDA device")
    assert run_golden("--device", "cuda") == []
    assert run_golden("--models", "--device", "cuda") == run_golden("--models")
