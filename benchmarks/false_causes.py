"""Counts how often `explain` blames a setting for a workload that has two outcomes whatever the settings are.

With --log and --seconds, the tries can be spread over several calls: each goes on where the last one stopped.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

WORK = """\
import os
import numpy as np

def main():
    x = np.linspace(1, 2, 100)
    return x * (1 + 1e-15 * (os.urandom(1)[0] < 256 * {rare}))
"""
SOURCE = "work.py:6"
EXPLAIN = ("-m", "repro_audit", "explain", "work.py:main", "-b", "flush_denormals=true", "--json", "-")


def one_try(folder: str) -> dict[str, Any]:
    report = json.loads(subprocess.run([sys.executable, *EXPLAIN], cwd=folder, stdout=subprocess.PIPE).stdout)
    lines = [source["source"] for source in report["sources"]]
    # Naming the line that reads os.urandom is right. Naming another, or a setting as a cause or a fix, is not.
    blamed = [*report["causes"], *(report["fix"] or ()), *(line for line in lines if line != SOURCE)]
    return {"verdict": report["verdict"], "runs": report["runs"], "named": SOURCE in lines, "blamed": blamed}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tries", type=int, nargs="?", default=200)
    parser.add_argument("rare", type=float, nargs="?", default=0.5, help="the chance of the rarer outcome")
    parser.add_argument("--log", type=Path, help="a file of JSON lines, one for each try so far")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no try after this long")
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds
    with tempfile.TemporaryDirectory() as folder, (args.log or Path(folder, "log")).open("a+") as log:
        Path(folder, "work.py").write_text(WORK.format(rare=args.rare))
        log.seek(0)
        tries = [json.loads(line) for line in log]
        while len(tries) < args.tries and not (tries and time.monotonic() > deadline):
            tries.append(one_try(folder))
            print(json.dumps(tries[-1]), file=log, flush=True)
            print(len(tries), tries[-1], file=sys.stderr)
    wrong, runs = [each["blamed"] for each in tries if each["blamed"]], [each["runs"] for each in tries]
    print(f"{len(wrong)} of {len(tries)} tries blamed something innocent: {wrong}")
    print(f"{sum(each['named'] for each in tries)} named the line. {dict(Counter(each['verdict'] for each in tries))}")
    print(f"Runs in a try: median {statistics.median(runs):g}, most {max(runs)}")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
