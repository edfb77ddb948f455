"""Real changes of thread count and instruction set must look like rounding noise, or like nothing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from repro_audit import diff

CASES = Path(__file__).parent.parent / "cases"
SAVE = """
import runpy, sys
import numpy
from repro_audit.storage.values import bundle_of
tensors = bundle_of(runpy.run_path(sys.argv[1])["main"](), "").tensors
numpy.savez(sys.argv[2], **{name: tensor.load() for name, tensor in tensors.items()})
"""
NO_AVX512 = "X86_V4 AVX512_ICL AVX512_SPR AVX512F AVX512CD AVX512_SKX AVX512_CLX AVX512_CNL"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "a", "b"),
    [
        ("torch_threads_sum", {"OMP_NUM_THREADS": "2"}, {"OMP_NUM_THREADS": "1"}),
        ("torch_mkl_isa", {}, {"MKL_CBWR": "COMPATIBLE"}),
        ("torch_onednn_conv", {}, {"ONEDNN_MAX_CPU_ISA": "SSE41"}),
        ("numpy_simd_math", {}, {"NPY_DISABLE_CPU_FEATURES": NO_AVX512}),
    ],
)
def test_only_rounding_noise_fires(case, a, b, tmp_path):
    paths = tmp_path / "a.npz", tmp_path / "b.npz"
    for path, switch in zip(paths, (a, b), strict=True):
        subprocess.run([sys.executable, "-c", SAVE, CASES / f"{case}.py", path], env=os.environ | switch, check=True)
    result = diff(*paths)
    if result.passed:
        pytest.skip(f"{b} does not move this case on this CPU")
    assert {hint["kind"] for hint in result.to_dict()["hints"]} <= {"rounding-noise"}
