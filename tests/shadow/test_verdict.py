"""The nature and the origin of differences whose true cause is known, each beside a control."""

import functools
import json
import re
import shutil
from pathlib import Path

import msgspec
import pytest

from repro_audit.errors import AuditError
from repro_audit.protocol.shadow import NO_HINTS
from repro_audit.report import html, terminal
from repro_audit.report.document import Document
from repro_audit.report.views import rounding_or_bug
from repro_audit.shadow.summary import ShadowSummary, judge_summaries, summarise
from repro_audit.shadow.verdict import judge, judge_runs
from repro_audit.storage.capture import open_capture

FILE = Path(__file__).with_name("pairs.py")
MARKS = {
    number: found[1]
    for number, line in enumerate(FILE.read_text().splitlines(), 1)
    if (found := re.search(r"# line: (\w+)", line))
}


@pytest.fixture(scope="module")
def shadowed(runs):
    def run(function, options, hints=NO_HINTS):
        key = function, repr(sorted(options.items())), hints
        return runs.remembered(key, lambda: runs.shadowed(FILE, function, options, hints))

    return run


@pytest.fixture(scope="module")
def verdict(shadowed):
    """B is A with `changes`."""

    def run(function, both=None, **changes):
        sides = both or {}, (both or {}) | changes
        return judge_runs(*(functools.partial(shadowed, function, options) for options in sides))

    return run


def lines(found):
    return [MARKS.get(int(origin.source.rpartition(":")[2]), origin.source) for origin in found.origins]


def assert_harmless(found):
    assert (found.nature, found.allowed, found.worse) == ("rounding", True, None), found
    assert found.gap > 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.medium
def test_a_split_product_is_rounding_and_a_smaller_change_of_epsilon_is_logic(verdict, dtype):
    control = verdict("layers", {"dtype": dtype}, split=True)
    assert_harmless(control)
    assert control.shadow_gap < 1e-13
    found = verdict("layers", {"dtype": dtype}, split=True, eps=1.1e-5)
    assert (found.nature, found.allowed, lines(found)) == ("logic", False, ["eps"])
    assert rounding_or_bug.headline(found).startswith("BUG, not rounding: `eps` is 1e-05 in A and 1.1e-05 in B, at ")
    assert found.shadow_gap < (1e-6 if dtype == "float64" else control.gap)


def test_the_same_program_has_no_nature(shadowed):
    found = judge(shadowed("layers", {}), shadowed("layers", {"split": False}))
    assert (found.nature, found.allowed, found.gap, found.shadow_gap) == (None, True, 0, 0)


def test_two_bugs_side_by_side_are_two_origins(verdict):
    found = verdict("layers", split=True, eps=1e-3, slope=0.2)
    assert lines(found) == ["eps", "slope"]
    assert all(origin.by_value for origin in found.origins)


def test_a_bug_after_another_is_found_by_its_arguments(verdict):
    found = verdict("layers", slope=0.2, activation="sin", late_eps=1e-3)
    assert lines(found) == ["slope", "activation", "late_eps"]
    assert [origin.by_value for origin in found.origins] == [True, False, False]


@pytest.mark.slow
def test_an_op_whose_result_only_grows(verdict):
    assert lines(verdict("pooled", ceil_mode=True)) == ["ceil_mode"]


@pytest.mark.slow
def test_a_reordered_sum_passes(verdict):
    assert_harmless(verdict("long_sum", chunks=37))


def test_normalised_tensors_are_not_paired_by_their_sums(verdict):
    found = verdict("normalised", split=True, scale=0.6)
    assert (lines(found), found.origins[0].by_value) == (["before_norm"], True)


def test_a_mask_in_the_output_hides_nothing(verdict):
    found = verdict("beside_a_mask", scale=0.500001)
    assert (found.nature, lines(found)) == ("logic", ["scale"])


