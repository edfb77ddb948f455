"""An export, run without repro_audit, against `run` under the same profile."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the profiles name x86 instruction sets")

COMMON = """
import math
import random
import numpy as np

def draw(*shape):
    return (np.random.default_rng(1).integers(-2**20, 2**20, shape) / 2**20).astype(np.float32)

def common():
    return {
        "seeded": np.array([random.random(), np.random.rand()]),
        "hashed": np.array([hash("text")]),
        "subnormal": np.full(8, 1.5e-38, np.float32) * np.float32(0.5),
        "simd": np.tanh(draw(10003)),
        "blas": draw(16, 8192) @ draw(8192, 16),
        "libm": np.array([math.exp(x) for x in draw(20000).tolist()]),
    }
"""
WORKLOADS = {
    "numpy": "main = common",
    "torch": """
import torch

def main():
    t = lambda *shape: torch.from_numpy(draw(*shape))
    results = {
        "random": torch.randn(1000),
        "sum": t(1000003).sum(),
        "softmax": t(67, 1001).softmax(1),
        "matmul": t(16, 8192) @ t(8192, 16),
        "conv": torch.nn.functional.conv2d(t(2, 16, 24, 24), t(32, 16, 3, 3)),
        "flushed": torch.full((300000,), 1.5e-38) * 0.5,
        "empty": torch.empty(8) if torch.are_deterministic_algorithms_enabled() else torch.zeros(8),
    }
    return common() | {name: x.float().numpy() for name, x in results.items()}
""",
    "inductor": """
import torch

def main():
    x, cancel = torch.from_numpy(draw(1003)), lambda x: (x + 1000) - 1000
    return {"eager": cancel(x).numpy(), "compiled": torch.compile(cancel)(x).numpy()}
""",
    "tensorflow": """
import tensorflow as tf

def main():
    def graph(x):
        return tf.math.log(1 + x) + x / 3 * x
    x = tf.constant(abs(draw(10003)))
    results = {
        "random": tf.random.normal([1000]),
        "sum": tf.reduce_sum(draw(1000003)),
        "softmax": tf.nn.softmax(draw(67, 1001)),
        "matmul": tf.matmul(draw(16, 8192), draw(8192, 16)),
        "grappler": tf.function(graph, autograph=False)(x),
        "xla": tf.function(graph, autograph=False, jit_compile=True)(x),
    }
    return common() | {name: x.numpy() for name, x in results.items()}
""",
    "jax": """
import jax, jax.numpy as jnp

def main():
    x = jnp.asarray(draw(10003))
    results = {
        "random": jax.random.normal(jax.random.key(0), [1000]),
        "sum": jnp.sum(draw(1000003)),
        "matmul": jnp.matmul(draw(16, 8192), draw(8192, 16)),
        "jitted": jax.jit(lambda x: jnp.exp(x) + x / 3 * x)(x),
    }
    return common() | {name: np.asarray(x) for name, x in results.items()}
""",
    "onnx": """
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

