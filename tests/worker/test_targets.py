import json
import os
import py_compile
import sys

import numpy as np
import pytest

from tests.support import capture, plain_python, same, write


def test_a_functions_result_is_named_by_path(tmp_path):
    source = """
        import collections, dataclasses, numpy as np
        @dataclasses.dataclass
        class Out:
            logits: object
            hidden: list
        def main():
            return Out(np.ones((2, 3), "f2"), [1.5, {"n": 7, "label": "cat"}, collections.namedtuple("P", "x")(True)])
        def bare(): return np.arange(3)
    """
    got = capture(tmp_path, write(tmp_path, source) + ":main")
    assert list(got) == ["logits", "hidden.0", "hidden.1.n", "hidden.2.x"]
    assert same(got["logits"], np.ones((2, 3), "f2")) and got.manifest["others"] == {"hidden.1.label": "'cat'"}
    assert same(np.fromfile(got.folder / "tensors" / "logits.raw", "<f2"), np.ones(6, "f2"))
    assert list(capture(tmp_path, "work:bare")) == ["output"]


def test_a_file_in_a_package_can_import_its_neighbours(tmp_path):
    (package := tmp_path / "src" / "pkg").mkdir(parents=True)
    write(package, "VALUE = 3", "__init__.py")
    write(package, "from . import VALUE\ndef main(): return VALUE", "model.py")
    assert capture(tmp_path, "src/pkg/model.py:main")["output"] == 3


def test_the_users_files_do_not_shadow_the_workers_imports(tmp_path):
    (folder := tmp_path / "project").mkdir()
    write(folder, "raise SystemExit(9)", "xxhash.py")
    write(folder, "def main(): return 1", "json.py")
    assert capture(tmp_path, "project/json.py:main")["output"] == 1


@pytest.mark.medium
def test_inputs_are_arguments_and_are_stored(tmp_path, cli):
    target = write(tmp_path, "def main(x, y):\n    x += 1\n    return x * y") + ":main"
    np.save(tmp_path / "x.npy", np.arange(4.0))
    np.arange(4, dtype="f2").tofile(tmp_path / "y.raw")
    flags = "--input", "x=x.npy", "--input", "y=y.raw", "--dtype", "float16"
    first = capture(tmp_path, target, *flags)
    assert first["output"].tolist() == [0, 2, 6, 12]
    assert np.fromfile(first.folder / "inputs" / "x.raw").tolist() == [0, 1, 2, 3]
    np.save(tmp_path / "x.npy", np.arange(4.0) + 1)
    assert "inputs" in cli("diff", first.folder, capture(tmp_path, target, *flags).folder).out.splitlines()[1].lower()
    cli("run", target, "--input", "x=x.npy").refused("main(x, y)", "missing a required argument: 'y'")
    cli("run", target, "--input", "x=gone.npy").refused("gone.npy")


@pytest.mark.medium
def test_batch_split_and_layout(tmp_path, cli):
    source = """
        import numpy as np
        def main(x, scale):
            return {"y": x * scale, "rows": np.full(len(x), len(x)), "strides": np.tile(x.strides, (len(x), 1))}
        def mean(x, scale): return x.mean(axis=0)
    """
    x = np.random.default_rng(0).random((5000, 3, 2, 2), "f4")
    np.savez(tmp_path / "in.npz", x=x, scale=np.float32(2))
    flags = write(tmp_path, source) + ":main", "--input", "in.npz"
    got = capture(tmp_path, *flags, "batch_split=3000", "layout=channels_last")
    assert same(got["y"], x * 2) and got["rows"].tolist() == [3000] * 3000 + [2000] * 2000
    assert got["strides"][0].tolist() == [48, 4, 24, 12]
    means = [
        capture(tmp_path, "work.py:mean", *flags[1:], f"layout={name}")["output"] for name in ("contiguous", "fortran")
    ]
    assert same(means[0], x.mean(0)) and same(means[1], np.asfortranarray(x).mean(0)) and not same(*means)
    cli("run", "work.py:mean", *flags[1:], "--set", "batch_split=2").refused("batch_split", "cannot be joined")
    write(tmp_path, "def main(): return 1")
    cli("run", "work.py:main", "--set", "batch_split=2").refused("batch_split=2 is unsupported", "no --input")


