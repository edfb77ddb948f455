"""Samples are chosen by value, so two sides keep the same ones however they arrange a tensor."""

import math

import numpy as np
import pytest

from repro_audit.floats.formats import DTYPES
from repro_audit.worker.shadow.measure import absorbed, fingerprint_of, sketch
from repro_audit.worker.shadow.values import perturb

VALUES = np.random.default_rng(0).standard_normal(600_000)


@pytest.mark.parametrize("size", [50, 3_000, 600_000])
def test_order_shape_and_sign_do_not_change_the_samples(size):
    values = VALUES[:size]
    rearranged = -np.random.default_rng(1).permutation(values).reshape(10, -1).T
    first, second = sketch(values, 256), sketch(rearranged, 256)
    assert first.samples.tolist() == second.samples.tolist()
    assert np.isin(first.samples, np.abs(values)).all()
    assert min(size, 128) <= len(first.samples) <= 400
    assert first.squares == pytest.approx(math.fsum(values**2), rel=1e-13)


def test_a_tensors_samples_are_among_those_of_its_slices():
    slices = np.concatenate([sketch(part, 256).samples for part in np.split(VALUES, 20)])
    assert np.isin(sketch(VALUES, 256).samples, slices).all()


def test_masks_stay_out_of_the_sums_and_the_samples():
    masked = np.concatenate([VALUES[:100], [-np.inf, np.nan, np.finfo(np.float32).min, 0.0]])
    found = sketch(masked, 256)
    assert found.total == pytest.approx(math.fsum(VALUES[:100]))
    assert found.samples.tolist() == sorted(np.abs(VALUES[:100]))


def test_a_fingerprint_ignores_order_and_sees_one_bit():
    values = VALUES[:64].astype(np.float32)
    changed = values.copy()
    changed[7] = np.nextafter(changed[7], np.float32(9))
    assert fingerprint_of(values) == fingerprint_of(values.reshape(8, 8).T[::-1]) != fingerprint_of(changed)


def test_perturbing_keeps_exact_values_and_is_done_once():
    exact = np.array([0.0, -3.0, 0.125, 1e15, np.inf, np.finfo(np.float64).min])
    values = np.concatenate([exact, VALUES[:1000]])
    perturb(values)
    once = values.copy()
    perturb(values)
    assert values.tolist() == once.tolist()
    assert values[[0, 1, 2, 4, 5]].tolist() == exact[[0, 1, 2, 4, 5]].tolist()
    assert 0 < np.abs(values[6:] / VALUES[:1000] - 1).max() <= 2.0**-49


def test_the_share_that_an_addition_rounds_away():
    ones = np.ones(64, np.float16)
    assert absorbed(ones, ones * np.float16(1e-4), DTYPES["float16"]) == pytest.approx(1)
    assert absorbed(ones, ones / 4, DTYPES["float16"]) == 0
