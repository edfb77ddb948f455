import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro_audit import diff
from repro_audit.compare import histogram
from repro_audit.compare.results import Detail
from repro_audit.compare.tensors import compare_tensors
from repro_audit.storage.values import as_tensor

ANYTHING = {"max_ulp": 2**70, "atol": 1e308, "rtol": 1e308, "max_scale_ulp": 1e308, "allow_cast": True}
NAN = np.array([0x7FC00000, 0x7FC00001], np.uint32).view(np.float32)


def measured(a, b, dtype=None, **options):
    (tensor,) = diff(np.array(a, dtype), np.array(b, dtype), **options).tensors
    return tensor


@pytest.mark.parametrize(
    ("dtype", "a", "b", "steps"),
    [
        ("float32", 3e38, -3e38, 4_274_217_932),
        ("float64", 1.7e308, -1.7e308, 18_436_757_907_005_404_908),
        ("float32", 1e-45, -1e-45, 2),
        ("float32", 2.0, 1.9999999, 1),
        ("float16", 65504, -65504, 63_486),
        (ml_dtypes.bfloat16, 1.3671875, 1.375, 1),
        (ml_dtypes.float8_e4m3fn, 448, -448, 252),
        ("int64", -(2**63), 2**63 - 1, 2**64 - 1),
        ("int64", 2**60, 2**60 + 50, 50),
        ("bool", True, False, 1),
    ],
)
def test_distances_that_other_tools_get_wrong(dtype, a, b, steps):
    tensor = measured(a, b, dtype)
    assert (tensor.verdict, tensor.max_ulp, tensor.rows[0].ulp) == ("different", steps, steps)
    limit = "int_tol" if np.dtype(dtype).kind in "ib" else "max_ulp"
    assert measured(a, b, dtype, **{limit: steps}).verdict == "within-tolerance"
    assert measured(a, b, dtype, **{limit: steps - 1}).verdict == "different"


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", ml_dtypes.float8_e5m2])
def test_nan_and_inf_never_pass(dtype):
    top = float(ml_dtypes.finfo(dtype).max)
    for a, b in [(np.inf, top), (np.inf, -np.inf), (np.nan, 1), (np.nan, np.inf), (0, np.nan)]:
        tensor = measured([a, 1], [b, 1], dtype, **ANYTHING)
        assert (tensor.verdict, tensor.no_distance, tensor.max_ulp, tensor.rows[0].ulp) == ("different", 1, None, None)


def test_the_same_nan_is_identical():
    assert measured(NAN, NAN).verdict == "identical"


def test_signed_zeros_and_other_nans_are_counted_apart_and_pass_any_tolerance():
    a, b = np.float32([0.0, *NAN, np.inf]), np.float32([-0.0, *NAN[::-1], np.inf])
    tensor = measured(a, b)
    assert (tensor.verdict, tensor.mismatches, tensor.signed_zeros, tensor.other_nans) == ("different", 3, 1, 2)
    for tolerance in ({"max_ulp": 0}, {"atol": 0}, {"rtol": 0.0}, {"max_scale_ulp": 0}):
        assert measured(a, b, **tolerance).verdict == "within-tolerance"


def test_a_nan_in_one_part_hides_nothing_in_the_other():
    tensor = measured([complex(np.nan, 1)], [complex(np.nan, 2)], "complex64", max_ulp=5)
    assert (tensor.verdict, tensor.max_ulp) == ("different", 2**23)


def test_float_tolerances_do_not_loosen_integers_nor_the_reverse():
    assert measured(2**60, 2**60 + 50, "int64", **ANYTHING).verdict == "different"
    assert measured(1, 1.0000001, "float32", int_tol=100).verdict == "different"


def test_tolerances_are_relative_to_a_and_any_one_suffices():
    assert measured(100.0, 50.0, rtol=0.5).verdict == "within-tolerance"
    assert measured(50.0, 100.0, rtol=0.5).verdict == "different"
    assert measured(100.0, 103.0, atol=2, rtol=0.01).verdict == "within-tolerance"
    a, b = np.float32([1024, 0]), np.float32([1024 + 2**-13, 2**-20])
    assert measured(a, b, max_ulp=1).failures == measured(a, b, atol=1e-6).failures == 1
    assert measured(a, b, max_ulp=1, atol=1e-6).verdict == "within-tolerance"
    assert (measured(a, b, max_scale_ulp=1).failures, measured(a, b, max_scale_ulp=0.99).failures) == (0, 1)


