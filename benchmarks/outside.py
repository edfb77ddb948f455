"""Measures what logging outside state costs. Prints Markdown rows.

python benchmarks/outside.py [ROUNDS]
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from repro_audit.execute.runs import discard, manifest_of, runs_in
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.manifest import Target
from repro_audit.protocol.outside import Watch

SCRIPT = Path(__file__).parent.parent / "tests" / "cases" / "outside" / "training.py"
ARGUMENTS = ("--size", "2048", "--width", "2048", "--epochs", "2")

# The script runs inside a function that times it, so that plain Python is measured in the same way.
# The time is CPU time, with that of the loader's workers, since wall time varies by more than the cost does.
TIMED = f"""
import os, sys
sys.path.insert(0, {str(SCRIPT.parent)!r})
import training

def main():
    sys.argv = ["training.py", *{ARGUMENTS!r}]
    started = sum(os.times()[:4])
    training.main()
    return {{"seconds": sum(os.times()[:4]) - started}}

if __name__ == "__main__":
    print("seconds", main()["seconds"])
"""

CLOCK = """
import resource, time

def main():
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.thread_time()
    for _ in range(1_000_000):
        time.time()
    return {"kib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before, "seconds": time.thread_time() - started}
"""


def main(rounds: int) -> None:
    Path("timed.py").write_text(TIMED)
    Path("clock.py").write_text(CLOCK)
    # Idle threads would otherwise spin, and that would count.
    os.environ["OMP_NUM_THREADS"] = "1"
    with runs_in(None, lambda message: None) as runs:

        def audited(watch: Watch | None) -> float:
            capture = runs.run(RunSpec(target=Target("function", "timed.py", "main"), watch=watch), "")
            seconds = float(capture.tensors["seconds"].load())
            discard(capture)
            return seconds

        def plain() -> float:
            printed = subprocess.run([sys.executable, "timed.py"], capture_output=True, text=True, check=True).stdout
            return float(re.findall(r"seconds (\S+)", printed)[0])

        ways = {
            "Plain Python": plain,
            "Any run": lambda: audited(None),
            "Logging on": lambda: audited(Watch(sets=True)),
        }
        times: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(rounds):
            for name, way in ways.items():
                times[name].append(way())
        base = statistics.median(times["Plain Python"])
        print(f"| Training script, median of {rounds} | CPU seconds | Range | Added |\n|---|--:|--:|--:|")
        for name, each in times.items():
            median = statistics.median(each)
            print(f"| {name} | {median:.2f} | {min(each):.2f} to {max(each):.2f} | {median / base - 1:+.1%} |")

        print("\n| A million clock reads | CPU seconds | Growth of peak memory |\n|---|--:|--:|")
        held: frozenset[str] = frozenset()
        for name in ("Logged", "Held"):
            watch = Watch(held, tape=str(runs.folder))
            capture = runs.run(RunSpec(target=Target("function", "clock.py", "main"), watch=watch), "")
            held = frozenset(read.id for read in manifest_of(capture).reads if "time.time()" in read.what)
            seconds, kib = (capture.tensors[key].load() for key in ("seconds", "kib"))
            print(f"| {name} | {seconds:.1f} | {kib} KiB |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(int(sys.argv[1]) if sys.argv[1:] else 5)
