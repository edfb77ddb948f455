"""Each setting on the real frameworks: the bits move as the raw switch moves them, and the status is honest."""

import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest

from tests.support import CASES, CPU, capture, function, plain_python, same, write

needs_avx2 = pytest.mark.skipif("avx2" not in CPU, reason="needs AVX2")


@pytest.mark.slow
def test_seed_reaches_every_generator(tmp_path):
    target = function(
        tmp_path,
        """
        import random, numpy as np
        legacy = np.random.rand()  # importing TensorFlow draws from this generator
        import torch, tensorflow as tf
        def main():
            return {
                "python": random.random(), "instance": random.Random().random(), "hash": hash("x"),
                "legacy": legacy, "state": np.random.RandomState().rand(),
                "fresh": [np.random.default_rng().random() for _ in range(2)], "torch": torch.rand(1),
                "tf": tf.random.uniform([1]), "generator": tf.random.Generator.from_non_deterministic_state().uniform([1]),
            }
        """,
    )
    first, again, other = (capture(tmp_path, target, f"seed={seed}") for seed in (7, 7, 8))
    assert all(same(first[name], again[name]) and not same(first[name], other[name]) for name in first)
    assert first["fresh.0"] != first["fresh.1"]
    assert first["legacy"] == np.random.RandomState(7).rand()
    assert {first.status("seed", name) for name in ("process", "numpy", "torch", "tensorflow")} == {"applied"}


def test_a_framework_is_imported_only_by_the_workload(tmp_path):
    source = "import sys\ndef main(): return [name in sys.modules for name in ('torch', 'tensorflow', 'onnxruntime')]"
    got = capture(tmp_path, function(tmp_path, source), "-p", "portable")
    assert not any(got.values())


def test_default_touches_nothing(tmp_path):
    source = "import os\ndef main(): return {'x': 0, 'names': sorted(os.environ)}"
    got = capture(tmp_path, function(tmp_path, source))
    before = set(plain_python("import os; print(*os.environ)").split())
    added = {name.strip("'") for name in got.manifest["others"].values()} - before
    assert {name for name in added if not name.startswith("REPRO_AUDIT_")} <= {
        "ORT_DISABLE_TELEMETRY",
        "PYTHONUNBUFFERED",
        "PYTHONPATH",
        "XLA_PYTHON_CLIENT_PREALLOCATE",
        "COLUMNS",
    }


@pytest.mark.slow
def test_switches_reach_each_framework_and_are_read_back(tmp_path):
    target = function(
        tmp_path,
        f"""
        import sys, threadpoolctl, torch, tensorflow as tf
        sys.path.insert(0, {str(CASES)!r})
        import ort_conv_bn_fusion
        def main():
            ort_conv_bn_fusion.main()
            tf.function(tf.sin)(1.0)
            matmul, pools = torch.backends.cuda.matmul, tf.config.threading
            return {{
                "three": [torch.get_num_threads(), pools.get_intra_op_parallelism_threads(),
                          *(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")],
                "one": [torch.get_num_interop_threads(), pools.get_inter_op_parallelism_threads()],
                "on": [torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.deterministic,
                       torch.backends.cudnn.benchmark, matmul.allow_fp16_accumulation],
                "off": [matmul.allow_bf16_reduced_precision_reduction, torch.backends.cudnn.allow_tf32,
                        tf.config.experimental.tensor_float_32_execution_enabled(),
                        tf.config.optimizer.get_experimental_options()["scoped_allocator_optimization"]],
            }}
        """,
    )
    extra = "threads=3", "autotune=true", "fp16_accumulate=true", "buffer_reuse=false"
    got = capture(tmp_path, target, "-p", "deterministic", *extra)
    for name, value in got.items():
        assert value == {"three": 3, "one": 1, "on": True, "off": False}[name.split(".")[0]], name
    for key in ("threads", "single_stream", "deterministic"):
        assert {got.status(key, name) for name in ("torch", "tensorflow", "onnx")} == {"applied"}
    assert got.status("buffer_reuse", "onnx") == got.status("buffer_reuse", "tensorflow") == "applied"
    if "gpu.model" not in got.manifest["environment"]:
        assert {got.status(key, "torch") for key in ("autotune", "fp16_accumulate", "bf16_accumulate")} == {
            "not-applicable"
        }


@pytest.mark.medium
def test_a_setting_that_the_workload_changes_is_overridden(tmp_path):
    source = """
        import os, torch
        def main():
            torch.set_num_threads(2), torch.manual_seed(5), os.environ.pop("MODE")
            torch.backends.mkldnn.enabled = True
            return torch.ones(1)
    """
    got = capture(tmp_path, function(tmp_path, source), "threads=1", "seed=1", "onednn=false", "env.MODE=x")
    assert {got.status(key, "torch") for key in ("threads", "seed", "onednn")} == {"overridden"}
    assert got.status("env.MODE", "process") == "overridden"
    assert "overrode threads=1 in torch: it reads back as 2" in got.notes


@pytest.mark.medium
def test_inherited_variables_do_not_undo_a_setting(tmp_path):
    source = "import torch\ndef main(): return (torch.arange(1.0, 1 << 20) ** -0.7).sum()"
    target, rivals = function(tmp_path, source), {"NVIDIA_TF32_OVERRIDE": "0", "OMP_THREAD_LIMIT": "1"}
    settings = "threads=3", "conv_precision=tf32"
    got = capture(tmp_path, target, *settings, env=rivals)
    assert same(got["output"], capture(tmp_path, target, *settings)["output"])
    assert not {f"env.{name}" for name in rivals} & got.manifest["environment"].keys()


