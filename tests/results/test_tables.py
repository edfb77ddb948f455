"""Timings in databases and pickled frames are left out, and everything else in them is compared."""

import datetime
import pickle
import sqlite3
import subprocess
import sys
from contextlib import closing

import duckdb
import numpy as np
import pytest

from repro_audit.results.written import pickled
from tests.conftest import run_cli
from tests.support import write

INSERTING = """
    import sqlite3, time
    db.execute("CREATE TABLE IF NOT EXISTS runs (id INTEGER PRIMARY KEY, loss REAL, spent REAL, at TEXT)")
    db.execute("INSERT INTO runs VALUES (NULL, ?, ?, CURRENT_TIMESTAMP)", (loss, time.time() - start))
"""
TIMED = "import time\nrows.append({'spent': time.time() - start})"


def test_the_rows_that_a_run_adds_to_a_database_are_its_result(observe, project):
    def seen(loss, spent):
        def insert():
            with closing(sqlite3.connect(project / "log.db")) as db, db:
                db.execute("CREATE TABLE IF NOT EXISTS runs (id INTEGER PRIMARY KEY, loss REAL, spent REAL, at TEXT)")
                db.execute("CREATE TABLE IF NOT EXISTS notes (run_id INTEGER, note)")
                row = db.execute("INSERT INTO runs VALUES (NULL, ?, ?, CURRENT_TIMESTAMP)", (loss, spent)).lastrowid
                db.executemany("INSERT INTO notes VALUES (?, ?)", [(row, "1"), (row, 1)])

        return observe(action=insert, source=INSERTING)

    a, b, c = seen(0.5, 0.1), seen(0.5, 0.2), seen(0.6, 0.1)
    assert a.bits == b.bits and a.left_out == {"log.db:runs.spent": "duration", "log.db:runs.at": "timestamp"}
    assert c.values == {"log.db:runs.id": [1], "log.db:runs.loss": [0.6], "log.db:notes.run_id": [1, 1]}

    def change_an_old_row():
        with closing(sqlite3.connect(project / "log.db")) as db, db:
            db.execute("UPDATE runs SET loss = 9 WHERE id = 1")
            db.execute("INSERT INTO runs (loss) VALUES (0.5)")

    assert observe(action=change_an_old_row).values["log.db:runs.loss"] == [9, 0.5, 0.6, 0.5]


@pytest.mark.parametrize(("engine", "setup"), [("sqlite3", "PRAGMA journal_mode=WAL"), ("duckdb", "SELECT 1")])
def test_a_database_that_was_left_open_is_read_with_its_log(observe, project, engine, setup):
    source = f"""if True:
        import os, {engine}
        db = {engine}.connect("a.db")
        for statement in ("{setup}", "CREATE TABLE t (x DOUBLE, fit_time DOUBLE)", "INSERT INTO t VALUES (1.5, 0.1)"):
            db.execute(statement)
        db.commit()
        os._exit(0)
    """
    seen = observe(action=lambda: subprocess.run([sys.executable, "-c", source], cwd=project, check=True))
    assert seen.values == {"a.db:t.x": [1.5]} and list(seen.bits) == ["a.db:t.x"]


@pytest.mark.parametrize(
    "source", ["db.execute('DROP TABLE IF EXISTS history')", "frame.to_sql('history', db, if_exists='replace')"]
)
def test_a_table_that_is_made_anew_counts_in_full(observe, project, source):
    def seen(epochs, drop=True):
        def insert():
            with closing(sqlite3.connect(project / "log.db")) as db, db:
                db.executescript("DROP TABLE IF EXISTS history; CREATE TABLE history (epoch)" * drop)
                db.executemany("INSERT INTO history VALUES (?)", zip(epochs))

        return observe(action=insert, source=source).values["log.db:history.epoch"]

    assert [seen([1]), seen([1, 2]), seen([3], drop=False)] == [[1], [1, 2], [3]]


def test_tables_of_one_name_in_two_schemas_are_both_read(observe, project):
    def create():
        with duckdb.connect(project / "a.duckdb") as db:
            db.execute("CREATE SCHEMA raw; CREATE TABLE t AS SELECT 1 AS x; CREATE TABLE raw.t AS SELECT 2 AS x")

    assert observe(action=create).values == {"a.duckdb:t.x": [1], "a.duckdb:raw.t.x": [2]}


@pytest.mark.parametrize("strings", ["str", object, "string[python]"])
def test_a_pickled_frame_is_read_by_its_columns(observe, project, strings):
    pandas = pytest.importorskip("pandas")

    def seen(spent=0.1, **changes):
        columns = {
            "model": pandas.array(["a", None], strings),
            "acc": [0.5, 0.25],
            "spent": [spent, spent],
            "kind": pandas.Categorical(["x", "y"]),
            "count": pandas.array([1, None], "Int64"),
            "extra": [{"k": 1}, None],
            "at": [datetime.datetime.now()] * 2,
            "born": pandas.to_datetime(["2001-01-01", "2002-01-01"]),
        }
        frame = pandas.DataFrame(columns | changes)
        scores = pandas.Series({"f1": 0.75, "fit_time": spent})
        action = lambda: pandas.to_pickle({"table": frame, "scores": scores}, project / "r.pkl")  # noqa: E731
        return observe(action=action, source=TIMED)

    first = seen()
    assert first.bits == seen(0.2).bits and len(first.left_out) == 3
    assert first.values["r.pkl:table.acc"] == [0.5, 0.25] and first.values["r.pkl:scores.f1"] == [0.75]
    for change in (
        {"model": pandas.array(["a", "b"], strings)},
        {"kind": pandas.Categorical(["x", "z"])},
        {"count": pandas.array([1, 1], "Int64")},
        {"extra": [{"k": 2}, None]},
        {"born": pandas.to_datetime(["2001-01-01", "2002-01-02"])},
    ):
        assert seen(**change).bits != first.bits


def test_a_large_pickle_with_a_timing_is_still_read(observe, project, monkeypatch):
    monkeypatch.setattr(pickled, "MAX_OPCODES", 100)

    def seen(spent, last):
        value = {"losses": [*map(float, range(500)), last], "fit_time": spent, "w": np.ones(3)}
        return observe(action=lambda: (project / "m.pkl").write_bytes(pickle.dumps(value))).bits

    assert seen(0.1, 1.0) == seen(0.2, 1.0) != seen(0.1, 2.0)


@pytest.mark.medium
def test_a_column_that_is_only_named_like_a_timing_is_a_result_if_it_repeats(tmp_path):
    source = """
        import importlib, json, time
        row = dict(zip(["duration", "loss"], [1 / 7, 0.5])) | dict(zip(["elapsed"], [time.perf_counter()]))
        json.dump(row, open("m.json", "w"))
    """
    done = run_cli("run", write(tmp_path, source), "--json", "-", cwd=tmp_path)
    assert done.code == 0 and done.json["left_out"] == {"m.json:elapsed": "duration"}
    assert "m.json:duration" in [each["name"] for each in done.json["tensors"]]
