"""The code for GPUs, run on the CPU by Triton's interpreter. tests/test_gpu.py runs the same programs on a GPU."""

import shutil
from pathlib import Path

import pytest

from repro_audit.align.origins import origins_between
from repro_audit.execute.once import run_once
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.job import Tracing
from repro_audit.protocol.manifest import Target
from repro_audit.storage.trace import read_trace
from tests.support import build_extension, plain_python

pytest.importorskip("triton")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")]

PROGRAMS = Path(__file__).with_name("programs.py")
# It has the docstring that pybind11 would give it, and compiles a hundred times faster.
EXTENSION = r"""
#include <Python.h>
static PyObject *clear_first(PyObject *module, PyObject *x) {
    *(float *)PyLong_AsVoidPtr(PyObject_CallMethod(x, "data_ptr", NULL)) = 0;
    Py_RETURN_NONE;
}
static PyMethodDef methods[] = {{"clear_first", clear_first, METH_O, "clear_first(arg0: torch.Tensor) -> None\n"}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "clearing", NULL, -1, methods};
PyMODINIT_FUNC PyInit_clearing(void) { return PyModule_Create(&definition); }
"""


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("device")
    shutil.copy(PROGRAMS, folder)
    build_extension(EXTENSION, folder / "clearing.so")

    def run(function="everything", **variables):
        settings = {f"env.{name}": str(value) for name, value in ({"TRITON_INTERPRET": 1} | variables).items()}
        spec = RunSpec(
            target=Target("function", str(folder / PROGRAMS.name), function), settings=settings, tracing=Tracing()
        )
        return run_once(spec, tmp_path_factory.mktemp("run") / "capture")

    return run


@pytest.fixture(scope="module")
def on_host(traced):
    return traced()


def text_at(step):
    return PROGRAMS.read_text().splitlines()[int(step.source.rpartition(":")[2]) - 1].strip()


def test_a_device_gives_the_same_trace_as_the_host(traced, on_host):
    on_device = traced(STAND_IN=1)
    steps = read_trace(on_device)
    assert not on_device.manifest.notes and steps == read_trace(on_host)
    assert [text_at(step) for step in steps if step.first_inf] == ["overflow = x.half()", "late.mul_(2)"]
    assert [step.op for step in steps if step.first_nan] == ["aten.sub"]
    assert any(digest.startswith("TC") for step in steps for digest in step.inputs)


def test_kernels_are_steps_with_what_they_read_and_write(on_host):
    counts = [(step.op, len(step.inputs), len(step.outputs)) for step in read_trace(on_host)]
    # The Triton kernel reads `x` and `total`, and writes `scaled` and `total`.
    assert {("triton scale_and_add", 2, 2), ("clearing.clear_first", 1, 1), ("native code", 1, 1)} <= set(counts)
    # The graph's intermediate value has been freed, and the ops of its capture are no steps.
    assert counts.count(("CUDA graph", 1, 1)) == 2
    assert not any("captured.result = " in text_at(step) for step in read_trace(on_host))


def test_kernels_and_graphs_are_origins_at_their_lines(traced, on_host):
    found = origins_between(on_host, traced(STAND_IN=1, NUDGE=1))
    assert [(origin.op, origin.reason, text_at(origin)[:15]) for origin in found.origins] == [
        ("native code", "unseen", "ctypes.memset(x"),
        ("triton scale_and_add", "same-inputs", "scale_and_add[("),
        ("CUDA graph", "same-inputs", "captured.replay"),
    ]


def test_without_a_working_kernel_tensors_are_copied(traced, on_host):
    """Outside the interpreter, Triton has no way to run a kernel on the CPU."""
    copied = traced("exact_ops", STAND_IN=1, TRITON_INTERPRET=0, CUDA_VISIBLE_DEVICES="")
    assert "copied each tensor" in copied.manifest.notes[0]
    own, all_steps = ({step.content for step in read_trace(each) if step.inputs} for each in (copied, on_host))
    assert len(own) > 30 and own <= all_steps


def test_the_kernel_compiles_for_gpus(tmp_path):
    source = """
        from triton.backends.compiler import GPUTarget
        from repro_audit.frameworks.torch.trace.digest_kernel import compiled
        print(len(compiled(GPUTarget("cuda", 90, 32)).asm["cubin"]))
    """
    assert int(plain_python(source, {"TRITON_CACHE_DIR": str(tmp_path)})) > 1000
