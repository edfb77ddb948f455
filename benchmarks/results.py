"""What it costs to capture a script's printed lines and written files. Prints Markdown rows.

python benchmarks/results.py [pausing] [computing] [memory]
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "repro_audit", "run", "--repeat", "1", "--json", os.devnull]
# A fixed amount of work, so that whatever slows the script down shows.
TRAINING = """
import logging, sys, time
import numpy as np

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
rng = np.random.default_rng(0)
x, w = rng.normal(size=(32, 256)), rng.normal(size=(256, 256))
for step in range(1000):
    start = time.time()
    for _ in range(int(sys.argv[1])):
        y = np.tanh(x @ w)
        w -= 1e-4 * x.T @ y
    print(f"step {step} loss {(y * y).mean():.6f} ({time.time() - start:.3f} s)")
    if step % 50 == 0:
        logging.info("checkpoint %d", step)
        np.save(f"weights-{step}.npy", w)
"""
LINES = "for step in range({}): print('step', step, 'loss', 1 / (step + 1))"
FILES = "import numpy\nfor index in range({}): numpy.save(f'{{index}}.npy', numpy.arange(100.0) + index)"
TABLES = "for index in range({}): open(f'{{index}}.csv', 'w').write('model,loss\\n' + f'forest,{{index / 7}}\\n' * 20)"
PEAK = "\nopen('.cache/worker', 'w').write(open('/proc/self/status').read())"
# Runs the command in this process, whose own peak then leaves out the worker's.
PARENT = """
import atexit, runpy
atexit.register(lambda: open(".cache/parent", "w").write(open("/proc/self/status").read()))
runpy.run_module("repro_audit", run_name="__main__")
"""


def timed(command, folder):
    start = time.perf_counter()
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    quiet = subprocess.DEVNULL
    subprocess.run(command, cwd=folder, env=environment, stdout=quiet, stderr=quiet, check=True)
    return time.perf_counter() - start


def peak_megabytes(status):
    return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) >> 10


def overhead(folder, label):
    """A shared machine's speed varies by more than the cost, so the script also runs with pauses in place of work."""
    (folder / "train.py").write_text(TRAINING)
    (folder / "wait.py").write_text(TRAINING.replace("start = time.time()", "start = time.time(); time.sleep(0.009)"))
    script, work = "wait.py", "1"
    if label == "computing":
        script, work = "train.py", str(max(1, round(50 / timed([sys.executable, "train.py", "5"], folder))))
    commands = [sys.executable, script, work], [*COMMAND, script, "--", work]
    plain, audited = zip(*([timed(command, folder) for command in commands] for _ in range(3)), strict=True)
    ranges = " | ".join(f"{min(each):.2f} to {max(each):.2f} s" for each in (plain, audited))
    print(f"| 1,000 lines and 20 checkpoints, {label} | {ranges} | {min(audited) / min(plain) - 1:+.1%} |")


def remove_results(folder):
    """Some file systems wait for the disk when a file is overwritten, which would slow only the second run."""
    for path in (*folder.glob("*.npy"), *folder.glob("*.csv")):
        path.unlink()
    shutil.rmtree(folder / "captures", ignore_errors=True)


def memory(folder):
    (folder / ".cache").mkdir()
    sizes = (LINES, "lines", (1000, 1_000_000)), (FILES, "files", (10, 10_000)), (TABLES, "tables", (1000,))
    for source, unit, counts in sizes:
        for count in counts:
            (folder / "many.py").write_text(source.format(count) + PEAK)
            plain = timed([sys.executable, "many.py"], folder)
            remove_results(folder)
            audited = timed([sys.executable, "-c", PARENT, *COMMAND[3:], "many.py"], folder)
            parent, worker = (peak_megabytes(folder / ".cache" / name) for name in ("parent", "worker"))
            print(f"| {count:,} {unit} | {plain:.1f} s | {audited:.1f} s | {parent} MB | {worker} MB |")
            remove_results(folder)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["pausing", "computing", "memory"]:
        with tempfile.TemporaryDirectory() as scratch:
            if part == "memory":
                memory(Path(scratch))
            else:
                overhead(Path(scratch), part)