ISA_PROBES = """
    import math, numpy as np, torch
    def main():
        x = np.random.default_rng(1).integers(1, 2**24, 60_000).astype("f4") / 2**22
        t = torch.from_numpy(x)
        return {
            "isa_aten": t.reshape(60, -1).softmax(1),
            "isa_mkl": t[:48_000].reshape(48, -1) @ t.reshape(60, -1).T,
            "isa_onednn": torch.nn.functional.conv2d(t[:32_768].reshape(2, 16, 32, 32), t[:4608].reshape(32, 16, 3, 3)),
            "isa_numpy": np.exp(x),
            "isa_openblas": x[:48_000].reshape(48, -1) @ x.reshape(60, -1).T,
            "isa_libm": np.array([math.exp(value) for value in (x.astype("f8") / 3).tolist()]),
        }
"""


@needs_avx2
@pytest.mark.slow
def test_each_isa_key_moves_its_own_library(tmp_path):
    target = function(tmp_path, ISA_PROBES)
    native = capture(tmp_path, target, "isa=native")
    lowest = capture(tmp_path, target, "isa=baseline", "isa_mkl=compatible")
    owners = {"isa_numpy": "numpy", "isa_openblas": "numpy", "isa_libm": "process"}
    for key in native:
        assert not same(native[key], lowest[key]), key
        assert lowest.status(key, owners.get(key, "torch")) == "applied"
    alone = capture(tmp_path, target, "isa=native", "isa_numpy=baseline", "isa_mkl=avx2")
    assert same(alone["isa_numpy"], lowest["isa_numpy"]) and same(alone["isa_aten"], native["isa_aten"])
    assert alone.status("isa_mkl", "torch") == ("applied" if "GenuineIntel" in CPU else "not-applicable")


@pytest.mark.medium
def test_denormals_are_flushed_on_every_thread(tmp_path):
    source = """
        import concurrent.futures, numpy as np, torch
        def main():
            tiny = np.full(1 << 20, 1.5e-38, "f4")
            in_thread = concurrent.futures.ThreadPoolExecutor().submit(lambda: tiny / 2).result()
            return [tiny / 2, in_thread, torch.from_numpy(tiny) / 2]
    """
    target = function(tmp_path, source)
    flushed = capture(tmp_path, target, "flush_denormals=true", "threads=4")
    assert not any(values.any() for values in flushed.values())
    assert flushed.status("flush_denormals", "torch") == "applied" and "came on" not in flushed.notes
    assert all(values.all() for values in capture(tmp_path, target, "flush_denormals=false").values())


@pytest.mark.skipif(not shutil.which("cc") or "sse2" not in CPU, reason="needs a C compiler on x86")
@pytest.mark.medium
def test_the_import_that_turns_flushing_on_is_named(tmp_path):
    (tmp_path / "f.c").write_text(
        "#include <xmmintrin.h>\n__attribute__((constructor)) void f(void) { _mm_setcsr(_mm_getcsr() | 0x8040); }"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "f.c", "-o", "libfast.so"], cwd=tmp_path, check=True)
    write(tmp_path, "import torch\ntorch.set_flush_denormal(True)", "speedups.py")
    by_import = capture(tmp_path, function(tmp_path, "import speedups\ndef main(): return 1.0"))
    assert "Flush-to-zero came on during the workload, on import speedups." in by_import.notes
    source = "import ctypes\nctypes.CDLL('./libfast.so')\ndef main(): return 1.0"
    by_library = capture(tmp_path, function(tmp_path, source), "flush_denormals=false")
    assert "on loading ./libfast.so" in by_library.notes
    assert by_library.status("flush_denormals", "numpy") == "overridden"


ASCEND_DTYPES = {
    **{name: name.lower() for name in ("UINT8", "INT8", "UINT16", "INT16", "UINT32", "INT32", "UINT64", "INT64")},
    "FP32": "float32",
    "FP16": "float16",
    "DOUBLE": "float64",
    "HIF8": "hifloat8",
    "FP8E5M2": "float8_e5m2",
    "FP8E4M3FN": "float8_e4m3fn",
}


@pytest.mark.parametrize("spelling", ASCEND_DTYPES)
@pytest.mark.medium
def test_output_dtype(tmp_path, spelling):
    import en_dtypes

    name, values = ASCEND_DTYPES[spelling], np.linspace(0.01, 120, 999, dtype="f4")
    target = function(tmp_path, "import numpy as np\ndef main(): return np.linspace(0.01, 120, 999, dtype='f4')")
    got = capture(tmp_path, target, f"output_dtype={spelling}")
    assert got.manifest["tensors"][0]["dtype"] == name
    assert got["output"].tobytes() == values.astype(getattr(en_dtypes, name, getattr(ml_dtypes, name, name))).tobytes()


@pytest.mark.slow
def test_overflow_gives_nan_unless_saturated(tmp_path, cli):
    target = f"{CASES}/torch_fp16_overflow.py:main"
    report = cli("run", target, "-p", "fp16", "--repeat", "1").out
    assert "128 NaN, in out" in report and "2 Inf, in down" in report
    saturated = capture(tmp_path, target, "-p", "fp16", "-p", "saturate")
    assert all(np.isfinite(values).all() for values in saturated.values())
    assert np.abs(saturated["down"]).max() == 65504
