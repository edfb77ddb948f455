"""Traces that digest large tensors whole, as the first release did, against those that digest them in chunks."""

import shutil

import pytest

from repro_audit import AuditError, diff
from repro_audit.protocol.trace import checked_steps
from tests.conftest import ROOT
from tests.support import capture, write

FIXTURES = ROOT / "tests" / "fixtures"
# The fixtures are of these two programs.
MODEL = """\
import numpy as np
def main():
    large = np.arange(17_000, dtype=np.int32) % 4
    few = large[:4] + 1
    return few
"""
SILENT = "import numpy as np\nlarge = np.arange(17_000, dtype=np.int32) % 4\n"
CHANGED = MODEL.replace("+ 1", "+ np.int32(2)")


def audit(folder, name, target, source):
    shutil.copytree(FIXTURES / f"baseline-format-1-large-{name}", folder / "repro-baselines" / name / "any")
    write(folder, source, target.partition(":")[0])
    write(folder, f'[audits.{name}]\ntarget = "{target}"\nany_class = true\nrepeat = 1\n', "repro-audit.toml")


@pytest.mark.medium
def test_format_2_stays_readable_and_its_digests_stay_the_same(tmp_path, cli):
    stored = FIXTURES / "capture-format-2"
    new = capture(tmp_path, write(tmp_path, MODEL, "model.py") + ":main", "--trace")
    assert (new.manifest["format"], new.manifest["trace_digests"]) == (2, "chunked")
    assert [step.inputs for step in checked_steps(stored)] == [step.inputs for step in checked_steps(new.folder)]
    assert cli("show", stored).code == 0
    shutil.copytree(stored, tmp_path / "damaged")
    values = (stored / "trace-values.raw").read_bytes()
    (tmp_path / "damaged/trace-values.raw").write_bytes(b"\1" + values[1:])
    cli("show", tmp_path / "damaged").refused("damaged")


def test_traces_of_different_kinds_are_not_paired(tmp_path, cli):
    new = capture(tmp_path, write(tmp_path, CHANGED, "model.py") + ":main", "--trace")
    for stored, origins in (("baseline-format-1-large-model", []), ("capture-format-2", ["model.py:4"])):
        done = cli("diff", FIXTURES / stored, new.folder, "--json", "-")
        assert done.code == 1 and [origin["source"] for origin in done.json.get("origins") or ()] == origins
        assert ("different kinds of digest" in done.out) == (not origins)


def test_a_trace_with_no_large_tensor_goes_with_either_kind(tmp_path, cli):
    new = capture(tmp_path, write(tmp_path, MODEL.replace("17_000", "3"), "model.py") + ":main", "--trace")
    assert (new.manifest["format"], new.manifest["trace_digests"]) == (1, "either")
    for stored in ("baseline-format-1-large-model", "capture-format-2"):
        assert cli("diff", FIXTURES / stored, new.folder, "--json", "-").json["origins"][0]["source"] == "model.py:3"


def test_check_still_names_the_line_against_an_older_baseline(tmp_path, cli):
    audit(tmp_path, "model", "model.py:main", CHANGED)
    (found,) = cli("check", "--json", "-").json["audits"]
    assert [origin["source"] for origin in found["origins"]] == ["model.py:4"]


@pytest.mark.medium
def test_an_older_op_trace_as_the_only_result_passes_check_and_is_refused_by_diff(tmp_path, cli):
    audit(tmp_path, "silent", "silent.py", SILENT)
    assert cli("check").code == 0
    with pytest.raises(AuditError, match="different kinds of digest"):
        diff(FIXTURES / "baseline-format-1-large-silent", capture(tmp_path, "silent.py").folder)
