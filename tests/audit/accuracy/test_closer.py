import numpy as np
import pytest

from repro_audit.audit.accuracy.closer import closer_sides
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.values import as_tensor
from tests.suite.test_ops import record

NAMES = ["numpy.sqrt_table.float32", "numpy.sum_rows.float32", "numpy.softmax.float32"]


@pytest.fixture
def sides():
    run = record(["numpy"], NAMES)
    return [Bundle(label, dict(run.outputs), inputs=dict(run.inputs)) for label in "ab"]


def test_the_side_with_the_smaller_error_is_closer(sides):
    a, b = sides
    for side, name in zip((a, b, b), NAMES, strict=True):
        side.tensors[name] = as_tensor(side.tensors[name].load() * np.float32(1.0001))
    root, total = closer_sides(a, b, [*NAMES, "logits"])
    assert (root.name, root.side, root.unit, root.b.misrounded, root.a.misrounded) == (NAMES[0], "b", "ULP", 0, 99)
    assert (total.name, total.side, total.unit) == (NAMES[1], "a", "scale ULP")


def test_a_nan_loses_to_any_finite_error(sides):
    a, b = sides
    roots = a.tensors[NAMES[0]].load()
    a.tensors[NAMES[0]] = as_tensor(np.where(roots == 3, np.float32("nan"), roots))
    b.tensors[NAMES[0]] = as_tensor(roots * 2)
    assert closer_sides(a, b, NAMES[:1])[0].side == "b"


def test_sides_with_other_inputs_or_shapes_are_not_judged(sides):
    a, b = sides
    b.inputs["table.float32"] = as_tensor(np.ones(100, np.float32))
    b.tensors[NAMES[1]] = as_tensor(np.ones(3, np.float32))
    assert closer_sides(a, b, NAMES) == []
