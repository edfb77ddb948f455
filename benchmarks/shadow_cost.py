"""Measures what shadows cost in time and memory. Prints Markdown rows.

python benchmarks/shadow_cost.py [forward] [generate] [resnet] [steps] [loop] [explain]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "repro_audit"]
WORKLOADS = """
import os, resource, time, torch

def measured(work):
    start = time.perf_counter()
    result = work()
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with open(os.environ["FIGURES"], "w") as file:
        print([seconds, peak / 1024], file=file)
    return result

def gpt():
    from transformers import AutoModelForCausalLM
    return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval(), torch.arange(1000, 1128)[None]

@torch.no_grad()
def forward():
    model, ids = gpt()
    return measured(lambda: model(ids).logits[0, -1])

def generate(use_cache=True):
    model, ids = gpt()
    options = dict(max_new_tokens=20, do_sample=False, use_cache=use_cache, output_logits=True, pad_token_id=0)
    made = measured(lambda: model.generate(ids[:, :16], return_dict_in_generate=True, **options))
    return {"tokens": made.sequences, "logits": torch.cat(made.logits)}

def train(model, inputs, labels, steps):
    optimiser = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    def work():
        for _ in range(steps):
            optimiser.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            optimiser.step()
        return loss
    return measured(work)

def resnet():
    import timm
    torch.manual_seed(0)
    model = timm.create_model("resnet18")
    return train(model, torch.randn(8, 3, 224, 224), torch.arange(8), 1)

def steps():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 8))
    return train(model, torch.randn(64, 64), torch.arange(64) % 8, int(os.environ["STEPS"]))

def loop():
    grid = torch.linspace(0, 1, 102 * 102).numpy().reshape(102, 102).copy()
    def work():
        for _ in range(20):
            for i in range(1, 101):
                for j in range(1, 101):
                    grid[i, j] = 0.25 * (grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1])
        return grid
    return measured(work)
"""


def command(folder, *words, **variables):
    """Its wall-clock seconds, the seconds of the model's work alone, and the worker's peak memory in MiB."""
    figures = Path(folder, "figures.json")
    environment = os.environ | variables | {"FIGURES": str(figures)}
    start = time.perf_counter()
    done = subprocess.run([*COMMAND, *words], cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(done.stderr)
    return time.perf_counter() - start, *json.loads(figures.read_text())


def row(folder, title, function, **variables):
    words = ["run", f"workloads.py:{function}", "--repeat", "1", "--force", "-o", "capture"]
    plain = min(command(folder, *words, **variables) for _ in range(2))
    shadowed = command(folder, *words, "--shadow", **variables)
    cells = [
        f"{a:,.{digits}f} to {b:,.{digits}f} ({b / a:.1f}x)"
        for a, b, digits in zip(plain, shadowed, (1, 2, 0), strict=True)
    ]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def main(parts):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "workloads.py").write_text(WORKLOADS)
        print("| Workload | Whole run, s | The model's work alone, s | Peak memory, MiB |\n|---|--:|--:|--:|")
        if "forward" in parts:
            row(folder, "distilgpt2, forward, 128 tokens", "forward")
        if "generate" in parts:
            row(folder, "distilgpt2, generating 20 tokens", "generate")
        if "resnet" in parts:
            row(folder, "ResNet-18, one training step, batch 8", "resnet")
        for steps in (300, 3000) if "steps" in parts else ():
            row(folder, f"A small MLP, {steps:,} steps", "steps", STEPS=str(steps))
        if "loop" in parts:
            row(folder, "A Python loop over NumPy elements, 200,000 updates", "loop")
        if "explain" in parts:
            seconds = command(folder, "explain", "workloads.py:generate", "-b", "arg.use_cache=false")[0]
            print(f"\n`explain` of distilgpt2 with and without its KV cache: {seconds:.0f} s")


if __name__ == "__main__":
    main(sys.argv[1:] or ["forward", "generate", "resnet", "steps", "loop", "explain"])
