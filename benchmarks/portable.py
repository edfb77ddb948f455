"""Times workloads under `portable`, against `default` on all cores and on one. Prints Markdown rows.

python benchmarks/portable.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

SIDES = (["-p", "default"], ["--set", "threads=1"], ["-p", "portable"])
# Each defines `step`. The best of several calls is reported, so that set-up is left out.
WORKLOADS = {
    "distilgpt2, 128 tokens": """
import torch, transformers
model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2").eval()
step = torch.no_grad()(lambda: model(torch.arange(128)[None]))
""",
    "ResNet-18 in torch, forward and backward, 8 images": """
import torch, transformers
config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
model, images = transformers.ResNetModel(config), torch.rand(8, 3, 224, 224)
step = lambda: model(images).pooler_output.sum().backward()
""",
    "MobileNetV2 in Keras, eager, 8 images": """
import keras
model, images = keras.applications.MobileNetV2(weights=None), keras.ops.ones((8, 224, 224, 3))
step = lambda: model(images)
""",
    "NumPy, tanh of a 2048 x 2048 matmul": """
import numpy as np
x = np.random.default_rng(0).random((2048, 2048), "f4") / 2048
step = lambda: np.tanh(x @ x)
""",
}
MAIN = "import timeit\ndef main(): return min(timeit.repeat(step, number=1, repeat=4))"


def seconds(source, flags):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "work.py").write_text(source + MAIN)
        command = [sys.executable, "-m", "repro_audit", "run", "work.py:main", "--repeat", "1", "-o", "out", *flags]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return np.fromfile(Path(folder, "out/tensors/output.raw"))[0]


if __name__ == "__main__":
    for label, source in WORKLOADS.items():
        default, one, portable = (seconds(source, flags) for flags in SIDES)
        print(f"| {label} | {default:.2f} s | {one / default:.1f}x | {portable / default:.1f}x |", flush=True)
