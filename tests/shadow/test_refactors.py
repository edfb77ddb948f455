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