def main():
    weights = {"kernel": draw(16, 8, 3, 3), **{name: abs(draw(16)) + 0.5 for name in "gbmv"}}
    nodes = [
        helper.make_node("Conv", ["x", "kernel"], ["c"]),
        helper.make_node("BatchNormalization", ["c", *"gbmv"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in (("x", [1, 8, 24, 24]), ("y", None)))
    graph = helper.make_graph(nodes, "stem", [x], [y], [numpy_helper.from_array(v, k) for k, v in weights.items()])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    session = globals().get("onnx_session", ort.InferenceSession)(model.SerializeToString())
    return common() | {"stem": session.run(None, {"x": draw(1, 8, 24, 24)})[0]}
""",
}
WITHOUT_US = "import sys\nsys.modules['repro_audit'] = None\n"
SAVE = """
import json
json.dump({name: np.asarray(x).tobytes().hex() for name, x in main().items()}, open("bits.json", "w"))
"""
SEEDED = {"seeded", "random"}


def captured(cli, folder, framework, layers):
    (folder / "workload.py").write_text(COMMON + WORKLOADS[framework])
    finished = cli("run", "workload.py:main", *layers, "--repeat", 1, "-o", "capture")
    assert finished.code == 0, finished
    return {path.stem: path.read_bytes().hex() for path in Path(folder, "capture", "tensors").iterdir()}


def alone(folder, framework, python="", shell=""):
    (folder / "alone.py").write_text(WITHOUT_US + python + COMMON + WORKLOADS[framework] + SAVE)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"}
    command = ["sh", "-euc", f'{shell}\nexec "$0" alone.py', sys.executable]
    finished = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0 and "no effect" not in finished.stderr, finished.stderr
    return json.loads((folder / "bits.json").read_text())


def differing(a, b):
    assert a.keys() == b.keys()
    return {name for name in a if a[name] != b[name]}


def flags(profile, assignments):
    return ["-p", profile, *(part for assignment in assignments.split() for part in ("--set", assignment))]


def export(cli, layers, to):
    finished = cli("profile", "export", *layers, "--to", to)
    assert finished.code == 0, finished
    return finished.out


@pytest.mark.parametrize(
    ("framework", "assignments", "must_move"),
    [
        ("numpy", "isa=baseline threads=3 flush_denormals=on", {"seeded", "hashed", "subnormal"}),
        ("torch", "isa=baseline isa_mkl=compatible threads=3 onednn=off flush_denormals=on", {"flushed", "empty"}),
        ("tensorflow", "isa=baseline threads=3 onednn=off fusion=off fast_math=on", {"random", "grappler"}),
        ("jax", "isa=baseline threads=3 compile=off threefry_partitionable=off", {"random", "jitted"}),
        ("onnx", "passes.ConvBNFusion=off passes.NchwcTransformer=off flush_denormals=on threads=1", {"stem"}),
    ],
)
@pytest.mark.slow
def test_python(cli, tmp_path, framework, assignments, must_move):
    layers = flags("deterministic", assignments)
    snippet = export(cli, layers, framework)
    assert "Left out" not in snippet
    expected = captured(cli, tmp_path, framework, layers)
    assert not differing(alone(tmp_path, framework, python=snippet), expected)
    assert differing(alone(tmp_path, framework), expected) >= must_move


@pytest.mark.parametrize(
    ("framework", "profile", "assignments"),
    [
        ("torch", "bf16", "seed=1"),
        ("onnx", "no-fusion", "seed=1 passes.ConvBNFusion=on"),
        *(
            pytest.param(framework, profile, "seed=1", marks=pytest.mark.slow)
            for framework in ("torch", "tensorflow")
            for profile in ("portable", "fast-math")
        ),
    ],
)
@pytest.mark.slow
@pytest.mark.long
def test_python_under_other_profiles(cli, tmp_path, framework, profile, assignments):
    """The workloads take no root and do not overflow, so what is left out does not reach them."""
    layers = flags(profile, assignments)
    ours = alone(tmp_path, framework, python=export(cli, layers, framework))
    assert not differing(ours, captured(cli, tmp_path, framework, layers))


@pytest.mark.parametrize("framework", ["numpy", "torch", pytest.param("tensorflow", marks=pytest.mark.slow)])
@pytest.mark.slow
@pytest.mark.long
def test_shell(cli, tmp_path, framework):
    layers = flags("default", "seed=5 isa=baseline isa_mkl=compatible threads=1")
    snippet = export(cli, [*layers, "--framework", framework], "shell")
    assert [line.split()[3] for line in snippet.splitlines() if line.startswith("# Left out:")] == ["seed=5"]
    expected = captured(cli, tmp_path, framework, layers)
    assert differing(alone(tmp_path, framework, shell=snippet), expected) == SEEDED & expected.keys()


@pytest.mark.slow
@pytest.mark.long
def test_inductor_options_reach_a_model_that_the_script_compiles(cli, tmp_path):
    layers = flags("default", "seed=1 fast_math=on")
    expected = captured(cli, tmp_path, "inductor", layers)
    assert not differing(alone(tmp_path, "inductor", python=export(cli, layers, "torch")), expected)
    assert expected["compiled"] != expected["eager"]
