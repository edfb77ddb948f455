"""What the shadows cannot follow is undecided, and never another nature. Each case has a control that is decided."""

import functools
from pathlib import Path

import numpy as np
import pytest

from repro_audit.floats.formats import DTYPES
from repro_audit.report.views.rounding_or_bug import headline
from repro_audit.shadow.summary import judge_summaries, summarise
from repro_audit.shadow.verdict import judge
from repro_audit.worker.shadow.results import is_explained
from repro_audit.worker.shadow.values import Value
from tests.support import build_extension

FILE = Path(__file__).with_name("unseen.py")
MARKS = {number: line.partition("# line: ")[2] for number, line in enumerate(FILE.read_text().splitlines(), 1)}
# Like a C++ extension, it takes the tensor's address in a way that Python does not see.
EXTENSION = r"""
#include <Python.h>
static PyObject *scale_middle(PyObject *module, PyObject *args) {
    PyObject *x = PyTuple_GetItem(args, 0), *base = (PyObject *)Py_TYPE(x)->tp_base;
    float *values = PyLong_AsVoidPtr(PyObject_CallMethod(base, "data_ptr", "(O)", x));
    values[3000] *= PyFloat_AsDouble(PyTuple_GetItem(args, 1));
    Py_RETURN_NONE;
}
static PyMethodDef methods[] = {{"scale_middle", scale_middle, METH_VARARGS, "scale_middle(arg0: torch.Tensor, arg1: float) -> None\n"}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "scaling", NULL, -1, methods};
PyMODINIT_FUNC PyInit_scaling(void) { return PyModule_Create(&definition); }
"""


@pytest.fixture(scope="module")
def shadowed(runs):
    return functools.cache(lambda function, **options: runs.shadowed(FILE, function, options))


def answer(a, b):
    found = judge(a, b)
    assert headline(found)
    first = found.origins[0] if found.origins else None
    return found.nature, first and first.reason, first and MARKS[int(first.source.rpartition(":")[2])]


@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("plateau", {}),
        pytest.param("plateau", {"limit": 0.25, "threshold": 0.25, "read": True}, marks=pytest.mark.slow),
        pytest.param("own_plateau", {}, marks=pytest.mark.slow),
    ],
)
def test_a_near_tie_that_changes_the_learning_rate_epochs_later(shadowed, function, options):
    a, b = shadowed(function, **options), shadowed(function, **options, split=True)
    assert answer(a, b) == ("undecided", "tie", function)
    assert judge_summaries(summarise(a), summarise(b)).nature == "undecided"
    clear = options | {"limit": 0.5}
    a, b = shadowed(function, **clear), shadowed(function, **clear, split=True, patience=3)
    assert answer(a, b) == ("logic", "arguments", "step")
    assert judge_summaries(summarise(a), summarise(b)).nature == "logic"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["max", "key", "argmax", "heap"])
def test_a_near_tie_for_the_best_checkpoint(shadowed, how):
    run = functools.partial(shadowed, "best_checkpoint", how=how)
    assert answer(run(), run(split=True)) == ("undecided", "tie", how)
    assert answer(run(limit=0.5), run(limit=0.5, split=True, shift=1))[0] == "logic"


@pytest.mark.parametrize("how", ["address", *(pytest.param(x, marks=pytest.mark.slow) for x in ("fresh", "extension"))])
def test_what_a_native_kernel_writes_has_no_shadow(runs, tmp_path, how):
    file = tmp_path / "written.py"
    file.write_text(FILE.read_text())
    if how == "extension":
        build_extension(EXTENSION, tmp_path / "scaling.so")
    plain, changed, control = (
        runs.shadowed(file, "written_natively", {"how": how} | options)
        for options in ({}, {"factor": 1.001}, {"split": True})
    )
    for pair in ((plain, changed), (changed, plain)):
        assert answer(*pair)[:2] == ("undecided", "no-shadow")
        assert not judge_summaries(*map(summarise, pair)).allowed
    assert judge(plain, control).nature == ("undecided" if how == "fresh" else "rounding")


def test_the_checksum_of_a_storage_shows_a_write_in_its_middle():
    torch = pytest.importorskip("torch")
    from repro_audit.frameworks.torch.shadow.memory import checksum_of

    for values in (torch.zeros(1000), torch.zeros(1001, dtype=torch.bfloat16)):
        before = checksum_of(values.untyped_storage())
        values[500] = 1
        assert checksum_of(values.untyped_storage()) != before


@pytest.mark.slow
def test_what_a_loaders_worker_computes_is_not_called_data(shadowed):
    assert answer(shadowed("in_workers"), shadowed("in_workers", scale=0.6)) == ("undecided", "unfollowed", "workers")
    assert answer(shadowed("in_workers"), shadowed("in_workers", seed=1)) == ("data", "input", "workers")


@pytest.mark.long
def test_a_bug_of_inductors_is_not_rounding(shadowed):
    eager, right = shadowed("miscompiled"), shadowed("miscompiled", compiled=True)
    assert judge(eager, right).allowed
    wrong = shadowed("miscompiled", compiled=True, factor=0.5001)
    for pair in ((eager, wrong), (wrong, eager)):
        assert answer(*pair)[:2] == ("undecided", "compiled")
        assert not judge_summaries(*map(summarise, pair)).allowed


def test_one_wrong_element_of_compiled_code_is_not_explained_by_rounding():
    exact = np.random.default_rng(0).standard_normal(1 << 18)
    replayed = Value(exact.astype(np.float16), DTYPES["float16"], exact)
    compiled = (exact * (1 + 1e-4)).astype(np.float16)
    assert is_explained(replayed, compiled)
    for wrong in (compiled[7] + 1, np.nan):
        compiled[7] = wrong
        assert not is_explained(replayed, compiled)
    indices = np.arange(100)
    assert not is_explained(Value(indices, DTYPES["int64"], indices), np.maximum(indices, 1))
