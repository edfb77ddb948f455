"""Two published models, which are downloaded once."""

import shutil

import numpy as np
import pytest

from repro_audit.profiles.layers import built_in_names
from tests.support import CPU, EXAMPLES, capture, same, write

pytestmark = pytest.mark.slow
GPT = f"{EXAMPLES}/language_model.py:main"
DIMS = "--dim", "batch_size=2", "--dim", "sequence_length=16"
OTHER_PROFILES = [name for name in built_in_names() if name != "default"]
# What an ONNX graph cannot be made to do.
REFUSED = {
    "bf16": "autocast=bfloat16",
    "fp16": "autocast=float16",
    "fast-math": "approx_sqrt=true",
    "performance": "matmul_precision=tf32",
    "portable": "exact_sqrt=true",
    "saturate": "overflow=saturate",
    "tf32": "matmul_precision=tf32",
}


@pytest.fixture(scope="module")
def logits(tmp_path_factory):
    return capture(tmp_path_factory.mktemp("gpt"), GPT)["logits"]


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    from huggingface_hub import hf_hub_download

    downloaded = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return shutil.copy(downloaded, tmp_path_factory.mktemp("minilm") / "model.onnx")


@pytest.mark.parametrize("profile", OTHER_PROFILES)
@pytest.mark.long
def test_distilgpt2_under_each_profile(tmp_path, logits, profile):
    got = capture(tmp_path, GPT, "-p", profile)["logits"]
    error = np.abs(got.astype("f4") - logits).max() / np.abs(logits).max()
    low, high = {"bf16": (1e-3, 0.1), "fp16": (1e-4, 0.02), "tf32": (1e-5, 0.02), "performance": (1e-5, 0.02)}.get(
        profile, (0, 1e-5)
    )
    assert low <= error < high


@pytest.mark.parametrize("profile", OTHER_PROFILES)
@pytest.mark.long
def test_minilm_runs_under_each_profile_or_is_refused(tmp_path, cli, minilm, profile):
    done = cli("run", minilm, *DIMS, "-p", profile, "--json", "-")
    if profile in REFUSED:
        done.refused(f"{REFUSED[profile]} is unsupported")
    elif profile == "exact":
        done.refused("InferenceSession has no exact form")
    else:
        assert done.json["verdict"] == "repeatable"


@pytest.mark.long
def test_minilm_is_explained_in_about_a_screen(cli, minilm):
    done = cli("explain", minilm, *DIMS, "-b", "isa=avx2", "-b", "threads=1", "-b", "fusion=false")
    assert done.out.startswith("EXPLAINED: fusion moves the bits") and len(done.out.splitlines()) < 40


@pytest.mark.skipif("avx2" not in CPU or not shutil.which("qemu-x86_64"), reason="needs AVX2 and QEMU")
@pytest.mark.long
def test_distilgpt2_is_portable(tmp_path):
    source = """
        import torch
        from transformers import GPT2LMHeadModel
        def main():
            with torch.no_grad():
                return GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2").eval()(torch.arange(8)[None] * 999).logits
    """
    target = write(tmp_path, source) + ":main"
    host, *others = (
        capture(tmp_path, target, "-p", "portable", "--cpu", cpu)["output"] for cpu in ("", "Haswell", "EPYC-Rome")
    )
    assert all(same(host, other) for other in others)
