"""The suite's shapes must expose the libraries' own switches, and survive them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow

DIGESTS = """
import json, sys
from tests.suite.test_ops import record
run = record(["numpy", "torch", "tensorflow"])
assert not run.skipped, run.skipped
print(json.dumps({name: tensor.digest() for name, tensor in run.outputs.items() if "index_put" not in name}))
"""


def threads(count):
    return dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"), str(count))


def digests(**switches):
    env = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": "1", **threads(2), **switches}
    return json.loads(subprocess.check_output([sys.executable, "-c", DIGESTS], env=env, cwd=ROOT))


@pytest.fixture(scope="module")
def baseline():
    if len(os.sched_getaffinity(0)) < 2 or "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs two x86-64 cores with AVX2")
    return digests()


@pytest.mark.parametrize(
    ("switches", "frameworks"),
    [
        (threads(1), {"numpy", "torch", "tensorflow"}),
        (
            {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41", "OPENBLAS_CORETYPE": "Nehalem"},
            {"numpy", "torch", "tensorflow"},
        ),
        ({"TF_ENABLE_ONEDNN_OPTS": "0"}, {"tensorflow"}),
    ],
)
@pytest.mark.long
def test_a_switch_moves_ops_in_the_frameworks_that_it_reaches(baseline, switches, frameworks):
    moved = {name.split(".")[0] for name, digest in digests(**switches).items() if digest != baseline[name]}
    assert moved == frameworks
