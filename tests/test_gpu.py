"""What only a CUDA device can show."""

import numpy as np
import pytest

from tests.support import capture, plain_python, same, write

pytestmark = pytest.mark.gpu
CUDA = "--device", "cuda"
WORK = """
    import numpy as np, torch
    def main(device):
        rng = np.random.default_rng(0)
        def draw(*shape): return torch.from_numpy(rng.random(shape, "f4") - 0.5).to(device)
        a, b, images, kernel = draw(64, 8192), draw(8192, 64), draw(8, 64, 32, 32), draw(64, 64, 3, 3).requires_grad_()
        conv = torch.nn.functional.conv2d(images, kernel)
        conv.sum().backward()
        return {"mm": a @ b, "exact": (a.double() @ b.double()).float(), "conv": conv, "conv_grad": kernel.grad,
                "half": a.half() @ b.half(), "bfloat": a.bfloat16() @ b.bfloat16()}
    def scatter(device):
        values = torch.from_numpy(np.random.default_rng(0).random(1 << 22, "f4")).to(device)
        return torch.zeros(10, device=device).scatter_add_(0, (values * 1e4).long() % 10, values)
"""


@pytest.fixture(scope="module")
def capability():
    found = plain_python("import torch; print(torch.cuda.is_available() and torch.cuda.get_device_capability()[0])")
    if found == "False":
        pytest.skip("no CUDA device")
    return int(found)


@pytest.fixture
def target(tmp_path, capability):
    return write(tmp_path, WORK) + ":main"


def error(got, name):
    return np.abs(got[name].astype("f4") - got["exact"]).max()


def test_tf32_is_native(tmp_path, target, capability):
    ieee, tf32 = (capture(tmp_path, target, *CUDA, "-p", name) for name in ("deterministic", "tf32"))
    assert error(tf32, "mm") > 10 * error(ieee, "mm") and not same(ieee["conv"], tf32["conv"])
    assert tf32.status("matmul_precision", "torch") == ("applied" if capability >= 8 else "emulated")


def test_cudnn_is_repeatable_when_asked(cli, target):
    found = cli("run", target, *CUDA, "-p", "deterministic", "--repeat", "3", "--json", "-").json
    statuses = {row["key"]: row["status"] for row in found["settings"] if row["framework"] == "torch"}
    assert found["verdict"] == "repeatable" and statuses["autotune"] == statuses["conv_precision"] == "applied"


def test_reduced_accumulators(tmp_path, target):
    full, reduced = (
        capture(tmp_path, target, *CUDA, f"fp16_accumulate={on}", f"bf16_accumulate={on}") for on in (0, 1)
    )
    assert error(reduced, "half") > error(full, "half")
    assert reduced.status("fp16_accumulate", "torch") == reduced.status("bf16_accumulate", "torch") == "applied"


def test_the_racing_scatter_is_explained(cli, target):
    found = cli("explain", "work.py:scatter", *CUDA, "--json", "-").json
    assert found["fix"] == {"deterministic": True} and found["origins"][0]["op"] == "aten.scatter_add_"


def test_cpu_against_gpu(cli, target):
    found = cli("explain", target, "-p", "deterministic", "-a", "device=cpu", "-b", "device=cuda", "--json", "-").json
    assert found["causes"] == ["device"] and "aten.mm" in {origin["op"] for origin in found["origins"]}


def test_the_suite_runs_on_the_gpu(cli, capability):
    found = cli("run", "--framework", "torch", *CUDA, "-p", "deterministic", "--json", "-").json
    assert found["verdict"] == "repeatable" and found["environment"]["device"] == "cuda" and len(found["tensors"]) > 200
