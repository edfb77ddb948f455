"""Times each command, and the Python API, on a small input and on a large one. Prints Markdown rows.

python benchmarks/commands.py [commands] [api]
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import repro_audit

COMMAND = Path(sys.executable).with_name("repro-audit")
WORK = """
import os
import numpy as np

def arrays(count, size):
    x = np.asarray(np.random.default_rng(0).random((size // 100, 100), "f4"), order=os.environ.get("ORDER", "C"))
    centred = x - x.mean(axis=0)
    return [centred + number for number in range(count)]

def small(): return arrays(10, 1000)
def many(): return arrays(10_000, 1000)
def huge(): return arrays(1, 64 << 20)
"""
SIZES = ("small", "many", "huge")
COMMANDS = {
    "`run`, two repeats": "run work.py:{0} -o {0}-a",
    "`run --trace`": "run work.py:{0} --trace --set env.ORDER=F -o {0}-b",
    "`show`": "show {0}-a",
    "`diff`, all different": "diff {0}-a {0}-b",
    "`diff --html --json`": "diff {0}-a {0}-b --html report.html --json report.json",
    "`explain`": "explain work.py:{0} -b env.ORDER=F",
    "`sweep`": "sweep work.py:{0}",
    "`check --update`": "check --update {0}",
    "`check`": "check {0}",
    "`fleet`, two local workers": "fleet work.py:{0}",
}
ALONE = ("--help", "profile list", "profile export portable --to torch", "env", "accuracy sqrt --framework numpy")
SUITE = "run --profile deterministic"


def timed(words):
    start = time.perf_counter()
    done = subprocess.run([COMMAND, *words.split()], capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return f"{time.perf_counter() - start:.2f} s"


def commands():
    Path("work.py").write_text(WORK)
    Path("repro-audit.toml").write_text("".join(f'[audits.{size}]\ntarget = "work.py:{size}"\n' for size in SIZES))
    for label, words in COMMANDS.items():
        print(f"| {label} | {' | '.join(timed(words.format(size)) for size in SIZES)} |", flush=True)
    for words in (*ALONE, SUITE):
        print(f"| `{words}` | {timed(words)} |", flush=True)


def api():
    import torch

    for size in (100, 1_000_000, 64_000_000):
        a = np.random.default_rng(0).random(size, "f4") + 1
        b = np.nextafter(a, np.float32(3))
        calls = (
            lambda a=a, b=b: repro_audit.assert_close(a, b, max_ulp=1),
            lambda a=a, b=b: np.testing.assert_array_max_ulp(a, b, 1),
            lambda a=a, b=b: torch.testing.assert_close(a, b),
        )
        times = (min(timeit.repeat(call, number=1, repeat=3 if size > 1e6 else 50)) for call in calls)
        print(f"| {size:,} | {' | '.join(f'{seconds * 1e3:,.2f} ms' for seconds in times)} |", flush=True)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (commands, api)}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or sections:
            sections[name]()
