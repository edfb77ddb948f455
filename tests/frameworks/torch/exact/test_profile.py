"""`-p exact` through the commands."""

import collections
import sys

import numpy as np
import pytest

from repro_audit.arithmetic.exact import VERSION
from tests.support import CPU, capture, same, write

EXACT = "-p", "exact"
# Only exact arithmetic gives 1 + 2^-23 for the sum of these, in any order.
TERMS = "TERMS = [2.0**60, 1.0, 2.0**-24, 2.0**-60, -(2.0**60)]"
SUM = np.float32(1 + 2.0**-23)


@pytest.mark.slow
def test_an_unmodified_program_with_its_threads_loaders_and_numpy_calls(tmp_path):
    source = f"""
        import concurrent.futures, numpy as np, torch
        from numpy import exp
        {TERMS}
        def total(_=None): return torch.tensor(TERMS).sum()
        def main():
            terms, ones = np.float32(TERMS), np.ones(5, "f4")
            updated = terms[None].copy()
            updated @= np.ones((5, 5), "f4")
            loader = torch.utils.data.DataLoader([0], collate_fn=total, num_workers=1)
            return {{"main": total(), "thread": concurrent.futures.ThreadPoolExecutor().submit(total).result(),
                    "loader": next(iter(loader)), "operator": terms @ ones, "method": terms.dot(ones), "in place": updated[0, 0],
                    "list": [1] * 5 @ terms.astype("f8"), "function": np.matmul(terms, ones), "integers": np.arange(3) ** 2,
                    "of a tensor": exp(torch.tensor([2.0**-24]))[0], "exp": exp(np.float32(2.0**-24)), "norm": np.linalg.norm([3, 4]), "power": 2 ** ones}}
    """
    got = capture(tmp_path, write(tmp_path, source) + ":main", *EXACT, "--trace")
    assert {name for name in got if same(got[name], SUM)} == set(got) - {"list", "integers", "norm", "power"}
    assert [got[name].tolist() for name in ("list", "integers", "norm", "power")] == [
        1 + 2.0**-24,
        [0, 1, 4],
        5,
        [2] * 5,
    ]
    assert got.status("arithmetic", "torch") == "emulated"
    assert got.manifest["environment"]["arithmetic.version"] == str(VERSION)


@pytest.mark.parametrize(
    "module, call, words",
    [
        ("torch", "torch.ones(4).i0()", "aten.i0 at work.py:3 has no exact form"),
        ("numpy", "numpy.linalg.inv(numpy.eye(2))", "numpy.linalg.inv at work.py:3 has no exact form"),
        ("numpy", "numpy.power.outer([2.5], [0.3])", "numpy.power.outer at work.py:3 has no exact form"),
        ("numpy", "numpy.ones(3).sum()", "arithmetic=exact is unsupported in numpy"),
        pytest.param("numpy, torch", "numpy.ones(3).sum()", "it computed nothing", marks=pytest.mark.slow),
        pytest.param(
            "torch, tensorflow",
            "torch.ones(3).sum(), tensorflow.exp(1.0)",
            "at work.py:3 has no exact form",
            marks=pytest.mark.slow,
        ),
        ("onnxruntime", "onnxruntime.InferenceSession(b'')", "InferenceSession at work.py:3 has no exact form"),
    ],
)
@pytest.mark.medium
def test_nothing_runs_natively_in_silence(cli, tmp_path, module, call, words):
    write(tmp_path, f"import {module}\ndef main():\n    return {call}")
    cli("run", "work.py:main", *EXACT).refused(words)


@pytest.mark.slow
def test_a_script_that_imports_a_library_with_its_own_arithmetic_gets_a_note(tmp_path):
    pytest.importorskip("PIL")
    got = capture(tmp_path, write(tmp_path, "import torch\nfrom PIL import Image\nprint(torch.ones(3).sum())"), *EXACT)
    assert any("does not reach into PIL" in note for note in got.manifest["notes"])


