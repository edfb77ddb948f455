"""Forked runs, on a small library that stands in for a framework."""

import os
import subprocess
import sys
import time
from copy import replace
from pathlib import Path

import numpy as np
import pytest

from repro_audit.audit.explain.pipeline import explain
from repro_audit.audit.explain.side import Side
from repro_audit.execute.runs import POISONS, Forking, bits_of, runs_in
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.manifest import Target

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")

LIBRARY = """
import os, random, time
import numpy as np
time.sleep(0.05)
with open(os.environ["IMPORTS"], "a") as log:
    log.write("x")
MODE = os.environ.get("MODE", "")
python_generator, numpy_generator = random.Random(), np.random.default_rng()
def salted(): return hash("text")
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes a workload and the library `heavy`, and gives the workload's spec."""
    (tmp_path / "site-packages").mkdir()
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path / "site-packages"), os.getenv("PYTHONPATH", "")]))
    monkeypatch.setenv("IMPORTS", os.devnull)
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    monkeypatch.setattr("repro_audit.execute.forks.FEWEST_MODULES", 0)
    monkeypatch.setattr("repro_audit.execute.forks.SMALLEST_SHARE", 0)
    monkeypatch.chdir(tmp_path)

    def write(source, library="", function="main"):
        (tmp_path / "site-packages" / "heavy.py").write_text(LIBRARY + library)
        (tmp_path / "work.py").write_text(source)
        return RunSpec(target=Target("function", "work.py", function) if function else Target("script", "work.py"))

    return write


@pytest.fixture
def runs():
    with runs_in(None, lambda message: None) as made:
        yield made


def fresh_and_forked(runs, spec, count=1):
    return runs.run_logging_imports(spec, ""), [runs.try_forks([(spec, "")])[0] for _ in range(count)]


def values(capture, name):
    return capture.tensors[name].load().tolist()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return ") Z" in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


def test_forks_vary_where_fresh_processes_do(project, runs, monkeypatch):
    monkeypatch.setenv("IMPORTS", "imports")
    spec = project("""
import heavy, os, random, numpy as np
class Item: pass
def main():
    items = [Item() for _ in range(12)]
    return {
        "python": heavy.python_generator.random(), "numpy": heavy.numpy_generator.random(),
        "global python": random.random(), "global numpy": np.random.random(),
        "order": np.array([items.index(item) for item in set(items)]),
        "unwritten": np.empty(5000, np.uint8)[2000:2002].copy(), "hash seed": int("PYTHONHASHSEED" in os.environ),
    }
""")
    runs.run_logging_imports(spec, "")
    forks = runs.try_forks([(replace(spec, poison=POISONS[number % 2]), "") for number in range(5)])
    assert Path("imports").read_text() == "xx"
    for name in ("python", "numpy", "global python", "global numpy"):
        assert len({fork.tensors[name].digest() for fork in forks}) == 5, name
    assert len({fork.tensors["order"].digest() for fork in forks}) > 1
    assert [values(fork, "unwritten") for fork in forks[:2]] == [[poison] * 2 for poison in POISONS]
    assert not forks[0].tensors["hash seed"].load().any()


def test_a_forked_script_has_its_variables_its_output_and_its_files(project, runs):
    source = """
import os
before = len(os.environ.get("MODE", ""))
os.environ["MODE"] = "abc"
import heavy, numpy as np
print("lengths", before, len(heavy.MODE))
np.save("../" + os.path.basename(os.getcwd()) + "-out.npy", np.arange(3.0))
"""
    fresh, forks = fresh_and_forked(runs, project(source, function=""), 2)
    assert len(fresh.tensors) >= 2 and any("out.npy" in name for name in fresh.tensors)
    assert [bits_of(fork) for fork in forks] == [bits_of(fresh)] * 2


@pytest.mark.parametrize(
    "library",
    [
        "import threading; threading.Thread(target=time.sleep, args=(60,), daemon=True).start()",
        "data = open(__file__)",
        "import mmap; shared = mmap.mmap(-1, 4096)",
        "from repro_audit.floats import fpu; fpu.set_flushing(True)",
    ],
)
@pytest.mark.medium
def test_a_library_whose_state_a_fork_would_change_is_not_forked(project, runs, library):
    _, forks = fresh_and_forked(runs, project("import heavy\ndef main(): return 1.0", library))
    assert forks == [None] and runs.forked == 0


def test_a_fork_with_bits_of_its_own_is_replaced_and_ends_forking(project, runs):
    spec = project("import heavy, os\ndef main(): return float(heavy.PID == os.getpid())", "PID = os.getpid()")
    fresh = runs.run_logging_imports(spec, "")
    runs.forking = Forking.TO_PROVE
    assert bits_of(runs.run_quickly(spec, "")) == bits_of(fresh)
    assert (runs.forked, runs.set_aside, runs.forking) == (1, 1, Forking.NEVER)


