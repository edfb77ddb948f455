"""The nature of a difference that arises inside tf.data, or in a Keras callback."""

import importlib.util
from pathlib import Path

import pytest

from repro_audit.compare.tolerance import Rules
from repro_audit.shadow.verdict import judge

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="no TensorFlow")]

FILE = Path(__file__).with_name("shadow_programs.py")


@pytest.fixture(scope="module")
def verdict(runs):
    a, b = (runs.shadowed(FILE, "pipelines", {"changed": changed}) for changed in (False, True))
    return lambda name: judge(a, b, Rules(only=(name,)))


def line_of(origin):
    return FILE.read_text().splitlines()[int(origin.source.rpartition(":")[2]) - 1]


def test_a_bug_in_a_map_is_logic_and_a_rewrite_is_rounding(verdict):
    found = verdict("bug")
    assert (found.nature, [(x.a, x.b) for x in found.origins[0].arguments]) == ("logic", [(0.3, 0.3001)])
    assert line_of(found.origins[0]).endswith("# line: mapped")
    assert (verdict("rewrite").nature, verdict("rewrite").allowed) == ("rounding", True)


@pytest.mark.parametrize("name", ["order", "data", "decoded_data"])
def test_other_data_that_goes_through_the_same_map_is_data(verdict, name):
    assert verdict(name).nature == "data"


def test_a_map_that_cannot_be_sampled_is_undecided(verdict):
    found = verdict("decoded_bug")
    assert (found.nature, found.origins[0].reason) == ("undecided", "unfollowed")
    assert ".map(normalise)" in line_of(found.origins[0])


@pytest.mark.long
def test_early_stopping_on_a_near_tie(runs):
    found = runs.judge(FILE, "stopped_early", "stopped_early", {}, {"split": True})
    assert (found.nature, found.origins[0].reason) == ("undecided", "tie")
    control = {"gain": 0.1}, {"gain": 0.1, "split": True, "patience": 3}
    assert runs.judge(FILE, "stopped_early", "stopped_early", *control).nature == "logic"
