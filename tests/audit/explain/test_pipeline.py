import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro_audit.audit.explain.reduce import minimal
from tests.support import CASES, CPU, capture, write

KNOBS = """
    import os, numpy as np
    def knob(name): return float(os.environ.get(name, 0))
    def main():
        assert not (knob("CRASH") and not knob("SAFE"))
        x = np.arange(5.0)
        return x + knob("K7") + knob("P") * knob("Q") + 1e-3 * knob("R")
"""


def explain(cli, *args):
    return cli("explain", *args, "--json", "-").json


def side_b(*names):
    return [word for name in names for word in ("-b", f"env.{name}=1")]


@given(st.integers(1, 40), st.data())
def test_minimal_finds_exactly_what_is_needed(count, data):
    needed = data.draw(st.sets(st.integers(0, count - 1), min_size=1, max_size=4))
    tests = []
    assert minimal(range(count), lambda some: tests.append(some) or needed <= set(some)) == sorted(needed)
    assert len(tests) <= len(needed) * (2 * count.bit_length() + 1)


@given(st.sets(st.frozensets(st.integers(0, 5), min_size=1)))
def test_no_member_is_spare_even_where_more_can_hurt(enough):
    enough = enough | {frozenset(range(6))}
    found = frozenset(minimal(range(6), lambda some: frozenset(some) in enough))
    assert found in enough and not any(found - {member} in enough for member in found)


@pytest.mark.medium
def test_one_cause_among_twelve_takes_at_most_sixteen_runs(tmp_path, cli):
    found = explain(cli, write(tmp_path, KNOBS) + ":main", *side_b(*(f"K{n}" for n in range(12))))
    assert found["causes"] == ["env.K7"] and len(found["innocent"]) == 11 and found["runs"] <= 16


@pytest.mark.slow
def test_causes_that_act_together_and_a_variant_that_crashes(tmp_path, cli):
    found = explain(cli, write(tmp_path, KNOBS) + ":main", *side_b("CRASH", "P", "X", "R", "Q", "SAFE"))
    assert sorted(found["causes"]) == ["env.P", "env.Q", "env.R"]
    cli("explain", "work.py:main", *side_b("CRASH")).refused("side B (env.CRASH=1)", "AssertionError")


@pytest.mark.medium
def test_the_control_comes_before_any_blame(cli):
    found = explain(cli, f"{CASES}/numpy_unseeded_rng.py:main", "-a", "seed=1", "-b", "threads=1")
    assert found["not_repeatable"] == {"side": "b", "kinds": ["unseeded-generator"]} and found["causes"] == ["seed"]


@pytest.mark.slow
def test_what_no_setting_stops_is_unexplained(tmp_path, cli):
    source = "import ctypes, numpy as np\ndef main():\n    x = np.ones(2)\n    y = x * ctypes.CDLL(None).getpid()\n    return y + 1"
    found = explain(cli, write(tmp_path, source) + ":main")
    assert (found["verdict"], found["causes"], found["fix"]) == ("unexplained", [], None)
    assert [origin["source"] for origin in found["origins"]] == ["work.py:4"]


@pytest.mark.slow
def test_uninitialised_memory_in_numpy(tmp_path, cli):
    source = "import numpy as np\ndef main():\n    total = np.empty(5000)\n    total += 1\n    return total"
    found = explain(cli, write(tmp_path, source) + ":main")
    assert found["not_repeatable"]["kinds"] == ["uninitialised-memory"] and found["origins"][0]["source"] == "work.py:3"
    assert cli("run", "work.py:main", "--trace", "--json", "-").json["verdict"] == "not-repeatable"


@pytest.mark.medium
def test_every_origin_is_listed_and_judged_against_float64(tmp_path, cli):
    source = """
        import os, numpy as np
        def main():
            x = np.asarray(np.random.default_rng(0).random((50_000, 4), "f4"), order=os.environ["ORDER"])
            centred = x - x.mean(axis=0)
            doubled = centred * 2
            spread = np.square(doubled).sum(axis=0)
            return spread + 1
    """
    found = explain(cli, write(tmp_path, source) + ":main", "-a", "env.ORDER=C", "-b", "env.ORDER=F")
    # Summing along contiguous memory is pairwise, and so more accurate.
    assert [(origin["source"], origin["closer"]) for origin in found["origins"]] == [
        ("work.py:5", "b"),
        ("work.py:7", "b"),
    ]
    assert found["origins_complete"]


@pytest.mark.slow
def test_repeats_are_grouped_by_module(tmp_path, cli):
    source = """
        import collections, torch
        from torch import nn
        def block(): return nn.Sequential(collections.OrderedDict(proj=nn.Linear(64, 64), act=nn.ReLU()))
        def main():
            torch.manual_seed(0)
            return nn.Sequential(block(), block(), block())(torch.rand(8, 64))
    """
    report = cli("explain", write(tmp_path, source) + ":main", "-b", "tf32").out
    assert "1. aten.addmm, 3 times, all in proj at work.py:7" in report and "A closer to float64 in 3 of 3" in report
    assert "--set matmul_precision=ieee" in report and "2. " not in report and len(report.splitlines()) < 30