def test_the_scale_is_the_largest_finite_value_of_a():
    assert measured([np.inf, 1, 0], [np.inf, 1, 2**-22], "float32").max_scale_ulp == 2
    assert measured([4, 0], [np.nan, 2**-21], "float32").max_scale_ulp == 1


def test_a_difference_too_large_for_float64_does_not_pass():
    assert measured(1.7e308, -1.7e308, rtol=1.5).verdict == "different"


def test_another_shape_fails():
    tensor = measured(np.zeros((2, 3)), np.zeros((3, 2)), **ANYTHING)
    assert (tensor.verdict, tensor.problem, tensor.mismatches) == ("different", "shape", None)


def test_another_dtype_is_measured_in_the_narrower_and_fails_unless_allowed():
    wide = np.float32([0.1, 0.2])
    assert measured(wide, wide.astype(np.float16)).problem == "dtype"
    assert measured(wide, wide.astype(np.float16), allow_cast=True).verdict == "within-tolerance"
    tensor = measured(np.nextafter(wide.astype(np.float16), np.float16(1)), wide, allow_cast=True)
    assert (tensor.verdict, tensor.dtype, tensor.max_ulp) == ("different", "float16", 1)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (np.int64(2**40), np.int32(2**31 - 1)),
        (np.int64(2**63 - 1), np.uint64(2**63)),
        (np.int64(-1), np.uint64(2**64 - 1)),
        (np.int64(2**63 - 1), np.float64(2**63)),
        (np.int64(2**60 + 1), np.float64(2**60)),
        (np.int32(1), np.float32(1.5)),
        (np.int32(0), np.float32(np.nan)),
        (np.True_, np.uint8(2)),
        (np.True_, np.float32(0.5)),
        (np.float32(1), np.complex64(1 + 1j)),
        (np.int8(1), np.complex64(1 + 1j)),
        (np.float32(1e10), np.float16(np.inf)),
        (np.float32(np.inf), ml_dtypes.float8_e4m3fn(np.nan)),
    ],
)
def test_a_cast_hides_no_difference(a, b):
    assert measured(a, b, allow_cast=True).verdict == measured(b, a, allow_cast=True).verdict == "different"


@pytest.mark.parametrize("scale", [1e-42, 1e-25, 1, 1e25, 3e37])
def test_figures_against_float64(scale):
    rng = np.random.default_rng(0)
    a = (rng.standard_normal((301, 1000)) * scale).astype(np.float32)
    a[a == 0] = scale
    b = (a + rng.standard_normal(a.shape) * scale / 10).astype(np.float32)
    x, y = a.astype(np.float64), b.astype(np.float64)
    tensor = measured(a, b)
    assert tensor.max_abs == np.abs(x - y).max()
    assert tensor.max_rel == pytest.approx(np.abs((x - y) / x).max(), rel=1e-6)
    assert tensor.rms_error == pytest.approx(np.sqrt(np.mean((x - y) ** 2)), rel=1e-6, abs=0)
    assert tensor.cosine == pytest.approx((x * y).sum() / np.sqrt((x * x).sum() * (y * y).sum()), abs=1e-6)
    assert (tensor.argmax_rows, tensor.argmax_changed) == (301, (a.argmax(1) != b.argmax(1)).sum())
    places = [np.where(v < 0, -1, 1) * np.abs(v).view(np.int32).astype(np.int64) for v in (a, b)]
    steps = np.sort(np.abs(places[0] - places[1]), axis=None)
    assert (tensor.max_ulp, tensor.max_ulp_index) == (steps[-1], np.abs(places[0] - places[1]).argmax())
    for share, reported in ((0.5, tensor.median_ulp), (0.99, tensor.p99_ulp)):
        exact = steps[math.ceil(share * steps.size) - 1]
        assert exact <= reported <= exact * 1.25
    for low, high, count in tensor.histogram:
        assert count == np.count_nonzero((steps >= low) & (steps <= high)) or low == 0


