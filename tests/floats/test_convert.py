from fractions import Fraction

import en_dtypes
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro_audit.floats import fpu
from repro_audit.floats.convert import count_nonfinite, decode, encode, largest
from repro_audit.floats.formats import DTYPES
from repro_audit.floats.tables import spacing

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SMALL = [name for name, dtype in DTYPES.items() if dtype.kind == "float" and dtype.itemsize <= 2]


def oracle(name):
    if name == "float16":
        return np.float16
    return getattr(en_dtypes if name == "hifloat8" else ml_dtypes, name, None) or pytest.skip(f"no {name} oracle")


def every_code(dtype):
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype.storage)


def assert_same_values(ours, theirs):
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    np.testing.assert_array_equal(ours, theirs)
    assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(ours)].all()


@pytest.mark.parametrize("name", SMALL)
def test_every_code_decodes_as_the_reference_library_does(name):
    dtype = DTYPES[name]
    codes = every_code(dtype)
    expected = codes.view(oracle(name)).astype(np.float32)
    assert_same_values(decode(codes, dtype), expected)
    assert count_nonfinite(codes, dtype) == (np.isnan(expected).sum(), np.isinf(expected).sum())
    assert count_nonfinite(codes[np.isfinite(expected)], dtype) == (0, 0)
    assert largest(dtype) == expected[np.isfinite(expected)].max()
    steps = np.unique(expected[np.isfinite(expected) & (expected >= 0)]).tolist()
    assert [spacing(value, dtype) for value in steps[:-1]] == np.diff(steps).tolist()


@pytest.mark.parametrize("name", SMALL)
def test_rounding_from_float32_at_and_beside_every_tie(name):
    dtype = DTYPES[name]
    ties = np.arange(1 << 20, dtype=np.uint32) << 12
    values = np.concatenate([ties, ties + 1, ties - 1]).view(np.float32)
    if name == "float8_e8m0fnu":
        # ml_dtypes rounds every value between 2^-127 and 2^-126 up, not to the nearer of the two.
        values = values[~((values > 2.0**-127) & (values < 2.0**-126))]
    assert_same_values(decode(encode(values, dtype), dtype), values.astype(oracle(name)).astype(np.float32))


@pytest.mark.parametrize(
    ("value", "name", "expected"),
    [
        (1 + 2.0**-8 + 2.0**-50, "bfloat16", 1 + 2.0**-7),
        (1 + 2.0**-4 + 2.0**-50, "float8_e4m3fn", 1.125),
        (1 + 2.0**-4 - 2.0**-50, "hifloat8", 1.0),
        (1 + 2.0**-11 + 2.0**-50, "float16", 1 + 2.0**-10),
        (2**62 + 2**54 + 1, "bfloat16", 2.0**62 + 2.0**55),
        (-(2**62 + 2**54 + 1), "bfloat16", -(2.0**62 + 2.0**55)),
        (-(2**63), "bfloat16", -(2.0**63)),
        (2**63 + 2**55 + 1, "bfloat16", 2.0**63 + 2.0**56),
        (2**62 + 2**38 + 1, "float32", 2.0**62 + 2.0**39),
        (1e300, "bfloat16", np.inf),
        (1e-300, "bfloat16", 0),
    ],
)
def test_wide_values_are_rounded_once(value, name, expected):
    assert float(decode(encode(np.array(value), DTYPES[name]), DTYPES[name])) == expected


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e38, 1e38) | st.integers(-(2**63), 2**63 - 1))
def test_no_neighbour_is_nearer_than_the_bfloat16_result(value):
    dtype = DTYPES["bfloat16"]
    code = encode(np.array([value]), dtype)
    around = decode(np.concatenate([code, code + 1, code - 1]), dtype).tolist()
    errors = [abs(Fraction(near) - Fraction(value)) for near in around if near == near]
    assert errors[0] == min(errors)


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "float8_e5m2", "float8_e4m3fn", "hifloat8"])
def test_saturation_clamps_finite_values_only(name):
    dtype = DTYPES[name]
    result = decode(encode(np.array([1e300, -1e300, np.inf, np.nan]), dtype, saturate=True), dtype)
    assert result[:2].tolist() == [largest(dtype), -largest(dtype)]
    assert not np.isfinite(result[2:]).any()


@pytest.mark.parametrize("name", [name for name, dtype in DTYPES.items() if dtype.kind in ("int", "uint")])
def test_integers_truncate_and_clamp(name):
    low, high = np.iinfo(name).min, np.iinfo(name).max
    floats = np.array([1.9, -1.9, np.nan, np.inf, -np.inf, 2.0**64, -1e30], np.float32)
    assert encode(floats, DTYPES[name]).tolist() == [1, max(low, -1), 0, high, low, high, low]
    assert encode(np.array([-(2**63), 2**63 - 1]), DTYPES[name]).tolist() == [low, min(high, 2**63 - 1)]
    assert encode(np.array([2**64 - 1], np.uint64), DTYPES[name]).tolist() == [high]


def test_complex_and_bool():
    values = np.array([[1 + 2j, 1e300j], [0, np.nan]])
    assert encode(values, DTYPES["complex64"], saturate=True)[0].tolist() == [1 + 2j, largest(DTYPES["float32"]) * 1j]
    assert encode(values, DTYPES["bool"]).tolist() == [[True, True], [False, True]]
    assert encode(values, DTYPES["int8"]).tolist() == [[1, 0], [0, 0]]
    assert count_nonfinite(encode(values, DTYPES["complex64"]), DTYPES["complex64"]) == (1, 1)


@pytest.mark.skipif(not fpu.can_set_flushing(), reason="cannot set flush-to-zero here")
def test_subnormals_survive_flush_to_zero():
    fpu.set_flushing(True)
    try:
        bits = encode(np.array([2.0**-149]), DTYPES["float32"]).view(np.uint32)
    finally:
        fpu.set_flushing(False)
    assert bits.tolist() == [1]


@pytest.mark.parametrize("name", ["float32", "float64"])
@pytest.mark.parametrize("at", [0, 70_000, -1])
def test_one_nan_or_inf_in_a_large_array_is_counted_and_a_huge_value_is_not(name, at):
    values = np.ones(100_003, name)
    for value, counts in ((np.nan, (1, 0)), (-np.inf, (0, 1)), (np.finfo(name).max, (0, 0)), (2, (0, 0))):
        values[at] = value
        assert count_nonfinite(values, DTYPES[name]) == counts
