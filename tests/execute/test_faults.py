"""Whatever goes wrong: one clear message, exit 2, no partial capture and no process left behind."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import Captured, capture, write

SPAWNS = """
    import os, subprocess, time
    def main():
        children = [subprocess.Popen(["sleep", "60"], start_new_session=own).pid for own in (False, True)]
        with open("pids.tmp", "w") as file:
            print(os.getpid(), *children, file=file)
        os.rename("pids.tmp", "pids")
        time.sleep(float(os.environ.get("NAP", 60)))
        return 1
"""


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def all_ended(folder):
    def alive(pid):
        try:
            return ") Z" not in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return False

    return not any(map(alive, (folder / "pids").read_text().split()))


def start(folder, *args):
    command = [sys.executable, "-m", "repro_audit", "run", *args]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_the_traceback_is_the_workloads(tmp_path, cli):
    done = cli("run", write(tmp_path, "def helper(): return 1 / 0\ndef main(): return helper()") + ":main")
    done.refused('work.py", line 2, in main', "in helper", "ZeroDivisionError")
    assert "repro_audit" not in done.err and not done.out and not (tmp_path / "captures").exists()


@pytest.mark.parametrize(
    ("body", "phrases"),
    [
        ("import ctypes; ctypes.string_at(0)", ["crashed with SIGSEGV", 'work.py", line 2 in main']),
        ("import os; os.kill(os.getpid(), 9)", ["SIGKILL"]),
        ("import os; print('bye'); os._exit(0)", ["stopped before it had finished", "bye"]),
        ("raise SystemExit(0)", ["exited with 0"]),
        ("raise KeyboardInterrupt", ["KeyboardInterrupt"]),
        ("return None", ["returned no tensor"]),
        ("return {'text': 'only'}", ["returned no tensor"]),
        ("import numpy; return numpy.zeros(0)", ["empty"]),
        ("return {'a.b': 1, 'a': {'b': 2}}", ["both named 'a.b'"]),
        ("import no_such_library", ["No module named 'no_such_library'"]),
        ("return (", ["SyntaxError"]),
    ],
)
@pytest.mark.medium
def test_a_failed_workload(tmp_path, cli, body, phrases):
    cli("run", write(tmp_path, f"def main():\n    {body}") + ":main", "-o", "out/here").refused(*phrases)
    assert [path.name for path in tmp_path.iterdir()] == ["work.py"]


def test_a_failure_in_a_later_repeat_leaves_no_capture(tmp_path, cli):
    cli("run", write(tmp_path, "def main():\n    open('once', 'x')\n    return 1") + ":main").refused("FileExistsError")
    assert not (tmp_path / "captures").exists()


@pytest.mark.medium
def test_a_hang_is_ended_and_located(tmp_path, cli):
    cli("run", write(tmp_path, SPAWNS) + ":main", "--timeout", "4").refused("--timeout 4", "line 8 in main")
    eventually(lambda: all_ended(tmp_path))
    assert not (tmp_path / "captures").exists()


def test_children_of_a_finished_workload_are_ended(tmp_path):
    capture(tmp_path, write(tmp_path, SPAWNS) + ":main", "env.NAP=0")
    eventually(lambda: all_ended(tmp_path))


@pytest.mark.parametrize(("sign", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
@pytest.mark.medium
def test_ending_the_parent_ends_everything_and_keeps_the_old_capture(tmp_path, sign, code):
    old = capture(tmp_path, write(tmp_path, "def main(): return 5", "old.py") + ":main", "-o", "keep/c")
    parent = start(tmp_path, write(tmp_path, SPAWNS) + ":main", "-o", "keep/c", "--force")
    eventually((tmp_path / "pids").exists)
    parent.send_signal(sign)
    parent.communicate()
    assert parent.returncode == code
    eventually(lambda: all_ended(tmp_path) and os.listdir(tmp_path / "keep") == ["c"])
    assert Captured(old.folder)["output"] == 5


@pytest.mark.medium
def test_a_kill_at_any_moment_leaves_a_whole_capture(tmp_path, cli):
    target = (
        write(tmp_path, "import os, numpy\ndef main(): return [numpy.full(9999, int(os.environ['N']))] * 200") + ":main"
    )
    began = time.monotonic()
    capture(tmp_path, target, "env.N=0", "-o", "c")
    whole = time.monotonic() - began
    for number in range(1, 9):
        parent = start(tmp_path, target, "--repeat", "1", "--set", f"env.N={number}", "-o", "c", "--force")
        time.sleep(whole * (0.4 + number / 12))
        parent.kill()
        parent.communicate()
        got = Captured(tmp_path / "c")
        assert {int(values[0]) for values in got.values()} == {int(got.manifest["requested"]["env.N"])}
    assert cli("diff", "c", "c").code == 0


def test_a_full_disk(tmp_path, cli):
    """A limit on file size makes writes fail as a full disk does."""
    target = write(tmp_path, "import numpy\ndef main(): return numpy.ones(1 << 20)") + ":main"
    old = capture(tmp_path, target, "-o", "c")
    cli("run", target, "-o", "c", "--force", "--launcher", "prlimit --fsize=100000").refused("File too large")
    assert Captured(old.folder)["output"].sum() == 1 << 20


@pytest.mark.medium
def test_nothing_is_replaced_without_force_and_then_only_a_capture(tmp_path, cli):
    target = write(tmp_path, "def main(): return 1") + ":main"
    capture(tmp_path, target, "-o", "c")
    cli("run", target, "-o", "c").refused("--force")
    write(tmp_path, "def main(): return 2")
    assert capture(tmp_path, target, "-o", "c", "--force")["output"] == 2
    (tmp_path / "c" / "notes.txt").write_text("mine")
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "manifest.json").write_text("{}")
    for place in ("c", "data", "work.py", "."):
        assert cli("run", target, "-o", place, "--force").code == 2
    assert (tmp_path / "c" / "notes.txt").exists() and (tmp_path / "data" / "manifest.json").read_text() == "{}"


def test_two_commands_into_one_folder_lose_nothing(tmp_path):
    source = """
        import glob, os, time
        def main():
            open(f"here-{os.getpid()}", "w").close()
            while len(glob.glob("here-*")) < 2:
                time.sleep(0.01)
            return os.getpid()
    """
    both = [start(tmp_path, write(tmp_path, source) + ":main", "--repeat", "1", "-o", "c") for _ in range(2)]
    errors = "".join(process.communicate()[1] for process in both)
    assert sorted(process.returncode for process in both) == [0, 2] and "c-2" in errors
    assert Captured(tmp_path / "c")["output"] != Captured(tmp_path / "c-2")["output"]


@pytest.mark.medium
def test_what_the_workload_prints_stays_out_of_the_report(tmp_path, cli):
    source = (
        "import os\ndef main():\n    print('{oops'); os.write(1, b'\\xff' * 300000); os.write(2, b'e')\n    return 1"
    )
    done = cli("run", write(tmp_path, source) + ":main", "--json", "-")
    assert json.loads(done.out)["verdict"] == "repeatable" and not done.err
    write(tmp_path, "def main():\n    print('hello')\n    return 1")
    done = cli("run", "work.py:main", "--json", "-", "-v")
    assert done.json["verdict"] == "repeatable" and done.err.count("hello") == 2


@pytest.mark.medium
def test_no_secret_reaches_a_capture_or_a_report(tmp_path, cli):
    secrets = {"HF_TOKEN": "hf_abcdefghijk", "TF_TOKEN_app": "terraform-1234", "INNOCENT": "never-recorded"}
    write(tmp_path, "import os, sys, repro_audit\nrepro_audit.record('x', [1, os.environ['HF_TOKEN']])")
    reports = [word for kind in ("json", "html", "junit", "markdown") for word in (f"--{kind}", f"report.{kind}")]
    flags = "--set", "env.MY_API_KEY=sk-0123456789", "--set", "env.DB=postgres://me:hunter22@db/x", "--all", "--trace"
    done = cli(
        "run", "work.py", *flags, *reports, "--", "--use", secrets["HF_TOKEN"], "--api-key", "only-a-flag", env=secrets
    )
    write(tmp_path, "import os\nraise ValueError(os.environ['HF_TOKEN'])")
    failed = cli("run", "work.py", env=secrets)
    assert (done.code, failed.code) == (0, 2)
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for secret in (*secrets.values(), "sk-0123456789", "hunter22", "only-a-flag"):
        assert secret.encode() not in written and secret not in done.out + failed.err


@pytest.mark.medium
def test_a_python_or_launcher_that_cannot_run_is_refused(tmp_path, cli):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "other"], cwd=tmp_path, check=True)
    target = write(tmp_path, "def main(): return 1") + ":main"
    cli("run", target, "--python", "other").refused("other/bin/python, needs NumPy")
    cli("run", target, "--python", "nowhere").refused("no Python at nowhere")
    cli("run", target, "--launcher", "no-such-launcher -x").refused("no launcher")
    cli("run", write(tmp_path, "print(1 / 3)", "script.py"), "--launcher", "taskset '-c").refused(
        "cannot read the launcher"
    )


def test_a_launcher_is_put_before_the_worker(tmp_path):
    target = write(tmp_path, "import os\ndef main(): return len(os.sched_getaffinity(0))") + ":main"
    got = capture(tmp_path, target, "--launcher", f"taskset -c {min(os.sched_getaffinity(0))}")
    assert got["output"] == 1 and got.manifest["environment"]["cpu.count"] == "1"