def test_a_fork_that_hangs_is_ended_with_the_processes_that_left_its_group(project, runs):
    source = """
import heavy, os, time
def main():
    if heavy.PID != os.getpid():
        if not os.fork():
            os.setsid()
        with open("pids", "a") as file:
            print(os.getpid(), file=file)
        time.sleep(600)
    return 1.0
"""
    spec = project(source, "PID = os.getpid()")
    runs.run_logging_imports(spec, "")
    runs._forks.server_for(spec)
    assert runs.try_forks([(replace(spec, timeout=2), "")]) == [None]
    first, second = Path("pids").read_text().split()
    wait_until(lambda: has_ended(first) and has_ended(second))


ORDERED_SUM = """
import heavy, os, numpy as np
def main():
    {}
    x = np.random.default_rng(0).random((300, 100), "f4")
    x = np.asarray(x, order=os.environ.get("ORDER", "C"))
    return x.sum(axis=0)
"""


def explained(spec, b, allow_rounding=False):
    said = []
    return explain(spec, Side("a", {}), Side("b", b), None, None, said.append, allow_rounding), said


@pytest.mark.medium
def test_explain_imports_once_for_each_environment(project, monkeypatch):
    monkeypatch.setenv("IMPORTS", "imports")
    result, said = explained(project(ORDERED_SUM.format("")), {"env.ORDER": "F"})
    imports = len(Path("imports").read_text())
    assert ([cause.key for cause in result.causes], result.judgement.nature) == (["env.ORDER"], "rounding")
    assert result.forked_runs >= 7 and imports == result.runs - result.forked_runs + 2
    assert any(line.startswith("likely cause: env.ORDER (nature: rounding); run ") for line in said)


@pytest.mark.slow
def test_evidence_is_fresh_where_the_users_code_reads_the_hash_order_or_could_pass(project):
    spec = project(ORDERED_SUM.format('for name in {"a", "b"}: pass'))
    result, _ = explained(spec, {"env.ORDER": "F"})
    assert result.forked_runs and result.runs - result.forked_runs >= 11
    result, _ = explained(spec, {"env.ORDER": "F"}, allow_rounding=True)
    assert result.passed and not result.forked_runs


@pytest.mark.slow
def test_with_rounding_allowed_only_fresh_shadows_decide_and_a_failure_is_then_forked(project):
    spec = project("import heavy, numpy as np\ndef main(): return np.arange(9, dtype='f4') / (3 + len(heavy.MODE))")
    result, said = explained(spec, {"threads": 1, "env.MODE": "x"}, allow_rounding=True)
    assert not result.passed and [cause.key for cause in result.causes] == ["env.MODE"] and result.forked_runs > 2
    last_shadows = max(number for number, line in enumerate(said) if "float64 shadows" in line)
    assert last_shadows < min(number for number, line in enumerate(said) if line.endswith("forked"))


def test_the_hash_seed_cannot_make_two_servers_differ(project, runs):
    spec = project("import heavy\ndef main(): return heavy.salted()")
    fresh = runs.run_logging_imports(spec, "")
    a, b = runs.try_forks([(spec, ""), (replace(spec, settings={"env.IDLE": "1"}), "")])
    assert bits_of(a) == bits_of(b) != bits_of(fresh)


@pytest.mark.slow
def test_two_servers_prove_nothing_unless_the_replay_saw_arithmetic_differ(project):
    spec = project("import heavy\ndef main(): return float(len(heavy.MODE))")
    result, _ = explained(spec, {"env.MODE": "x"})
    assert result.verdict == "explained" and result.forked_runs and result.runs - result.forked_runs >= 11


@pytest.mark.slow
def test_torch_is_forked_with_a_new_seed_and_the_sides_settings(cli, tmp_path, runs):
    (tmp_path / "work.py").write_text("""
import torch
def noise(): return torch.rand(4)
def main():
    torch.manual_seed(0)
    return torch.randn(64, 64) @ torch.randn(64, 64)
""")
    _, forks = fresh_and_forked(runs, RunSpec(target=Target("function", str(tmp_path / "work.py"), "noise")), 2)
    assert not np.array_equal(*(fork.tensors["output"].load() for fork in forks))
    found = cli("explain", "work.py:main", "-b", "matmul_precision=tf32", "-b", "threads=1", "--json", "-").json
    assert found["causes"] == ["matmul_precision"] and found["origins_complete"] and found["fix"]
    assert found["runs"] - found["forked_runs"] == 2


