import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro_audit.floats.convert import decode, infinity_bits, widen
from repro_audit.floats.distance import distance
from repro_audit.floats.formats import DTYPES

BYTES = [dtype for dtype in DTYPES.values() if dtype.itemsize == 1 and dtype.kind != "bool"]


@pytest.mark.parametrize("dtype", BYTES, ids=lambda dtype: dtype.name)
def test_every_pair_of_an_8_bit_format(dtype):
    codes = np.arange(256, dtype=np.uint8).view(dtype.storage)
    finite = {code: value for code, value in enumerate(decode(codes, dtype).tolist()) if math.isfinite(value)}
    place = {value: place for place, value in enumerate(sorted(set(finite.values())))}
    pairs = list(itertools.product(finite, finite))
    a, b = (codes[list(side)] for side in zip(*pairs, strict=True))
    assert distance(a, b, dtype).tolist() == [abs(place[finite[x]] - place[finite[y]]) for x, y in pairs]


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
@settings(derandomize=True, deadline=None)
@given(data=st.data())
def test_wide_floats_against_python_integers(name, data):
    dtype = DTYPES[name]
    top = infinity_bits(dtype) - 1
    value = st.tuples(st.booleans(), st.integers(0, top) | st.integers(0, top).map(lambda below: top - below))
    pairs = data.draw(st.lists(st.tuples(value, value), min_size=1, max_size=5))
    a, b = (
        np.array([sign << (8 * dtype.itemsize - 1) | size for sign, size in side], f"u{dtype.itemsize}")
        for side in zip(*pairs, strict=True)
    )
    expected = [abs((-1) ** x[0] * x[1] - (-1) ** y[0] * y[1]) for x, y in pairs]
    assert distance(a.view(dtype.storage), b.view(dtype.storage), dtype).tolist() == expected


@pytest.mark.parametrize("name", ["int16", "int32", "int64", "uint16", "uint32", "uint64"])
@settings(derandomize=True, deadline=None)
@given(data=st.data())
def test_wide_integers_against_python_integers(name, data):
    x, y = (data.draw(st.integers(int(np.iinfo(name).min), int(np.iinfo(name).max))) for _ in range(2))
    assert distance(np.array([x], name), np.array([y], name), DTYPES[name]).tolist() == [abs(x - y)]


def test_a_complex_distance_is_that_of_the_further_part():
    a = np.array([1 + 1j, 1 + 1j], np.complex64)
    b = (a.view(np.int32) + np.array([2, 5, 7, 0], np.int32)).view(np.complex64)
    assert distance(a, b, DTYPES["complex64"]).tolist() == [5, 7]


def test_widening_every_finite_float16():
    values = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    values = values[np.isfinite(values)]
    assert widen(values, DTYPES["float16"]).tobytes() == values.astype(np.float32).tobytes()
