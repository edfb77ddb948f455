import math
from fractions import Fraction

import gmpy2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro_audit.arithmetic.exact import NoExactForm, sums
from repro_audit.arithmetic.exact.rounding import narrow, round_fraction, round_parts
from tests.arithmetic.exact.oracle import FORMATS, NARROW, array, assert_bits, cancelling, context, true_sum

CASES = st.sampled_from(list(FORMATS)).flatmap(
    lambda dtype: st.tuples(st.just(dtype), cancelling(dtype, (-1074, 900) if dtype == "float64" else None))
)


@settings(max_examples=80)
@given(CASES)
@pytest.mark.medium
def test_every_kind_of_sum_is_rounded_once(xp, case):
    dtype, terms = case
    x = array(xp, terms, dtype)
    assert_bits(xp, sums.total(xp, x, [0], dtype), [true_sum(terms, dtype)])
    assert_bits(xp, sums.running_total(xp, x, 0, dtype), [true_sum(terms[: i + 1], dtype) for i in range(len(terms))])
    slots = xp.arange(0, len(terms), x) % 2
    assert_bits(xp, sums.scattered_total(xp, 3, slots, x, dtype), [*(true_sum(terms[i::2], dtype) for i in (0, 1)), 0])
    if dtype != "float64":
        assert_bits(xp, sums.mean(xp, x, [0], dtype), [true_sum(terms, dtype, len(terms))])


@pytest.mark.parametrize("dtype", FORMATS)
def test_the_least_term_breaks_a_tie(xp, dtype):
    precision, least, greatest = FORMATS[dtype]
    big = 2.0 ** min(greatest - 1, 900)
    half, tiny = big * 2.0**-precision, 2.0**least
    rows = [[big, half, tiny], [big, half, -tiny], [big, half, 0], [big + 2 * half, half, 0], [big, -half / 2, -tiny]]
    expected = [big + 2 * half, big, big, big + 4 * half, big - half]
    assert_bits(xp, sums.total(xp, array(xp, rows, dtype), [1], dtype)[:, 0], expected)


@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 2], [0, 1, 2], []])
def test_axes_of_a_strided_array(xp, axes):
    values = np.random.default_rng(0).standard_normal((9, 5, 14)).astype("f4")
    lanes = np.moveaxis(values.swapaxes(0, 2).astype("f8"), axes, range(-len(axes), 0))
    expected = [true_sum(lane, "float32") for lane in lanes.reshape(math.prod(lanes.shape[: 3 - len(axes)]), -1)]
    assert_bits(xp, sums.total(xp, array(xp, values, "float32").swapaxes(0, 2), axes, "float32").reshape(-1), expected)


def test_a_partial_sum_may_overflow_and_zeros_add_to_plus_zero(xp):
    rows = [[3e38, 3e38, -3e38], [3e38, 3e38, 0], [-0.0, -0.0, -0.0]]
    assert_bits(xp, sums.total(xp, array(xp, rows, "float32"), [1], "float32")[:, 0], [np.float32(3e38), math.inf, 0])


def test_a_huge_divisor(xp):
    divisor, middle = (1 << 40) + 1, 1 + 2.0**-24
    parts = [[middle * 2.0**40] * 2, [middle] * 2, [2.0**-80, -(2.0**-80)]]
    assert_bits(
        xp, round_parts(xp, [array(xp, part, "float64") for part in parts], "float32", divisor), [1 + 2.0**-23, 1]
    )


def test_a_float64_sum_out_of_range_is_refused(xp):
    with pytest.raises(NoExactForm, match="below 2\\^960"):
        sums.total(xp, array(xp, [1e308, 1], "float64"), [0], "float64")


@pytest.mark.parametrize("dtype", NARROW)
def test_narrowing_rounds_once_beside_every_kind_of_boundary(xp, dtype):
    precision, least, greatest = FORMATS[dtype]
    middles = [m * 2.0 ** (least - 1) for m in (1, 3, 5)]
    middles += [(2**precision + m) * 2.0 ** (e - precision) for m in (1, 3, 2**precision - 1) for e in (0, greatest)]
    values = [s * np.nextafter(m, m * k) for m in middles for k in (0, 1, 2) for s in (1, -1)]
    expected = [float(context(dtype).mul(gmpy2.mpfr(x), 1)) for x in values]
    assert_bits(xp, narrow(xp, array(xp, values, "float64"), dtype), expected)
    assert [round_fraction(Fraction(x), dtype) for x in values] == expected
