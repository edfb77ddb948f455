import numpy as np
import pytest

from tests.support import CPU, capture, function, plain_python, same


@pytest.mark.skipif("avx2" not in CPU, reason="needs AVX2")
@pytest.mark.parametrize("level", ["avx2", "baseline"])
def test_an_instruction_set_raises_no_warning_here_or_in_a_child(tmp_path, level):
    source = """
        import subprocess, sys
        def main(): return subprocess.run([sys.executable, "-c", "import numpy"]).returncode
    """
    got = capture(tmp_path, function(tmp_path, source), f"isa_numpy={level}", env={"PYTHONWARNINGS": "error"})
    assert got["output"] == 0 and got.status("isa_numpy", "numpy") == "applied"


@pytest.mark.parametrize(("limit", "status"), [(2, "overridden"), (1, "applied")])
def test_a_pool_that_is_resized_and_restored_is_overridden(tmp_path, limit, status):
    source = f"""
        import numpy as np, threadpoolctl
        def main():
            with threadpoolctl.threadpool_limits({limit}):
                return np.ones(9) @ np.ones(9)
    """
    got = capture(tmp_path, function(tmp_path, source), "threads=1")
    assert got.status("threads", "numpy") == status
    assert ("it was 2 for a time, at work.py:4" in got.notes) == (limit == 2)


@pytest.mark.slow
def test_the_blas_on_record_is_numpys_own(tmp_path):
    pytest.importorskip("scipy")
    own = plain_python("import numpy, threadpoolctl; print(threadpoolctl.threadpool_info()[0]['version'])")
    target = function(tmp_path, "import scipy.linalg\ndef main(): return 1.0")
    # The order in which the libraries are found follows the hash seed.
    for seed in range(3):
        assert own in capture(tmp_path, target, f"seed={seed}").manifest["environment"]["numpy.blas"]


def test_every_way_to_call_sqrt_is_emulated(tmp_path):
    source = """
        import numpy as np
        def main():
            x = np.linspace(1, 100, 1000, dtype="f4")
            inplace, masked = x.copy(), np.zeros_like(x)
            np.sqrt(inplace, inplace), np.sqrt(x, out=masked, where=x > 50)
            return {"plain": np.sqrt(x), "keyword": np.sqrt(x, dtype="f4"), "narrowed": np.sqrt(x.astype("f8"), dtype="f4"),
                    "list": np.sqrt(list(x)), "inplace": inplace, "masked": masked, "wide": np.sqrt(x, dtype="f8")}
    """
    got, x = capture(tmp_path, function(tmp_path, source), "approx_sqrt=true"), np.linspace(1, 100, 1000, dtype="f4")
    assert not same(got["plain"], np.sqrt(x)) and same(got["wide"], np.sqrt(x, dtype="f8"))
    assert all(same(got[name], got["plain"]) for name in ("keyword", "narrowed", "list", "inplace"))
    assert same(got["masked"], np.where(x > 50, got["plain"], np.float32(0))) and not got.notes


def test_roots_that_escape_the_emulation_are_named(tmp_path):
    source = """
        import numpy as np
        def main():
            x = np.linspace(1, 100, 1000, dtype="f4")
            return np.sqrt(x), np.sqrt(np.ma.array(x)), x.std(), np.linalg.norm(x), x**0.5
    """
    notes = capture(tmp_path, function(tmp_path, source), "approx_sqrt=true").notes
    assert all(
        part in notes for part in ("only in part", "MaskedArray", "np.std", "np.linalg.norm", "0.5 at work.py:5")
    )
