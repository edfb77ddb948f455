"""A seed from the date changes more slowly than runs follow each other."""

import datetime
import select
import socket
import sqlite3
from contextlib import closing

import pytest

from repro_audit.execute.date_reads import date_reads
from repro_audit.protocol.manifest import Manifest, Target
from repro_audit.protocol.outside import FileRead
from tests.conftest import run_cli
from tests.support import write

DATED = """
    import datetime, sys
    import numpy as np
    today = datetime.date.today()
    seed = int(sys.argv[1]) if sys.argv[1:] else today.toordinal()
    print("report of", today)
    print("mean", np.random.default_rng(seed).normal(size=9).mean())
"""


@pytest.mark.parametrize(
    ("source", "seeding", "computing"),
    [
        ("random.seed(int(date.today().strftime('%Y%m%d')))", [1], []),
        ("day = time.time() // 86400\nstart = time.time()\nsplit(x, random_state=int(day))", [1], []),
        ("parser.add_argument('--seed', default=datetime.now().day)", [1], []),
        ("def daily():\n    return time.localtime().tm_yday\nkey = jax.random.key(daily())", [2], []),
        ("now = datetime.now()\nage = now.year - born", [], [1]),
        ("cfg = {'seed': 3, 'at': time.time()}\nrandom.seed(cfg['seed'])", [], []),
        ("random.seed(0)\nnow = datetime.now()\nprint(f'{now.year}-{now.month}', time.time() - start)", [], []),
        ("seed_start = time.time()\nseed_dir = out / str(date.today())\ntime_per_seed = time.time() - t", [], []),
        ("def run_seed(seed, start):\n    random.seed(seed)\nrun_seed(0, time.time())", [], []),
        ("def set_seed(n):\n    random.seed(n)\nset_seed(int(time.time()))", [3], []),
        ("rng = pd.date_range(end=date.today(), periods=9)", [], []),
        ("stats.bootstrap(x, rng=date.today().day)", [1], []),
    ],
)
def test_the_lines_where_the_date_may_matter(tmp_path, source, seeding, computing):
    manifest = Manifest(
        format=1, tool="", target=Target("script"), tensors=[], files=[FileRead(write(tmp_path, source))]
    )
    expected = tuple([f"work.py:{line}" for line in lines] for lines in (seeding, computing))
    assert date_reads(manifest, str(tmp_path)) == expected


def test_a_seed_from_the_date_is_not_repeatable(tmp_path):
    done = run_cli("run", write(tmp_path, DATED), "--json", "-", cwd=tmp_path)
    assert done.json["unstable"] == ["stdout: mean {}"] and any("work.py:4" in note for note in done.json["notes"])


@pytest.mark.medium
def test_a_date_that_is_not_used_as_the_seed_is_not_blamed(tmp_path):
    done = run_cli("run", write(tmp_path, DATED), "--json", "-", "--", "7", cwd=tmp_path)
    assert done.code == 0 and not any("work.py" in note for note in done.json["notes"])


@pytest.mark.medium
def test_arithmetic_on_the_date_gets_a_note_and_a_server_gets_no_other_date(tmp_path):
    source = """
        import datetime, socket, sys
        print("age", age := datetime.datetime.now().year - 1980)
        socket.socket(type=socket.SOCK_DGRAM).sendto(b"%d" % age, ("127.0.0.1", int(sys.argv[1])))
    """
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        done = run_cli("run", write(tmp_path, source), "--json", "-", "--", str(server.getsockname()[1]), cwd=tmp_path)
        assert [int(server.recv(9)) for _ in range(2)] == [datetime.date.today().year - 1980] * 2
        assert not select.select([server], [], [], 0)[0]
    assert done.code == 0 and any("work.py:3" in note for note in done.json["notes"])


@pytest.mark.medium
def test_the_run_with_another_date_leaves_nothing_in_the_project(tmp_path):
    source = """
        import datetime, os, pathlib, random, sqlite3
        today = datetime.date.today()
        for path in pathlib.Path("years").iterdir():
            if int(path.name) != today.year:
                path.unlink()
        draw = random.Random(today.toordinal()).random()
        pathlib.Path(f"report-{today}").mkdir(exist_ok=True)
        pathlib.Path(f"report-{today}/draw.txt").write_text(f"draw {draw}")
        pathlib.Path("latest.txt").write_text(f"of {today}")
        with open("history.log", "a") as log:
            print(today, draw, file=log)
        with sqlite3.connect("runs.db") as db:
            db.execute("CREATE TABLE IF NOT EXISTS runs (day TEXT)")
            db.execute("INSERT INTO runs VALUES (?)", (str(today),))
    """
    today = datetime.date.today()
    (tmp_path / "years").mkdir()
    (tmp_path / f"years/{today.year}").write_text("data")
    done = run_cli("run", write(tmp_path, source), "--json", "-", cwd=tmp_path)
    assert done.code == 1 and any("A seed comes from" in note for note in done.json["notes"])
    assert (tmp_path / f"years/{today.year}").read_text() == "data"
    assert [path.name for path in tmp_path.glob("report-*")] == [f"report-{today}"]
    assert (tmp_path / "latest.txt").read_text() == f"of {today}"
    assert [line.split()[0] for line in (tmp_path / "history.log").read_text().splitlines()] == [str(today)] * 2
    with closing(sqlite3.connect(tmp_path / "runs.db")) as db:
        assert db.execute("SELECT day FROM runs").fetchall() == [(str(today),)] * 2


@pytest.mark.slow
def test_explain_names_the_line_and_check_refuses_it(tmp_path):
    found = run_cli("explain", write(tmp_path, DATED), "--json", "-", cwd=tmp_path).json
    assert [(each["kind"], each["source"], each["verified"]) for each in found["sources"]] == [
        ("clock", "work.py:4", True)
    ]
    write(tmp_path, '[audits.a]\ntarget = "work.py"', "repro-audit.toml")
    assert run_cli("check", "--update", "--json", "-", cwd=tmp_path).json["audits"][0]["verdict"] == "not-repeatable"
