"""Real changes of thread count and instruction set get the hint for a small difference, and no other."""

import os
import subprocess
import sys

import numpy as np
import pytest

from repro_audit import diff
from repro_audit.frameworks.numpy.spec import DISABLED_FEATURES
from tests.support import CASES

SAVE = """
import runpy, sys
import numpy
numpy.savez(sys.argv[2], **runpy.run_path(sys.argv[1])["main"]())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "a", "b"),
    [
        ("torch_threads_sum", {"OMP_NUM_THREADS": "2"}, {"OMP_NUM_THREADS": "1"}),
        ("torch_mkl_isa", {}, {"MKL_CBWR": "COMPATIBLE"}),
        ("torch_onednn_conv", {}, {"ONEDNN_MAX_CPU_ISA": "SSE41"}),
        ("numpy_simd_math", {}, {"NPY_DISABLE_CPU_FEATURES": DISABLED_FEATURES["baseline"]}),
    ],
)
def test_each_tensor_that_moved_gets_that_hint_alone(case, a, b, tmp_path):
    paths = tmp_path / "a.npz", tmp_path / "b.npz"
    for path, switch in zip(paths, (a, b), strict=True):
        subprocess.run([sys.executable, "-c", SAVE, CASES / f"{case}.py", path], env=os.environ | switch, check=True)
    # NumPy, and not the code under test, says whether there is anything to find.
    left, right = map(np.load, paths)
    moved = sorted(name for name in left if left[name].tobytes() != right[name].tobytes())
    if not moved:
        pytest.skip(f"{b} does not move this case on this CPU")
    result = diff(*paths)
    assert not result.passed
    found = sorted((hint["tensor"], hint["kind"]) for hint in result.to_dict()["hints"])
    assert found == [(name, "rounding-noise") for name in moved]
