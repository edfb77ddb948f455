"""Times `explain` beside `run` of the same workload, which makes two plain runs. Prints Markdown rows.

python benchmarks/explain.py [bert] [large] [start]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "repro_audit"]
BERT = """
import torch
from transformers import BertConfig, BertModel

def main():
    torch.manual_seed(0)
    config = BertConfig(hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=512)
    with torch.no_grad():
        return BertModel(config).eval()(torch.randint(0, 30_000, (4, 64))).last_hidden_state
"""
# One cause is a switch, and the other a variable that is read at import, among three settings that change nothing.
SETTINGS = {
    "a switch": ("deterministic=true", "threads=1", "onednn=true", "matmul_precision=tf32"),
    "a variable": ("deterministic=true", "isa_aten=baseline", "onednn=true", "flush_denormals=false"),
}
LARGE = """
import os
import numpy as np

def main():
    x = np.asarray(np.random.default_rng(0).random(((64 << 20) // 100, 100), "f4"), order=os.environ.get("ORDER", "C"))
    return x - x.mean(axis=0)
"""
# It reports the CPU time that its process has used when the workload starts.
START = """
import time
started = time.process_time()

def main():
    return started
"""


def timed(*words):
    start = time.perf_counter()
    done = subprocess.run([*COMMAND, *words, "--json", "-"], capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return time.perf_counter() - start, json.loads(done.stdout)


def beside_run(target, cases):
    one = min(timed("run", target, "--repeat", "1")[0] for _ in range(2))
    both, _ = timed("run", target)
    print(f"| `run`, one repeat and two | {one:.1f} s, {both:.1f} s | | |", flush=True)
    for label, settings in cases.items():
        seconds, found = timed("explain", target, *(word for setting in settings for word in ("-b", setting)))
        assert found["verdict"] == "explained", found
        runs = f"{found['runs']} runs, {found['forked_runs']} forked"
        ratios = f"{seconds / one:.1f}x, {seconds / both:.1f}x"
        print(
            f"| `explain`, {label} ({', '.join(found['causes'])}) | {seconds:.1f} s | {ratios} | {runs} |", flush=True
        )


def bert():
    Path("bert.py").write_text(BERT)
    beside_run("bert.py:main", {f"four settings, caused by {kind}": each for kind, each in SETTINGS.items()})


def large():
    Path("large.py").write_text(LARGE)
    beside_run("large.py:main", {"one 256 MiB output": ["env.ORDER=F"]})


def start():
    import numpy as np

    def worker(number):
        timed("run", "start.py:main", "--repeat", "1", "-o", f"start-{number}")
        return np.fromfile(next(Path(f"start-{number}", "tensors").iterdir()))[0]

    def peer():
        code = "import numpy, time; print(time.process_time())"
        return float(subprocess.check_output([sys.executable, "-c", code]))

    Path("start.py").write_text(START)
    # OpenBLAS's idle threads would otherwise spin for as long as the imports last.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    print(f"| CPU time of `import numpy` | {min(peer() for _ in range(7)):.3f} s |", flush=True)
    print(f"| CPU time of a worker, until the workload starts | {min(map(worker, range(7))):.3f} s |", flush=True)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (bert, large, start)}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or sections:
            sections[name]()