@pytest.mark.slow
def test_killing_explain_ends_its_servers_and_forks(project, tmp_path):
    source = """
import heavy, os, time
def main():
    if heavy.PID != os.getpid():
        with open("pids", "a") as file:
            print(heavy.PID, os.getppid(), os.getpid(), file=file)
        time.sleep(600)
    return float(len(heavy.MODE))
"""
    project(source, "PID = os.getpid()")
    code = "import repro_audit.execute.forks as f, repro_audit.cli.main as m; f.FEWEST_MODULES = 0; m.main()"
    (temporary := tmp_path / "temporary").mkdir()
    command = [sys.executable, "-c", code, "explain", "work.py:main", "-b", "env.MODE=x"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(temporary)}) as process:
        wait_until(lambda: Path("pids").exists() and Path("pids").read_text().endswith("\n"))
        process.kill()
    wait_until(lambda: all(map(has_ended, Path("pids").read_text().split())) and not list(temporary.iterdir()))


def test_a_server_that_was_started_early_is_ended_if_the_sides_agree(project):
    # Only a server's import lasts, since it alone runs before any code of the workload.
    library = """
if not hasattr(time, "in_workload"):
    with open("pids", "a") as file:
        print(os.getpid(), file=file)
    time.sleep(600)
"""
    source = """
import os, time
time.in_workload = True
import heavy
def main():
    while "WAIT" in os.environ and not os.path.exists("pids"):
        time.sleep(0.05)
    return 1.0
"""
    if os.process_cpu_count() == 1:
        pytest.skip("servers start early only on several cores")
    result, _ = explained(project(source, library), {"env.WAIT": "1"})
    assert result.verdict == "identical" and not result.forked_runs
    assert all(map(has_ended, Path("pids").read_text().split()))


several_cores = pytest.mark.skipif(os.process_cpu_count() == 1, reason="servers start early only on several cores")
# The first process to import it goes on only once a second one has begun to.
WAITS_FOR_A_SERVER = """
deadline = time.monotonic() + 60
while os.path.getsize("imports") < 2:
    assert time.monotonic() < deadline
    time.sleep(0.02)
PID = os.getpid()
"""


@several_cores
@pytest.mark.medium
def test_the_first_server_imports_while_the_first_run_does(project, runs, monkeypatch):
    monkeypatch.setenv("IMPORTS", "imports")
    source = """
import os
os.environ["MODE"] = "abc"
import heavy, sys
def main():
    is_preloaded = "colorsys" in sys.modules
    import colorsys
    return {"mode": len(heavy.MODE), "forked": int(heavy.PID != os.getpid()), "preloaded": int(is_preloaded)}
"""
    _, (fork,) = fresh_and_forked(runs, project(source, WAITS_FOR_A_SERVER))
    assert [values(fork, name) for name in ("mode", "forked", "preloaded")] == [3, 1, 1]
    assert Path("imports").read_text() == "xx"


@several_cores
@pytest.mark.medium
def test_a_server_that_followed_a_failed_import_is_replaced(project, runs, monkeypatch):
    monkeypatch.setenv("IMPORTS", "imports")
    source = "import heavy\ntry:\n    import broken\nexcept ImportError:\n    pass\ndef main(): return 1.0"
    spec = project(source, WAITS_FOR_A_SERVER)
    Path("site-packages/broken.py").write_text("raise ImportError")
    fresh, (fork,) = fresh_and_forked(runs, spec)
    assert bits_of(fork) == bits_of(fresh) and Path("imports").read_text() == "xxx"


@pytest.mark.medium
def test_the_variables_of_a_framework_that_is_not_imported_need_no_other_server(project, runs):
    source = """
import heavy, os
def main():
    return {"now": int("TF_DETERMINISTIC_OPS" in os.environ), "server": heavy.PID}
"""
    spec = project(source, "PID = os.getpid()")
    runs.run_logging_imports(spec, "")
    many = [{}, {"deterministic": True, "flush_denormals": False}, {"env.TF_DETERMINISTIC_OPS": "1"}, {"threads": 1}]
    forks = runs.try_forks([(replace(spec, settings=settings), "") for settings in many])
    assert [values(fork, "now") for fork in forks] == [0, 1, 1, 0]
    servers = [values(fork, "server") for fork in forks]
    assert servers[0] == servers[1] and len(set(servers)) == 3


@pytest.mark.slow
def test_a_library_that_reads_another_frameworks_variable_at_import_is_not_forked(project):
    source = "import heavy\ndef main(): return float(heavy.IS_SET)"
    spec = project(source, "IS_SET = 'TF_DETERMINISTIC_OPS' in os.environ")
    result, _ = explained(spec, {"threads": 1, "deterministic": True})
    assert [cause.key for cause in result.causes] == ["deterministic"] and result.forked_runs == 2
