import json
from pathlib import Path

import pytest

PAIRS = Path(__file__).with_name("pairs.py")
MARKS = {number: line.partition("# line: ")[2] for number, line in enumerate(PAIRS.read_text().splitlines(), 1)}


@pytest.fixture
def verdict(runs):
    def judge(function, needs="numpy", **kwargs):
        for library in needs.split():
            pytest.importorskip(library)
        return runs.judge(PAIRS, function, function, kwargs | {"b": False}, kwargs | {"b": True})

    return judge


def first_origin(found):
    return found.nature, MARKS[int(found.origins[0].source.rpartition(":")[2])], found.origins[0].reason


@pytest.mark.parametrize(
    ("function", "needs", "nature", "reason"),
    [
        ("half_precision_epsilon", "numpy", "logic", "arguments"),
        ("other_threshold", "numpy", "logic", "arguments"),
        ("boundary", "numpy", "logic", "arguments"),
        ("rows_of_history", "numpy", "logic", "arguments"),
        ("exact_tie_in_table", "pandas", "logic", "other-op"),
        ("other_seed", "numpy", "random", "draw"),
        ("other_python_seed", "numpy", "random", "draw"),
        ("shuffled_rows", "numpy", "random", "draw"),
        ("shuffled_batches", "numpy", "random", "draw"),
        ("chosen_rate", "numpy", "random", "draw"),
        ("bug_after_a_choice", "numpy", "logic", "arguments"),
        ("other_split", "sklearn", "random", "draw"),
        ("other_file", "numpy", "data", "input"),
        ("other_table_file", "pandas", "data", "input"),
        ("flipped_branch", "numpy", "rounding", "tie"),
        ("one_pass_variance", "numpy", "rounding", "error"),
        ("rolling_history", "pandas", "rounding", "leak"),
        ("in_a_pool", "numpy", "undecided", "no-shadow"),
        ("through_records", "numpy", "undecided", "no-shadow"),
        ("through_bits", "numpy", "undecided", "no-shadow"),
    ],
)
@pytest.mark.medium
def test_the_difference_is_found_at_its_line(verdict, function, needs, nature, reason):
    assert first_origin(verdict(function, needs)) == (nature, function, reason)


@pytest.mark.parametrize(
    ("function", "needs"), [("half_precision", "numpy"), ("after_the_graph", "numpy"), ("integrated", "scipy")]
)
@pytest.mark.medium
def test_a_correct_rewrite_is_rounding(verdict, function, needs):
    found = verdict(function, needs)
    assert found.nature == "rounding"
    assert found.gap > 0
    assert found.shadow_gap < 1e-12


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.medium
def test_data_that_equals_a_literal_equals_it_in_the_shadow_too(verdict, dtype):
    assert first_origin(verdict("exact_tie", dtype=dtype)) == ("logic", "exact_tie", "other-op")


def test_flipped_steps_do_not_hide_a_tiny_fault_in_float64(verdict):
    assert first_origin(verdict("binned"))[:2] == ("logic", "binned")


@pytest.mark.medium
def test_a_fault_in_a_function_that_a_solver_calls(verdict):
    assert first_origin(verdict("integrated", "scipy", rate=0.3001)) == ("logic", "integrated", "arguments")


@pytest.mark.slow
def test_components_with_other_signs_and_order(verdict):
    found = verdict("components", "sklearn")
    assert (found.nature, found.rearranged[0].moved) == ("rounding", [0, 1, 2, 3])


@pytest.mark.parametrize("change", ["merge", "fillna", "sort", "rolling", "groupby"])
@pytest.mark.medium
def test_a_pandas_statement_is_an_origin(verdict, change):
    assert first_origin(verdict("report", "pandas", change=change)) == ("logic", change, "arguments")


