"""A result that looks like a time, an id or a detail of the machine is checked against the facts of the run."""

import datetime
import sys

import numpy as np
import pytest

from tests.support import capture, write

UUID = "0b0e4c1e-8a57-4c3f-9d2e-0123456789a{}"
ELSEWHEN = (datetime.datetime.now().hour + 3) % 24 or 1


@pytest.mark.parametrize(
    "line",
    [
        *(f"top customer {UUID}", f"best run: {UUID}", "busiest client 203.0.113.{}", "section 1.2.3.{}", "at 1.2.{}"),
        *("fault at 0xdeadbee{}", "checksum 0x7f3a2c1d9e5{}", f"peak at {ELSEWHEN}:30:1{{}}", "threads: 100{}"),
        *("highest risk: pid 10{}", "mean latency of the simulated queue: 3.{} s", "time constant 0.{} s"),
        *(
            "time constant 0.{}",
            "job length 352.{} s",
            "W2024 0.{} up",
            "I0102 solver.cpp:228] Iteration 1, loss = 2.{}",
        ),
        *("INFO step 43210 loss 0.{}", "\rstep 1 loss 0.9\rstep 2 loss 0.{}\rdone"),
    ],
)
def test_it_is_compared_though_no_source_says_what_it_is(observe, line):
    a, b, again = (observe(line.format(digit)) for digit in (1, 2, 1))
    assert a.bits == again.bits != b.bits and a.has_result


def test_one_value_that_cannot_be_a_timing_makes_its_whole_series_a_result(observe):
    text = "job {} s, fit 0.3 s\njob 50.0 s, fit 0.2 s\n"
    short, long = observe(text.format(0.5)), observe(text.format(0.5), seconds=60)
    assert short.values == {"stdout: job {}, fit #": [0.5, 50]} and list(short.left_out) == ["stdout: job #, fit {}"]
    assert not long.values and not long.has_result


@pytest.mark.parametrize("line", ["ETA 3h {}min", "{}0 s remaining", "CPU time: {}00.5 s", "eta: 1 day, 2:00:0{}"])
def test_an_estimate_may_be_longer_than_the_run(observe, line):
    assert observe(line.format(1)).bits == observe(line.format(2)).bits


def test_a_script_whose_timings_are_all_known_prints_no_other(observe):
    text = "Report(latency=0.5, size='3.5 MB')\n"
    assert observe(text, source="import numpy\nprint(report)").numbers == [0.5, 3.5]
    timed = "import time\nprint(report)\nprint('took %.1f s' % (time.time() - start))"
    assert observe(text + "took 0.1 s", source=timed).numbers == [0.5, 3.5]
    assert observe(text, source="import time\ntick = time.time\nreport = tick()\nprint(report)").numbers == []
    assert observe(text, source="import trainer\nprint(report)").numbers == []


def test_a_column_whose_title_came_with_the_data_is_no_timing(observe, project):
    source = "import time\nsave({'fit_seconds': time.time() - start}, patients)"
    action = lambda: (project / "o.csv").write_text("duration,fit_seconds\n3.5,0.1\n")  # noqa: E731
    assert observe(action=action, source=source).numbers == [3.5]


@pytest.mark.parametrize(
    "table",
    [
        "           Model  Test Acc  Train Time (s)\n0  Random Forest       0.5  {:14}\n",
        "   mean_fit_time            params  score\n0  {:13}  {{'C': 1, 'k': 2}}    0.5\n",
        "┌──┬──┐\n│ acc ┆ fit │\n│ --- ┆ --- │\n│ f64 ┆ f64 │\n╞══╪══╡\n│ 0.5 ┆ {} │\n└──┴──┘\n",
    ],
)
def test_timings_are_found_in_printed_tables(observe, table):
    source = "import time\nrows.append({'Test Acc': a, 'Train Time (s)': time.time() - t, 'fit': time.time() - t})"
    a, b = (observe(table.format(seconds), source=source) for seconds in (0.25, 0.125))
    assert a.bits == b.bits and 0.5 in a.numbers


