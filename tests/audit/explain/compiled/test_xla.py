import numpy as np
import pytest

pytest.importorskip("tensorflow")
HAS_FMA = any(np._core._multiarray_umath.__cpu_features__.get(name) for name in ("FMA3", "ASIMD"))
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not HAS_FMA, reason="this CPU has no FMA")]
PROGRAMS, EAGER = "tensorflow_programs.py", {"compile": False}


@pytest.mark.long
def test_an_fma_a_division_in_a_loop_and_a_variables_update(locate):
    found = locate(PROGRAMS, "formulas", EAGER, {})
    assert found.groups() == [
        [("Mul", "product"), ("Sub", "residual")],
        [("RealDiv", "division")],
        [("Mul", "update"), ("AddV2", "update")],
    ]
    assert [(each["compiled"]["fma"], each["count"]) for each in found.origins] == [(True, 1), (False, 2), (True, 1)]
    assert found.complete


@pytest.mark.long
def test_a_layer_in_the_step_of_keras_fit(locate):
    found = locate(PROGRAMS, "fit", EAGER, {})
    assert [("Mul", "gate"), ("AddV2", "gate")] in found.groups()
    assert all(origin["reason"] == "compiled" for origin in found.origins) and found.complete
