"""Values that were widened are reported in their real format's ULP, and are never gated in it."""

import ml_dtypes
import numpy as np
import pytest

from repro_audit import diff

X = np.random.default_rng(0).standard_normal(3000)


def stepped(values, steps=1):
    return (values.view(f"u{values.itemsize}") + np.array(steps, f"u{values.itemsize}")).view(values.dtype)


def only_tensor(a, b, **options):
    (tensor,) = diff(a, b, **options).to_dict()["tensors"]
    return tensor


@pytest.mark.parametrize("size", [1, 3000])
@pytest.mark.parametrize(
    ("narrow", "wide"),
    [(ml_dtypes.bfloat16, "f4"), (ml_dtypes.bfloat16, "f8"), ("f2", "f4"), ("f2", "f8"), ("f4", "f8")],
)
def test_steps_are_counted_in_the_real_format_and_gated_in_the_stored_one(narrow, wide, size):
    values = X[:size].astype(narrow)
    a, b = values.astype(wide), stepped(values, 3).astype(wide)
    tensor = only_tensor(a, b, max_ulp=3)
    stored = int(np.abs(a.view(f"i{a.itemsize}") - b.view(f"i{a.itemsize}")).max())
    assert (tensor["widened"]["dtype"], tensor["widened"]["max_ulp"]) == (values.dtype.name, 3)
    assert (tensor["verdict"], tensor["max_ulp"]) == ("different", stored)
    assert f"by up to 3 {values.dtype.name} ULP" in str(diff(a, b))
    assert diff(a, b, **diff(a, b).to_dict()["smallest_passing"][0]).passed


def test_one_step_of_a_python_float_does_not_rank_worst():
    loss, weights = np.float32([0.3]), X.astype("f4")
    a, b = {"loss": loss.item(), "w": weights}, {"loss": stepped(loss).item(), "w": stepped(weights, 50)}
    assert [tensor.name for tensor in diff(a, b).comparisons[0].moved] == ["w", "loss"]


WIDENED = X.astype(ml_dtypes.bfloat16).astype("f4")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (0.5, 0.75),
        (201.0, 202.0),
        (1234567.0, 1234568.0),
        (0.1, 0.2),
        (WIDENED, X.astype("f4")),
        (WIDENED, np.append(WIDENED[:-1], stepped(WIDENED[-1:]))),
    ],
    ids=["short", "counts", "large counts", "doubles", "one side", "all but the last element"],
)
def test_other_values_are_not_called_widened(a, b):
    assert only_tensor(a, b)["widened"] is None
