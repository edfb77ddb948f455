"""`fleet` on real Dask clusters, on loopback."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pytest

from repro_audit.frameworks.numpy.spec import DISABLED_FEATURES
from repro_audit.worker.machine import cpu_features
from tests.support import Captured, write

psutil = pytest.importorskip("psutil")
pytest.importorskip("distributed")

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
DASK = "import os, sys; os.environ['DASK_PID'] = str(os.getpid()); {}; from dask.__main__ import main; main()"
PINNED = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONHASHSEED", "MALLOC_TRIM_THRESHOLD_")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextmanager
def dask(folder, *args, env=None, before="pass"):
    folder.mkdir()
    variables = {name: value for name, value in os.environ.items() if name not in PINNED} | (env or {})
    command = [sys.executable, "-c", DASK.format(before), *map(str, args), *LOOPBACK]
    with subprocess.Popen(command, cwd=folder, env=variables, stderr=subprocess.DEVNULL, start_new_session=True) as it:
        try:
            yield it
        finally:
            with suppress(ProcessLookupError):
                os.killpg(it.pid, signal.SIGKILL)


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self._stack, file = folder, stack, folder / "scheduler.json"
        stack.enter_context(dask(folder / "scheduler", "scheduler", "--port", 0, "--scheduler-file", file))
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def worker(self, name, *flags, env=None, before="pass"):
        place = self.folder / name
        args = ["worker", self.address, "--name", name, "--nthreads", 1, "--local-directory", place, *flags]
        return dask(place, *args, env={"NAME": name, **(env or {})}, before=before)

    def add(self, *args, **options):
        self._stack.enter_context(self.worker(*args, **options))

    @property
    def leftovers(self):
        return list(self.folder.rglob("repro-audit-*"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Three workers in folders of their own. `c` has older kernels, and `b` a harmless variable and a nanny."""
    with ExitStack() as stack:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), stack)
        cluster.add("a", "--no-nanny")
        cluster.add("b", env={"MKL_NUM_THREADS": "1"})
        cluster.add(
            "c", "--no-nanny", env={"NPY_DISABLE_CPU_FEATURES": DISABLED_FEATURES["baseline"], "MKL_NUM_THREADS": "1"}
        )
        yield cluster


@pytest.fixture
def fleet(cli, cluster):
    def run(*args, workers=3, env=None):
        flags = ["--scheduler", cluster.address, "--workers", workers]
        return cli("fleet", *flags, *args, env={"GITHUB_ACTIONS": "", "COLUMNS": "300", **(env or {})})

    return run


def statuses(report):
    return {row["name"]: (row["status"], row["group"]) for row in report["workers"]}


@pytest.mark.skipif("avx2" not in cpu_features(), reason="needs a CPU with AVX2")
@pytest.mark.slow
def test_three_workers_and_the_odd_one_is_found(fleet, cluster, tmp_path):
    write(tmp_path, "import numpy as np\nactivation = np.exp\n", "layers.py")
    write(tmp_path, "from layers import activation\ndef f(x):\n    return {'y': activation(x), 'half': x / 2}\n")
    # Larger than one chunk, in both directions.
    np.save(tmp_path / "x.npy", x := np.linspace(-4, 4, 1_200_001, dtype=np.float32))
    done = fleet("work.py:f", "--input", f"x={tmp_path / 'x.npy'}", "-o", "out", "--json", "report.json")
    assert done.code == 1 and done.out.startswith("DIFFERENT: 1 of 3 workers disagrees (c)"), done
    report = json.loads((tmp_path / "report.json").read_text())
    assert statuses(report) == {"a": ("answered", 1), "b": ("answered", 1), "c": ("answered", 2)}
    assert [row["runs"] for row in report["workers"]] == [2, 1, 2]
    odd = report["groups"][1]
    assert [each["key"] for each in odd["environment"]] == ["env.NPY_DISABLE_CPU_FEATURES", "numpy.kernels"]
    usual, other = Captured(tmp_path / "out" / "group-1"), Captured(tmp_path / "out" / "group-2")
    assert np.array_equal(usual["y"], np.exp(x))
    assert [t["mismatches"] for t in odd["tensors"]] == [np.count_nonzero(usual["y"] != other["y"]), 0]
    assert not cluster.leftovers
    fleet("work.py:f", "-o", "out").refused("never replaced")
    assert fleet("work.py:f", "--input", "x=x.npy", "--max-ulp", 8, "--json", "-").json["verdict"] == "within-tolerance"


