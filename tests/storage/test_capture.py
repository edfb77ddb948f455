import json
import os
from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest
import xxhash
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from repro_audit.audit.show import describe
from repro_audit.errors import AuditError
from repro_audit.protocol.manifest import Manifest, Target
from repro_audit.report import terminal
from repro_audit.report.views import show
from repro_audit.storage import capture
from repro_audit.storage.capture import open_capture, write_manifest
from repro_audit.storage.readers import ReadOptions
from repro_audit.storage.trace import read_trace
from repro_audit.storage.trace_values import stored_values
from repro_audit.storage.values import as_array, as_tensor
from repro_audit.storage.writer import TensorWriter
from tests.conftest import ROOT
from tests.support import same

X = np.array([[1, np.nan], [np.inf, -np.inf]], "f4")


def write(folder, arrays):
    writer = TensorWriter(folder, "tensors")
    entries = [writer.add(name, as_tensor(array)) for name, array in arrays.items()]
    write_manifest(folder, Manifest(format=1, tool="0", target=Target("suite"), tensors=entries))
    return entries


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "capture", {"x": X})
    return tmp_path / "capture"


def edit(folder, entry=None, **fields):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["tensors"][0].update(entry or {})
    (folder / "manifest.json").write_text(json.dumps(manifest | fields))
    return manifest


def refused(folder, message):
    with pytest.raises(AuditError, match=message):
        for tensor in open_capture(folder).tensors.values():
            tensor.load()


def test_numpy_alone_can_read_a_capture(tmp_path):
    (entry,) = write(tmp_path, {"x": np.asfortranarray(X.astype(">f4"))})
    assert np.fromfile(tmp_path / "tensors/x.raw", "<f4").tobytes() == X.tobytes()
    assert (entry.digest, entry.nan, entry.inf) == (xxhash.xxh3_128_hexdigest(X.tobytes()), 1, 2)


def test_hostile_names_survive_the_round_trip(tmp_path):
    names = ["../x", "a/b", "a_b", "a\\b", "/abs", "CON", "nul.txt", "n" * 500, "n" * 501, "Ab", "aB", "", ".", "-f"]
    names += ["[red]", "<script>", "a\0b", "a\nb", "é", "e\u0301", "日本", "x "]
    entries = write(tmp_path / "capture", {name: np.array(number) for number, name in enumerate(names)})
    tensors = open_capture(tmp_path / "capture").tensors
    assert {name: tensor.load().item() for name, tensor in tensors.items()} == {n: i for i, n in enumerate(names)}
    files = [entry.file.removeprefix("tensors/") for entry in entries]
    assert sorted(files) == sorted(os.listdir(tmp_path / "capture/tensors")) and os.listdir(tmp_path) == ["capture"]
    assert len({file.lower() for file in files}) == len(names)
    assert all(
        file.isascii() and len(file) < 200 and file.split(".")[0].upper() not in ("CON", "NUL") for file in files
    )


def test_a_name_written_twice_is_refused(tmp_path):
    writer = TensorWriter(tmp_path, "tensors")
    writer.add("x", as_tensor(X))
    with pytest.raises(AuditError, match="two tensors are named 'x'"):
        writer.add("x", as_tensor(X))


def test_no_manifest(folder):
    (folder / "manifest.json").unlink()
    refused(folder, "is not a capture")


def test_a_truncated_manifest(folder):
    os.truncate(folder / "manifest.json", 40)
    refused(folder, "not a valid manifest")


def test_a_manifest_nested_too_deep(folder):
    (folder / "manifest.json").write_text('{"format": 1, "tool": "0", "x": ' + "[" * 100_000)
    refused(folder, "not a valid manifest")


def test_a_manifest_past_the_size_limit(folder, monkeypatch):
    monkeypatch.setattr(capture, "MAX_MANIFEST_BYTES", 10)
    refused(folder, "larger than the limit")


def test_a_newer_format(folder):
    edit(folder, format=3, tensors="anything")
    refused(folder, "format 3(?s:.*)upgrade repro-audit")


def test_a_name_listed_twice(folder):
    edit(folder, tensors=edit(folder)["tensors"] * 2)
    refused(folder, "lists 'x' twice")


def test_an_unknown_dtype(folder):
    edit(folder, {"dtype": "float7"})
    refused(folder, "unknown dtype 'float7'")


def test_a_negative_length(folder):
    edit(folder, {"shape": [-2, -2]})
    refused(folder, "not a valid manifest")


def test_a_shape_larger_than_the_file(folder):
    edit(folder, {"shape": [2**40]})
    refused(folder, "holds 16 bytes, not 4,398,046,511,104")


@pytest.mark.parametrize("file", ["../outside.raw", "{outside}", "tensors/../../outside.raw", "link.raw", "a\0"])
def test_a_file_outside_the_folder(folder, file):
    X.tofile(outside := folder.parent / "outside.raw")
    (folder / "link.raw").symlink_to(outside)
    edit(folder, {"file": file.format(outside=outside)})
    refused(folder, "points outside its folder")


def test_a_missing_tensor_file(folder):
    (folder / "tensors/x.raw").unlink()
    refused(folder, "tensors/x.raw is missing")


def test_a_tensor_that_fails_its_digest(folder):
    X.T.tofile(folder / "tensors/x.raw")
    refused(folder, "is damaged: its digest is")


def test_the_values_of_a_digest_only_entry(folder):
    edit(folder, {"file": None})
    refused(folder, "only the digest of x")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.sampled_from(["tensors", "int8", 0, 1, 4]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=300, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.sampled_from([*Manifest.__dataclass_fields__, "name", "dtype", "shape", "digest", "file", "nan"]), JSON)
@pytest.mark.medium
def test_any_manifest_is_shown_or_refused(folder, field, value):
    """Any exception but AuditError fails this."""
    write(folder, {"x": X})
    edit(folder, {field: value}, **{field: value})
    with suppress(AuditError):
        assert terminal.render(show.document(describe(str(folder), ReadOptions()), True))


def test_format_1_stays_readable():
    """The fixture was written by a released version, and is never changed."""
    folder = ROOT / "tests" / "fixtures" / "capture-format-1"
    opened, roots = open_capture(folder), np.arange(6, dtype="f4").reshape(2, 3)
    expected = {
        "roots": roots,
        "a/b.0": (roots**2 / 2).astype(ml_dtypes.bfloat16),
        "a/b.1": np.int64(2**62 + 1),
        "special": np.array([np.nan, -np.inf, -0.0]),
    }
    assert list(opened.tensors) == list(expected) and opened.others == {"label": "'text'"}
    assert all(same(as_array(opened.tensors[name]), values) for name, values in expected.items())
    assert same(opened.inputs["x"].load(), roots**2)
    assert (opened.manifest.requested["seed"], opened.manifest.environment["version.numpy"]) == (0, "2.4.6")
    first = read_trace(opened)[0]
    assert (first.op, first.source) == ("np.sqrt", "model.py:6")
    assert same(stored_values(folder, first.outputs[0]).load(), roots)
    assert "roots" in terminal.render(show.document(describe(str(folder), ReadOptions()), True))