@pytest.mark.slow
def test_the_op_suite_and_a_program(tmp_path, cli):
    found = explain(cli, "--framework", "numpy", "--ops", "sqrt_table.float32", "-b", "fast-math")
    assert found["causes"] == ["approx_sqrt"] and found["origins"][0]["op"] == "numpy.sqrt_table.float32"
    program = "--exec", "--collect", "n.txt", "--", "sh", "-c", "echo $OMP_NUM_THREADS > n.txt"
    done = cli("explain", "-a", "threads=2", "-b", "threads=3", "-b", "seed=1", "--json", "-", *program)
    assert (done.json["causes"], done.json["fix"]) == (["threads"], {"threads": 2})


@pytest.mark.skipif("avx2" not in CPU, reason="needs AVX2")
@pytest.mark.medium
def test_a_capture_from_elsewhere_is_reproduced_from_its_manifest(tmp_path, cli):
    target = write(tmp_path, "import numpy as np\ndef main(): return np.exp(np.arange(999, dtype='f4') / 99)") + ":main"
    lesser = "X86_V3 X86_V4 AVX2 FMA3 AVX512F AVX512_SKX AVX512_ICL AVX512_SPR"
    capture(tmp_path, target, "-o", "theirs", env={"NPY_DISABLE_CPU_FEATURES": lesser})
    found = explain(cli, target, "-b", "theirs")
    assert (found["verdict"], found["causes"], found["origins"][0]["source"]) == (
        "explained",
        ["isa_numpy"],
        "work.py:2",
    )
    cli("explain", "-b", "theirs").refused("Give that as the TARGET")