@pytest.mark.parametrize(
    ("function", "changes", "expected", "line"),
    [
        ("seeded", {"seed": 1}, "random", "dropout"),
        ("seeded", {"shift": 1}, "data", "table"),
        ("seeded", {"rows": (0, 2, 1)}, "data", "rows"),
        ("shuffled", {"seed": 1}, "data", "loader"),
        ("one_element", {"change": 1e-3}, "data", "element"),
        ("tokens", {"shift": 1}, "data", "ids"),
    ],
)
@pytest.mark.slow
def test_other_draws_and_other_data(verdict, function, changes, expected, line):
    found = verdict(function, **changes)
    assert (found.nature, lines(found)[0], found.allowed) == (expected, line, False)


@pytest.mark.parametrize("in_python", [True, False])
@pytest.mark.slow
def test_a_flipped_token_is_rounding_but_does_not_pass(verdict, in_python):
    found = verdict("near_tie", {"in_python": in_python}, split=True)
    assert (found.nature, lines(found), found.first_step, found.allowed) == ("rounding", ["tie"], 0, False)
    assert found.origins[0].amount == pytest.approx(8e-8, rel=1e-3)


@pytest.mark.parametrize("function", ["branch", "converged"])
@pytest.mark.slow
def test_a_flipped_branch(verdict, function):
    found = verdict(function, split=True)
    assert (found.nature, lines(found), found.allowed) == ("rounding", [function], False)


@pytest.mark.slow
def test_another_limit_is_no_near_tie(verdict):
    assert verdict("converged", {"limit": 2.0}, split=True, limit=0.5).nature == "logic"


@pytest.mark.slow
def test_a_flipped_branch_excuses_no_later_bug(verdict):
    found = verdict("branch", split=True, eps=1e-3)
    assert (found.nature, [origin.reason for origin in found.origins]) == ("undecided", ["tie", "arguments"])


def test_noise_that_is_smaller_than_rounding_is_not_rounding(verdict):
    found = verdict("jittered", size=1e-8)
    assert (found.nature, lines(found)[0]) == ("logic", "jitter")


def test_a_flip_that_is_only_printed_excuses_no_bug(verdict):
    found = verdict("tie_then_bug", split=True, scale=0.501)
    assert (found.nature, lines(found)) == ("logic", ["after_count"])


@pytest.mark.slow
def test_a_number_keeps_its_shadow_through_python_unless_it_becomes_text(verdict):
    assert_harmless(verdict("python_arithmetic", split=True))
    found = verdict("python_arithmetic", {"as_text": True}, split=True)
    assert (found.nature, found.origins[0].reason, found.allowed) == ("undecided", "python", False)


def test_an_op_with_no_float64_form(verdict):
    found = verdict("without_float64", split=True)
    assert (found.nature, lines(found)) == ("undecided", ["narrow"])
    assert "pairs.narrow" in found.reason
    assert verdict("without_float64", split=True, scale=0.6).nature == "logic"


def test_a_write_behind_torchs_back_is_not_rounding(verdict):
    assert verdict("written_by_numpy", value=1e-3).nature in ("logic", "undecided")


@pytest.mark.slow
def test_an_exporters_rounded_constants(shadowed, verdict):
    for found in (
        judge(shadowed("exported", {}), shadowed("exported", {"rounded": True})),
        verdict("exported", rounded=True),
    ):
        assert_harmless(found)
        assert 1e-11 < found.shadow_gap < 1e-6
        assert "would not show" in found.notes[0]
    assert lines(verdict("exported", rounded=True, cubic=0.047))[0] == "cubic"
    hidden = verdict("exported", rounded=True, eps=2e-5)
    assert (hidden.nature, lines(hidden)[0]) == ("logic", "exported_eps")
    assert hidden.shadow_gap < 1e-6


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.slow
def test_shadows_that_creep_apart(verdict, dtype):
    found = verdict("chaos", {"dtype": dtype}, split=True)
    assert (found.nature, found.allowed) == ("rounding", False)
    assert found.shadow_gap > 1e-2
    assert verdict("chaos", {"dtype": dtype}, split=True, late_scale=1.5).nature in ("logic", "undecided")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.slow
