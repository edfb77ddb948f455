"""A shadow is what the program gives under x64 in float64, and two programs' shadows tell rounding from logic."""

import functools
from pathlib import Path

import numpy as np
import pytest

from benchmarks.forked_runs import ForkedRuns
from repro_audit.protocol.shadow import ShadowHints
from repro_audit.report.views.rounding_or_bug import headline
from repro_audit.shadow.outputs import Run
from repro_audit.shadow.verdict import judge

pytest.importorskip("jax")

FILE = Path(__file__).with_name("programs.py")
NAMES = ["eager", "jit", "ahead", "grad", "vmap", "loops", "scatter", "donated", "moved", "numpy", "python"]
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return ForkedRuns(tmp_path_factory.mktemp("shadows"))


@pytest.fixture(scope="module")
def run(runs):
    @functools.cache
    def run(function, dtype, shadowed=False):
        return (runs.shadowed if shadowed else runs.capture)(FILE, function, {"dtype": dtype})

    return run


def line_with(text):
    (number,) = (number for number, line in enumerate(FILE.read_text().splitlines(), 1) if text in line)
    return f"{FILE.name}:{number}"


def assert_faithful(run, function, dtype, name):
    output = Run(run(function, dtype, True)).output(name)
    expected = run(function, "float64").tensors[name].load().ravel()
    assert np.abs(output.actual - expected).max() > 1e-9 * np.abs(expected).max()
    np.testing.assert_allclose(output.shadow, expected, rtol=0, atol=1e-12 * np.abs(expected).max())


@slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", NAMES)
def test_the_shadow_is_the_float64_result(run, name, dtype):
    assert_faithful(run, "everything", dtype, name)


@slow
def test_the_program_keeps_its_bits_and_sees_no_x64(run):
    plain, shadowed = run("everything", "float32"), run("everything", "float32", True)
    assert {name: x.digest() for name, x in plain.tensors.items()} == {
        n: x.digest() for n, x in shadowed.tensors.items()
    }
    assert shadowed.others == {"dtype": "'float32'"}


@slow
@pytest.mark.parametrize("name", ["solve", "fft"])
def test_library_kernels(run, name):
    assert_faithful(run, "solve", "float32", name)


@pytest.mark.slow
def test_a_changed_epsilon_under_the_noise_of_bfloat16_is_logic(runs):
    found = runs.judge(FILE, "model", "model", {"dtype": "bfloat16"}, {"dtype": "bfloat16", "eps": 2e-5})
    assert found.nature == "logic" and found.origins[0].source.endswith(line_with("+ eps)"))
    assert "`eps` is 1e-05 in A and 2e-05 in B" in str(headline(found))


@slow
@pytest.mark.parametrize(
    ("other", "arguments"),
    [("model", {"jit": False}), ("model", {"dtype": "bfloat16"}), ("model_by_rows", {}), ("model_in_torch", {}), ("model_in_numpy", {})],
)  # fmt: skip
def test_a_correct_rewrite_or_port_is_rounding(runs, other, arguments):
    found = runs.judge(FILE, "model", other, {}, arguments)
    assert found.nature == "rounding" and found.gap > 0 and found.shadow_gap < 1e-12


@slow
def test_a_port_with_another_epsilon_is_logic(runs):
    found = runs.judge(FILE, "model", "model_in_torch", {}, {"eps": 1e-6})
    assert found.nature == "logic" and "1e-05 in A and 1e-06 in B" in str(headline(found))


@slow
def test_another_key_is_random_and_the_same_key_is_rounding(runs):
    found = runs.judge(FILE, "noisy", "noisy", {}, {"seed": 1})
    assert found.nature == "random" and found.origins[0].source.endswith(line_with("random.normal"))
    assert runs.judge(FILE, "noisy", "noisy", {}, {"jit": False}).nature in ("rounding", None)


@slow
def test_a_lost_shadow_is_undecided(runs):
    assert runs.judge(FILE, "through_a_callback", "through_a_callback", {}, {"scale": 1.000001}).nature == "undecided"


@slow
def test_flax_and_optax(runs):
    pytest.importorskip("flax")
    found = runs.judge(FILE, "training", "training", {}, {"decay_from": 2})
    assert (found.nature, found.first_step) == ("logic", 2)
    assert found.origins[0].source.endswith(line_with("each * decay"))


@slow
def test_steps_that_are_not_recorded_have_the_same_shadows(runs):
    pytest.importorskip("flax")
    whole, late = (Run(runs.shadowed(FILE, "training", hints=ShadowHints(from_step=step))) for step in (0, 3))
    name = "params.Dense_0.kernel"
    np.testing.assert_allclose(late.output(name).shadow, whole.output(name).shadow, rtol=1e-11)


@slow
def test_a_bug_of_the_compilers_is_not_rounding(runs):
    right, wrong = (runs.shadowed(FILE, "miscompiled", {"factor": factor}) for factor in (1.0, 1.0001))
    for found in (judge(right, wrong), judge(wrong, right)):
        assert (found.nature, found.origins[0].reason) == ("undecided", "compiled")
