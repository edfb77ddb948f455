"""A grouped total changes between runs.

Groups come out in the order of a hash that is seeded in native code.
"""

import numpy as np
import polars as pl


def main():
    rng = np.random.default_rng(0)
    sales = pl.DataFrame({"shop": rng.integers(500, size=20000), "amount": rng.lognormal(size=20000)})
    totals = sales.group_by("shop").agg(pl.col("amount").sum())
    running = totals["amount"].cum_sum()
    return {"running": running.to_numpy()}