def test_a_script_records_and_is_collected(tmp_path):
    source = """
        import atexit, os, sys, threading, time, numpy as np, repro_audit
        assert __name__ == "__main__" and sys.argv[1:] == ["--json", "3"]
        x = np.zeros(2)
        for step in range(2):
            x += 1
            repro_audit.record("x", x)
        threading.Thread(target=lambda: (time.sleep(0.1), repro_audit.record("late", 5))).start()
        atexit.register(np.save, os.path.abspath("out.npy"), x)
        unclosed = open("out.txt", "w")
        unclosed.write("1\\n2\\n")
        os.chdir("/")
        sys.exit(0)
    """
    got = capture(tmp_path, write(tmp_path, source), "--collect", "out.*", "--", "--json", "3")
    expected = {"x": [1, 1], "x#2": [2, 2], "late": 5, "out.npy": [2, 2], "out.txt": [1, 2]}
    assert {name: values.tolist() for name, values in got.items()} == expected


@pytest.mark.parametrize("flags", [(), ("--trace",)])
@pytest.mark.parametrize("order", ["{0}; {1}", "{1}; {0}"])
@pytest.mark.medium
def test_variables_reach_numpy_as_they_do_outside_an_audit(tmp_path, order, flags):
    source = order.format("import os; os.environ['OPENBLAS_NUM_THREADS'] = '1'", "import numpy")
    source += "\nimport threadpoolctl\ndef main(): return threadpoolctl.threadpool_info()[0]['num_threads']"
    env = {"OPENBLAS_NUM_THREADS": "2"}
    got = capture(tmp_path, write(tmp_path, source) + ":main", *flags, env=env)
    assert got["output"] == int(plain_python(source + "\nprint(main())", env))


def test_record_does_nothing_outside_an_audit():
    import repro_audit

    assert repro_audit.record("x", object()) is None


def test_record_in_a_child_process_is_an_error_not_a_loss(tmp_path, cli):
    source = """
        import multiprocessing, sys, repro_audit
        if __name__ == "__main__":
            repro_audit.record("a", 1)
            multiprocessing.get_context(sys.argv[1]).Process(target=repro_audit.record, args=("b", 2)).start()
    """
    for method in ("fork", "spawn"):
        cli("run", write(tmp_path, source), "--", method).refused("record('b', ...) was called in a child process")


def test_a_thread_that_dies_leaves_no_partial_capture(tmp_path, cli):
    source = """
        import threading, repro_audit
        repro_audit.record("a", 1)
        threading.Thread(target=lambda: repro_audit.record("b", 1 / 0)).start()
    """
    cli("run", write(tmp_path, source)).refused("ZeroDivisionError", "work.py")


@pytest.mark.medium
def test_spawned_processes_get_seeds_of_their_own(tmp_path, cli):
    source = """
        import multiprocessing, random, subprocess, sys, numpy as np, repro_audit
        def draw(): return [random.random(), np.random.rand(), np.random.default_rng().random()]
        if __name__ == "__main__":
            for method in ("spawn", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    repro_audit.record("drawn", np.array(pool.apply(draw)))
            subprocess.run([sys.executable, "-c", "pass"])
    """
    found = cli("run", write(tmp_path, source), "--set", "seed=1", "--json", "-").json
    assert found["verdict"] == "repeatable" and len({tensor["digest"] for tensor in found["tensors"]}) == 3
    assert "got only the settings that are variables" in found["notes"][0] and found["needs_seed"]


def test_the_suggested_command_runs_where_the_run_did(tmp_path, cli):
    target = write(tmp_path, "import os\ndef main(x): return x + os.getpid()") + ":main"
    np.arange(4, dtype="f8").tofile(tmp_path / "x.raw")
    flags = "--input", "x=x.raw", "--dtype=float64", "--device=cpu", "--launcher=nice"
    assert " ".join(("explain", target, *flags)) in cli("run", target, *flags).out


