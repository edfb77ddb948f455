"""Runs that are started before they are asked for, and outputs that are stored once."""

import os

import pytest

from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import bits_of, discard, runs_in
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.manifest import Target

WORK = """
import os, numpy as np
def main():
    return np.full(1 << 18, float(os.environ.get("VALUE", 0)), "f4")
"""


@pytest.fixture
def cache(tmp_path):
    (tmp_path / "work.py").write_text(WORK)
    with runs_in(None, lambda message: None) as runs:
        yield RunCache(runs, RunSpec(target=Target("function", str(tmp_path / "work.py"), "main")))


@pytest.mark.skipif(os.process_cpu_count() == 1, reason="there is no spare core")
@pytest.mark.medium
def test_each_run_that_was_started_ahead_is_used_once_and_for_its_own_choices(cache):
    one, two = {"env.VALUE": "1"}, {"env.VALUE": "2"}
    cache.run_ahead([one, two, one], "")
    captures = cache.attempt_each([two, one, one, one], "")
    assert [capture.tensors["output"].load()[0] for capture in captures] == [2, 1, 1, 1]
    assert len({capture.folder for capture in captures}) == cache.runs.count == 4


def test_a_repeated_output_shares_a_file_and_outlives_the_first_capture(cache):
    first, second = cache.run({}, ""), cache.run({}, "")
    assert second.tensors["output"].path.samefile(first.tensors["output"].path)
    discard(first)
    assert bits_of(first) == bits_of(second) and not second.tensors["output"].load().any()


@pytest.mark.skipif(os.process_cpu_count() == 1, reason="there is no spare core")
@pytest.mark.medium
@pytest.mark.parametrize(
    ("statement", "is_alone"),
    [
        ("np.save('scratch', 1); os.remove('scratch' + '.npy')", True),
        ("os.system('echo 1 > ' + 'scratch.bin')", True),
        ("tempfile.NamedTemporaryFile().close()", False),
    ],
)
def test_runs_of_a_function_that_writes_files_go_one_at_a_time(tmp_path, monkeypatch, statement, is_alone):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "work.py").write_text(f"import os, tempfile, numpy as np\ndef main():\n    {statement}\n    return 1.0")
    spec = RunSpec(target=Target("function", "work.py", "main"))
    with runs_in(tmp_path, lambda message: None) as runs:
        runs.run(spec, "")
        assert (runs.side_by_side(spec) == 1) == is_alone
