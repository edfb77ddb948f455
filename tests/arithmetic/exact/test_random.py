import math

import numpy as np
import pytest

from repro_audit.arithmetic.exact import random
from repro_audit.arithmetic.exact.arrays import HOST


def splitmix64(state, count):
    for _ in range(count):
        state = z = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def test_the_words_are_splitmix64s(xp):
    words = random.draw(xp, 1234567, xp.cast(xp.lib.zeros((5, 20)), "float32"), "int64", lambda words: words)
    got = xp.to_host(words).view("u8").reshape(-1).tolist()
    assert got == list(splitmix64(1234567, 100)) and got[0] == 6457827717110365317


@pytest.mark.parametrize(
    "transform, cdf",
    [
        (lambda words: random.normal(HOST, words), lambda x: (1 + math.erf(x / math.sqrt(2))) / 2),
        (lambda words: random.exponential(HOST, words), lambda x: -math.expm1(-x)),
        (lambda words: random.uniform(HOST, words, -1, 3, "float32"), lambda x: (x + 1) / 4),
        (lambda words: random.integers(words, 5, 100_005), lambda x: (x - 5) / 100_000),
    ],
)
def test_the_distributions_pass_kolmogorov_smirnov(transform, cdf):
    count = 40_000
    values = np.sort(random.draw(HOST, 7, np.empty(count), "float64", transform))
    assert np.abs([cdf(x) for x in values.tolist()] - np.arange(count) / count).max() < 1.63 / math.sqrt(count)


def test_the_extreme_words_stay_in_range():
    words = np.array([0, -1])
    assert (random.exponential(HOST, words) > 0).all() and np.isfinite(random.normal(HOST, words)).all()
    assert random.uniform(HOST, words, 0, 1, "bfloat16").tolist() == [0, 0]


@pytest.mark.parametrize(
    "low, high", [(3, 10), (0, 2**62), (-5, 2**62), (0, 2**63), (-(2**62), 2**63), (-(2**63), 2**63)]
)
def test_integers_over_any_span(xp, low, high):
    got = random.draw(xp, 9, xp.lib.zeros(50), "int64", lambda words: random.integers(words, low, high))
    assert got.tolist() == [low + word % (high - low) for word in splitmix64(9, 50)]
