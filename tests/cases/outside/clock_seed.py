"""Seeded output varies because a helper reads the clock.

A generator is seeded from time.time_ns().
"""

import time

import numpy as np


def make_noise(n):
    rng = np.random.default_rng(time.time_ns())
    return rng.normal(size=n)


def main():
    np.random.seed(12)
    signal = np.random.rand(40)
    noisy = signal + make_noise(40)
    return {"noisy": noisy}
