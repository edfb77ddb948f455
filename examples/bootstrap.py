"""A script that sets its seed, and still prints another interval each time.

repro-audit explain examples/bootstrap.py
"""

import time

import numpy as np

started = time.time()
np.random.seed(0)
heights = np.random.normal(170, 10, 500)
resamples = np.random.default_rng().choice(heights, (1000, 500))
low, high = np.percentile(resamples.mean(axis=1), [2.5, 97.5])
print(f"mean {heights.mean():.3f}, interval {low:.3f} to {high:.3f}")
print(f"took {time.time() - started:.2f} s")
