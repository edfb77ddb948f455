"""Each script prints timings and a result that depends on K. It must repeat, and must differ when K does."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.support import capture, write

PRELUDE = """
import csv, datetime, json, logging, os, statistics, sys, time
K = int(os.environ["K"])
t0 = time.perf_counter()
print("rows", 3)
"""
SCRIPTS = {
    "dates in the data": """
        trips = [(datetime.datetime.strptime(f"10:0{K}", "%H:%M") - datetime.datetime(1900, 1, 1)).seconds / 60]
        print(f"MAE {trips[0]:.2f} minutes")
    """,
    "a result returned beside a timing": """
        def fit():
            begin = time.time()
            return 2.5 * K, time.time() - begin
        wait, spent = fit()
        print(f"mean wait {wait:.2f} s, fit {spent:.7f}")
    """,
    "a dictionary": 'print({"mean_wait_time": 1.5 * K, "fit": time.perf_counter() - t0})',
    "a dictionary, by line": """
        metrics = dict(latency=1.5 * K, fit=time.perf_counter() - t0)
        for key, value in metrics.items():
            print(f"{key}: {value:.8f}")
    """,
    "indented JSON": 'print(json.dumps({"duration": 1.5 * K, "fit": time.perf_counter() - t0}, indent=2))',
    "a formatted duration": """
        def pretty(minutes):
            return f"{minutes // 60}h {minutes % 60}min"
        print(f"Makespan: {pretty(70 * K)}")
    """,
    "a patient's id": 'print(f"highest risk: pid {K}")',
    "a comment in a table": r'open("o.csv", "w").write(f"# rmse {K / 7}, {time.ctime()}\nx,y\n1,2\n")',
    "a title over a table": r'open("o.csv", "w").write(f"Best is {"ab"[K - 1]}\nx,y\n1,2\n3,4\n")',
    "a line below a table of timings": r"""
        print(f"   mean_fit_time  score\n0  {time.perf_counter() - t0:.8f}  0.5")
        error = 1.5 * K
        print(f"MAE {error:.2f} minutes")
    """,
    "a library's line below a table of timings": r"""
        print(f"model  fit_time\nsvm  {time.perf_counter() - t0:.8f}", flush=True)
        os.system(f"echo R2: 0.{K}")
    """,
    "a key with a method's name": """
        laps = {"mean": time.perf_counter() - t0}
        wait = statistics.mean([1.5 * K])
        print(f"wait {wait:.2f} s")
    """,
    "a message in a variable": """
        message = f"mean wait {K * 1.5:.2f} s, fit {time.perf_counter() - t0:.7f}"
        print(message)
    """,
    "a helper that prints": """
        def say(message):
            print(message, flush=True)
        say("mean wait %.2f s" % (K * 1.5))
        say("{} fit {:.7f}".format("svm", time.perf_counter() - t0))
    """,
    "joined parts": 'print(" | ".join([f"latency {K * 1.5:.2f}", f"fit {time.perf_counter() - t0:.7f}"]))',
    "a tuple": "print((K, time.perf_counter() - t0))",
    "a bare duration from the data": "print(datetime.timedelta(minutes=K))",
    "a date with dots": 'print(f"peak on 0{K}.03.2021")',
    "a film's runtime": """
        films = json.loads('{"runtime": 9%d.5}' % K)
        print(f"mean {films['runtime']} minutes")
    """,
    "a timing as text in JSON": """
        with open("o.json", "w") as file:
            json.dump({"loss": K, "fit": f"{time.perf_counter() - t0:.7f} s"}, file)
    """,
    "a column of timings with any title": """
        with open("o.csv", "w") as file:
            writer = csv.writer(file)
            writer.writerow(["latency", "t"])
            writer.writerow([1.5 * K, time.perf_counter() - t0])
    """,
    "a marker file": 'open(f"best_{K}.done", "w").close()',
    "a column of simulated times": """
        with open("o.csv", "w") as file:
            csv.writer(file).writerows([("date", "time", "x"), (f"2020-01-0{K}", 1.5 * K, 1)])
        print(f"took {time.perf_counter() - t0:.6f} s")
    """,
    "a column of measured times": """
        with open("o.csv", "w") as file:
            csv.writer(file).writerows([("time", "x"), (time.perf_counter() - t0, K)])
    """,
    "a name with two uses": """
        for start in range(2):
            pass
        start = time.time()
        print("fit", time.time() - start, "score", K)
    """,
    "a timer object": """
        class Timer:
            def __enter__(self):
                self.begin = time.perf_counter()
            def __exit__(self, *_):
                self.spent = time.perf_counter() - self.begin
                print(f"[fit] {self.spent:.9f}")
        with Timer():
            print("score", K)
    """,
    "statistics of timings": """
        times = []
        for _ in range(3):
            times.append(time.perf_counter() - t0)
        print(f"last {times[-1]:.8f} sd {statistics.stdev(times):.9f} score {K}")
    """,
    "minutes and seconds": """
        minutes, rest = divmod(time.perf_counter() - t0, 60)
        print(f"[{datetime.datetime.now().strftime('%M:%S.%f')}] after {minutes:.0f}:{rest:.7f} score {K}")
    """,
    "a computed time of day": 'print(f"busiest at {datetime.time(0, 0, K)}")',
    "a count of threads in the data": 'print(f"threads: {K}, cpus: {os.cpu_count()}")',
    "a computed version": 'print(f"best version: 1.2.{K}, Python {sys.version.split()[0]}")',
    "a value that is overwritten": r"""
        print(f"step 1 loss {K / 7:.3f}", end="\r")
        print(f"step 2 loss {1 / 7:.3f}", end="\r")
        print("done")
    """,
    "a line that is redrawn by the clock": r"""
        for step in range(20_000):
            if time.perf_counter() - t0 > 0.0005:
                t0 = time.perf_counter()
                print(f"\rstep {step} loss {step / 7:.3f}", end="")
        print(f"\rscore {K}")
    """,
    "timings by name in JSON": """
        spent = {}
        for stage in "load", "fit":
            spent[stage] = time.perf_counter() - t0
        with open("o.json", "w") as file:
            json.dump({"loss": K, "stages": spent}, file)
        with open("spent.json", "w") as file:
            json.dump(spent, file)
    """,
    "JSON with only text": """
        spent = datetime.timedelta(seconds=time.perf_counter() - t0)
        with open("o.json", "w") as file:
            json.dump({"label": "abc"[K], "spent": str(spent)}, file)
    """,
    "a dataclass in a pickle": """
        import dataclasses, pickle
        @dataclasses.dataclass
        class Result:
            losses: list
            took: float
            at: object
        with open("o.pkl", "wb") as file:
            pickle.dump(Result([0.5, K / 7], time.perf_counter() - t0, datetime.datetime.now()), file)
    """,
    "a large pickle": """
        import pickle
        with open("o.pkl", "wb") as file:
            pickle.dump({"trees": [{"depth": K}] * 600, "fit": time.perf_counter() - t0}, file)
    """,
    "rows that a helper writes": r"""
        def log(file, score, cost):
            file.write(f"{score},{cost}\n")
        with open("o.csv", "w") as file:
            file.write("score,Fit [wall]\n")
            log(file, K, time.perf_counter() - t0)
    """,
    "rows that are gathered first": """
        titles, rows = ["model", "score", "train_s"], []
        rows.append(("svm", K, round(time.perf_counter() - t0, 9)))
        with open("o.csv", "w") as file:
            writer = csv.writer(file)
            writer.writerow(titles)
            writer.writerows(rows)
    """,
    "a folder that is named by the time": """
        out = os.path.join("runs", datetime.datetime.now().strftime("%d%m%y_%H%M%S_%f"))
        os.makedirs(out)
        open(out + "/score.txt", "w").write(str(K))
        print("saved to", out)
    """,
    "a folder that is named at random": """
        import random, string
        out = "runs/exp_" + "".join(random.choices(string.ascii_lowercase, k=8))
        os.makedirs(out)
        open(out + "/score.txt", "w").write(str(K))
    """,
    "a folder that is named by the result": """
        os.makedirs(f"runs/best_{K}00", exist_ok=True)
        open(f"runs/best_{K}00/score.txt", "w").write("1")
    """,
    "a logger's own fields": """
        logging.basicConfig(level="INFO", format="%(relativeCreated)f %(process)d %(thread)d %(lineno)d %(message)s")
        logging.info("score %d", K)
    """,
}


@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.medium
def test_it_repeats_and_a_changed_result_is_seen(observe, project, name):
    source = PRELUDE + textwrap.dedent(SCRIPTS[name])

    def bits(k):
        done = []
        options = {"cwd": project, "env": os.environ | {"K": str(k)}, "capture_output": True, "check": True}
        run = lambda: done.append(subprocess.run([sys.executable, "-S", "-c", source], **options))  # noqa: E731
        files = observe(action=run, source=source).bits
        return files | observe(done[0].stdout, stderr=done[0].stderr, source=source).bits

    assert bits(1) == bits(1) != bits(2)


def test_racing_threads_and_timings_with_no_label_repeat(tmp_path, cli):
    source = """
        import logging, random, time
        from concurrent.futures import ThreadPoolExecutor
        start = time.perf_counter()
        def work(fold):
            time.sleep(random.random() / 100)
            print("fold", fold, end=" ")
            time.sleep(random.random() / 100)
            print("score", fold / 4)
            logging.warning("done %d", fold)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(8)))
            pool.submit(print, "last 7", end="")
        for step in (1, 2):
            print(step / 8)
            print(time.perf_counter() - start)
            print(step / 16, time.perf_counter() - start)
            print(step, step / 32)
    """
    got = capture(tmp_path, write(tmp_path, source), "--repeat", "3")
    assert got["stdout: fold # score {}"].tolist() == [fold / 4 for fold in range(8)] and got["stdout: last {}"] == 7
    assert got["stdout: {}"].tolist() == [0.125, 0.0625, 1, 0.03125, 0.25, 0.125, 2, 0.0625]
    assert got.manifest["repeats"] == 3 and not got.manifest.get("unstable")
