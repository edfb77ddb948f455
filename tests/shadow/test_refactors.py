"""Cases of the benchmark whose answer was once wrong, each beside its correct rewrite."""

import pytest

from tests.conftest import ROOT

CASES = ROOT / "benchmarks" / "rounding_cases"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "original", "rewrite", "bug", "case"),
    [
        ("refactors_numpy", "advantages_by_step", "advantages_by_matrix", "advantages_without_gamma", None),
        ("refactors_torch", "rope_complex", "rope_real", "rope_halves", None),
        ("refactors_torch", "loss_whole", "loss_in_chunks", "loss_counts_padding", None),
        ("refactors_torch", "clip_by_torch", "clip_by_hand", "clip_sum_of_norms", None),
        ("blind_training", "adamw", "adamw_textbook", "adamw_two_pass", "training_decay_after_step"),
    ],
)
def test_the_planted_line_comes_first_with_no_unrelated_arguments(runs, file, original, rewrite, bug, case):
    path = CASES / f"{file}.py"
    assert runs.judge(path, original, rewrite).allowed
    first = runs.judge(path, original, bug).origins[0]
    assert f"planted: {case or bug}" in path.read_text().splitlines()[int(first.source.rpartition(":")[2]) - 1]
    assert first.arguments == []


@pytest.mark.parametrize(
    ("file", "original", "bug", "reason"),
    [
        ("refactors_indirect", "energies_by_start", "energies_with_short_hop", "arguments"),
        ("refactors_indirect", "wave_fresh", "wave_with_a_view", "alias"),
        ("refactors_indirect", "gates_apart", "gates_in_another_order", "order"),
        *(
            pytest.param("refactors_indirect_more", *case, marks=pytest.mark.slow)
            for case in (
                ("restored_from_clones", "restored_from_the_live_state", "alias"),
                ("rotated_at_once", "rotated_from_the_end", "other-values"),
                ("trimmed_by_count", "trimmed_rounding_up", "other-values"),
            )
        ),
    ],
)
def test_a_line_that_computes_no_wrong_value_itself_comes_first(runs, file, original, bug, reason):
    path = CASES / f"{file}.py"
    found = runs.judge(path, original, bug)
    first = found.origins[0]
    assert (found.nature, first.reason) == ("logic", reason)
    assert path.read_text().splitlines()[int(first.source.rpartition(":")[2]) - 1].endswith(f"planted: {bug}")
    assert first.used_at not in ("", first.source)


@pytest.mark.slow
def test_a_correct_join_in_another_order_is_not_blamed(runs):
    found = runs.judge(CASES / "refactors_indirect_more.py", "projections_apart", "projections_scaled_twice")
    assert (found.origins[0].op, found.origins[0].used_at) == ("aten.div", "")
