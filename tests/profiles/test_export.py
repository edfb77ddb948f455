import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from repro_audit.profiles.export.python import left_out, python_export, python_lines
from repro_audit.profiles.export.shell import shell_export
from repro_audit.profiles.export.sol import sol_export
from repro_audit.profiles.layers import layered

AWKWARD = ["", "a b", "it's", '"$(echo no)" `echo no` $HOME \\ * ~ !', "two\nlines\n", "\x1b[31m\t%s\r", "Köln\udcff"]
PRINT_ENVIRONMENT = "import json, os; print(json.dumps(dict(os.environ)))"


def environment_after(kind, settings, **inherited):
    if kind == "python":
        command = [sys.executable, "-c", python_export("onnx", settings, "p").split("import onnxruntime")[0]]
        command[-1] += PRINT_ENVIRONMENT
    else:
        script = f'{shell_export(settings, "p")}exec "$0" -c "$1"'
        command = [shutil.which(kind) or pytest.skip(f"no {kind}"), "-euc", script, sys.executable, PRINT_ENVIRONMENT]
    return json.loads(subprocess.run(command, env=os.environ | inherited, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("kind", ["python", "sh", "bash"])
def test_values_arrive_exactly(kind):
    settings = {f"env.V{number}": value for number, value in enumerate(AWKWARD)}
    settings |= {"isa_mkl": "native", "isa_libm": "avx2", "env.A_TOKEN": "from the profile", "env.B_TOKEN": "unset"}
    inherited = {"MKL_CBWR": "AVX2", "GLIBC_TUNABLES": "glibc.malloc.arena_max=2", "A_TOKEN": "from the caller"}
    found = environment_after(kind, settings, **inherited)
    assert [found[f"V{number}"] for number in range(len(AWKWARD))] == AWKWARD
    assert found["GLIBC_TUNABLES"] == "glibc.malloc.arena_max=2:glibc.cpu.hwcaps=-AVX512F"
    assert found["A_TOKEN"] == "from the caller"
    assert not {"MKL_CBWR", "B_TOKEN"} & found.keys()


def test_names_stay_inside_comments():
    settings = {"env.A;exit": "1", "passes.\x1b[2J": True}
    script = shell_export(settings, "p\nexit 3")
    assert all(line.startswith("#") and line.isprintable() for line in script.splitlines())
    assert "Left out: env.A;exit=1" in script
    compile(python_export("numpy", settings, "coding=none.toml\nnot python").encode(), "export", "exec")


@pytest.mark.parametrize(
    ("before", "warning"), [("", "PYTHONHASHSEED had no effect"), ("import numpy\n", "NumPy was imported before")]
)
def test_variables_that_come_too_late_are_warned_of(before, warning):
    script = before + python_export("numpy", {"seed": 77}, "p") + "print('ran')"
    finished = subprocess.run([sys.executable], input=script, capture_output=True, text=True, check=True)
    assert finished.stdout == "ran\n"
    assert warning in finished.stderr


def test_a_script_restarts_once_with_its_arguments(tmp_path):
    script = tmp_path / "train.py"
    report = "print(sys.flags.hash_randomization, sys.flags.optimize, sys.argv[1:])"
    script.write_text(python_export("numpy", {"seed": 0, "isa_libm": "avx2"}, "p") + report)
    finished = subprocess.run([sys.executable, "-O", script, "a b"], capture_output=True, text=True, timeout=120)
    assert (finished.stdout, finished.stderr) == ("0 1 ['a b']\n", "")


@pytest.mark.parametrize(
    ("framework", "keys"),
    [
        ("torch", "matmul_precision conv_precision approx_sqrt overflow output_dtype compile"),
        ("tensorflow", "matmul_precision conv_precision approx_sqrt overflow autocast output_dtype compile"),
        ("onnx", "output_dtype"),
    ],
)
def test_emulated_keys_are_left_out_by_name(framework, keys):
    settings = layered(["tf32", "fast-math", "saturate", "fp16"], ["output_dtype=fp16", "compile=on"])
    assert left_out(framework, settings) == keys.split()
    named = python_export(framework, settings, "p").partition("Note:")[0]
    assert all(f" {key}=" in named for key in [*keys.split(), "approx_sqrt", "overflow", "matmul_precision"])
    assert left_out(framework, layered(["deterministic", "no-fusion"])) == []


@pytest.mark.parametrize(
    "framework", ["numpy", *(pytest.param(n, marks=pytest.mark.slow) for n in ("torch", "tensorflow"))]
)
@pytest.mark.long
def test_whatever_a_run_emulates_is_left_out(cli, framework):
    profiles = ["tf32", "saturate", "portable" if framework == "torch" else "fast-math"]
    assignments = ["matmul_precision=bf16", "isa=native"]
    arguments = [*(f"--profile={name}" for name in profiles), *(f"--set={text}" for text in assignments)]
    run = cli("run", "--framework", framework, "--ops", "sqrt*,matmul*", *arguments, "--repeat", 1, "--json", "-")
    emulated = {row["key"] for row in run.json["settings"] if row["status"] == "emulated"}
    assert {"matmul_precision", "overflow"} < emulated <= set(left_out(framework, layered(profiles, assignments)))


@pytest.mark.parametrize("framework", ["numpy", "torch", "tensorflow", "onnx", "jax"])
def test_run_time_lines_hold_no_variable_and_nothing_of_ours(framework):
    source = "\n".join(python_lines(framework, layered(["portable", "fast-math", "bf16"])))
    assert "random.seed(0)" in source
    assert "environ" not in source and "repro_audit" not in source


RELAXED = {"GEMM_TF32", "GEMM_FP16", "GEMM_BF16", "Conv_Benchmark", "Conv_TF32", "Conv_Nondeterministic"}


@pytest.mark.parametrize(
    ("profile", "framework", "flags", "config"),
    [
        ("deterministic", "torch", {"Framework_PyTorch"}, {"autotune": False}),
        ("performance", "tensorflow", {"Framework_TensorFlow", *RELAXED}, {"autotune": True}),
        ("tf32", "numpy", {"Framework_Numpy", "GEMM_TF32", "Conv_TF32"}, {}),
        ("fp16", "onnx", {"Framework_ONNX", "GEMM_FP16"}, {}),
    ],
)
def test_sol_gets_one_framework_and_the_documented_flags(monkeypatch, profile, framework, flags, config):
    members = [*RELAXED, *(f"Framework_{name}" for name in ("PyTorch", "TensorFlow", "Numpy", "ONNX"))]
    sol = SimpleNamespace(config={}, hlir=SimpleNamespace(Determinism=SimpleNamespace(**{m: m for m in members})))
    monkeypatch.setitem(sys.modules, "sol", sol)
    scope = {}
    exec(sol_export(layered([profile]), profile, framework), scope)
    assert (scope["determinism"], sol.config) == (flags, config)


def test_sol_names_what_it_has_no_flag_for():
    text = sol_export({"matmul_precision": "bf16", "conv_precision": "ieee", "threads": 2}, "p", "torch")
    assert "# Left out: matmul_precision=bf16 threads=2 (" in text
