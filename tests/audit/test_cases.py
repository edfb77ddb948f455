"""The workloads with known answers. A raw switch first confirms that this CPU shows the difference at all."""

from typing import NamedTuple

import pytest

from tests.support import CASES, case_digest

IRRELEVANT = "env.UNUSED=1", "seed=3", "autotune=false"
NO_AVX512 = {"NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512F AVX512_SKX AVX512_ICL AVX512_SPR"}


class Case(NamedTuple):
    a: str
    b: str
    causes: list
    op: str
    line: str
    # What to give `case_digest` for each side, where the difference depends on the CPU.
    raw: tuple = ()


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


KNOWN = {
    "torch_threads_sum": Case(
        "threads=2", "threads=1", ["threads"], "aten.sum", "rectified.sum()",
        ({"env": {"OMP_NUM_THREADS": "2"}}, {"env": {"OMP_NUM_THREADS": "1"}}),
    ),
    "torch_mkl_isa": Case(
        "default", "isa=avx2", ["isa_mkl"], "aten.mm", "F.linear", ({}, {"env": {"MKL_ENABLE_INSTRUCTIONS": "AVX2"}})
    ),
    "torch_onednn_conv": Case(
        "default", "onednn=false", ["onednn"], "aten.convolution", "F.conv2d",
        ({}, {"before": "import torch; torch.backends.mkldnn.enabled = False"}),
    ),
    "torch_compile_bf16": Case("compile=false", "default", ["compile"], "aten.mul + aten.add", "active * gate + skip"),
    "torch_fp16_overflow": Case("default", "fp16", ["autocast"], "aten.mm", "F.linear(x, w_up)"),
    "torch_batch_size": Case(
        "env.BATCH_SIZE=16", "env.BATCH_SIZE=1", ["env.BATCH_SIZE"], "aten.mm", "F.linear",
        ({}, {"env": {"BATCH_SIZE": "1"}}),
    ),
    "numpy_simd_math": Case("default", "isa=avx2", ["isa_numpy"], "np.power", "np.power(", ({}, {"env": NO_AVX512})),
    "numpy_layout_mean": Case("env.ARRAY_ORDER=C", "env.ARRAY_ORDER=F", ["env.ARRAY_ORDER"], "mean", "kelvin.mean"),
    "numpy_fastmath_ftz": Case("default", "flush_denormals=true", ["flush_denormals"], "np.prod", "np.prod("),
    "tf_onednn": Case(
        "onednn=true", "onednn=false", ["onednn"], "Conv2D", "tf.nn.conv2d(",
        ({"env": {"TF_ENABLE_ONEDNN_OPTS": "1"}}, {"env": {"TF_ENABLE_ONEDNN_OPTS": "0"}}),
    ),
    "ort_conv_bn_fusion": Case(
        "fusion=false", "default", ["fusion", "passes.ConvBNFusion", "passes.NchwcTransformer"], "Conv", "session.run"
    ),
}  # fmt: skip
SLOW = (
    "torch_batch_size",
    "torch_fp16_overflow",
    "torch_mkl_isa",
    "torch_onednn_conv",
    "torch_compile_bf16",
    "tf_onednn",
)


def line_at(place):
    file, _, number = place["source"].rpartition(":")
    return (CASES / file).read_text().splitlines()[int(number) - 1]


@pytest.mark.parametrize("name", [slow(name) if name in SLOW else name for name in KNOWN])
@pytest.mark.slow
@pytest.mark.long
def test_cause_and_origin_among_settings_that_do_not_matter(cli, name):
    case = KNOWN[name]
    if case.raw and len({case_digest(name, **side) for side in case.raw}) == 1:
        pytest.skip("the raw switch does not move this case on this CPU")
    side_b = [word for layer in (case.b, *IRRELEVANT) for word in ("-b", layer)]
    done = cli("explain", f"{CASES / name}.py:main", "-a", case.a, *side_b, "--json", "-")
    found = done.json
    assert (done.code, found["verdict"], found["causes"]) == (1, "explained", case.causes)
    first = found["origins"][0]
    assert case.op in first["op"] and case.line in line_at(first) and first["mismatches"]
    # A variable that the workload reads is part of the program, and giving it to both sides is no fix.
    assert list(found["fix"] or ()) == [key for key in case.causes[:1] if not key.startswith("env.")]
    if name == "torch_fp16_overflow":
        assert "w_down" in line_at(found["first_inf"][0]) and "layer_norm" in line_at(found["first_nan"][0])
        assert [origin["op"] for origin in found["origins"]] == ["aten.mm", "aten.mm"]
    else:
        assert found["origins_complete"]


@pytest.mark.parametrize(
    ("name", "kind", "fix", "op", "line"),
    [
        slow("torch_index_backward_race", "race", {"deterministic": True}, "aten.index_put", "table[ids]"),
        ("torch_uninitialised_gain", "uninitialised-memory", None, "aten.empty", "torch.empty"),
        ("numpy_hash_seed", "hash-order", {"seed": 0}, "sum", "sum(calibrated"),
        ("numpy_unseeded_rng", "unseeded-generator", {"seed": 0}, "default_rng", "default_rng().normal"),
    ],
)
@pytest.mark.slow
def test_a_workload_that_disagrees_with_itself(cli, name, kind, fix, op, line):
    target = f"{CASES / name}.py:main"
    if kind == "race" and case_digest(name) == case_digest(name) == case_digest(name):
        pytest.skip("the race does not show on this machine")
    found = cli("explain", target, "--json", "-").json
    assert (found["verdict"], found["not_repeatable"]["kinds"], found["fix"]) == ("explained", [kind], fix)
    assert op in found["origins"][0]["op"] and line in line_at(found["origins"][0])
    done = cli("run", target, "--repeat", 4 if kind == "race" else 2, "--json", "-")
    assert (done.code, done.json["verdict"]) == (1, "not-repeatable")
    if fix:
        assert cli("run", target, "-p", "deterministic", "--json", "-").json["verdict"] == "repeatable"


@pytest.mark.parametrize("name", ["control_numpy_exact", "control_torch_exact"])
@pytest.mark.slow
def test_the_controls_blame_nothing(cli, name):
    sides = "-a", "threads=2", "-b", "threads=1", "-b", "isa=baseline", "-b", "onednn=false"
    done = cli("explain", f"{CASES / name}.py:main", *sides, "--json", "-")
    assert (done.code, done.json["verdict"]) == (0, "identical")
    assert (done.json["causes"], done.json["origins"], done.json["fix"]) == ([], [], None)
