"""Measures what tracing costs, each time beside a peer. Prints Markdown rows.

python benchmarks/trace.py [forward] [small] [align] [search]
python benchmarks/trace.py --device cuda [--python PYTHON]
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from repro_audit.execute.once import run_once
from repro_audit.execute.spec import RunSpec
from repro_audit.floats.formats import DTYPES
from repro_audit.protocol.digests import short_hex
from repro_audit.protocol.job import Tracing
from repro_audit.protocol.manifest import Manifest, Target
from repro_audit.protocol.trace import TRACE, Output, Step
from repro_audit.protocol.trace_index import INDEX
from repro_audit.storage.capture import write_manifest
from repro_audit.storage.tensor import ArrayTensor
from repro_audit.storage.writer import TensorWriter
from repro_audit.worker.trace.step_log import StepLog
from repro_audit.worker.trace.writer import Form, TraceWriter

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "repro_audit"]

# Each workload times itself, so that starting and loading are left out.
PEERS = """
import contextlib, json, os, pathlib, time, torch
from torch.utils._python_dispatch import TorchDispatchMode

class Idle(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))

@contextlib.contextmanager
def peer():
    with contextlib.ExitStack() as stack:
        if os.environ.get("PEER") == "idle":
            stack.enter_context(Idle())
        elif os.environ.get("PEER") == "hashing":
            from torch.utils._debug_mode import DebugMode
            stack.enter_context(DebugMode())
            stack.enter_context(DebugMode.log_tensor_hashes(hash_inputs=True))
        yield

def time_each(work, times):
    seconds = []
    for _ in range(times):
        start = time.perf_counter()
        with peer():
            result = work()
        if result.is_cuda:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    pathlib.Path("seconds.json").write_text(json.dumps(seconds))
    return result
"""

# The passes take turns in one traced process, so that a change in the machine's speed affects them alike. Tracing
# remembers the digests of unchanged weights, so its first pass costs more than later ones.
FORWARD = """
import contextlib, json, os, pathlib, time, torch
from torch.utils._python_dispatch import _disable_current_modes
from transformers import AutoModelForCausalLM
from peers import peer

def main():
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    seconds = {"plain": [], "traced": [], "hashing": []}
    for way in ["plain", *["plain", "traced"] * 40, *["hashing"] * 3]:
        os.environ["PEER"] = way
        with torch.no_grad(), contextlib.nullcontext() if way == "traced" else _disable_current_modes(), peer():
            start = time.perf_counter()
            model(torch.arange(128)[None])
            seconds[way].append(time.perf_counter() - start)
    pathlib.Path("seconds.json").write_text(json.dumps(seconds))
    return torch.ones(1)
"""

LOOP = """
import os, torch
from peers import time_each

