"""MPFR's results, and inputs that aim at cancellation, ties, subnormals, overflow, Inf, NaN and signed zeros."""

import math

import gmpy2
import numpy as np
import torch
from hypothesis import strategies as st

from repro_audit.arithmetic.exact.arrays import HOST
from repro_audit.frameworks.torch.exact.arrays import XP, TorchArrays

NARROW = ["float32", "bfloat16", "float16"]
# Precision, and the exponents of the least subnormal and of the greatest binade.
FORMATS = {
    "float64": (53, -1074, 1023),
    "float32": (24, -149, 127),
    "bfloat16": (8, -133, 127),
    "float16": (11, -24, 15),
}
# Wide enough that no sum of products in these tests rounds.
WIDE = gmpy2.context(precision=2400)


class SmallBlocks(TorchArrays):
    """Has small inputs take the paths of large ones."""

    def block(self, like):
        return 64


LIBRARIES = {"numpy": HOST, "torch": XP, "torch in small blocks": SmallBlocks()}


def context(dtype):
    precision, least, greatest = FORMATS[dtype]
    return gmpy2.context(precision=precision, emin=least + 1, emax=greatest + 1, subnormalize=True)


def true_sum(terms, dtype, divisor=1):
    total = gmpy2.mpfr(0)
    for term in terms:
        total = WIDE.add(total, term)
    return float(context(dtype).div(total, divisor))


def true_matmul(a, b, dtype):
    return np.array(
        [[true_sum(map(WIDE.mul, row, column, strict=True), dtype) for column in b.T.tolist()] for row in a.tolist()]
    )


def array(xp, values, dtype):
    values = np.array(values, np.float64)
    return xp.cast(values if xp is HOST else torch.from_numpy(values), dtype)


def assert_bits(xp, got, expected):
    got, expected = xp.to_host(xp.cast(got, "float64")), np.asarray(expected, np.float64)
    assert got.shape == expected.shape
    wrong = (got.view("i8") != expected.view("i8")) & ~(np.isnan(got) & np.isnan(expected))
    assert not wrong.any(), (np.argwhere(wrong)[0], got[wrong][0].hex(), expected[wrong][0].hex(), int(wrong.sum()))


def numbers(dtype, specials=True, span=None):
    precision, least, greatest = FORMATS[dtype]
    least, greatest = span or (least, greatest)
    top = (1 << precision) - 1
    significands = st.sampled_from([1, 3, top, top // 2 + 2]) | st.integers(1, top)
    # Exponents that are a precision apart make ties.
    near = [
        e for e in (0, -1, -precision, -precision - 1, -2 * precision, least, greatest + 1 - precision) if e >= least
    ]
    exponents = st.sampled_from(near) | st.integers(least, greatest + 1 - precision)
    finite = st.builds(lambda sign, m, e: sign * math.ldexp(m, e), st.sampled_from([1, -1]), significands, exponents)
    rare = [0.0, -0.0, math.inf, -math.inf, math.nan] if specials else [0.0, -0.0]
    return st.integers(0, 15).flatmap(lambda n: finite if n else st.sampled_from(rare))


@st.composite
def cancelling(draw, dtype, span=None):
    """Terms of which some come again with the other sign."""
    terms = draw(st.lists(numbers(dtype, span=span), min_size=1, max_size=8))
    return draw(st.permutations(terms + [-term for term in terms[: draw(st.integers(0, len(terms)))]]))
