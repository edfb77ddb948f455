"""Times each feature at a usual size and at ten times that size. Prints Markdown rows of CPU time and peak memory.

python benchmarks/scale.py [SECTION ...]
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

PROGRAMS = {"repro-audit": [sys.executable, "-m", "repro_audit"], "python": [sys.executable]}
PANDAS = """
import sys, pandas as pd
read = pd.read_csv if sys.argv[1].endswith("csv") else pd.read_parquet
try:
    pd.testing.assert_frame_equal(read(sys.argv[1]), read(sys.argv[2]), check_exact=True)
except AssertionError:
    sys.exit(1)
"""
FRAMES = """
import pandas as pd, repro_audit
repro_audit.diff(pd.read_parquet("a.parquet"), pd.read_parquet("b.parquet"))
"""
SOLVER = """
import os, numpy as np

def main():
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((int(os.environ["ROWS"]), 32), "f4"), np.zeros(32, "f4")
    y = (x[:, 0] > 0).astype("f4")
    for step in range(int(os.environ["STEPS"])):
        error = 1 / (1 + np.exp(-(x @ w))) - y
        w = w - float(os.environ.get("RATE", 0.1)) * (x.T @ error) / len(x)
    return w
"""
TORCH = """
import os, torch
from torch import nn

def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.LayerNorm(128), nn.GELU(), nn.Linear(128, 8))
    optimiser = torch.optim.AdamW(model.parameters(), float(os.environ.get("RATE", 0.01)))
    x = torch.randn(int(os.environ["ROWS"]), 64)
    for step in range(int(os.environ["STEPS"])):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x), x[:, :8].argmax(1)).backward()
        optimiser.step()
    return model.state_dict()
"""
JAX = """
import os, jax, jax.numpy as jnp

def main():
    x = jax.random.normal(jax.random.key(0), (int(os.environ["ROWS"]), 32))
    w, rate = jnp.full((32, 4), 0.1), float(os.environ.get("RATE", 0.1))
    update = jax.jit(lambda w, x: w - rate * jax.grad(lambda w: jnp.mean((jnp.tanh(x @ w) - x[:, :4]) ** 2))(w))
    for step in range(int(os.environ["STEPS"])):
        w = update(w, x)
    return w
"""
OUTPUTS = """
import os, numpy as np

def main():
    rng, scale = np.random.default_rng(0), np.float32(os.environ.get("SCALE", 1))
    return {{f"layer{{number}}": rng.standard_normal(3000, "f4") * scale for number in range({})}}
"""


def cost(command):
    """CPU time, which a busy machine disturbs less than wall time, and the peak memory of the largest process."""
    program, *words = shlex.split(command)
    with tempfile.TemporaryFile() as output:
        _, status, usage = os.wait4(subprocess.Popen([*PROGRAMS[program], *words], stdout=output, stderr=output).pid, 0)
        output.seek(0)
        printed = output.read().decode()
    assert os.waitstatus_to_exitcode(status) in (0, 1) and "Traceback" not in printed, printed
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss * 1024 / 1e6:,.0f} MB"


def write_tables(times):
    import pandas as pd

    rng, rows = np.random.default_rng(0), 100_000 * times
    table = pd.DataFrame({"id": np.arange(rows), "shop": rng.choice(["north", "south", "the, east"], rows)})
    table = table.assign(**{f"score{number}": rng.standard_normal(rows) for number in range(4)})
    for name, frame in (("a", table), ("b", table.assign(score2=table.score2 * (1 + 2e-16)))):
        frame.to_csv(f"{name}.csv", index=False)
        frame.to_parquet(f"{name}.parquet")


def write_checkpoints(times):
    import gguf
    import torch

    for name, scale in (("a", 1), ("b", 1.001)):
        torch.manual_seed(0)
        weights = {f"layer{number}.weight": torch.randn(64, 256) * scale for number in range(300 * times)}
        torch.save(weights, f"{name}.pt")
        writer, kind = gguf.GGUFWriter(f"{name}.gguf", "llama"), gguf.GGMLQuantizationType.Q8_0
        for key, weight in weights.items():
            writer.add_tensor(key, gguf.quantize(weight.numpy(), kind), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def in_child(function, times):
    """A child's peak memory starts at its parent's, so this process never holds the data."""
    code = f"import runpy; runpy.run_path({__file__!r})[{function.__name__!r}]({times})"
    subprocess.run([sys.executable, "-c", code], check=True)


def tables(times):
    in_child(write_tables, times)
    Path("peer.py").write_text(PANDAS)
    Path("frames.py").write_text(FRAMES)
    for kind in ("csv", "parquet"):
        yield f"`diff`, 100,000 rows of {kind}", f"repro-audit diff a.{kind} b.{kind}"
        yield "The same with pandas' `assert_frame_equal`", f"python peer.py a.{kind} b.{kind}"
    yield "`repro_audit.diff` of those data frames", "python frames.py"


def checkpoints(times):
    in_child(write_checkpoints, times)
    yield "`diff`, a torch checkpoint of 300 tensors", "repro-audit diff a.pt b.pt"
    yield "`diff`, the same as quantised GGUF", "repro-audit diff a.gguf b.gguf"


def baselines(times):
    Path("work.py").write_text(OUTPUTS.format(300 * times))
    Path("repro-audit.toml").write_text('[audits.work]\ntarget = "work.py:main"\n')
    yield "`check --update`, 300 tensors", "repro-audit check --update"
    yield "`check`, passing", "repro-audit check"
    Path("work.py").write_text(OUTPUTS.format(300 * times).replace('"SCALE", 1', '"SCALE", 1.001'))
    yield "`check`, failing", "repro-audit check"


def training(name, source, steps, rows, modes):
    Path("work.py").write_text(source)
    run = f"repro-audit run work.py:main --repeat 1 --set env.STEPS={steps} --set env.ROWS={rows}"
    yield f"{name}: `run`", f"{run} -o plain"
    for mode in modes:
        yield f"{name}: `run {mode}`", f"{run} {mode} -o a{mode[2:]}"
        if mode != "-pexact":
            cost(f"{run} {mode} --set env.RATE=0.02 -o b{mode[2:]}")
            yield f"{name}: `diff` of two of those", f"repro-audit diff a{mode[2:]} b{mode[2:]}"


def numpy_steps(times):
    return training("NumPy, 300 steps", SOLVER, 300 * times, 200, ("--trace", "--shadow"))


def numpy_rows(times):
    return training("NumPy, 100,000 rows", SOLVER, 5, 100_000 * times, ("--trace", "--shadow"))


def torch_steps(times):
    return training("torch, 30 steps", TORCH, 30 * times, 32, ("--trace", "--shadow", "-pexact"))


def torch_rows(times):
    return training("torch, 10,000 rows", TORCH, 2, 10_000 * times, ("--trace", "--shadow", "-pexact"))


def jax_steps(times):
    return training("JAX, 100 steps", JAX, 100 * times, 200, ("--trace", "--shadow"))


def measured(section, times):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        return [(label, cost(command)) for label, command in section(times)]


if __name__ == "__main__":
    every = tables, checkpoints, baselines, numpy_steps, numpy_rows, torch_steps, torch_rows, jax_steps
    sections = {section.__name__: section for section in every}
    for name in sys.argv[1:] or sections:
        for (label, usual), (_, large) in zip(*(measured(sections[name], times) for times in (1, 10)), strict=True):
            print(f"| {label} | {usual} | {large} |", flush=True)
