"""np.random.seed has no effect on jitted code.

Numba has its own generator, which is unseeded.
"""

import numba
import numpy as np


@numba.njit
def resampled_means(values, rounds):
    out = np.zeros(rounds)
    for r in range(rounds):
        out[r] = values[np.random.randint(len(values))]
    return out


def main():
    np.random.seed(21)
    values = np.random.rand(50)
    means = resampled_means(values, 30)
    return {"means": means}
