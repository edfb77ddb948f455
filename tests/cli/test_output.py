import errno
import json
import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from repro_audit.cli.main import exit_code
from repro_audit.cli.output import write_file
from repro_audit.errors import AuditError
from tests.storage.readers import savers


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    savers.json_lists(np.arange(3), "x")
    savers.npy(np.arange(3), "other")
    savers.capture(np.arange(3), "capture")
    Path("link").symlink_to("x.json")


def test_every_format_at_once(cli):
    shown = cli("show", "x.json", "--json", "-", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    assert (shown.json["schema"], shown.json["command"], shown.err) == (1, "show", "")
    assert ElementTree.parse("r.xml").getroot().get("tests") == "1"
    assert all("JSON file: 1 tensor" in Path(name).read_text() for name in ("r.md", "r.html"))


def test_a_report_replaces_the_last_one_and_the_terminal_still_gets_its_own(capsys):
    Path("r.json").write_text("old")
    assert exit_code(["show", "x.json", "--json", "r.json", "--html", os.devnull]) == 0
    assert json.loads(Path("r.json").read_text())["values"] == [0, 1, 2]
    assert capsys.readouterr().out.startswith("JSON file")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("missing.npy --json no/r.json", "there is no folder no"),
        ("x.json --html capture", "that is a folder"),
        ("x.json --json --all", "needs a file name"),
        ("x.json --json r --html ./r", "--json and --html both write to"),
        ("x.json --json - --markdown -", "both write to -"),
        ("x.json --json x.json", "would overwrite an input"),
        ("x.json:output --json link", "would overwrite an input"),
        ("capture --json capture/manifest.json", "would overwrite an input"),
        ("--json other.npy x.json", "would overwrite an input"),
    ],
)
def test_paths_are_checked_before_anything_is_done(capsys, args, message):
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert exit_code(["show", *args.split()]) == 2
    assert message in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_full_disk_leaves_the_old_report_whole():
    def fill():
        yield b"half"
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("r.md").write_text("old")
    before = set(os.listdir())
    with pytest.raises(AuditError, match=r"cannot write r\.md: No space left"):
        write_file(Path("r.md"), fill())
    assert Path("r.md").read_text() == "old" and set(os.listdir()) == before


@pytest.mark.parametrize("suffix", [".hdf", ".pth.tar", ".parquet", ".nc", ".json", ".txt", ".dat", ""])
def test_a_forgotten_report_name_does_not_cost_the_first_input(capsys, suffix):
    names = [f"{side}{suffix}" for side in "abc"]
    for name in names:
        Path(name).write_text("[1, 2]")
    assert exit_code(["diff", "--json", *names]) == 2
    assert "would overwrite an input" in capsys.readouterr().err
    assert Path(names[0]).read_text() == "[1, 2]"


@pytest.mark.parametrize("report", ["json", "junit", "markdown", "html"])
def test_a_report_named_like_the_inputs_can_be_written_again(report):
    Path("a.txt").write_text("1\n")
    assert [exit_code(["diff", "a.txt", "a.txt", f"--{report}", "r.txt"]) for _ in range(2)] == [0, 0]
