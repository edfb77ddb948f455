"""A large array takes over the shadow that its op gave, and has digests in place of a copy of its bits."""

import numpy as np
import pytest

from repro_audit.frameworks.numpy.shadow.seen_bits import LARGE_BYTES
from repro_audit.shadow.outputs import Run

SHAPE = 2100, 2048
PROGRAM = f"""
import ctypes
import numpy as np

def third(order):
    return np.asarray(np.arange(1, {SHAPE[1] + 1}, dtype="f4") * np.ones({SHAPE}, "f4"), order=order) / 3

def written_in_parts(order):
    x = third(order)
    alias = x.astype("f8", copy=False)
    x *= 2
    x[0, 1] = x[0, 0] / 7
    y = third(order)
    y[5:7] = 0.25
    return {{"x": x, "y": y[:8] + 0, "alias": alias[:2] + 0}}

def written_unseen(order):
    x, whole = third(order), third(order)
    for array in (x, whole):
        ctypes.memset(array.ctypes.data + array.nbytes - 4, 0, 4)
    return {{"start": x[:4, :4] + 0, "end": x[-1:, -4:] + 0, "whole": (whole + 0)[-1:, -4:] + 0}}
"""
ROW = np.arange(1, SHAPE[1] + 1, dtype="f4")


def shadows(runs, tmp_path, function, order):
    assert SHAPE[0] * SHAPE[1] * 4 >= LARGE_BYTES
    (tmp_path / "large.py").write_text(PROGRAM)
    capture = runs.shadowed(tmp_path / "large.py", function, {"order": order})
    outputs = {name: Run(capture).output(name) for name in capture.tensors}
    return {name: output.shadow.reshape(output.shape) for name, output in outputs.items()}


@pytest.mark.medium
@pytest.mark.parametrize("order", "CF")
def test_a_write_to_a_part_keeps_the_shadows_of_the_rest(runs, tmp_path, order):
    found = shadows(runs, tmp_path, "written_in_parts", order)
    third = np.tile(ROW.astype("f8") / 3, (SHAPE[0], 1))
    x, y = third * 2, third[:8].copy()
    x[0, 1], y[5:7] = x[0, 0] / 7, 0.25
    for name, expected in {"x": x, "y": y, "alias": third[:2]}.items():
        assert np.abs(found[name] / expected - 1).max() < 1e-13, name


@pytest.mark.medium
@pytest.mark.parametrize("order", "CF")
def test_a_write_that_no_hook_saw_is_noticed(runs, tmp_path, order):
    found = shadows(runs, tmp_path, "written_unseen", order)
    assert np.array_equal(found["start"][0], ROW[:4].astype("f8") / 3)
    assert found["end"].tolist() == found["whole"].tolist() == [[*(ROW[-4:-1] / np.float32(3)).tolist(), 0.0]]
