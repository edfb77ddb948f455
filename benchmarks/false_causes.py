"""Counts how often `explain` blames a setting for a workload that has two outcomes whatever the settings are.

python benchmarks/false_causes.py [TRIES] [CHANCE OF THE RARER OUTCOME]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

WORK = """
import os
import numpy as np

def main():
    x = np.linspace(1, 2, 100)
    return x * (1 + 1e-15 * (os.urandom(1)[0] < 256 * {rare}))
"""
EXPLAIN = ("-m", "repro_audit", "explain", "work.py:main", "-b", "flush_denormals=true", "--json", "-")


def main(tries: int, rare: float) -> int:
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "work.py").write_text(WORK.format(rare=rare))
        command = [sys.executable, *EXPLAIN]
        reports, blamed = [], []
        for _ in range(tries):
            reports.append(report := json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE).stdout))
            # Naming the line that reads os.urandom is right. Naming a setting, as a cause or as a fix, is not.
            blamed += [report] * bool(report["causes"] or report["fix"])
            print(len(reports), report["verdict"], report["runs"], "runs,", len(blamed), "blamed", file=sys.stderr)
    runs = [report["runs"] for report in reports]
    print(f"{len(blamed)} of {tries} tries blamed something: {[report['causes'] for report in blamed]}")
    print(f"Verdicts: {dict(Counter(report['verdict'] for report in reports))}")
    print(f"Runs in a try: median {statistics.median(runs):g}, most {max(runs)}. {time.monotonic() - started:.0f} s.")
    return int(bool(blamed))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 200, float(sys.argv[2]) if sys.argv[2:] else 0.5))
