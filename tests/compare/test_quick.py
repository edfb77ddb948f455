import itertools

import numpy as np
import pytest

import repro_audit
from repro_audit.compare.quick import plainly_agree
from repro_audit.compare.tensors import compare_tensors
from repro_audit.compare.tolerance import Tolerance
from repro_audit.storage.values import as_tensor

TOLERANCES = [{}, {"max_ulp": 1}, {"max_ulp": 1 << 20}, {"max_ulp": 1 << 62}, {"atol": 1e-3}, {"rtol": 2.0}]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("limits", TOLERANCES, ids=str)
def test_it_passes_only_what_the_full_comparison_passes(dtype, limits):
    info = np.finfo(dtype)
    edges = np.array([0, info.smallest_subnormal, 1, 1 + info.eps, 1 + 2 * info.eps, info.max, np.inf, np.nan], dtype)
    last_nan = np.array([np.iinfo(f"i{info.bits // 8}").max], f"i{info.bits // 8}").view(dtype)
    values, tolerance = np.concatenate([edges, -edges, last_nan]).reshape(-1, 1), Tolerance(**limits)
    passed = [(a, b) for a, b in itertools.product(values, values) if plainly_agree(a, b, tolerance)]
    assert len(passed) >= len(values)
    for a, b in passed:
        assert compare_tensors("", as_tensor(a), as_tensor(b), tolerance).verdict != "different", (a, b)


def test_one_wrong_value_in_the_last_block_fails():
    a = np.random.default_rng(0).random(100_001, "f4") + 1
    b = np.nextafter(a, np.float32(3))
    assert plainly_agree(a, b, Tolerance(max_ulp=1))
    b[-1] = np.nextafter(b[-1], np.float32(3))
    with pytest.raises(AssertionError, match="2 ULP"):
        repro_audit.assert_close(a, b, max_ulp=1)