@pytest.mark.medium
def test_a_script_with_no_other_result_is_compared_by_its_trace(tmp_path, cli):
    script = write(tmp_path, "import time, numpy as np\nstart = time.time()\nx = np.random.rand(3)")
    assert cli("run", script, "--json", "-").json["verdict"] == "not-repeatable"
    assert cli("run", script, "--set", "seed=1", "--json", "-").json["verdict"] == "repeatable"
    cli("run", write(tmp_path, "print('nothing numeric')")).refused("nothing that could be a result")


def test_a_stale_file_is_never_collected(tmp_path, cli):
    np.save(tmp_path / "old.npy", [1.0])
    cli("run", "--exec", "--collect", "*.npy", "--", "true").refused("wrote no file", "were there before")


@pytest.mark.medium
def test_a_program_gets_environment_settings_only(tmp_path, cli):
    program = "--exec", "--collect", "n.txt", "--", "sh", "-c", "echo ${OMP_NUM_THREADS:-0} > n.txt"
    got = capture(tmp_path, "-p", "deterministic", "threads=3", *program)
    assert got["n.txt"].tolist() == [3] and got.status("threads", "process") == "applied"
    cli("run", "-p", "fp16", *program).refused("autocast=float16 is unsupported")
    cli("run", *program[:-1], "echo oh no >&2; exit 4").refused("sh exited with 4", "oh no")
    cli("run", *program[:4], "no-such-program").refused("no program")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["gone.py"], "there is no file gone.py"),
        (["gone.py:main"], "there is no file gone.py"),
        (["gone:main"], "there is no module 'gone'"),
        (["work.py:mian"], "Did you mean main?"),
        (["notes.txt"], "not something to run"),
        (["work.py:main", "--ops", "sqrt"], "--ops is for the op suite"),
        (["work.py", "--input", "x=y.npy"], "--input is for"),
        (["--framework", "torhc"], "Did you mean torch"),
        (["--framework", "numpy", "--ops", "sqr"], "sqrt"),
        (["--exec", "--", "true"], "nothing that could be a result"),
        (["work.py:main", "-p", "determinstic"], "Did you mean deterministic"),
        (["work.py:main", "--set", "thread=1"], "Did you mean threads"),
        (["work.py:main", "--device", "tpu"], "cpu, cuda"),
        (["work.py:main", "--device", "cuda"], "no GPU is visible to numpy"),
        (["work.py:main", "--repeat", "0"], "--repeat"),
    ],
)
@pytest.mark.medium
def test_a_bad_command_is_refused(tmp_path, cli, args, message):
    write(tmp_path, "def main(): return 1")
    (tmp_path / "notes.txt").touch()
    cli("run", *args).refused(message)
    assert not (tmp_path / "captures").exists()


@pytest.mark.slow
def test_two_ranks_are_captured_and_paired(tmp_path, cli):
    source = """
        import os, torch, torch.distributed as dist
        def main():
            dist.init_process_group("gloo")
            own = torch.full((3,), dist.get_rank() + 1.0)
            total = own.clone()
            dist.all_reduce(total)
            return {"own": own * (1 + dist.get_rank() * float(os.environ["BUMP"])), "total": total * 1}
    """
    launcher = f"{sys.executable} -m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d"
    launcher += " --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    flags = write(tmp_path, source) + ":main", "--launcher", launcher, "env.GLOO_SOCKET_IFNAME=lo"
    a, b = (capture(tmp_path, *flags, f"env.BUMP={bump}") for bump in (0, 1))
    assert {name: values[0] for name, values in a.items()} == {
        "rank0.own": 1,
        "rank0.total": 3,
        "rank1.own": 2,
        "rank1.total": 3,
    }
    tensors = json.loads(cli("diff", a.folder, b.folder, "--json", "-").out)["tensors"]
    assert [tensor["name"] for tensor in tensors if tensor["verdict"] == "different"] == ["rank1.own"]


def test_an_edit_that_keeps_a_modules_size_and_time_is_seen(tmp_path):
    helper = tmp_path / write(tmp_path, "K = 1.0", "helper.py")
    py_compile.compile(helper, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    written = helper.stat().st_mtime_ns
    helper.write_text("K = 2.0")
    os.utime(helper, ns=(written, written))
    assert plain_python("import helper; print(helper.K)", cwd=tmp_path) == "1.0"
    assert capture(tmp_path, write(tmp_path, "import helper\ndef main(): return helper.K") + ":main")["output"] == 2
