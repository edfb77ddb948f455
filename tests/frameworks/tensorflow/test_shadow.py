"""A shadow is what the program gives when it is run in float64, and the program's own results keep their bits."""

import importlib.util
from pathlib import Path

import pytest

from repro_audit.protocol.shadow import Kind
from repro_audit.shadow.outputs import Run
from tests.shadow.support import assert_faithful

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="no TensorFlow")]

FILE = Path(__file__).with_name("shadow_programs.py")
PROGRAMS = ("eager_ops", "through_numpy", "tape_and_variables", "control_flow", "gradient_of_a_function", "fit")
PROGRAMS += ("xla", "predict", "fit_several_steps_a_call")


@pytest.fixture(scope="module")
def three_runs(runs):
    wide = runs.capture(FILE, "everything", {"dtype": "float64"})
    return runs.capture(FILE, "everything"), Run(runs.shadowed(FILE, "everything")), wide


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.long
def test_the_shadow_is_the_float64_result(three_runs, name):
    assert_faithful(*three_runs, name)


def test_each_optimiser_step_is_recorded(three_runs):
    kinds = [step.kind for step in three_runs[1].graph.steps]
    # Three eager steps, and two epochs each of three calls and of two.
    assert kinds.count("optimizer") == 3 + 6 + 4


def test_mixed_precision(runs, three_runs):
    shadowed = Run(runs.shadowed(FILE, "everything", {"only": ["fit"], "policy": "mixed_bfloat16"}))
    assert_faithful(None, shadowed, three_runs[2], "fit", same_bits=False)


def test_a_replay_leaves_generators_iterators_and_python_alone(runs):
    plain, shadowed = runs.capture(FILE, "draws"), Run(runs.shadowed(FILE, "draws"))
    lost = {}
    for name, tensor in plain.tensors.items():
        output = shadowed.output(name)
        assert output.digest == tensor.digest(), name
        lost[name] = Kind.LOST in shadowed.graph.kind[shadowed.graph.ancestors(output.nodes)]
    assert lost == {"noisy": False, "dropped": False, "drained": True, "next": False, "calls": False}
