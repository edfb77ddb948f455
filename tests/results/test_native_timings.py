"""A number that looks like a timing, from a program whose source cannot say what it is."""

import platform
import shutil
import subprocess
from copy import replace

import pytest

from repro_audit.protocol.manifest import Lookalike
from repro_audit.results.printed.native_clocks import reads_no_clock
from repro_audit.storage.capture import read_manifest, write_manifest
from tests.conftest import run_cli
from tests.support import write

needs_compiler = pytest.mark.skipif(not shutil.which("cc") or platform.machine() != "x86_64", reason="no C compiler")
SHELL = ["--exec", "--", "sh", "sim.sh"]
TIMED = r"""
    #include <stdio.h>
    #include <time.h>
    int main(void) {
        struct timespec a, b;
        volatile double x = 0;
        clock_gettime(CLOCK_MONOTONIC, &a);
        for (long i = 0; i < 20000000; i++) x += 1;
        clock_gettime(CLOCK_MONOTONIC, &b);
        printf("sum %.0f\nlatency %.3f ms\n", x, (b.tv_sec - a.tv_sec) * 1e3 + (b.tv_nsec - a.tv_nsec) / 1e6);
    }
"""


def compiled(folder, source):
    subprocess.run(["cc", "-o", "sim", write(folder, source, "sim.c")], cwd=folder, check=True)
    return str(folder / "sim")


def check(folder, *flags):
    done = run_cli("check", "--json", "-", *flags, cwd=folder)
    return done.json["audits"][0]


def audit_of(folder, keys='exec = ["sh", "sim.sh"]'):
    write(folder, f"[audits.sim]\n{keys}\ntrace = false\n", "repro-audit.toml")


@needs_compiler
def test_a_program_that_cannot_read_a_clock_prints_no_timing(tmp_path):
    assert not reads_no_clock(compiled(tmp_path, TIMED)) and not reads_no_clock("sh") and not reads_no_clock("none")
    program = compiled(tmp_path, '#include <stdio.h>\nint main(int n) { printf("latency %.1f ms\\n", n / 2.0); }')
    done = run_cli("run", "--repeat", "1", "--json", "-", "--exec", "--", program, cwd=tmp_path)
    assert reads_no_clock(program) and "stdout: latency {}" in [each["name"] for each in done.json["tensors"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "old", "new"),
    [("latency {} s", "5.5", "6.5"), ("latency {} ms", "0.532", "0.533"), ("{} req/s", "95.3271", "95.3")],
)
def test_a_computed_number_with_a_unit_of_time_is_checked(tmp_path, line, old, new):
    audit_of(tmp_path)
    write(tmp_path, f"echo jobs 3; echo {line.format(old)}", "sim.sh")
    assert check(tmp_path, "--update")["verdict"] == "created"
    assert check(tmp_path)["verdict"] == "identical"
    write(tmp_path, f"echo jobs 3; echo {line.format(new)}", "sim.sh")
    assert check(tmp_path)["verdict"] == "different"


@pytest.mark.slow
def test_a_column_that_was_shown_to_be_a_result_may_not_go_missing(tmp_path):
    source = """
        import json, subprocess, sys, time
        start = time.time()
        result = json.loads(subprocess.check_output(["echo", sys.argv[1]]))
        json.dump(result | {"spent": time.time() - start}, open("out.json", "w"))
    """
    for name, result in (("a", '{"jobs": 3, "duration": 0.531234}'), ("b", '{"jobs": 3}')):
        assert run_cli("run", write(tmp_path, source), "-o", name, "--", result, cwd=tmp_path).code == 0
    assert read_manifest(tmp_path / "a").lookalikes == {"out.json:duration": Lookalike()}
    assert run_cli("diff", "a", "b", cwd=tmp_path).code == 1


@pytest.mark.slow
def test_explain_leaves_out_what_an_older_capture_left_out(tmp_path):
    write(tmp_path, "echo jobs 3; echo latency 5.5 s", "sim.sh")
    run_cli("run", "-o", "old", *SHELL, cwd=tmp_path)
    manifest, name = read_manifest(tmp_path / "old"), "stdout: latency {}"
    tensors = [entry for entry in manifest.tensors if entry.name != name]
    assert len(tensors) < len(manifest.tensors)
    write_manifest(tmp_path / "old", replace(manifest, tensors=tensors, lookalikes={}, left_out={name: "duration"}))
    assert run_cli("explain", "-b", "old", "--json", "-", *SHELL, cwd=tmp_path).json["verdict"] == "identical"


@pytest.mark.slow
def test_a_coarse_timing_never_fails_a_check_and_its_change_is_named(tmp_path):
    audit_of(tmp_path)
    write(tmp_path, "echo loss 0.25; echo took 0.0 s; sleep 0.2; echo solve 0.1 s", "sim.sh")
    check(tmp_path, "--update")
    write(tmp_path, "echo loss 0.25; echo took 0.1 s; sleep 0.2; echo solve 0.2 s", "sim.sh")
    audit = check(tmp_path)
    assert audit["verdict"] == "identical"
    assert ["solve" in note for note in audit["notes"] if "went from" in note] == [True]


@pytest.mark.slow
@needs_compiler
def test_a_real_timing_stays_out(tmp_path):
    done = run_cli("run", "--json", "-", "--exec", "--", compiled(tmp_path, TIMED), cwd=tmp_path)
    assert done.code == 0 and done.json["left_out"] == {"stdout: latency {}": "duration"}


@pytest.mark.slow
def test_a_childs_number_is_compared_by_diff_and_explain(tmp_path):
    script = write(tmp_path, "import subprocess, sys\nsubprocess.run(['echo', 'jobs 3, latency', sys.argv[1], 'ms'])")
    for value in ("0.531234", "0.5"):
        assert run_cli("run", script, "-o", value, "--", value, cwd=tmp_path).code == 0
    assert run_cli("diff", "0.531234", "0.5", cwd=tmp_path).code == 1
    done = run_cli("explain", script, "-a", "args=0.531234", "-b", "args=0.5", "--json", "-", cwd=tmp_path)
    assert done.json["causes"] == ["args"]


@pytest.mark.medium
def test_a_program_that_seeds_from_the_second_is_not_repeatable(tmp_path):
    write(tmp_path, "echo draw $(( $(date +%s) % 1000 ))", "sim.sh")
    assert run_cli("run", *SHELL, cwd=tmp_path).code == 1