def test_cancellation_is_rounding_that_matters(verdict, dtype):
    found = verdict("variance", {"dtype": dtype}, naive=True)
    assert (found.nature, found.worse.side, lines(found), found.allowed) == ("rounding", "b", ["cancellation"], False)
    better = verdict("variance", {"dtype": dtype, "naive": True}, naive=False)
    assert (better.worse.side, better.allowed) == ("a", True)


def test_a_drop_to_bfloat16_does_not_pass(verdict):
    found = verdict("layers", {"dtype": "float32"}, dtype="bfloat16")
    assert (found.nature, found.worse.side, found.allowed) == ("rounding", "b", False)


@pytest.mark.slow
def test_an_overflow_enters_at_its_op(verdict):
    found = verdict("overflow", dtype="float16")
    assert (found.nature, found.worse.side, lines(found), found.allowed) == ("rounding", "b", ["overflow"], False)
    json.dumps(rounding_or_bug.data(found), allow_nan=False)


def test_a_cast_that_rounds_a_buffer(verdict):
    found = verdict("frequencies", cast=True)
    assert (found.worse.side, lines(found), found.allowed) == ("b", ["cast"], False)
    assert "buffer `rates`" in rounding_or_bug.headline(found)


@pytest.mark.slow
def test_a_merged_adapter(verdict):
    right, unscaled = verdict("adapter", merge=2), verdict("adapter", merge=1)
    assert (right.nature, lines(right)) == ("rounding", ["merge"])
    assert (unscaled.nature, lines(unscaled)) == ("logic", ["unscaled"])
    assert "`other`" not in rounding_or_bug.headline(unscaled)


@pytest.mark.slow
def test_an_addition_that_both_sides_make_is_no_origin(verdict):
    found = verdict("residual", rows=1)
    assert (found.nature, found.origins) == ("rounding", [])


@pytest.mark.slow
def test_a_token_that_goes_to_another_expert(verdict):
    found = verdict("experts", routed=True)
    assert (found.nature, lines(found), found.allowed) == ("rounding", ["router"], False)
    assert verdict("experts", routed=True, scale=1.001).nature in ("logic", "undecided")


@pytest.mark.slow
def test_a_computed_argument_is_named_by_the_variable_that_differs(verdict):
    first = verdict("decayed", rate=0.006).origins[0]
    assert msgspec.to_builtins(first.arguments) == [{"name": "lr", "a": 0.01, "b": 0.006}]


@pytest.mark.slow
def test_components_that_changed_sign_and_order(verdict):
    found = verdict("components", by_svd=False)
    assert (found.nature, found.allowed, found.rearranged[0].moved) == ("rounding", False, list(range(6)))
    negated = verdict("negated_column", negated=True)
    assert (negated.nature, lines(negated), negated.rearranged[0].negated) == ("logic", ["negated"], [3])


def test_the_first_step_and_its_curve(verdict):
    found = verdict("training", split=True, slower_from=5)
    assert (found.nature, found.first_step, lines(found)) == ("logic", 5, ["step"])
    assert msgspec.to_builtins(found.origins[0].arguments) == [{"name": "lr", "a": 0.05, "b": 0.0499}]
    assert "torch/optim/sgd.py" in found.origins[0].inner_source
    loss = found.curves[0]
    assert (loss.name, [gap > 1e-11 for gap in loss.shadow_gaps]) == ("loss", [False] * 6 + [True] * 2)
    document = Document("diff", rounding_or_bug.headline(found), "bad", rounding_or_bug.blocks(found, False))
    assert re.search(r"\n +6 .*#+ +\d\.\de-0\d +#+\n", terminal.render(document))
    assert html.render(document).count('class="plot"') == 2


