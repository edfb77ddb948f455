import tomllib

import numpy as np
import pytest

from tests.support import CASES, capture, same, write


def rows_of(found):
    return {(row["key"], row["value"]): row for row in found["results"]}


@pytest.mark.slow
def test_one_table_and_a_profile_that_pins_what_matters(tmp_path, cli):
    source = """
        import os, numpy as np
        def main(x):
            assert os.environ.get("OPENBLAS_CORETYPE") != "Nehalem", "this variant crashes"
            return {"sums": x.sum(axis=1), "tiny": x * np.float32(1e-40)}
    """
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((3, 5000), "f4"))
    target = write(tmp_path, source) + ":main", "--input", "x=x.npy"
    done = cli("sweep", *target, "-o", "pins.toml", "--json", "-")
    rows = rows_of(done.json)
    assert done.code == 1
    assert {key for key, row in rows.items() if row["verdict"] == "different"} == {
        ("layout", "fortran"),
        ("flush_denormals", True),
    }
    assert rows["batch_split", 1]["verdict"] == "identical" and rows["batch_split", 1]["time_ratio"] > 0
    assert (
        rows["isa_openblas", "baseline"]["verdict"] == "failed"
        and "crashes" in rows["isa_openblas", "baseline"]["detail"]
    )
    assert (rows["isa_mkl", "avx2"]["verdict"], rows["isa_mkl", "avx2"]["time_ratio"]) == ("skipped", None)
    pins = tomllib.loads((tmp_path / "pins.toml").read_text())
    assert pins.keys() - {"description"} == {"layout", "flush_denormals"}
    assert same(capture(tmp_path, *target, "-p", "pins.toml")["tiny"], capture(tmp_path, *target)["tiny"])
    cli("sweep", *target, "-o", "pins.toml").refused("exists")


@pytest.mark.slow
def test_nothing_moves_the_control(cli):
    done = cli("sweep", f"{CASES}/control_numpy_exact.py:main", "--only", "threads", "--only", "isa")
    assert done.code == 0 and done.out.startswith("IDENTICAL") and "isa_aten" in done.out.partition("Skipped")[2]


@pytest.mark.slow
def test_an_unsteady_base_is_steadied_first(cli):
    done = cli("sweep", f"{CASES}/numpy_unseeded_rng.py:main", "--only", "threads", "--json", "-")
    assert (done.code, done.json["repeatable"], done.json["profile"]) == (1, False, {"seed": 0})
    assert {row["verdict"] for row in done.json["results"]} == {"identical"}


@pytest.mark.medium
def test_a_sweep_of_nothing_is_trouble(cli):
    target = f"{CASES}/control_numpy_exact.py:main"
    cli("sweep", target, "--only", "isa_mkl").refused("nothing was compared")
    cli("sweep", target, "--only", "thraeds").refused("Did you mean threads")
