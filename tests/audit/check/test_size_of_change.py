"""With no tolerance and no stored values, a failure still gives the old value, the new one and the change."""

import re

import numpy as np
import pytest

SOURCE = """\
import numpy as np

def predict():
    weights = np.arange(1, 100_001, dtype=np.float32).reshape(1000, 100) / np.float32(7)
    r2, scores = 0.86, np.float32([0.1, 0.2, 0.3])
    {change}
    return dict(r2=r2, scores=scores, weights=weights, undefined=np.zeros(2) / np.float64([0, r2]))
"""
WEIGHTS = np.arange(1, 100_001, dtype=np.float32) / np.float32(7)


@pytest.fixture
def after(project):
    project.write("model.py", SOURCE.format(change=""))
    project.configure()
    project.accept()

    def changed(change):
        project.write("model.py", SOURCE.format(change=change))
        audit = project.audit("--markdown", "report.md", code=1)
        return {tensor["name"]: tensor for tensor in audit["tensors"]}, project.check().out

    return changed


@pytest.mark.medium
def test_small_tensors_are_measured_whole_and_large_ones_by_a_sample(project, after):
    assert sum(path.stat().st_size for path in project.baseline.iterdir()) < 5000
    tensors, out = after("r2 = 0.38; scores[1] = 0.25; weights *= 2")
    assert [(row["a"], row["b"]) for row in tensors["r2"]["rows"]] == [(0.86, 0.38)]
    assert re.search(r"r2 +0\.86 +0\.38 +-0\.48 +-55\.8%", out) and re.search(r"scores\[1\] +0\.2 +0\.25 ", out)
    estimate = tensors["weights"]["estimate"]
    rows = estimate["sample"]["rows"]
    assert len(rows) == 32 and all(2 * row["a"] == row["b"] == 2 * WEIGHTS[row["index"]] for row in rows)
    assert estimate["a"]["mean"] == pytest.approx(WEIGHTS.mean(dtype="f8")) and estimate["b"]["max"] == 2 * WEIGHTS[-1]
    assert re.search(r"weights\[999, 99\] .* \+100%", out) and tensors["undefined"]["verdict"] == "identical"


@pytest.mark.medium
def test_a_change_that_the_sample_misses_still_fails(after):
    tensors, out = after("weights[0, 1] += 1000")
    assert tensors["weights"]["verdict"] == "different" and tensors["weights"]["estimate"]["sample"]["mismatches"] == 0
    assert "not in the 32 sampled elements" in out and re.search(r"mean of weights .* \+0\.01 ", out)


@pytest.mark.medium
def test_an_edited_excerpt_cannot_make_a_change_pass(project, after):
    path = project.baseline / "excerpts.jsonl"
    path.write_text(path.read_text().replace('"0.86"', '"0.38"'))
    assert after("r2 = 0.38")[0]["r2"]["verdict"] == "different"
