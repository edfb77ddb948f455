"""Arrays of several blocks, against the formulas for whole arrays in long double."""

import numpy as np
import pytest

from repro_audit.shadow.rms import Values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def pair():
    generator = np.random.default_rng(0)
    x = generator.normal(size=100_003) * np.linspace(0, 3, 100_003)
    return x, x + generator.normal(size=x.size) * 1e-5


def rms(values):
    return np.sqrt(np.mean(np.square(values.astype(np.longdouble))))


@pytest.mark.parametrize("scale", [1, 1e-170, 1e20])
def test_the_gap_does_not_depend_on_the_scale(scale):
    x, y = pair()
    assert Values(x * scale).relative_gap(Values(y * scale)) == pytest.approx(float(rms(x - y) / rms(x)), rel=1e-9)


@pytest.mark.parametrize("mask", [-np.inf, np.nan, float(np.finfo("f4").min)])
def test_a_mask_on_both_sides_is_left_out_and_one_on_one_side_is_infinitely_far(mask):
    x, y = pair()
    kept = np.ones(x.size, bool)
    kept[40_000:90_000:3] = False
    x[~kept] = y[~kept] = mask
    assert Values(x).finite_rms == pytest.approx(float(rms(x[kept])), rel=1e-12)
    assert Values(x).relative_gap(Values(y)) == pytest.approx(float(rms((x - y)[kept]) / rms(x[kept])), rel=1e-12)
    distance = float(rms(np.where(kept, x - y, 0)))
    assert Values(x).compressed_distance(Values(y)) == pytest.approx(distance, rel=1e-12)
    y[-1] = mask
    assert Values(x).relative_gap(Values(y)) == np.inf


def test_one_array_keeps_its_distances_from_two_others_apart():
    x, y = pair()
    values = Values(x.astype("f4"))
    found = [values.distance(Values(other)) for other in (x, y)]
    assert found == pytest.approx([float(rms(x.astype("f4") - other)) for other in (x, y)], rel=1e-12)
