"""`explain` names the reads that matter and no others, and its advice works in a plain Python."""

import os
import re
import shutil
import sys

import numpy as np
import pytest

from tests.support import CASES, plain_python, write

OUTSIDE = CASES / "outside"


def named(report):
    return {(source["kind"], source["source"]) for source in report["sources"]}


def line_of(path, text):
    (number,) = (n for n, line in enumerate(path.read_text().splitlines(), 1) if text in line and line[0] in " fp")
    return f"{path.name}:{number}"


def marked(path):
    lines = enumerate(path.read_text().splitlines(), 1)
    return {(found[1], f"{path.name}:{n}") for n, line in lines if (found := re.search(r"# ([a-z-]+)$", line))}


WORKLOADS = {
    "among harmless reads": """
        import os, random, time, uuid
        import numpy as np

        def main():
            started, nickname = time.time(), random.choice("abc")
            os.makedirs(f"runs/{uuid.uuid4()}")
            np.random.rand()
            first = np.random.rand(3)  # entropy
            second = np.random.default_rng(time.time_ns()).random(3)  # clock
            return {"sum": first + second}
        """,
    "sets": """
        import numpy as np

        def main():
            words = set("the quick brown fox jumps over a lazy dog again and again".split())
            total = sum(len(word) for word in words)
            vocabulary = {word: index for index, word in enumerate(words)}  # hash-order
            rng = np.random.default_rng(hash("experiment") % 2**32)  # hash-order
            return {"ids": np.array([vocabulary[word] for word in sorted(words)]), "x": rng.random(total)}
        """,
    "a set of objects, beside one whose order never changes": """
        import numpy as np

        class Node:
            def __init__(self, value):
                self.value = value

        def main():
            nodes, pairs = {Node(index) for index in range(40)}, {(index, index * 7) for index in range(20)}
            firsts = [pair[0] for pair in pairs]
            return np.array([node.value for node in nodes] + firsts)  # hash-order
        """,
    "a token, beside a time limit that is never reached": """
        import secrets, time
        import numpy as np

        def main():
            started, total = time.time(), 0
            for step in range(50):
                if time.time() - started > 1:
                    break
                total += step
            salt = secrets.randbits(40)  # entropy
            return np.array([total, salt])
        """,
    "a file that each run rewrites": """
        import os
        import numpy as np

        def main():
            state = np.zeros(3)
            if os.path.exists("state.npy"):
                state = np.load("state.npy")  # file
            np.save("state.npy", state + 1)
            return {"state": state}
        """,
    "results in order of completion, after random pauses": """
        import random, time
        from concurrent.futures import ThreadPoolExecutor, as_completed
        import numpy as np

        def task(index):
            time.sleep(random.random() / 10)
            return index

        def main():
            with ThreadPoolExecutor(8) as pool:
                futures = [pool.submit(task, index) for index in range(6)]
                return {"order": np.array([future.result() for future in as_completed(futures)])}  # workers
        """,
    "a file that each run appends to, beside a log": """
        import time
        import numpy as np

        def main():
            for name, text in (("log.txt", time.time()), ("history.csv", 1.5)):
                with open(name, "a") as file:
                    print(text, file=file)
            open("log.txt").read()
            return {"total": np.loadtxt("history.csv").sum()}  # file
        """,
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * bool(index)) for index, name in enumerate(WORKLOADS)]
)
@pytest.mark.medium
def test_exactly_the_marked_lines_are_named(cli, tmp_path, name):
    report = cli("explain", f"{write(tmp_path, WORKLOADS[name])}:main", "--json", "-").json
    assert named(report) == marked(tmp_path / "work.py")
    assert report["verdict"] == "explained"
    assert all(source["verified"] for source in report["sources"])


@pytest.mark.slow
def test_one_source_takes_few_runs_and_repeat_keeps_them_all_fresh(cli):
    target = f"{OUTSIDE / 'clock_seed.py'}:main"
    forking, fresh = (cli("explain", target, *more, "--json", "-").json for more in ((), ("--repeat", "2")))
    assert named(forking) == named(fresh) != set()
    assert forking["runs"] == fresh["runs"] == 12
    assert (forking["forked_runs"], fresh["forked_runs"]) == (5 * (sys.platform == "linux"), 0)


@pytest.mark.slow
def test_joblibs_threads_are_named_and_stopped_by_a_setting(cli, tmp_path):
    pytest.importorskip("joblib")
    source = """
        import os
        import joblib
        import numpy as np

        def main():
            done = []

            def task(index):
                os.system("true")
                done.append(index)

            joblib.Parallel(8, require="sharedmem")(joblib.delayed(task)(index) for index in range(24))  # workers
            return np.array(done)
        """
    report = cli("explain", f"{write(tmp_path, source)}:main", "--json", "-").json
    assert (named(report), report["fix"]) == (marked(tmp_path / "work.py"), {"threads": 1})


def test_run_lists_what_it_saw_and_points_to_explain(cli, tmp_path):
    done = cli("run", f"{write(tmp_path, WORKLOADS['among harmless reads'])}:main", "--json", "report.json")
    assert done.code == 1 and "repro-audit explain work.py:main" in done.out
    assert all(source in done.out for _, source in marked(tmp_path / "work.py"))