@pytest.mark.medium
def test_the_nannys_variables_are_taken_out_and_the_users_are_not(fleet, tmp_path):
    write(tmp_path, f"import os\ndef f():\n    return [name in os.environ for name in {PINNED} if 'MKL' not in name]\n")
    report = fleet("work.py:f", "--json", "-").json
    assert report["verdict"] == "identical"
    assert [row["environment"].get("env.MKL_NUM_THREADS") for row in report["workers"]] == [None, "1", "1"]


@pytest.mark.medium
def test_a_misspelt_only_is_named_even_when_all_agree(fleet, tmp_path):
    write(tmp_path, "import os\ndef f():\n    return {'same': 1.0, 'pid': os.getpid()}\n")
    done = fleet("work.py:f", "--only", "same", "--only", "pdi")
    assert "pdi matches no name" in done.out + done.err, done
    fleet("work.py:f", "--only", "pdi").refused("no tensor to compare")


@pytest.mark.medium
def test_a_worker_that_disagrees_with_itself_is_its_own_finding(fleet, tmp_path):
    write(tmp_path, "import os, random\ndef f():\n    return random.random() if os.environ['NAME'] == 'b' else 1.0\n")
    done = fleet("work.py:f", "--json", "-")
    assert (done.code, done.json["verdict"]) == (1, "not-repeatable")
    assert statuses(done.json) == {"a": ("answered", 1), "b": ("not-repeatable", None), "c": ("answered", 1)}


@pytest.mark.medium
def test_a_secret_that_only_this_machine_knows_is_in_no_capture_or_report(fleet, tmp_path):
    source = """
    import os, sys

    def f():
        if os.environ["NAME"] == "b":
            raise ValueError(f"{sys.argv[1]} has expired")
        return {"y": float(open(sys.argv[2].partition("=")[2]).read()), "token": sys.argv[1]}
    """
    write(tmp_path, source)
    write(tmp_path, "3", "n.txt")
    secret = "hunter2hunter2"
    flags = ["-o", "out", "--json", "report.json", "--set", f"env.A={secret}", "--launcher", f"env B={secret}"]
    done = fleet("work.py:f", *flags, "--", secret, "--file=n.txt", env={"MY_TOKEN": secret})
    done.refused("the other 2 agree")
    assert re.search(r"failed +ValueError: <hidden> has expired", done.out)
    assert f'File "{tmp_path}/work.py"' in done.out
    files = [tmp_path / "report.json", tmp_path / "out" / "group-1" / "manifest.json"]
    assert secret not in "".join([done.out, *(file.read_text() for file in files)])


@pytest.mark.slow
def test_a_file_that_was_not_shipped_is_named(fleet, tmp_path):
    write(tmp_path, "def f():\n    return float(open('data/n.txt').read())\n")
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "n.txt").write_text("3")
    done = fleet("work:f")
    done.refused("0 of 3 workers answered", "nothing to compare")
    assert "data/n.txt" in done.out and "--ship PATH" in done.out
    assert fleet("work:f", "--ship", "data").code == 0


