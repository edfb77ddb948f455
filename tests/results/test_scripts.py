"""Whole commands on scripts as people write them."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support import capture, write

TRAIN = """
    import logging, os, sys, time, numpy as np
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(process)d %(levelname)s %(message)s")
    start = time.time()
    x = np.random.default_rng(None if sys.argv[1:] else 0).random((300, 50), "f4")
    x = np.asarray(x, order=os.environ.get("ORDER", "C"))
    means = x.mean(axis=0)
    logging.info("first %.9f after %.6f s", means[0], time.time() - start)
    np.save("means.npy", means)
    os.system("echo shell 2.5 > /dev/stdout")
"""


@pytest.mark.medium
def test_a_seeded_script_passes_and_an_unseeded_one_fails(tmp_path, cli):
    script = write(tmp_path, TRAIN)
    found = cli("run", script, "--json", "-").json
    assert found["verdict"] == "repeatable" and "printed precision (the coarsest to 0.1)" in found["notes"][0]
    assert set(found["left_out"].values()) == {"timestamp", "duration", "process or run id"}
    found = cli("run", script, "--json", "-", "--", "unseeded").json
    assert found["unstable"] == ["means.npy", "stderr: # # INFO first {} after #"]
    assert "stdout: shell {}" in [tensor["name"] for tensor in found["tensors"]]


@pytest.mark.slow
def test_explain_works_on_the_same_results(tmp_path, cli):
    found = cli("explain", write(tmp_path, TRAIN), "-b", "env.ORDER=F", "--json", "-").json
    assert found["causes"] and "work.py:7" in [origin["source"] for origin in found["origins"]]


def test_a_program_and_a_function_that_returns_nothing_are_read_like_scripts(tmp_path):
    assert capture(tmp_path, "--exec", "--", "sh", "-c", "echo n 3; echo 4 > n.txt").keys() == {"stdout: n {}", "n.txt"}
    write(tmp_path, "def main(): print('loss', 0.5)")
    assert capture(tmp_path, "work.py:main") == {"stdout: loss {}": 0.5}


def test_a_recorded_value_hides_no_other_result_and_collect_does(tmp_path):
    script = write(
        tmp_path, "import repro_audit\nrepro_audit.record('a', 1)\nprint('b', 2)\nopen('c.txt', 'w').write('3')"
    )
    assert capture(tmp_path, script).keys() == {"a", "stdout: b {}", "c.txt"}
    got = capture(tmp_path, script, "--collect", "c.txt")
    assert got.keys() == {"a", "c.txt"}


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import random, numpy as np\nx = np.ones(3) + 1\ny = random.random()\nprint('done')", "what random computes"),
        ("import numpy as np\nfor i in range(10_002):\n    w = np.random.rand(1) if i > 10_000 else 1", "stops short"),
        ("import time\nt = time.time()\nprint(f'took {time.time() - t:.2f} s')", "took {} (duration)"),
    ],
)
@pytest.mark.medium
def test_a_run_with_no_result_is_never_a_pass(tmp_path, cli, source, reason):
    cli("run", write(tmp_path, source)).refused("nothing that could be a result", reason)


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver", "subprocess"])
@pytest.mark.medium
def test_a_child_that_raises_fails_the_run(tmp_path, cli, start):
    write(tmp_path, "1 / 0", "child.py")
    source = f"""
        import multiprocessing, subprocess, sys
        def child(): 1 / 0
        def main():
            if {start!r} == "subprocess":
                return subprocess.call([sys.executable, "child.py"])
            process = multiprocessing.get_context({start!r}).Process(target=child)
            process.start()
            process.join()
            return 1.0
    """
    cli("run", write(tmp_path, source) + ":main").refused("a child process", "ZeroDivisionError")


def test_handled_errors_and_racing_children_do_not(tmp_path, cli):
    source = """
        import multiprocessing, random, time, traceback
        def work(k):
            time.sleep(random.SystemRandom().random() / 50)
            print("fold", k, "score", 1 / k)
        if __name__ == "__main__":
            with multiprocessing.Pool(3) as pool:
                pool.map(work, range(1, 13), 1)
                try:
                    pool.apply(work, [0])
                except ZeroDivisionError:
                    traceback.print_exc()
    """
    assert cli("run", write(tmp_path, source), "--json", "-").json["verdict"] == "repeatable"


def test_a_stale_match_of_collect_is_named(tmp_path):
    np.save(tmp_path / "a.npy", [1.0])
    got = capture(tmp_path, write(tmp_path, "import numpy\nnumpy.save('b.npy', [2.0])"), "--collect", "?.npy")
    assert got.keys() == {"b.npy"} and "stale" in got.notes and "a.npy" in got.notes


def test_two_audits_of_one_script_keep_their_own_files(tmp_path):
    script = write(tmp_path, "import sys, time\nopen('n.txt', 'w').write(sys.argv[1])\ntime.sleep(0.4)")
    commands = [[sys.executable, "-m", "repro_audit", "run", script, "--repeat=1", "-o", n, "--", n] for n in "12"]
    processes = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) for command in commands]
    assert [process.wait() for process in processes] == [0, 0]
    assert [np.fromfile(tmp_path / n / "tensors" / "n.txt.raw", "i8").tolist() for n in "12"] == [[1], [2]]


@pytest.mark.parametrize(("seed", "needs_seed"), [("", True), ("0", False)])
@pytest.mark.medium
def test_it_is_said_when_only_the_profiles_seed_makes_it_repeat(tmp_path, cli, seed, needs_seed):
    write(tmp_path, f"import numpy as np\ndef f(): return np.random.default_rng({seed}).random(5)")
    done = cli("run", "work.py:f", "-p", "deterministic")
    assert done.code == 0 and ("unseeded" in done.out.splitlines()[0]) == needs_seed


def test_the_tracer_runs_none_of_the_workloads_methods(tmp_path):
    source = """
        import pathlib, numpy as np
        def refuse(self): raise SystemExit("called")
        kinds = [type("Own", (base,), {"__repr__": refuse, "__iter__": refuse}) for base in (int, str, tuple, object)]
        def main():
            n, text, pair, thing = kinds[0](3), kinds[1]("a"), kinds[2]((1, 2)), kinds[3]()
            things = {thing, n, (thing,)}, slice(n), pathlib.Path("a")
            return np.ones(3) * n * len(things) * len(text) * len(pair)
    """
    assert capture(tmp_path, write(tmp_path, source) + ":main", "--trace")["output"].tolist() == [18] * 3


@pytest.mark.medium
def test_every_file_is_seen_when_there_are_too_many_to_pause_for(tmp_path):
    source = """
        import os, pathlib, pickle
        os.mkdir("sub"), os.chdir("sub")
        for index in range(150):
            with open(f"{index}.txt", "w") as file:
                print(index, file=file)
        assert file.name == "149.txt" and pickle.loads(pickle.dumps(open)) is open
        pathlib.Path("../draft").write_text("1000")
        os.rename("../draft", "../final.txt"), os.remove("0.txt"), os.system("echo 2000 > child.txt")
        open(b"bytes.txt", mode="wb").write(b"3000")
    """
    got = capture(tmp_path, write(tmp_path, source))
    assert sorted(value.item() for value in got.values()) == [*range(1, 150), 1000, 2000, 3000]
    assert (tmp_path / "final.txt").stat().st_mode == (tmp_path / "sub/1.txt").stat().st_mode


def test_the_worker_starts_before_numpy_is_imported(tmp_path):
    source = f"""if True:
        import os, sys
        from repro_audit.cli.main import exit_code
        def started(event, args):
            if event == "subprocess.Popen" and args[1][-1].endswith("job"):
                os._exit(7 + ("numpy" in sys.modules))
        sys.addaudithook(started)
        exit_code(["run", {write(tmp_path, "print(0.5)")!r}])
    """
    assert subprocess.run([sys.executable, "-c", source], cwd=tmp_path).returncode == 7
