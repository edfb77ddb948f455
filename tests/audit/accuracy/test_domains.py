import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro_audit.audit.accuracy.domains import domain_of
from repro_audit.errors import AuditError
from repro_audit.floats.convert import decode
from repro_audit.floats.formats import DTYPES

BOUND = st.floats(allow_nan=False) | st.floats(-4, 4) | st.floats(width=16, allow_nan=False)


def whole(domain):
    return domain.read(0, domain.size)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fnuz"])
@settings(deadline=None, max_examples=60)
@given(BOUND, BOUND)
def test_a_range_holds_exactly_the_values_between_its_bounds(name, low, high):
    dtype, bits = DTYPES[name], f"u{DTYPES[name].itemsize}"
    codes = np.arange(256**dtype.itemsize).astype(bits)
    with np.errstate(invalid="ignore"):
        values = decode(codes.view(dtype.storage), dtype).astype(np.float64)
    expected = codes[(low <= values) & (values <= high)]
    if not expected.size:
        with pytest.raises(AuditError, match="holds no"):
            domain_of(dtype, 1, (low, high), True, None)
        return
    domain = domain_of(dtype, 1, (low, high), True, None)
    pieces = [domain.read(start, min(start + 999, domain.size))[0] for start in range(0, domain.size, 999)]
    assert np.array_equal(np.concatenate(pieces).view(bits), expected)


def test_exhaustive_float32_runs_through_every_bit_pattern():
    domain = domain_of(DTYPES["float32"], 1, None, True, None)
    assert domain.size == 2**32
    for start in (0, 2**31 - 2, 2**32 - 4):
        assert domain.read(start, start + 4)[0].view(np.uint32).tolist() == list(range(start, start + 4))


@pytest.mark.parametrize("name", ["float32", "float64"])
def test_a_sample_covers_every_binade_subnormals_and_special_values(name):
    dtype, format = DTYPES[name], np.finfo(name)
    (x,) = whole(domain_of(dtype, 1, None, False, None))
    assert len(set((x.view(f"u{dtype.itemsize}") >> dtype.mantissa_bits).tolist())) == 2 << format.nexp
    for value in (0.0, 1.0, math.inf, format.max, format.tiny, format.smallest_subnormal):
        assert sorted(np.signbit(x[abs(x) == value])) == [False, True]
    assert np.isnan(x).any()


@pytest.mark.parametrize("arity", [1, 2])
@pytest.mark.parametrize("bounds", [(-3.0, 1e-3), (1e20, 1e30)])
def test_a_sample_stays_in_its_range(bounds, arity):
    for x in whole(domain_of(DTYPES["float64"], arity, bounds, False, 5000)):
        assert (x.min(), x.max()) == bounds and len(set(x.tolist())) > 2500


def test_eight_bit_pairs_are_all_tried():
    domain = domain_of(DTYPES["float8_e4m3fnuz"], 2, None, False, None)
    assert domain.exhaustive and len(set(zip(*whole(domain), strict=True))) == 65536