def test_todays_date_in_the_data_is_a_result(observe):
    source = "print('peak at', peak)"
    today = datetime.date.today()
    a, b = (observe(f"peak at {today} {ELSEWHEN:02}:1{digit}:00", source=source) for digit in (1, 2))
    assert a.bits != b.bits


def test_only_the_ids_that_the_run_drew_are_left_out(observe):
    def seen(drawn, chosen):
        return observe(f"{UUID.format(drawn)} ({UUID[:8]}) chose f{UUID.format(chosen)[1:]}", ids=UUID.format(drawn))

    assert seen(1, 1).bits == seen(2, 1).bits != seen(1, 2).bits


def test_every_state_of_a_long_redrawn_line_is_read(observe):
    text = "".join(f"\rstep {step} loss {step / 8}" for step in range(30_000))
    seen = observe(text, source=r"print(f'\rstep {step} loss {loss}', end='')")
    assert seen.values["stdout: step # loss {}"] == [step / 8 for step in range(30_000)]
    assert observe(f"{text}\rdone").numbers == [29_999, 29_999 / 8]


def test_random_ids_in_output_and_in_paths_repeat(tmp_path):
    source = """
        import json, os, secrets, tempfile
        from uuid import uuid4
        run = uuid4()
        for folder in (f"runs/a-{run.hex[:8]}", f"runs/b_{secrets.token_hex(4)}", f"runs/c{os.getpid()}"):
            os.makedirs(folder)
            json.dump({"id": str(run), "loss": 0.5}, open(f"{folder}/m.json", "w"))
            print("saved", folder, run)
        open(tempfile.mkdtemp(prefix="exp_", dir="runs") + "/n.txt", "w").write("3")
    """
    got = capture(tmp_path, write(tmp_path, source), "--repeat", "2")
    assert len(got) >= 4 and got.manifest["repeats"] == 2 and not got.manifest.get("unstable")


def test_a_launchers_notice_is_no_result(tmp_path):
    launcher = write(tmp_path, 'echo "using 2 slots"; echo "job $$" >&2; exec "$@"', "launch.sh")
    got = capture(tmp_path, write(tmp_path, "print('loss', 0.5)"), "--launcher", f"sh {launcher}")
    assert got == {"stdout: loss {}": 0.5} and set(got.manifest["left_out"].values()) == {"launcher's notice"}


def test_a_command_that_runs_a_script_has_its_source_read(tmp_path):
    script = write(tmp_path, "import time\nprint('wait', 0.5, 's, fit', time.perf_counter())")
    assert list(capture(tmp_path, "--exec", "--", sys.executable, script).values()) == [0.5]


def test_collect_keeps_a_comment_with_a_value(tmp_path):
    script = write(tmp_path, "open('o.txt', 'w').write('# rmse=0.31\\n1.5\\n')")
    assert capture(tmp_path, script, "--collect", "o.txt").manifest["others"] == {"o.txt:(comments)": "['rmse=0.31']"}


@pytest.mark.parametrize("compress", [0, 3])
def test_a_joblib_file_is_read_by_value(observe, project, compress):
    joblib = pytest.importorskip("joblib")
    weights = np.asfortranarray(np.arange(6, dtype="f4").reshape(2, 3))

    def saved(label, seconds):
        nodes = np.array([(1, label)], "i4,U3")
        model = {"labels": np.array([label, None]), "nodes": nodes, "coef_": weights, "refit_time_": seconds}
        return observe(action=lambda: joblib.dump(model, project / "m.joblib", compress=compress))

    a, b, c = saved("cat", 0.1), saved("cat", 0.2), saved("dog", 0.1)
    assert a.bits == b.bits and a.values == {"m.joblib:coef_": weights.tolist()}
    assert {name for name in a.bits if a.bits[name] != c.bits[name]} == {"m.joblib:labels.(items).0", "m.joblib:nodes"}