@pytest.mark.parametrize(("change", "lazy"), [("fill_null", False), ("polars_sort", True), ("window", True)])
@pytest.mark.medium
def test_a_polars_statement_is_an_origin(verdict, change, lazy):
    assert first_origin(verdict("polars_report", "polars", change=change, lazy=lazy)) == ("logic", change, "arguments")


@pytest.mark.slow
def test_ports_between_libraries(verdict):
    assert verdict("pandas_or_polars", "pandas polars").nature in (None, "rounding")
    assert verdict("polars_report", "polars", change="rewrite").nature == "rounding"
    assert verdict("around_torch", "torch").shadow_gap < 1e-12
    assert first_origin(verdict("around_torch", "torch", scale=1.00001))[:2] == ("logic", "around_torch")


SCRIPT = """
import json
import numpy as np
from scaling import spread

x = np.random.default_rng(0).normal(3, 2, (200, 5)).astype("float32")
z = (x - x.mean(0)) / spread(x)
print(z[:2], f"largest {z.max():.8f}")
np.save("z.npy", z)
np.savetxt("z.txt", z, "%.6f")
with open("summary.json", "w") as file:
    json.dump({"size": float(abs(z).mean())}, file)
"""


@pytest.mark.slow
def test_a_script_that_only_prints_and_writes_files(cli, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    for name, formula in {"a": "x.std(0)", "b": "x.T.copy().std(1)", "c": "x.std(0, ddof=1)"}.items():
        (tmp_path / "scaling.py").write_text(f"def spread(x):\n    return {formula}\n")
        cli("run", "script.py", "--shadow", "--repeat", "1", "-o", name)
    natures = {}
    for name in "bc":
        cli("diff", "a", name, "--json", f"{name}.json")
        natures[name] = json.loads((tmp_path / f"{name}.json").read_text())
    assert natures["b"]["nature"] == "rounding"
    assert (natures["c"]["nature"], natures["c"]["origins"][0]["source"]) == ("logic", "scaling.py:2")


def test_a_shuffle_that_is_the_same_on_both_sides_is_not_blamed(verdict):
    assert verdict("other_rows_after_the_same_shuffle").nature in ("logic", "data")


@pytest.mark.parametrize("function", ["huge", "tiny_beside_large", "cancelled_in_float64"])
@pytest.mark.medium
def test_a_bug_among_values_of_an_unusual_size_is_not_rounding(verdict, function):
    found, control = verdict(function), verdict(function, bug=False)
    assert found.nature in ("logic", "undecided") and not found.allowed
    assert (control.nature, control.allowed) == ("rounding", True)
    assert 0 < control.gap < 1e-3


@pytest.mark.medium
def test_only_a_decomposition_excuses_columns_in_another_order(verdict):
    assert verdict("swapped_after_neighbours", "sklearn").nature == "logic"


def test_factors_that_are_applied_in_another_order_are_not_confused(verdict):
    assert [(each.a, each.b) for each in verdict("momentum").origins[0].arguments] == [(0.9, 0.91)]


@pytest.mark.parametrize("mask", ["-inf", "-1e9"])
@pytest.mark.medium
def test_masks_in_a_float64_output_do_not_hide_a_tiny_fault(verdict, mask):
    assert verdict("beside_masks", mask=mask).nature == "logic"
    control = verdict("beside_masks", mask=mask, bug=False)
    assert (control.nature, control.allowed) == ("rounding", True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.medium
def test_an_epsilon_whose_effect_is_below_the_limit_for_agreement(verdict, dtype):
    found = verdict("faint_epsilon", dtype=dtype)
    assert first_origin(found) == ("logic", "faint_epsilon", "arguments")
    assert found.shadow_gap < 1e-11
    control = verdict("faint_epsilon", dtype=dtype, bug=False)
    assert (control.nature, control.allowed) == ("rounding", True)


def test_a_near_tie_in_a_sort_does_not_explain_other_text(verdict):
    assert verdict("other_label_after_a_sort").nature == "undecided"
