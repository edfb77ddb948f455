"""Times `accuracy`: the default table, and all 2^32 float32 inputs of torch's ops against a per-value MPFR loop.

python benchmarks/accuracy.py [table] [sqrt] [exp] [log] [tanh]
"""

import json
import os
import resource
import subprocess
import sys
import time

import gmpy2
import numpy as np

LOOP_VALUES = 200_000


def run(*args):
    """The command's results, its wall time and its CPU time, workers included."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    output = subprocess.check_output([sys.executable, "-m", "repro_audit", "accuracy", *args, "--json", "-"])
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return json.loads(output)["results"], wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def mpfr_loop_seconds(op):
    """CPU time for 2^32 errors taken one at a time with MPFR, scaled up from evenly drawn bit patterns."""
    inputs = np.random.default_rng(0).integers(0, 2**32, LOOP_VALUES, np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        pairs = list(zip(inputs.tolist(), getattr(np, op)(inputs).tolist(), strict=True))
    function, worst = getattr(gmpy2, op), 0
    started = time.process_time()
    with gmpy2.context(precision=64):
        for x, y in pairs:
            exact = function(gmpy2.mpfr(x))
            if gmpy2.is_regular(exact) and abs(y) < float("inf"):
                worst = max(worst, gmpy2.mul_2exp(abs(y - exact), 149) / 2 ** max(gmpy2.get_exp(exact) + 125, 0))
    return (time.process_time() - started) * 2**32 / LOOP_VALUES


def main(names):
    cores = len(os.sched_getaffinity(0))
    for name in names:
        if name == "table":
            results, wall, cpu = run()
            print(f"default table: {len(results)} rows in {wall:.1f} s ({cpu:.1f} CPU-s)")
            continue
        (result,), wall, cpu = run(name, "--framework", "torch", "--exhaustive")
        loop = mpfr_loop_seconds(name)
        print(
            f"torch {name}: {wall:.1f} s ({cpu:.1f} CPU-s); the MPFR loop: {loop:,.0f} CPU-s, "
            f"or {loop / cores / wall:.0f} times as long on {cores} cores"
        )
        print("  ", {key: result[key] for key in ("max_error", "worst_input", "misrounded", "flushed", "special")})


if __name__ == "__main__":
    main(sys.argv[1:] or ["table", "sqrt", "exp", "log", "tanh"])