@pytest.mark.slow
def test_a_difference_after_the_graphs_limit_is_found_by_a_second_run(shadowed, verdict):
    both = {"limit": 150, "steps": 40}
    once = judge(shadowed("short_graph", both), shadowed("short_graph", both | {"slower_from": 30}))
    assert (once.nature, once.first_step) == ("undecided", 30)
    found = verdict("short_graph", both, slower_from=30)
    assert (found.nature, found.first_step, lines(found)) == ("logic", 30, ["step"])


@pytest.mark.slow
def test_graphs_that_end_at_other_steps(verdict):
    both = {"limit": 150, "steps": 40}
    assert_harmless(verdict("short_graph", both, split=True))
    found = verdict("short_graph", both, split=True, scale=0.6)
    assert (found.nature, found.first_step, lines(found)) == ("logic", None, ["afterwards"])


@pytest.mark.slow
def test_a_resumed_run(shadowed, verdict, tmp_path):
    both = {"checkpoint": str(tmp_path / "state.pt")}
    right = verdict("training", both, resume=True)
    assert (right.nature, right.resumed) == (None, ("b", 3))
    once = judge(shadowed("training", both), shadowed("training", both | {"resume": True}))
    assert once.nature is None
    wrong = verdict("training", both, resume=True, forget_momentum=True)
    assert (wrong.nature, wrong.first_step, lines(wrong)[0]) == ("logic", 3, "step")


@pytest.mark.slow
def test_means_that_python_computed(verdict):
    assert_harmless(verdict("epoch_means", split=True))
    assert lines(verdict("epoch_means", split=True, scale=1.0001)) == ["epoch"]
    assert verdict("epoch_means", split=True, count=5).nature == "logic"


@pytest.mark.parametrize(
    ("changes", "allowed"),
    [({"split": True}, True), ({"split": True, "eps": 1.1e-5}, False), ({"dtype": "bfloat16"}, False)],
)
def test_a_summary_is_enough_for_the_gate(shadowed, changes, allowed):
    stored = msgspec.json.encode(summarise(shadowed("layers", {"dtype": "float32"})))
    assert len(stored) < 600
    found = judge_summaries(
        msgspec.json.decode(stored, type=ShadowSummary), summarise(shadowed("layers", {"dtype": "float32"} | changes))
    )
    assert (found.allowed, bool(found.refusal)) == (allowed, not allowed)


def gate(a, b):
    return judge_summaries(msgspec.json.decode(msgspec.json.encode(summarise(a)), type=ShadowSummary), summarise(b))


@pytest.mark.parametrize(
    "dtype", ["float32", *(pytest.param(name, marks=pytest.mark.slow) for name in ("bfloat16", "float64"))]
)
def test_a_bug_in_elements_far_smaller_than_the_rest(shadowed, dtype):
    right, control, *wrong = (
        shadowed("tail", {"dtype": dtype} | changes)
        for changes in ({}, {"split": True}, {"split": True, "floor": 1e-24}, {"split": True, "sharpness": 1.0001})
    )
    assert_harmless(gate(right, control))
    assert_harmless(judge(right, control))
    for other, line in zip(wrong, ("floor", "sharpness"), strict=True):
        for found in (gate(right, other), judge(right, other)):
            assert (found.nature, found.allowed, found.in_small_elements) == ("logic", False, True)
            assert found.shadow_gap < 1e-13
            assert "far smaller" in found.refusal
        assert lines(found)[0] == line


@pytest.mark.slow
def test_rounded_constants_hide_no_bug_in_small_elements(verdict):
    assert_harmless(verdict("tail", rounded=True, split=True))
    assert not verdict("tail", rounded=True, floor=1e-24).allowed


@pytest.mark.parametrize("file", ["nodes.bin", "edges.bin", "samples.bin", "outputs.bin", "calls.jsonl", "header.json"])
def test_damaged_shadows_are_refused(shadowed, tmp_path, file):
    good = shadowed("layers", {})
    path = shutil.copytree(good.folder, tmp_path / "copy") / "shadow" / "0" / file
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(AuditError, match="Capture it again"):
        judge(good, open_capture(tmp_path / "copy"))