@pytest.mark.slow
def test_workers_that_die_hang_or_lack_the_package_never_agree(fleet, cluster, tmp_path):
    source = """
    import os, signal, time

    def f():
        name = os.environ["NAME"]
        if name in ("dies", "freezes"):
            os.kill(int(os.environ["DASK_PID"]), signal.SIGKILL if name == "dies" else signal.SIGSTOP)
        if name in ("dies", "slow"):
            time.sleep(600)
        return 1.0
    """
    write(tmp_path, source)
    with ExitStack() as stack:
        for name in ("dies", "freezes", "slow"):
            stack.enter_context(cluster.worker(name, "--no-nanny"))
        stack.enter_context(cluster.worker("bare", "--no-nanny", before="sys.modules['repro_audit'] = None"))
        done = fleet("work.py:f", "--timeout", 8, "--json", "-", "--junit", "junit.xml", workers=7)
    done.refused("4 of 7 workers did not answer; the other 3 agree")
    report = json.loads(done.out)
    errors = {row["name"]: row["error"] for row in report["workers"]}
    for name, phrase in (
        ("dies", "died"),
        ("freezes", "did not answer"),
        ("slow", "--timeout"),
        ("bare", "not installed"),
    ):
        assert phrase in errors[name]
    assert [group["workers"] for group in report["groups"]] == [["a", "b", "c"]]
    assert 'errors="4"' in (tmp_path / "junit.xml").read_text()
    wait_for(lambda: not cluster.leftovers)


@pytest.mark.medium
def test_a_client_that_is_killed_leaves_no_workload_or_file_on_the_workers(cluster, tmp_path):
    write(
        tmp_path, f"import os, time\ndef f():\n    open(f'{tmp_path}/{{os.getpid()}}.pid', 'w')\n    time.sleep(600)\n"
    )
    command = [sys.executable, "-m", "repro_audit", "fleet", "work.py:f", "--scheduler", cluster.address]
    with subprocess.Popen([*command, "--workers", "3"], cwd=tmp_path) as client:
        try:
            wait_for(lambda: len(list(tmp_path.glob("*.pid"))) == 3)
            workloads = [psutil.Process(int(file.stem)) for file in tmp_path.glob("*.pid")]
            # Longer than a worker takes to ask whether the client is still there.
            time.sleep(3)
            assert cluster.leftovers and all(map(is_alive, workloads))
        finally:
            client.kill()
    wait_for(lambda: not cluster.leftovers and not any(map(is_alive, workloads)))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.medium
def test_the_local_cluster_is_on_loopback_and_ctrl_c_ends_its_workloads(tmp_path):
    write(
        tmp_path, f"import os, time\ndef f():\n    open(f'{tmp_path}/{{os.getpid()}}.pid', 'w')\n    time.sleep(600)\n"
    )
    command = [sys.executable, "-m", "repro_audit", "fleet", "work.py:f"]
    restore = ["env", "--default-signal=INT"]
    with subprocess.Popen([*restore, *command], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
            sockets = psutil.Process(process.pid).net_connections()
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130 and "Traceback" not in process.stderr.read()
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    wait_for(lambda: not any(psutil.pid_exists(int(file.stem)) for file in tmp_path.glob("*.pid")))


@pytest.mark.slow
def test_a_program_runs_in_a_folder_of_its_own_on_each_local_worker(cli, tmp_path):
    write(tmp_path, "#!/bin/sh\necho 1.5 >> out.txt\n", "program")
    (tmp_path / "program").chmod(0o755)
    done = cli("fleet", "--workers", 3, "--exec", "--collect", "out.txt", "--", "./program", env={"GITHUB_ACTIONS": ""})
    assert done.code == 0 and done.out.startswith("IDENTICAL: all 3") and not done.err, done
    assert not (tmp_path / "out.txt").exists()


@pytest.mark.slow
def test_one_worker_is_a_comparison_of_nothing(cli, tmp_path):
    write(tmp_path, "def f():\n    return 1.0\n")
    with ExitStack() as stack:
        lonely = Cluster(tmp_path, stack)
        lonely.add("only", "--no-nanny")
        wait_for(lambda: list((tmp_path / "only").rglob("worker-*")))
        cli("fleet", "work.py:f", "--scheduler", lonely.address).refused("1 of 1 worker answered")
    cli("fleet", "work.py:f", "--scheduler", lonely.address).refused("cannot reach", lonely.address)
