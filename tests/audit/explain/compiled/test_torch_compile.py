import platform

import pytest

pytest.importorskip("torch")
pytestmark = pytest.mark.slow
PROGRAMS, EAGER = "torch_programs.py", {"compile": False}
FORMULAS = [
    [("aten.mul", "product"), ("aten.t", "residual"), ("aten.sub", "residual")],
    [("aten.mul", "scaled"), ("aten.add_", "in place")],
]


@pytest.mark.long
def test_skipped_roundings_a_compiled_update_a_control_and_dropout(locate):
    found = locate(PROGRAMS, "several", {}, EAGER)
    assert found.groups() == [*FORMULAS, [("aten.mul_", "momentum"), ("aten.add_", "momentum")]]
    *groups, dropout = (origin["compiled"] for origin in found.origins)
    assert {(each["skipped_rounding"], each["side"], each["search"]) for each in groups} == {("bfloat16", "a", "complete")}  # fmt: skip
    assert groups[-1]["calls"] == 2 and found.comments()[-1] == "dropout"
    assert [op["op"] for op in dropout["untested"]] == ["aten.bernoulli_"] and found.complete


@pytest.mark.long
def test_a_transformers_training_step_forward_and_backward(locate):
    found = locate(PROGRAMS, "training", {}, {"compile": True})
    places = {
        (origin["op"], origin["phase"], line) for origin, line in zip(found.origins, found.comments(), strict=True)
    }
    assert places >= {("aten.native_layer_norm", "forward", "norm"), ("aten.gelu_backward", "backward", "mlp")}
    assert all(origin["reason"] == "compiled" and "mm" not in origin["op"] for origin in found.origins)
    assert len(places) == len(found.origins) and found.complete


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Inductor's flags for contraction were checked on x86")
@pytest.mark.long
def test_an_fma_where_both_sides_are_compiled(locate):
    found = locate(PROGRAMS, "fma", {"fast_math": True}, {"fast_math": False})
    assert found.groups() == FORMULAS and found.complete
    assert all(origin["compiled"]["fma"] and origin["compiled"]["side"] == "a" for origin in found.origins)


@pytest.mark.gpu
@pytest.mark.long
def test_an_fma_and_a_backward_pass_on_a_gpu(locate):
    found = locate(PROGRAMS, "on_gpu", EAGER, {})
    assert found.groups()[:2] == FORMULAS and found.origins[0]["compiled"]["fma"]
    assert any(origin["reason"] == "compiled" and origin["phase"] == "backward" for origin in found.origins)
