import numpy as np
import pytest

from repro_audit.align.step_figures import gap_between
from repro_audit.compare.tensors import compare_tensors
from repro_audit.storage.values import as_tensor

RNG = np.random.default_rng(0)
X = RNG.standard_normal(600_000).astype("f4")
NEAR = X * (1 + RNG.integers(0, 40, X.size) * 1e-7).astype("f4")
SPECIAL = np.float32([1, np.inf, np.nan, 0.0, 5])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (X, X),
        (X, NEAR),
        (X[:99].astype("f2"), NEAR[:99] * 1.01),
        (X[:98].view("c8"), NEAR[:98].view("c8")),
        (SPECIAL, np.float32([1, 3, -np.nan, -0.0, 5.000001])),
        (SPECIAL, np.float32([np.nan, np.inf, np.nan, 0.0, 5])),
        (np.int32([1, 5, 9]), np.int32([1, 2, 20])),
        (np.array([True, False]), np.array([True, True])),
    ],
)
def test_a_steps_figures_are_those_of_diff(a, b):
    gap, diff = gap_between(as_tensor(a), as_tensor(b)), compare_tensors("", as_tensor(a), as_tensor(b))
    assert (gap.elements, gap.mismatches, gap.max_ulp) == (diff.elements, diff.mismatches, diff.max_ulp)
    assert (gap.median_ulp, gap.scale_ulp) == (diff.median_ulp, pytest.approx(diff.max_scale_ulp))
