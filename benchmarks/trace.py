"""Measures what tracing and `explain` cost. Prints Markdown rows.

python benchmarks/trace.py [overhead] [small] [long] [search]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "repro_audit"]

# It times itself, so that loading the model is left out. Tracing remembers the digests of unchanged weights, so a
# first pass costs more than later ones.
FORWARD = """
import json, os, time, torch
from transformers import AutoModelForCausalLM

def main():
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    for weight in model.parameters():
        weight.data = weight.data.clone()
    seconds = []
    for _ in range(8):
        start = time.perf_counter()
        with torch.no_grad(), around():
            logits = model(torch.arange(128)[None]).logits
        seconds.append(time.perf_counter() - start)
    with open("seconds.jsonl", "a") as file:
        print(json.dumps(seconds), file=file)
    return logits

def around():
    from contextlib import ExitStack
    from torch.utils._debug_mode import DebugMode
    stack = ExitStack()
    if "DEBUG_MODE" in os.environ:
        stack.enter_context(DebugMode())
        stack.enter_context(DebugMode.log_tensor_hashes(hash_inputs=True))
    return stack
"""

LOOP = """
import os, resource, torch

def main():
    x, weight = torch.arange(64.0).reshape(8, 8) / 64, torch.eye(8) / 3 + 0.01
    for step in range(int(os.environ["OPS"]) // 2):
        x = x @ weight + step
    with open("peak", "w") as file:
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, file=file)
    return x
"""

SMALL = """
import pathlib, time, torch
from torch.utils._python_dispatch import TorchDispatchMode

class Idle(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))

def main():
    x, weight = torch.arange(64.0).reshape(8, 8) / 64, torch.eye(8) / 3 + 0.01
    start = time.perf_counter()
    for step in range(50_000):
        x = x @ weight + step
    pathlib.Path("microseconds").write_text(str((time.perf_counter() - start) * 10))
    return x

if __name__ == "__main__":
    with Idle():
        main()
"""


def timed(*args):
    start = time.perf_counter()
    done = subprocess.run([*COMMAND, *map(str, args), "--json", "-"], capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return time.perf_counter() - start, json.loads(done.stdout)


def overhead():
    Path("forward.py").write_text(FORWARD)
    for _ in range(3):
        # `--trace` makes a plain run, and then a traced one.
        timed("run", "forward.py:main", "--repeat", 1, "--trace")
        timed("run", "forward.py:main", "--repeat", 1, "--set", "env.DEBUG_MODE=1")
    runs = np.array([json.loads(line) for line in Path("seconds.jsonl").read_text().splitlines()]).reshape(3, 3, -1)
    first, later = runs[:, :, 0].min(axis=0), np.median(runs[:, :, 1:], axis=2).min(axis=0)
    for number, label in enumerate(("plain", "`--trace`", "torch's `DebugMode`, hashing")):
        cells = (f"{times[number] * 1e3:.0f} ms, {times[number] / times[0]:.2f}x" for times in (first, later))
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def small():
    Path("small.py").write_text(SMALL)
    times = []
    for _ in range(3):
        timed("run", "small.py:main", "--repeat", 1, "--trace")
        traced = float(Path("microseconds").read_text())
        subprocess.run([sys.executable, "small.py"], check=True)
        times.append((float(Path("microseconds").read_text()), traced))
    idle, traced = np.min(times, axis=0)
    print(
        f"| An idle dispatch mode | {idle:.1f} us |\n| `--trace` | {traced:.1f} us, {traced / idle:.1f}x |", flush=True
    )


def long():
    Path("loop.py").write_text(LOOP)
    for ops in (10_000, 100_000, 1_000_000):
        flags = "run", "loop.py:main", "--repeat", 1, "--trace", "--set", f"env.OPS={ops}"
        seconds, a = timed(*flags)
        peak = int(Path("peak").read_text()) * 1024 / 1e6
        size = Path(a["capture"], "trace.jsonl.gz").stat().st_size / 1e6
        aligning, found = timed("diff", a["capture"], timed(*flags, "-p", "tf32")[1]["capture"])
        assert found["origins"][0]["op"] == "aten.mm"
        print(f"| {ops:,} | {seconds:.1f} s | {peak:.0f} MB | {size:.1f} MB | {aligning:.1f} s |", flush=True)


def search():
    idle = ["seed=1", "deterministic=true", "single_stream=true", "onednn=true", "isa_numpy=avx2", "isa_openblas=avx2"]
    idle += ["flush_denormals=true", "exact_sqrt=true", "conv_precision=tf32", "env.A=1", "env.B=1"]
    for place in (0, 6, 11):
        side = [word for layer in (*idle[:place], "threads=1", *idle[place:]) for word in ("-b", layer)]
        seconds, found = timed("explain", f"{ROOT}/tests/cases/torch_threads_sum.py:main", "-a", "threads=2", *side)
        assert found["causes"] == ["threads"]
        print(f"| cause {place + 1} of 12 | {found['runs']} runs | {seconds:.1f} s |", flush=True)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (overhead, small, long, search)}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or sections:
            sections[name]()
