import math

import gmpy2
import numpy as np
import pytest
import torch

from repro_audit.arithmetic.exact import NoExactForm, decimal_functions, functions
from tests.arithmetic.exact.oracle import FORMATS, LIBRARIES, array, assert_bits, context

XP = LIBRARIES["torch"]
BINARY = ("pow", "atan2", "hypot")
WIDE = gmpy2.context(precision=700)


def truth(name, arguments, dtype):
    x = gmpy2.mpfr(arguments[0])
    if name == "sigmoid":
        return float(context(dtype).div(1, WIDE.add(1, WIDE.exp(-x))))
    if name == "erfinv":
        if not 0 < abs(x) < 1:
            return math.copysign(math.inf, x) if abs(x) == 1 else float(x) if x == 0 else math.nan
        with gmpy2.context(precision=200):
            root = gmpy2.mpfr(torch.tensor(float(x), dtype=torch.float64).erfinv().item())
            for _ in range(6):
                root += (x - gmpy2.erf(root)) * gmpy2.exp(root * root) * gmpy2.sqrt(gmpy2.const_pi()) / 2
        return float(context(dtype).mul(root, 1))
    if name == "rsqrt" and x == 0:
        return math.copysign(math.inf, x)
    result = getattr(context(dtype), {"rsqrt": "rec_sqrt"}.get(name, name))(*map(gmpy2.mpfr, arguments))
    return float(result[0] if name == "lgamma" else result)


def samples(dtype, count, seed):
    """Every part of the range, and the neighbourhoods of 0, 1, pi and the thresholds of overflow."""
    precision, least, greatest = FORMATS[dtype]
    rng, step = np.random.default_rng(seed), 2.0**-precision
    edges = [0, 1, 2, 3, 0.5, math.pi, math.pi / 2, 1 - step, 1 + 2 * step, step, 2 * step, 6 * step, 2.0**least]
    edges += [math.inf, math.nan, 1 - least, *(math.log(2) * e for e in (greatest + 1, least - 1)), 2.0**greatest]
    anywhere = rng.uniform(-2, 2, count) * 2.0 ** rng.integers(least, greatest, count)
    values = np.concatenate(
        [edges, np.negative(edges), anywhere, rng.uniform(-1, 1, count), rng.uniform(-12, 12, count)]
    )
    return XP.cast(array(XP, rng.permutation(values) if seed else values, dtype), "float64").numpy()


def check(xp, name, operands, dtype):
    expected = [truth(name, each, dtype) for each in zip(*(x.tolist() for x in operands), strict=True)]
    with np.errstate(all="ignore"):
        assert_bits(xp, functions.evaluate(xp, name, *(array(xp, x, dtype) for x in operands), dtype=dtype), expected)


@pytest.mark.parametrize("name", sorted(functions.NAMES))
def test_each_function_is_correctly_rounded(name):
    libraries = {"cbrt": ["numpy"], "erfinv": ["torch"]}.get(name, ["numpy", "torch"])
    for dtype in FORMATS:
        operands = [samples(dtype, 4 if dtype == "float64" else 60, seed) for seed in range(1 + (name in BINARY))]
        for library in libraries:
            check(LIBRARIES[library], name, operands, dtype)


@pytest.mark.parametrize("name", sorted(functions.NAMES - functions._NO_LONG_DOUBLE - {"sqrt"}))
def test_float64_with_and_without_a_long_double(monkeypatch, name):
    """Without one, every result takes the path that a hard case takes in the other formats."""
    for count in 150, 2:
        check(
            LIBRARIES["numpy"],
            name,
            [samples("float64", count, seed) for seed in range(1 + (name in BINARY))],
            "float64",
        )
        monkeypatch.setattr(functions, "_LONG_SLACK", 2.0**-48)


def test_results_on_and_beside_a_rounding_boundary(xp):
    odd = np.arange(1, 60, 2.0)
    check(xp, "pow", [odd + 256, odd * 0 + 3], "float32")
    check(xp, "pow", [(odd + 256) ** 2, odd * 0 + 1.5], "float32")
    check(xp, "hypot", [np.array([3.0, 9.0]) * 3355445, np.array([4.0, 12.0]) * 3355445], "float32")
    check(xp, "exp2", [np.array([-150.0, -149.0, 128.0])], "float32")
    check(xp, "sigmoid", [odd * 2.0**-23], "float32")
    check(xp, "exp", [odd * 2.0**-24], "float32")
    check(xp, "atan2", [odd * 2.0**-149, odd * 0 + 2], "float32")


def test_rounding_twice_would_fail_that():
    x = np.arange(1, 60, 2.0) * 2.0**-149
    assert np.arctan2(x, 2).astype("f4").tolist() != [truth("atan2", (each, 2), "float32") for each in x.tolist()]


def test_a_tensor_full_of_one_hard_value_is_worked_out_once(monkeypatch):
    calls, rounded = [], decimal_functions.rounded
    monkeypatch.setattr(decimal_functions, "rounded", lambda *args: calls.append(args) or rounded(*args))
    assert functions.evaluate(XP, "sigmoid", torch.full((50_000,), 2.0**-23)).unique().tolist() == [0.5]
    assert len(calls) == 1


def test_a_large_float64_call_is_refused():
    with pytest.raises(NoExactForm, match="up to 100,000 elements"):
        functions.evaluate(XP, "erf", torch.zeros(100_001, dtype=torch.float64))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["exp", "tanh", "rsqrt"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_every_16_bit_argument(name, dtype):
    everything = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(getattr(torch, dtype))
    check(XP, name, [everything.double().numpy()], dtype)
