from pathlib import Path

import numpy as np
import pytest

from repro_audit.shadow.outputs import Run

PROGRAMS = Path(__file__).with_name("programs.py")
slow = pytest.mark.slow


def contents(capture):
    return {entry.name: entry.digest for entry in capture.manifest.tensors} | capture.others


@pytest.mark.parametrize(
    ("function", "library"),
    [
        ("arrays", "numpy"),
        ("scalars", "numpy"),
        ("draws", "numpy"),
        ("scientific", "scipy"),
        ("estimators", "sklearn"),
        ("pandas_tables", "pandas"),
        ("polars_tables", "polars"),
    ],
)
@pytest.mark.medium
def test_shadows_are_what_the_program_gives_in_float64(runs, function, library):
    pytest.importorskip(library)
    narrow = runs.shadowed(PROGRAMS, function, {"dtype": "float32"})
    assert contents(narrow) == contents(runs.capture(PROGRAMS, function, {"dtype": "float32"}))
    run, wide = Run(narrow), runs.capture(PROGRAMS, function, {"dtype": "float64"})
    wrong = {}
    for name, tensor in wide.tensors.items():
        if tensor.dtype.inexact:
            expected, shadow = tensor.load().ravel().view(np.float64), run.output(name).shadow
            if shadow is None or not np.allclose(shadow, expected, rtol=1e-11, atol=1e-13):
                wrong[name] = shadow is not None and np.abs(shadow - expected).max()
    assert not wrong


@pytest.mark.parametrize(
    ("function", "library"),
    [
        ("language", "numpy"),
        ("pickled_by_value", "cloudpickle"),
        pytest.param("compiled_by_numba", "numba", marks=slow),
        pytest.param("compiled_by_dynamo", "torch", marks=slow),
        pytest.param("compiled_by_jax", "jax", marks=slow),
        pytest.param("compiled_by_autograph", "tensorflow", marks=slow),
    ],
)
def test_rewritten_code_gives_the_same_results(runs, function, library):
    pytest.importorskip(library)
    plain = contents(runs.capture(PROGRAMS, function))
    assert plain == contents(runs.shadowed(PROGRAMS, function))
    assert all(plain.values())
