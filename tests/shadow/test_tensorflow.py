"""A shadow is what the program gives when it is run in float64, and the program's own results keep their bits."""

import functools
import importlib.util
from pathlib import Path

import pytest

from repro_audit.protocol.shadow import Kind
from repro_audit.shadow.outputs import Run
from tests.shadow.support import assert_faithful

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs TensorFlow")

FILE = Path(__file__).with_name("tensorflow_programs.py")
QUICK = ("eager_ops", "through_numpy", "tape_and_variables", "control_flow", "gradient_of_a_function", "fit")
SLOW = ("xla", "predict", "fit_several_steps_a_call")


@pytest.fixture(scope="module")
def three_runs(runs):
    @functools.cache
    def run(only, policy=None):
        own = {"only": only, "policy": policy}
        wide = runs.capture(FILE, "everything", {"only": only, "dtype": "float64"})
        return runs.capture(FILE, "everything", own), Run(runs.shadowed(FILE, "everything", own)), wide

    return run


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_the_shadow_is_the_float64_result(three_runs, name):
    assert_faithful(*three_runs(QUICK if name in QUICK else SLOW), name)


def test_each_optimiser_step_is_recorded(three_runs):
    # Three eager steps, and two epochs of three batches.
    assert len(three_runs(QUICK)[1].graph.steps) == 9


@pytest.mark.slow
def test_mixed_precision(three_runs):
    assert_faithful(*three_runs(("fit",), "mixed_bfloat16"), "fit")


@pytest.mark.slow
def test_a_replay_leaves_generators_iterators_and_python_alone(runs):
    plain, shadowed = runs.capture(FILE, "draws"), Run(runs.shadowed(FILE, "draws"))
    lost = {}
    for name, tensor in plain.tensors.items():
        output = shadowed.output(name)
        assert output.digest == tensor.digest(), name
        lost[name] = Kind.LOST in shadowed.graph.kind[shadowed.graph.ancestors(output.nodes)]
    assert lost == {"noisy": False, "dropped": False, "drained": True, "next": False, "calls": False}
