"""Paths, FILE:NAME and plain folders."""

import json
import os
import shutil

import numpy as np
import pytest

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.readers import ReadOptions, open_all, open_bundle
from tests.storage.readers import savers
from tests.storage.readers.savers import contents

X = np.arange(6, dtype="i2").reshape(2, 3)


def test_both_the_path_and_the_name_may_hold_colons(tmp_path):
    np.savez(tmp_path / "12:30.npz", **{"dense:0": X, "other": X + 1})
    bundle = open_bundle(f"{tmp_path}/12:30.npz:dense:0")
    assert bundle.bare and list(bundle.tensors) == ["dense:0"]
    with pytest.raises(AuditError, match=r"no tensor named 'dense'\. Did you mean dense:0"):
        open_bundle(f"{tmp_path}/12:30.npz:dense")


def test_missing_files_and_pipes(tmp_path):
    for spec in (str(tmp_path / "no.npy"), f"{tmp_path}/no.npz:x", "", "a\0b", "x" * 5000):
        with pytest.raises(AuditError, match="no such file or folder"):
            open_bundle(spec)
    os.mkfifo(tmp_path / "pipe.raw")
    with pytest.raises(AuditError, match="is a pipe"):
        open_bundle(str(tmp_path / "pipe.raw"))


@pytest.mark.parametrize("save", [savers.npy, savers.npz, savers.safetensors, savers.torch, savers.hdf5])
@pytest.mark.parametrize("name", ["weights.bin", "weights"])
def test_the_first_bytes_identify_a_file_whose_name_does_not(tmp_path, save, name):
    shutil.move(save(X, tmp_path / "x"), tmp_path / name)
    assert list(contents(tmp_path / name).values()) == [X.tolist()]


def test_unknown_binary_files_need_a_dtype(tmp_path):
    X.tofile(file := tmp_path / "x.dat")
    with pytest.raises(AuditError, match=r"not in a known format\. If it is headerless data, pass --dtype"):
        contents(file)
    assert contents(file, ReadOptions(DTYPES["int16"])) == {"output": list(range(6))}


def test_folders_pair_by_path_whatever_the_format(tmp_path):
    for side, (save, pack) in {"a": (savers.raw, savers.npz), "b": (savers.npy, savers.sharded)}.items():
        (tmp_path / side / "Result_0").mkdir(parents=True)
        save(X, tmp_path / side / "Result_0/conv.1")
        pack(X + 1, tmp_path / side / "model")
    for bundle in open_all([str(tmp_path / "a"), str(tmp_path / "b")]):
        values = {name: tensor.load().tolist() for name, tensor in bundle.tensors.items()}
        assert values == {"Result_0/conv.1": X.tolist(), "model:x": (X + 1).tolist()}
        assert not bundle.others and not bundle.bare


def test_every_file_of_a_folder_is_accounted_for(tmp_path):
    savers.npy(X, tmp_path / "x")
    savers.csv(X, tmp_path / "x")
    files = {".hidden": b"1", "config.json": b'{"a": 1}', "log.txt": b"ok", "empty.txt": b"", "saved_model.pb": b"\xff"}
    for name, content in {**files, "mask.raw": b"abc", os.fsdecode(b"\xff.md"): b""}.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "loop").symlink_to(".")
    os.mkfifo(tmp_path / "pipe")
    bundle = open_bundle(str(tmp_path))
    assert set(bundle.tensors) == {"x.npy", "x.csv", "mask"}
    assert set(bundle.others) == {*files, "loop", "pipe", "\\udcff.md"}
    assert any("log.txt holds no numbers" in note for note in bundle.notes)
    (tmp_path / "log.txt").write_text("no")
    assert open_bundle(str(tmp_path)).others["log.txt"] != bundle.others["log.txt"]


def test_a_damaged_tensor_file_or_a_broken_link_stops_a_folder(tmp_path):
    os.truncate(savers.npy(X, tmp_path / "x"), 130)
    with pytest.raises(AuditError, match=r"x\.npy is truncated"):
        open_bundle(str(tmp_path))
    (tmp_path / "a.npy").symlink_to("gone")
    with pytest.raises(AuditError, match="link to gone, which does not exist"):
        open_bundle(str(tmp_path))


@pytest.mark.parametrize("damage", [lambda t: t[:50], lambda t: "", lambda t: t.replace('"tool"', '"toot"')])
def test_a_capture_with_a_damaged_manifest_is_not_a_plain_folder(tmp_path, damage):
    savers.capture(X, tmp_path)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(damage(manifest.read_text()))
    with pytest.raises(AuditError, match="not a valid manifest"):
        open_bundle(str(tmp_path))


def test_another_tools_manifest_is_just_a_file(tmp_path):
    (tmp_path / "tensors").mkdir()
    savers.npy(X, tmp_path / "tensors/x")
    (tmp_path / "manifest.json").write_text(json.dumps({"format": "dump", "tensors": ["x"]}))
    bundle = open_bundle(str(tmp_path))
    assert (list(bundle.tensors), list(bundle.others)) == (["tensors/x"], ["manifest.json"])