@pytest.mark.parametrize(
    "selection",
    [
        ("--framework", "numpy,torch", "--ops", "*.float16"),
        pytest.param(("--ops", "*.float32"), marks=pytest.mark.slow),
    ],
)
@pytest.mark.medium
def test_the_op_suite_is_the_same_in_every_framework(tmp_path, selection):
    got, digests = capture(tmp_path, *selection, *EXACT), collections.defaultdict(list)
    for entry in got.manifest["tensors"]:
        digests[entry["name"].partition(".")[2]].append((entry["digest"], entry["dtype"], *entry["shape"]))
    assert [name for name, found in digests.items() if len(set(found)) > 1] == []
    assert sum(len(found) > 1 for found in digests.values()) > 45
    assert all("no exact form" in reason for reason in got.manifest["skipped"].values())


def test_accuracy_finds_no_error_beyond_the_one_rounding(cli):
    done = cli("accuracy", "tanh", "--framework", "numpy", "--dtype", "float16", *EXACT)
    assert done.code == 0 and "0 of 63,490 finite results are not correctly rounded" in done.out, done


@pytest.mark.slow
def test_one_baseline_holds_on_other_kernels_and_threads(cli, tmp_path):
    source = "import torch\ndef main(): return (torch.randn(9, 9000) @ torch.randn(9000, 9)).softmax(1) * {}"
    write(tmp_path, source.format(1))
    write(tmp_path, '[audits.a]\ntarget = "work.py:main"\nprofile = "exact"', "repro-audit.toml")
    assert cli("check", "--update").code == 0
    assert [folder.name for folder in (tmp_path / "repro-baselines" / "a").iterdir()] == [f"exact-{VERSION:08x}"]
    elsewhere = {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE", "OMP_NUM_THREADS": "1"}
    assert cli("check", env=elsewhere).code == 0
    write(tmp_path, source.format(1 + 2.0**-23))
    assert cli("check", env=elsewhere).code == 1


@pytest.mark.slow
@pytest.mark.skipif("avx2" not in CPU, reason="needs AVX2")
def test_explain_offers_it_where_no_switch_helps(cli, tmp_path):
    source = """
        import torch
        def main(batch):
            x, w = torch.randn(32, 999), torch.randn(999, 64)
            return torch.cat([rows @ w for rows in x.split(batch)])
    """
    write(tmp_path, source)
    explain = "explain", "work.py:main", "-p", "deterministic", "--json", "-"
    found = cli(*explain, "-a", "arg.batch=1", "-b", "arg.batch=32").json
    assert (found["nature"], found["fix"]) == ("rounding", None) and found["exact_time_ratio"] > 0
    # No setting can reconcile two places that each force their own kernels.
    write(
        tmp_path,
        "import torch\ndef main(): return torch.arange(9000.0).reshape(9, -1).sqrt().softmax(1).cumsum(1).std(1)",
    )
    places = (f"launcher=env ATEN_CPU_CAPABILITY={level}" for level in ("default", "avx2"))
    found = cli(*explain, "-a", next(places), "-b", next(places)).json
    assert found["fix"] == {"arithmetic": "exact"} and found["fix_time_ratio"] > 0


@pytest.mark.slow
def test_sums_across_ranks(tmp_path):
    source = f"""
        import torch, torch.distributed as dist, repro_audit
        {TERMS}
        dist.init_process_group("gloo")
        rank = dist.get_rank()
        own = lambda count: torch.full([count], TERMS[1 + rank])
        dist.all_reduce(everywhere := own(1))
        dist.reduce(at_root := own(1), 0)
        dist.reduce_scatter_tensor(part := torch.empty(1), own(3))
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
        model(own(1) * 3).sum().backward()
        for name, value in ("everywhere", everywhere), ("part", part), ("gradient", model.module.weight.grad[0]):
            repro_audit.record(name, value[0])
        assert at_root == (everywhere if rank == 0 else own(1))
        dist.destroy_process_group()
    """
    launcher = (
        f"{sys.executable} -m torch.distributed.run --nproc-per-node 3 --master-addr 127.0.0.1 --master-port 29713"
    )
    flags = "--launcher", launcher
    got = capture(tmp_path, write(tmp_path, source), *EXACT, *flags, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert len(got) == 9 and all(same(value, SUM) for value in got.values()), got
