"""A baseline reaches a clone whole, whatever the repository's rules, and nothing else reaches git."""

import shutil

import pytest

from tests.audit.check.conftest import Project

# To git, these four bytes look like text with a line ending.
TEXT_LIKE = 'import numpy as np\n\ndef predict():\n    return {"loss": np.frombuffer(b"A\\nB?", "f4")}\n'


@pytest.mark.parametrize(
    "file, rules",
    [("README", ""), (".gitattributes", "* text eol=crlf\n"), (".gitignore", "*.raw\n*.gz\n*.json\ntensors/\n.*\n")],
    ids=["autocrlf", "attributes", "ignore"],
)
@pytest.mark.medium
def test_a_clone_has_the_same_bytes(project, tmp_path, file, rules):
    project.write("model.py", TEXT_LIKE)
    project.write(file, rules)
    project.configure("values = true", "repeat = 1", "trace = true", quick=False)
    project.accept()
    project.git("-c", "core.autocrlf=true", "clone", "-q", ".", str(tmp_path / "clone"))
    clone = Project(tmp_path / "clone")
    for name in ("tensors/loss.raw", "trace.jsonl.gz", "manifest.json", "audit.json"):
        assert (clone.baseline / name).read_bytes() == (project.baseline / name).read_bytes()


@pytest.mark.medium
def test_a_baseline_in_an_ignored_folder_is_named(project):
    project.configure()
    project.write(".gitignore", "model/\n")
    assert "git ignores repro-baselines/model/numpy-" in project.check("--update").out
    project.write(".gitignore", "")
    assert "git ignores" not in project.check().out


@pytest.mark.medium
def test_an_lfs_pointer_is_named_and_never_written_over(project):
    project.configure("values = true")
    project.accept()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{64 * '0'}\nsize 400\n"
    (file := project.baseline / "tensors" / "logits.raw").write_text(pointer)
    for flags in ([], ["--update"]):
        done = project.check(*flags)
        done.refused("Git LFS pointer")
        assert "git lfs pull" in done.out and file.read_text() == pointer


@pytest.mark.medium
def test_a_folder_with_only_hidden_files_is_no_baseline(project):
    project.configure()
    project.accept()
    shutil.rmtree(place := project.baseline)
    place.mkdir()
    (place / ".DS_Store").touch()
    assert project.audit(code=1)["verdict"] == "no-baseline"
    assert project.audit("--update", code=0)["verdict"] == "created" and project.clean


def test_a_kept_capture_is_ignored_in_a_folder_that_was_already_there(project):
    project.configure()
    (project.root / "captures" / "check").mkdir(parents=True)
    assert (project.root / project.audit(code=1)["capture"]).is_dir()
    assert not project.git("status", "--porcelain", "captures")