@pytest.mark.medium
def test_the_advice_for_a_set_holds_without_repro_audit(cli, tmp_path):
    shutil.copy(CASES / "numpy_hash_seed.py", path := tmp_path / "work.py")
    sides = ("-a", "env.PYTHONHASHSEED=1", "-b", "env.PYTHONHASHSEED=2")
    (source,) = cli("explain", "work.py:main", *sides, "--json", "-").json["sources"]
    assert (source["source"], source["advice"]) == (line_of(path, "total = sum"), "Write sorted(healthy).")
    path.write_text(path.read_text().replace("in healthy", "in sorted(healthy)"))
    show = "import work; print(work.main()['total'].tobytes().hex())"
    assert len({plain_python(show, {"PYTHONHASHSEED": seed}, tmp_path) for seed in "123"}) == 1


@pytest.fixture
def shards(tmp_path):
    shutil.copy(OUTSIDE / "listdir_order.py", tmp_path)
    (tmp_path / "shards").mkdir()
    for number in range(12):
        np.save(tmp_path / "shards" / f"{number}.npy", np.random.default_rng(number).random(4))
    return line_of(tmp_path / "listdir_order.py", "os.listdir(")


@pytest.mark.medium
def test_another_machines_directory_order_is_replayed(cli, tmp_path, shards):
    # Python imports this before the worker starts, so the listing is in another order with no setting to show for it.
    (tmp_path / "host").mkdir()
    other = """
        import os
        rotated = "lambda *args: (names := listdir(*args))[5:] + names[:5]"
        os.listdir = eval(rotated, {"listdir": os.listdir, "__name__": "os"})
        """
    write(tmp_path / "host", other, "sitecustomize.py")
    path = os.pathsep.join(filter(None, (str(tmp_path / "host"), os.environ.get("PYTHONPATH"))))
    assert cli("run", "listdir_order.py:main", "--repeat", "1", "-o", "there", env={"PYTHONPATH": path}).code == 0
    report = cli("explain", "listdir_order.py:main", "-b", "./there", "--json", "-").json
    assert (report["verdict"], named(report)) == ("explained", {("directory-order", shards)})
    assert report["sources"][0]["verified"] and "sorted(" in report["sources"][0]["advice"]


@pytest.mark.slow
def test_sweep_varies_the_order_of_listings_and_the_hash_seed(cli, tmp_path, shards):
    options = ("--only", "directory_order", "--only", "env.*", "--json", "-")

    def moving(*args):
        return {row["key"] for row in cli("sweep", *args, *options).json["results"] if row["verdict"] == "different"}

    assert moving("listdir_order.py:main") == {"directory_order"}
    shutil.copy(CASES / "numpy_hash_seed.py", tmp_path)
    assert moving("numpy_hash_seed.py:main", "--set", "seed=0") == {"env.PYTHONHASHSEED"}


@pytest.mark.slow
def test_a_file_that_differs_is_named_and_no_secret_is_kept(cli, tmp_path):
    source = """
        import numpy as np

        def main():
            for name in (".env", "config.yaml", "notes.txt"):
                open(name).read()
            return {"mean": np.loadtxt("train.csv").mean()}
        """
    write(tmp_path, source)
    write(tmp_path, '[audits.mean]\ntarget = "work.py:main"\n', "repro-audit.toml")
    write(tmp_path, "the same on both machines", "notes.txt")

    def machine(password, last):
        write(tmp_path, f"TOKEN={password}", ".env")
        write(tmp_path, f"# {'settings ' * 20}\npassword: {password}\n", "config.yaml")
        np.savetxt(tmp_path / "train.csv", [*range(50), last])

    machine("hunter2hunter2", 1)
    assert cli("run", "work.py:main", "--repeat", "1", "-o", "there").code == 0
    assert cli("check", "--update").code == 0
    machine("swordfish12345", 2)
    assert cli("run", "work.py:main", "--repeat", "1", "-o", "here").code == 0
    assert ".env" not in (tmp_path / "here" / "manifest.json").read_text()
    for command in (("diff", "there", "here"), ("check",)):
        assert "read, train.csv differs." in cli(*command).out
    report = cli("explain", "work.py:main", "-b", "./there", "--json", "-").json
    assert [(each["kind"], each["source"], each["detail"]) for each in report["sources"]] == [
        ("file", "work.py:7", "train.csv differs")
    ]


@pytest.mark.slow
def test_the_rows_of_a_data_frame_are_named_where_their_order_reaches_a_result(cli, tmp_path):
    pytest.importorskip("polars")
    source = """
        import numpy as np
        import polars as pl

        def main():
            rng = np.random.default_rng(0)
            sales = pl.DataFrame({"shop": rng.integers(500, size=2000), "amount": rng.lognormal(size=2000)})
            shops = sales.group_by("shop").len().height
            totals = (
                sales.lazy()
                .group_by("shop")  # hash-order
                .agg(pl.col("amount").max())
                .collect()
            )
            return {"running": totals["amount"].cum_sum().to_numpy(), "shops": shops}
        """
    report = cli("explain", f"{write(tmp_path, source)}:main", "--json", "-").json
    assert named(report) == marked(tmp_path / "work.py")
    assert report["origins"][0]["source"] == report["sources"][0]["source"] and report["sources"][0]["verified"]


@pytest.mark.slow
def test_a_pipeline_gets_both_unseeded_lines(cli):
    pytest.importorskip("sklearn"), pytest.importorskip("pandas")
    report = cli("explain", "pipeline.py", "--json", "-", cwd=OUTSIDE).json
    lines = [line_of(OUTSIDE / "pipeline.py", text) for text in ("sample(frac", "forest.fit")]
    assert named(report) == {("entropy", line) for line in lines}
    assert "random_state=0 to RandomForestRegressor" in report["sources"][1]["advice"]