def test_distances_at_the_edge_of_a_bin_are_counted_in_it():
    for steps in {max(0, (top << shift) - less) for top in (4, 5, 6, 7) for shift in range(62) for less in (0, 1)}:
        ((low, high, count),) = histogram.bins(histogram.count_distances(np.array([steps], np.uint64), steps), 2**64)
        assert (low <= steps <= high, count) == (True, 1)


@pytest.mark.parametrize("top", [0, 1, 7, 15, 16, 255, 256, 2**31])
@pytest.mark.parametrize("size", [65536, 65538, 65540])
def test_packed_counting_equals_plain_counting(top, size):
    steps = np.random.default_rng(top).integers(0, top + 1, size, np.uint32)
    expected = np.bincount([histogram.code_of(step) for step in steps.tolist()], minlength=histogram.CODES)
    assert histogram.count_distances(steps, int(steps.max())).tolist() == expected.tolist()


def test_rows_that_fail_are_kept_before_those_that_pass():
    a = np.ones(1000, np.float32)
    b = (a.view(np.int32) + 1).view(np.float32)
    b[900] = 2
    rows = measured(a, b, max_ulp=1).rows
    assert [(row.index, row.passes) for row in rows] == [*((index, True) for index in range(49)), (900, False)]
    assert len(measured(a, b, all_rows=True).rows) == 1000


def test_the_heat_map_shows_where():
    a = np.zeros((96, 6400), np.float32)
    b = a.copy()
    b[10, 200:300] = 1
    cells = np.array(compare_tensors("", as_tensor(a), as_tensor(b), detail=Detail(heat_maps=1)).heat_map)
    assert (cells.shape, cells[5, 2], cells.sum()) == ((48, 64), 0.5, 0.5)
    flat = as_tensor(np.zeros(1234)), as_tensor(np.ones(1234))
    assert np.array(compare_tensors("", *flat, detail=Detail(heat_maps=1)).heat_map)[:-1].min() == 1


def pairs_of(width):
    value = st.floats(width=width, allow_nan=False, allow_infinity=False)
    pairs = st.lists(st.tuples(value, value), min_size=1, max_size=4)
    return pairs.map(lambda pairs: np.array(pairs, f"float{width}").T)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.one_of(*map(pairs_of, (16, 32, 64))), st.booleans())
def test_every_suggested_tolerance_passes(sides, as_complex):
    if as_complex and sides.itemsize > 2:
        sides = sides + 1j * sides[:, ::-1]
    result = diff(*sides)
    suggestions = result.to_dict()["smallest_passing"]
    assert suggestions or result.passed
    for tolerance in suggestions:
        assert diff(*sides, **tolerance).passed, tolerance


def test_a_modulus_that_overflows_hides_no_difference():
    a, b = np.array([1.3e308 + 1.3e308j, 1]), np.array([0.7e308 + 0.7e308j, 1 + 1e-12])
    assert not diff(a, b, rtol=1e-6).passed
    assert all(diff(a, b, **tolerance).passed for tolerance in diff(a, b).to_dict()["smallest_passing"])


@settings(derandomize=True, deadline=None, max_examples=200)
@given(pairs_of(32), st.sampled_from([0, 2.0**-149, 2.0**-20, 1, 2.0**100]), st.sampled_from([0, 0.5, 1, 2]))
def test_atol_and_rtol_against_exact_arithmetic(sides, atol, rtol):
    excess = [
        (abs(Fraction(a) - Fraction(b)), Fraction(atol) + Fraction(rtol) * abs(Fraction(a)))
        for a, b in sides.T.tolist()
    ]
    failures = measured(*sides, atol=atol, rtol=rtol).failures
    assert sum(gap > limit * (1 + Fraction(1, 2**51)) for gap, limit in excess) <= failures
    assert failures <= sum(gap > limit for gap, limit in excess)
