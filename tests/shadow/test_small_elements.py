"""How small a change the bands and the elements show, on sums that were computed in two orders."""

import numpy as np
import pytest

from repro_audit.shadow.outputs import Output
from repro_audit.shadow.small_elements import bands_differ, element_gaps
from repro_audit.shadow.summary import _summary_of


def output(seed, reverse, change=0.0, through_float64=False):
    """Element 7 is about 1e-25, and the others are about 1."""
    terms = np.random.default_rng(seed).standard_normal((16, 2000), np.float32)[:: -1 if reverse else 1]
    scale = np.where(np.arange(2000) == 7, 1e-25 * (1 + change), 1)
    actual, shadow = (sum(terms.astype(dtype) / dtype(3)) * scale.astype(dtype) for dtype in (np.float32, np.float64))
    return Output("y", (2000,), "", True, actual, shadow, [], 2.0**-24, None, through_float64)


def differ(a, b):
    x, y = _summary_of(a), _summary_of(b)
    return bands_differ(x.bands, y.bands, min(x.scale, y.scale), a.unit), bool(element_gaps(a, b).beyond_noise)


@pytest.mark.parametrize(("through_float64", "change"), [(False, 1e-6), (True, 1e-2)])
def test_one_tiny_element_that_changes_is_seen_and_another_order_is_not(through_float64, change):
    for seed in range(20):
        first = output(seed, False, 0, through_float64)
        assert differ(first, output(seed, True, 0, through_float64)) == (False, False)
        assert differ(first, output(seed, True, change, through_float64)) == (True, True)
