import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from repro_audit.arithmetic.exact import NoExactForm, convolution, products
from repro_audit.arithmetic.exact.convolution import Axis
from tests.arithmetic.exact.oracle import FORMATS, LIBRARIES, array, assert_bits, cancelling, numbers, true_matmul


def check(xp, a, b, dtype):
    a, b = (array(xp, x, dtype) for x in (a, b))
    expected = true_matmul(*(xp.to_host(xp.cast(x, "float64")) for x in (a, b)), dtype)
    assert_bits(xp, products.matmul(xp, a[None], b[None], dtype)[0], expected)


@settings(max_examples=60)
@given(st.sampled_from(list(FORMATS)), st.data())
@pytest.mark.medium
def test_hard_dot_products(xp, dtype, data):
    span = (-300, 300) if dtype == "float64" else None
    row = data.draw(cancelling(dtype, span))
    other = data.draw(st.lists(numbers(dtype, span=span), min_size=len(row), max_size=len(row)))
    check(xp, [row, other], np.array([other, [other[0]] * len(row), [1] * len(row)]).T, dtype)


def inputs(kind, n=20, k=96):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((n, k)), rng.standard_normal((k, n))
    scales = 2.0 ** rng.integers(-60, 60, (n, k))
    q = np.linalg.qr(b)[0]
    return {
        "normal": (a, b),
        "sparse": (a * (rng.random(a.shape) < 0.05), b * (rng.random(b.shape) < 0.05)),
        "whole numbers": (np.round(a * 1500), np.round(b * 1500)),
        "mask": (rng.random(a.shape) < 0.03, b),
        "orthogonal": (q.T, q),
        "spread": (a * scales, b / scales.T),
        "cancels to zero": (np.hstack([a * scales, a * scales]), np.vstack([b, -b])),
        "cancels to a tie": (np.hstack([a, a, np.ones((n, 2))]), np.vstack([b, -b, [[1] * n, [2.0**-24] * n]])),
        "underflows": (a * 2.0**-75, b * 2.0**-75),
        "overflows": (a * 2.0**62, b * 2.0**63),
    }[kind]


KINDS = "normal,sparse,whole numbers,mask,orthogonal,spread,cancels to zero,cancels to a tie,underflows,overflows"


@pytest.mark.parametrize("kind", KINDS.split(","))
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_both_ways_to_settle_what_the_bound_leaves_open(monkeypatch, kind, dtype):
    xp = LIBRARIES["torch"]
    a, b = (array(xp, x, dtype) for x in inputs(kind))
    expected = true_matmul(a.double().numpy(), b.double().numpy(), dtype)
    for many, cost in (False, 0), (True, 1 << 40):
        monkeypatch.setattr(products, "_is_many", lambda unsure, *rest, many=many: many and len(unsure) > 0)
        monkeypatch.setattr(products, "_REDO_COST", cost)
        for xp in LIBRARIES["torch"], LIBRARIES["numpy"]:
            with np.errstate(all="ignore"):
                operands = (array(xp, x.double().numpy(), dtype)[None] for x in (a, b))
                assert_bits(xp, products.matmul(xp, *operands, dtype)[0], expected)


@pytest.mark.parametrize("shape", [(3, 2500, 2), (11, 9, 30), (30, 9, 11), (4, 1, 4)])
def test_long_sums_and_tiles(xp, shape):
    rng = np.random.default_rng(1)
    check(xp, rng.standard_normal(shape[:2]), rng.standard_normal(shape[1:]), "float32")


def test_a_float64_product_out_of_range_is_refused(xp):
    x = array(xp, [[[1e-200]]], "float64")
    with pytest.raises(NoExactForm, match="2\\^-400"):
        products.matmul(xp, x, x, "float64")


@settings(max_examples=25)
@given(st.data())
@pytest.mark.medium
def test_convolutions_and_their_gradients(xp, data):
    """With 20-bit integers, torch's float64 convolution has no error, and float32 has to round."""
    rank, groups = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 2))
    taps, stride, dilation, padding = (
        data.draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))
        for low, high in ((1, 3), (1, 3), (1, 2), (0, 3))
    )
    generator = torch.Generator().manual_seed(0)

    def draw(*shape):
        return torch.randint(-(2**19), 2**19, shape, generator=generator).double().requires_grad_()

    x, w = draw(2, 2 * groups, *[6, 5, 7][:rank]), draw(3 * groups, 2, *taps)
    y = torch.convolution(x, w, None, stride, padding, dilation, False, [0] * rank, groups)
    dy = draw(*y.shape)
    expected = [t.detach().float() + 0.0 for t in (y, *torch.autograd.grad(y, (x, w), dy))]
    x, w, dy = (array(xp, t.detach().numpy(), "float32") for t in (x, w, dy))
    axes = [Axis(s, d, p, p) for s, d, p in zip(stride, dilation, padding, strict=True)]
    assert_bits(xp, convolution.convolve(xp, x, w, axes, groups, "float32"), expected[0].numpy())
    assert_bits(
        xp, convolution.convolve_transposed(xp, dy, w, axes, groups, x.shape[2:], "float32"), expected[1].numpy()
    )
    assert_bits(xp, convolution.filter_gradient(xp, x, dy, axes, groups, taps, "float32"), expected[2].numpy())


@pytest.mark.parametrize("kind", KINDS.split(","))
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_few_rows_times_a_large_matrix_in_either_memory_order(kind, order):
    a, b = (np.asarray(x, order=order) for x in inputs(kind, 18, 70))
    check(LIBRARIES["torch in small blocks"], a[:2], b, "float32")
    check(LIBRARIES["torch in small blocks"], a, b[:, :1], "bfloat16")