def loop():
    x, weight = torch.arange(64.0).reshape(8, 8) / 64, torch.eye(8) / 3 + 0.01
    for step in range(int(os.environ["OPS"]) // 2):
        x = x @ weight + step
    return x

def main():
    return time_each(loop, int(os.environ.get("TIMES", 1)))
"""

TRAINING = """
import os, torch
from torch import nn
from peers import time_each

class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = self.qkv(self.first(x)).unflatten(2, (3, -1, 128)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.second(x))

def main(device):
    layers, width, batch, length, words = map(int, os.environ["SIZES"].split(","))
    torch.manual_seed(0)
    with torch.device(device):
        blocks = [Block(width) for _ in range(layers)]
        model = nn.Sequential(nn.Embedding(words, width), *blocks, nn.LayerNorm(width), nn.Linear(width, words))
        tokens = torch.randint(words, (batch, length + 1))
    optimiser = torch.optim.AdamW(model.bfloat16().parameters(), 1e-4, fused=True)

    def steps():
        for _ in range(1 if os.environ.get("PEER") == "hashing" else 4):
            logits = model(tokens[:, :-1]).flatten(0, 1)
            (loss := nn.functional.cross_entropy(logits, tokens[:, 1:].flatten())).backward()
            optimiser.step()
            optimiser.zero_grad()
        return loss.detach()

    return time_each(steps, 4)
"""
# Layers, width, sequences, their length, and the size of the vocabulary.
MODELS = {
    "0.9B parameters, 16,384 tokens": "16,2048,8,2048,32000",
    "0.13B parameters, 8,192 tokens": "12,768,8,1024,32000",
}


def captured(source, traced, device="", python="", **variables):
    """One run of a workload, by itself."""
    settings = {f"env.{name}": str(value) for name, value in variables.items()}
    target, tracing = Target("function", source, "main"), Tracing() if traced else None
    spec = RunSpec(target=target, settings=settings, tracing=tracing, device=device, python=python)
    capture = run_once(spec, Path(tempfile.mkdtemp(dir="."), "capture"))
    for note in capture.manifest.notes:
        print(note, file=sys.stderr)
    return capture.folder


def seconds_in(*args, **options):
    captured(*args, **options)
    return json.loads(Path("seconds.json").read_text())


def cost_of(command):
    """Seconds, peak megabytes, and what it printed."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
        seconds = time.perf_counter() - start
        assert os.waitstatus_to_exitcode(status) in (0, 1)
        output.seek(0)
        return seconds, usage.ru_maxrss * 1024 / 1e6, output.read(1 << 20)


def timed(*args):
    seconds, _, output = cost_of([*COMMAND, *map(str, args), "--json", "-"])
    return seconds, json.loads(output)


def forward():
    Path("forward.py").write_text(FORWARD)
    seconds = seconds_in("forward.py", True)
    # The first plain pass reads the file.
    plain = np.median(seconds["plain"][1:])
    print(f"| distilgpt2 | First pass | Median of the later ones |\n| Plain | | {plain * 1e3:.0f} ms |")
    for label, (first, *later) in (("`--trace`", seconds["traced"]), ("`DebugMode`, hashing", seconds["hashing"])):
        print(f"| {label} | {first / plain:.2f}x | {np.median(later) / plain:.2f}x |", flush=True)


def small():
    Path("loop.py").write_text(LOOP)
    idle = min(seconds_in("loop.py", False, OPS=50_000, TIMES=3, PEER="idle")) / 50_000
    first, *later = (seconds / 50_000 for seconds in seconds_in("loop.py", True, OPS=50_000, TIMES=3))
    print(f"| Small ops | Time for each |\n| An idle dispatch mode | {idle * 1e6:.1f} us |")
    print(f"| `--trace` | {min(later) * 1e6:.1f} us, {min(later) / idle:.1f}x |")
    print(f"| `--trace`, over the first 50,000 ops | {first * 1e6:.1f} us, {first / idle:.1f}x |", flush=True)


def loop_trace(divisor, ops=1_000_000):
    """A capture with the steps of LOOP, whose digests all depend on a divisor. Running the ops would take minutes."""
    folder = Path(tempfile.mkdtemp(dir="."))
    writer = TraceWriter(folder / TRACE, folder / INDEX)
    log, matrix = StepLog(writer, None), "float32[8, 8]"
    div, mm, add = (
        Form(Step(f"aten.{op}", "loop.py:8", outputs=[Output("", "float32", (8, 8))])) for op in ("div", "mm", "add")
    )
    digests = (short_hex(b"%d %d" % (divisor, number)) for number in itertools.count())
    x = weight = next(digests)
    log.add_plain(div, f"{matrix}, {divisor}", [(short_hex(b"eye"), None)], (weight,))
    for step in range(ops // 2):
        log.add_plain(mm, f"{matrix}, {matrix}", [(x, log.count - 1), (weight, 0)], (product := next(digests),))
        log.add_plain(add, f"{matrix}, {step}", [(product, log.count - 1)], (x := next(digests),))
    output = TensorWriter(folder, "tensors").add("output", ArrayTensor(np.float32([divisor]), DTYPES["float32"]))
    write_manifest(
        folder, Manifest(format=1, tool="", target=Target("function"), tensors=[output], trace=writer.close())
    )
    return folder


def align():
    a, b = loop_trace(3), loop_trace(2)
    print("| A million ops | repro-audit diff | GNU diff of the unpacked traces |")
    for label, other in (("Identical", a), ("Different from the first op on", b)):
        seconds, peak, output = cost_of([*COMMAND, "diff", a, other, "--json", "-"])
        assert [origin["op"] for origin in json.loads(output).get("origins") or ()] == (
            [] if other is a else ["aten.div"]
        )
        unpacked = 'diff <(gzip -dc "$0"/trace.jsonl.gz) <(gzip -dc "$1"/trace.jsonl.gz) >/dev/null'
        peer_seconds, peer_peak, _ = cost_of(["bash", "-c", unpacked, a, other])
        print(f"| {label} | {seconds:.1f} s, {peak:.0f} MB | {peer_seconds:.1f} s, {peer_peak:.0f} MB |", flush=True)


def training(device, python, models=MODELS):
    Path("training.py").write_text(TRAINING)
    print(
        "| A bfloat16 transformer's training step | Plain | `--trace` | An idle dispatch mode | `DebugMode`, hashing |"
    )
    for label, sizes in models.items():
        ways = (False, "", 4), (True, "", 4), (False, "idle", 4), (False, "hashing", 1)
        print(f"| {label} |", end="")
        times = []
        for traced, peer, steps in ways:
            seconds = seconds_in("training.py", traced, device, python, SIZES=sizes, PEER=peer)
            times.append(np.median(seconds[1:]) / steps)
            print(f" {times[-1] * 1e3:.0f} ms, {times[-1] / times[0]:.2f}x |", end="", flush=True)
        print()


def search():
    idle = ["seed=1", "deterministic=true", "single_stream=true", "onednn=true", "isa_numpy=avx2", "isa_openblas=avx2"]
    idle += ["flush_denormals=true", "exact_sqrt=true", "conv_precision=tf32", "env.A=1", "env.B=1"]
    for place in (0, 6, 11):
        side = [word for layer in (*idle[:place], "threads=1", *idle[place:]) for word in ("-b", layer)]
        seconds, found = timed("explain", f"{ROOT}/tests/cases/torch_threads_sum.py:main", "-a", "threads=2", *side)
        assert found["causes"] == ["threads"]
        print(f"| cause {place + 1} of 12 | {found['runs']} runs | {seconds:.1f} s |", flush=True)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (forward, small, align, search)}
    parser = argparse.ArgumentParser()
    parser.add_argument("sections", nargs="*", choices=list(sections))
    parser.add_argument("--device", help="time a training step on this device instead")
    parser.add_argument("--python", default="", help="the Python that has torch for that device")
    parser.add_argument("--sizes", help="another model: LAYERS,WIDTH,SEQUENCES,LENGTH,VOCABULARY")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("peers.py").write_text(PEERS)
        if options.device:
            training(options.device, options.python, {options.sizes: options.sizes} if options.sizes else MODELS)
        for name in options.sections or ([] if options.device else sections):
            sections[name]()
