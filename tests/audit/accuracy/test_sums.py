from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro_audit.audit.accuracy.sums import exact_sums, tally_of_sums
from repro_audit.floats.formats import DTYPES
from tests.audit.accuracy.oracle import rounded, ulp

CASES = {
    "sum": (np.sum, [(999,)]),
    "sum_rows": (lambda x: x.sum(1), [(5, 99)]),
    "sum_columns": (lambda x: x.sum(0), [(99, 5)]),
    "dot": (np.dot, [(999,), (999,)]),
    "matmul": (np.matmul, [(3, 99), (99, 4)]),
    "matmul vector": (np.matmul, [(3, 99), (99,)]),
    "matmul batched": (np.matmul, [(2, 3, 99), (2, 99, 4)]),
}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("case", CASES)
def test_errors_equal_those_from_rational_arithmetic(case, dtype):
    function, shapes = CASES[case]
    random = np.random.default_rng(2)
    operands = [random.uniform(-1, 1, shape).astype(dtype) for shape in shapes]
    exact = np.ravel(function(*(np.frompyfunc(Fraction, 1, 1)(x.astype(float)) for x in operands)))
    outputs = np.ravel(function(*operands))
    errors = [
        abs(Fraction(float(y)) - value) / ulp(max(abs(exact)), dtype) for y, value in zip(outputs, exact, strict=True)
    ]
    tally = tally_of_sums(exact_sums(case.split()[0], operands, DTYPES[dtype]), outputs, DTYPES[dtype])
    assert tally.max_error == pytest.approx(float(max(errors)), rel=1e-12)
    assert tally.worst.index == np.argmax(errors)
    assert tally.misrounded == sum(float(y) != rounded(value, dtype) for y, value in zip(outputs, exact, strict=True))


def test_a_sum_that_overflowed_is_a_wrong_special_value():
    half = DTYPES["float16"]
    exact = exact_sums("sum", [np.array([6e4, 6e4, -6e4], np.float16)], half)
    tally = tally_of_sums(exact, np.array([np.inf], np.float16), half)
    assert (tally.special, tally.max_error) == (1, None)


@given(st.lists(st.floats(-1e100, 1e100), min_size=1, max_size=40))
def test_a_sum_is_exact_whatever_cancels(terms):
    exact, total = exact_sums("sum", [np.array(terms)], DTYPES["float64"]), sum(map(Fraction, terms))
    assert exact.high[0] == float(total)
    assert exact.low[0] == float(total - Fraction(exact.high[0]))


def test_an_output_that_overflows_does_not_set_the_scale():
    half = DTYPES["float16"]
    exact = exact_sums("sum_rows", [np.float16([[60000, 60000], [1, 1]])], half)
    assert tally_of_sums(exact, np.float16([np.inf, 3]), half).max_error == 512