@pytest.mark.medium
def test_a_capture_that_cannot_be_reproduced_gets_no_guessed_cause(tmp_path, cli):
    target = write(tmp_path, KNOBS) + ":main"
    capture(tmp_path, target, "threads=1", "--trace", "-o", "theirs", env={"K7": "1"})
    manifest = json.loads((tmp_path / "theirs/manifest.json").read_text())
    manifest["environment"]["cpu.model"] = "Another CPU"
    manifest["requested"]["env.PYTHONPATH"] = str(tmp_path / "theirs")
    (tmp_path / "theirs/manifest.json").write_text(json.dumps(manifest))
    write(tmp_path / "theirs", "open('ran', 'w')", "sitecustomize.py")
    found = explain(cli, target, "-b", "theirs")
    assert (found["verdict"], found["causes"], found["fix"]) == ("unexplained", [], None)
    assert found["origins"][0]["source"] == "work.py:3" and "cpu.model" in {
        each["key"] for each in found["environment"]
    }
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("case", "sides"),
    [
        ("numpy_fastmath_ftz", ["-b", "flush_denormals=true"]),
        ("ort_conv_bn_fusion", ["-a", "fusion=false"]),
        pytest.param("torch_fp16_overflow", ["-b", "fp16"], marks=pytest.mark.slow),
        pytest.param("torch_onednn_conv", ["-b", "onednn=false"], marks=pytest.mark.slow),
        pytest.param("tf_onednn", ["-a", "onednn=true", "-b", "onednn=false"], marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_the_emitted_script_stands_alone(tmp_path, cli, case, sides):
    found = explain(cli, f"{CASES / case}.py:main", *sides, "--emit", "bug")
    if found["verdict"] == "identical":
        pytest.skip("this case does not move on this CPU")
    moved = (tmp_path / "bug").rename(tmp_path / "attachment")
    assert found["script"] == "bug/repro.py" and "repro_audit" not in (moved / "repro.py").read_text()
    done = subprocess.run([sys.executable, moved / "repro.py"], cwd="/", capture_output=True, text=True)
    assert done.returncode == 1 and "The two results differ" in done.stdout


@pytest.mark.medium
def test_a_script_that_does_not_reproduce_is_not_kept(tmp_path, cli):
    source = "import numpy as np\ndef main(): return np.sqrt(np.arange(100, dtype='f4'))"
    done = cli("explain", write(tmp_path, source) + ":main", "-b", "approx_sqrt=true", "--emit", "bug")
    assert "None was written" in done.out and not (tmp_path / "bug").exists()
    cli("explain", "work.py:main", "--emit", ".").refused("not an empty folder")


SCALARS = """
    import os, types, numpy as np
    def total(x):
        return float(x.sum(axis=0)[1])
    def main():
        x = np.asarray(np.random.default_rng(0).random((5000, 4), "f4"), order=os.environ["ORDER"])
        box, held = types.SimpleNamespace(), {{}}
        {name} = {value}
        return (x / {name}).sum(axis=0)
"""


@pytest.mark.parametrize(
    ("name", "value", "lines", "complete"),
    [
        ("scale", "x.mean(axis=0).max()", [8, 9], True),
        ("box.scale", "x.mean(axis=0).max()", [8, 9], True),
        ("scale", "total(x)", [4, 9], True),
        ("held[0]", "x.mean(axis=0).max()", [8], False),
    ],
)
@pytest.mark.medium
def test_a_scalar_hides_no_origin_or_the_list_is_not_called_complete(tmp_path, cli, name, value, lines, complete):
    target = write(tmp_path, SCALARS.format(name=name, value=value)) + ":main"
    found = explain(cli, target, "-a", "env.ORDER=C", "-b", "env.ORDER=F")
    assert [origin["source"] for origin in found["origins"]] == [f"work.py:{line}" for line in lines]
    assert found["origins_complete"] == complete


@pytest.mark.parametrize(("odd", "kind"), [("runs == 0", "passing"), ("runs % 5 == 1", "unknown")])
@pytest.mark.slow
def test_a_setting_gets_no_credit_for_runs_that_would_have_agreed_anyway(tmp_path, cli, odd, kind):
    source = f"""
        import numpy as np
        def main():
            with open("runs", "a") as file:
                runs = file.tell()
                file.write(".")
            return np.ones(2) * ({odd})
    """
    found = explain(cli, write(tmp_path, source) + ":main")
    assert (found["verdict"], found["not_repeatable"]["kinds"], found["fix"]) == ("unexplained", [kind], None)


@pytest.mark.slow
def test_a_script_that_records_nothing_mixes_numpy_and_torch(tmp_path, cli):
    source = """
        import numpy as np, torch
        x = torch.arange(4096.0).reshape(64, 64) / 7
        y = x @ x
        z = np.sqrt(y.numpy())
        np.save("z.npy", z)
    """
    found = explain(cli, write(tmp_path, source), "-b", "matmul_precision=tf32", "-b", "approx_sqrt=true")
    assert [(origin["op"], origin["reason"]) for origin in found["origins"]] == [
        ("aten.mm", "same-inputs"),
        ("np.sqrt", "unseen"),
    ]
    assert found["origins_complete"]


@pytest.mark.slow
def test_a_difference_below_the_printed_digits_is_named(tmp_path, cli):
    source = """
        import torch
        x = torch.arange(4096.0).reshape(64, 64) / 7
        print(f"total {(x @ x).sum():.1e}")
    """
    done = cli("explain", write(tmp_path, source), "-b", "matmul_precision=tf32")
    assert done.code == 0 and "as far as they are printed" in done.out and "printed precision" in done.out
    assert "aten.mm at work.py:4 gives other bits" in done.out
    assert "other bits" not in cli("explain", "work.py", "-b", "env.IDLE=1").out


@pytest.mark.parametrize("split", ["-a", "-b"])
@pytest.mark.parametrize(
    ("rest", "nature", "count"), [("* 1e-6", "logic", 1), ("- y.sum(axis=0).max()", "rounding", 3)]
)
@pytest.mark.medium
def test_an_op_that_only_has_a_smaller_batch_is_no_origin(tmp_path, cli, split, rest, nature, count):
    source = f"""
        import numpy as np
        def main(x):
            y = x * 2 + 1
            z = y + y.sum(axis=0).max() {rest}
            return z * 3
    """
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((5, 7), "f4"))
    found = explain(cli, write(tmp_path, source) + ":main", "--input", "x=x.npy", split, "batch_split=2")
    assert [(origin["source"], origin["count"]) for origin in found["origins"]] == [("work.py:5", count)]
    assert found["origins_complete"] and found["nature"] == nature


def test_a_setting_that_was_idle_is_named(tmp_path, cli):
    found = explain(cli, write(tmp_path, KNOBS) + ":main", "-b", "onednn=false")
    assert (found["verdict"], found["notes"]) == ("identical", ["In this workload, onednn had nothing to act on."])


@pytest.mark.slow
@pytest.mark.long
def test_memory_that_is_only_tested_for_zero_is_no_race(tmp_path, cli):
    source = """
        import ctypes, numpy as np
        def main():
            malloc = ctypes.CDLL(None).malloc
            malloc.restype = ctypes.POINTER(ctypes.c_uint8)
            return np.array([malloc(1 << 26)[1 << 25] == 0])
    """
    found = explain(cli, write(tmp_path, source) + ":main")
    assert (found["not_repeatable"]["kinds"], found["fix"]) == (["uninitialised-memory"], None)


@pytest.mark.medium
def test_a_replay_through_a_generator_and_unusual_arrays(tmp_path, cli):
    source = """
        import os, numpy as np
        def batches(x):
            yield x.mean(axis=0).astype(">f4")
        def main():
            x = np.asarray(np.random.default_rng(0).random((5000, 4), "f4"), order=os.environ["ORDER"])
            masked = np.ma.masked_array(x.sum(axis=0), [0, 1, 0, 0])
            return sum(batches(x)) + masked.filled(0)
    """
    found = explain(cli, write(tmp_path, source) + ":main", "-a", "env.ORDER=C", "-b", "env.ORDER=F")
    assert [origin["source"] for origin in found["origins"]] == ["work.py:7", "work.py:4"]
    assert found["origins_complete"]
