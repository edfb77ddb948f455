"""`portable` on this machine against CPUs that QEMU emulates, with other instruction sets, vendors and caches."""

import fnmatch
import os
import shutil

import pytest

from tests.support import CPU, capture, same, write

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("avx2" not in CPU or not shutil.which("qemu-x86_64"), reason="needs AVX2 and QEMU"),
]
OTHERS = ["Haswell", "EPYC-Rome"]
SUITE = "--framework", "numpy,torch,tensorflow", "-p", "portable"
# Where QEMU is unlike the CPUs that it stands for. A run under it has a note on each.
EMULATOR_DEFECTS = {
    "flushes float16 subnormals in TensorFlow": ["tensorflow.*.float16", "tensorflow.cast_float16.*"],
    "gathers": ["numpy.argsort_ties.*", "numpy.topk_ties.*"],
}


def moved(a, b):
    assert a.keys() == b.keys()
    return [name for name in a if not same(a[name], b[name])]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return capture(tmp_path_factory.mktemp("host"), *SUITE)


@pytest.mark.parametrize("cpu", OTHERS)
@pytest.mark.long
def test_the_op_suite(tmp_path, host, cpu):
    other = capture(tmp_path, *SUITE, "--cpu", cpu)
    assert other.manifest["environment"]["cpu.emulated"] == "true" and len(other) > 700
    excused = [glob for note, globs in EMULATOR_DEFECTS.items() if note in other.notes for glob in globs]
    assert [name for name in moved(host, other) if not any(fnmatch.fnmatch(name, glob) for glob in excused)] == []


@pytest.mark.long
def test_the_core_count_does_not_matter(tmp_path, host):
    assert moved(host, capture(tmp_path, *SUITE, "--launcher", f"taskset -c {min(os.sched_getaffinity(0))}")) == []


@pytest.mark.long
def test_without_it_the_emulated_vendors_differ(tmp_path):
    a, b = (capture(tmp_path, "--ops", "torch.sqrt.*", "--cpu", cpu) for cpu in OTHERS)
    assert moved(a, b)


@pytest.mark.long
def test_fixed_blocking_hides_the_cache_size(tmp_path):
    """QEMU's EPYC-Rome has 32 KiB of L1 for data, or 64 KiB with its legacy caches."""
    cpus = "EPYC-Rome", "EPYC-Rome,legacy-cache=on"
    matmul = "--ops", "tensorflow.matmul_deep.float64", "threads=1"
    if not moved(*(capture(tmp_path, *matmul, "--cpu", cpu) for cpu in cpus)):
        pytest.skip("this QEMU gives both the same caches")
    assert not moved(*(capture(tmp_path, *matmul, "fixed_blocking=true", "--cpu", cpu) for cpu in cpus))


@pytest.mark.long
def test_an_op_that_cannot_be_made_portable_is_named(tmp_path):
    source = "import tensorflow as tf\ndef main(): return tf.nn.lrn(tf.ones((1, 2, 2, 8)))"
    assert (
        "LRN uses an estimate instruction"
        in capture(tmp_path, write(tmp_path, source) + ":main", "-p", "portable").notes
    )


@pytest.mark.long
def test_kernels_that_are_forced_for_the_host_are_not_forced_on_an_older_cpu(tmp_path):
    got = capture(tmp_path, "--ops", "numpy.dot.float32", "--cpu", "Nehalem", env={"OPENBLAS_CORETYPE": "Haswell"})
    assert got.manifest["environment"]["numpy.blas_kernels"] == "Nehalem"
