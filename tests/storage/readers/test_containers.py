"""What is particular to each format: its odd entries, and the files that must be refused."""

import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
import torch

from repro_audit.errors import AuditError
from repro_audit.storage.readers import open_bundle
from tests.storage.readers import savers
from tests.storage.readers.savers import contents, only

X = np.arange(6, dtype="f4").reshape(2, 3)


class Touch:
    """Creates a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickles_never_run(tmp_path):
    objects = np.array([Touch(tmp_path / "ran")])
    torch.save({"x": torch.ones(1), "y": objects[0]}, tmp_path / "new.pt")
    torch.save(objects[0], tmp_path / "old.bin", _use_new_zipfile_serialization=False)
    for name in ("new.pt", "old.bin"):
        assert any("ran" in text for text in open_bundle(str(tmp_path / name)).others.values())
    for spec in (savers.npy(objects, tmp_path / "a"), savers.polygraphy(objects, tmp_path / "b")):
        with pytest.raises(AuditError, match="run code"):
            contents(spec)
    assert list(open_bundle(savers.npz(objects, tmp_path / "c")).others) == ["x"]
    assert {"a.npy", "b.json", "c:x"} < set(open_bundle(str(tmp_path)).others)
    assert not (tmp_path / "ran").exists()


def test_an_npy_header_that_claims_too_much(tmp_path):
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": True, "shape": (2**20, 2**20)})
    with pytest.raises(AuditError, match="claims 4,398,046,511,104 bytes of data, and it holds 0"):
        contents(file.name)


def test_a_second_array_in_an_npy_file_is_not_ignored(tmp_path):
    with open(tmp_path / "x.npy", "wb") as file:
        np.save(file, X)
        np.save(file, X)
    with pytest.raises(AuditError, match="152 bytes after its array"):
        contents(file.name)


def test_npz_records_strings_and_other_members(tmp_path):
    np.savez(tmp_path / "x.npz", table=np.array([(1, 2.5)], "i4,>f4"), names=np.array(["a", "b"]))
    with zipfile.ZipFile(tmp_path / "x.npz", "a") as archive:
        archive.writestr("notes.txt", "hello")
    assert contents(tmp_path / "x.npz") == {"table.f0": [1], "table.f1": [2.5]}
    others = open_bundle(str(tmp_path / "x.npz")).others
    assert others["names"] == "['a', 'b']" and others["notes.txt"].startswith("5 bytes")


def test_safetensors_small_floats_and_metadata(tmp_path):
    from safetensors.torch import save_file

    names = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
    tensors = {name: torch.from_numpy(X).to(getattr(torch, name)) for name in names}
    save_file(tensors, tmp_path / "x.safetensors", metadata={"format": "pt", "step": "7"})
    bundle = open_bundle(str(tmp_path / "x.safetensors"))
    for name, tensor in tensors.items():
        assert bundle.tensors[name].dtype.name == name
        assert bundle.tensors[name].load().tobytes() == tensor.view(torch.uint8).numpy().tobytes()
    assert bundle.others == {"__metadata__.step": "'7'"}


def test_a_safetensors_header_that_claims_too_much(tmp_path):
    header = json.dumps({"x": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}).encode()
    (tmp_path / "x.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    with pytest.raises(AuditError, match="not a valid safetensors file"):
        contents(tmp_path / "x.safetensors")


@pytest.mark.parametrize(
    ("weight_map", "message"),
    [
        ({"x": "../x.safetensors"}, "points outside its folder"),
        ({"x": "{root}/x.safetensors"}, "points outside its folder"),
        ({"x": "gone.safetensors"}, "'gone.safetensors' is missing"),
        ({"y": "a.safetensors"}, "says that 'y' is in a.safetensors, but it is not"),
        ({"x": "a.safetensors", "y": "b.safetensors"}, "both named 'x'"),
        ({"x": "m.safetensors.index.json"}, "not a safetensors, PyTorch or HDF5 file"),
    ],
)
def test_a_bad_index_of_shards(tmp_path, weight_map, message):
    (tmp_path / "model").mkdir()
    for stem in ("x", "model/a", "model/b"):
        savers.safetensors(X, tmp_path / stem)
    index = tmp_path / "model/m.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": weight_map}).replace("{root}", str(tmp_path)))
    with pytest.raises(AuditError, match=message):
        contents(index)


@pytest.mark.parametrize("packing", ["zip", "legacy", "compressed"])
def test_torch_views_and_nests(tmp_path, packing):
    base = torch.arange(24.0).reshape(2, 3, 4)
    views = {
        "offset": base[1],
        "fortran": base[1].T,
        "permuted": base.permute(1, 0, 2),
        "strided": base[:, ::2, 1:],
        "expanded": torch.tensor([1, 2]).expand(3, 2),
        "conjugate": torch.tensor([1j]).conj(),
        "parameter": torch.nn.Parameter(torch.ones(2)),
        "empty": torch.ones(0),
    }
    path = tmp_path / "x.pt"
    state = {"model": views, "sparse": base.to_sparse(), "epoch": 3, "name": "run"}
    torch.save(state, path, _use_new_zipfile_serialization=packing != "legacy")
    if packing == "compressed":
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "z.pt", "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
        path = tmp_path / "z.pt"
    expected = {f"model.{name}": view.tolist() for name, view in views.items()}
    assert contents(path) == {**expected, "sparse": base.tolist(), "epoch": 3}
    assert open_bundle(str(path)).others == {"name": "'run'"}


def test_a_torch_storage_that_is_shorter_than_claimed(tmp_path):
    with zipfile.ZipFile(savers.torch(X, tmp_path / "x")) as old, zipfile.ZipFile(tmp_path / "y.pt", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name)[: 8 if name.endswith("data/0") else None])
    with pytest.raises(AuditError, match="not a valid PyTorch file"):
        contents(tmp_path / "y.pt")


def test_a_torch_view_that_claims_too_much(tmp_path):
    torch.save(torch.ones(1).expand(2**40), tmp_path / "x.pt")
    with pytest.raises(AuditError, match="claims 4,398,046,511,104 bytes"):
        contents(tmp_path / "x.pt")


@pytest.mark.parametrize(
    ("external", "dims", "message"),
    [
        ({"location": "../x.raw"}, [6], "points outside its folder"),
        ({"location": "x.raw", "offset": "8", "length": "24"}, [6], "is truncated"),
        (None, [2**40], "needs 4,398,046,511,104 bytes, and it holds 0"),
        (None, [-1], "not a possible shape"),
    ],
)
def test_a_bad_onnx_tensor(tmp_path, external, dims, message):
    (tmp_path / "in").mkdir()
    savers.raw(X, tmp_path / "x"), savers.raw(X, tmp_path / "in/x")
    proto = onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, dims=dims, data_location=int(bool(external)))
    for key, value in (external or {}).items():
        proto.external_data.add(key=key, value=value)
    (tmp_path / "in/x.pb").write_bytes(proto.SerializeToString())
    with pytest.raises(AuditError, match=message):
        contents(tmp_path / "in/x.pb")


def test_an_onnx_sequence_is_not_taken_for_a_tensor(tmp_path):
    (tmp_path / "x.pb").write_bytes(onnx.numpy_helper.from_list([X]).SerializeToString())
    with pytest.raises(AuditError, match="not an ONNX tensor"):
        contents(tmp_path / "x.pb")


def test_onnx_models_with_equal_weights_differ_by_their_graphs(tmp_path):
    for op in ("Sin", "Cos"):
        node, weight = onnx.helper.make_node(op, ["w"], ["y"]), onnx.numpy_helper.from_array(X, "w")
        onnx.save(
            onnx.helper.make_model(onnx.helper.make_graph([node], "g", [], [], [weight])), tmp_path / f"{op}.onnx"
        )
    sin, cos = (open_bundle(str(tmp_path / f"{op}.onnx")) for op in ("Sin", "Cos"))
    assert only(sin).digest() == only(cos).digest() and sin.others != cos.others


def test_hdf5_entries_of_every_kind(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w", userblock_size=512) as file:
        file["g/x"] = X
        file["g/x"].attrs.update(scale=0.5, unit="m", owner=file["g"].ref, part=file["g/x"].regionref[0])
        file["g/up"] = file["g"]
        file["soft"] = h5py.SoftLink("/g/x")
        file["words"] = ["a", "b"]
        file["table"] = np.array([(1, 2.5)], "i4,f4")
        file["none"] = h5py.Empty("f4")
        file.create_dataset("unwritten", (2,), "i4", fillvalue=7)
    numbers = {"g/x": X.tolist(), "g/x@scale": 0.5, "table.f0": [1], "table.f1": [2.5], "unwritten": [7, 7]}
    assert contents(tmp_path / "x.h5") == numbers
    others = open_bundle(str(tmp_path / "x.h5")).others
    assert set(others) == {"g/x@unit", "g/x@owner", "g/x@part", "g/up", "soft", "words", "none"}
    assert others["g/x@owner"] == "'reference to /g'"


@pytest.mark.parametrize("how", ["link", "storage", "virtual"])
def test_hdf5_never_reads_another_file(tmp_path, how):
    other = savers.hdf5(X, tmp_path / "other")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        if how == "link":
            file["x"] = h5py.ExternalLink(other, "x")
        elif how == "storage":
            file.create_dataset("x", (4,), "u1", external=[(other, 0, 4)])
        else:
            layout = h5py.VirtualLayout(X.shape, X.dtype)
            layout[:] = h5py.VirtualSource(other, "x", X.shape)
            file.create_virtual_dataset("x", layout)
    with pytest.raises(AuditError, match="keeps 'x' in another file"):
        contents(tmp_path / "x.h5")


def test_an_hdf5_dataset_that_claims_too_much(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", (2**40,), "f4", chunks=(16,))
    with pytest.raises(AuditError, match="claims 4,398,046,511,104 bytes"):
        contents(tmp_path / "x.h5")


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5"])
def test_two_saves_of_a_real_keras_model_are_equal(tmp_path, name):
    import keras

    for side in "ab":
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, use_bias=False, dtype="bfloat16")])
        model.set_weights([X])
        (model.save if name.endswith("keras") else model.save_weights)(tmp_path / f"{side}{name}")
        bundle = open_bundle(str(tmp_path / f"{side}{name}"))
        assert only(bundle).dtype.name == "bfloat16" and not bundle.others
        assert only(bundle).load().tolist() == (X.view("u4") >> 16).tolist()


def test_a_checkpoint_with_a_flipped_bit_fails_its_checksum(tmp_path):
    prefix = savers.tf_checkpoint(X, tmp_path / "ckpt")
    data = Path(f"{prefix}.data-00000-of-00001")
    assert contents(tmp_path) == {"ckpt:x": X.tolist()}
    data.write_bytes(b"\1" + data.read_bytes()[1:])
    with pytest.raises(AuditError, match="Checksum does not match"):
        contents(prefix)
    data.unlink()
    with pytest.raises(AuditError, match="is incomplete"):
        contents(prefix)


def test_polygraphy_runners_and_iterations_are_numbered(tmp_path):
    results = savers.polygraphy_results({"trt-12:00": [{"y": X}, {"y": X + 1}], "ort-12:01": [{"y": X + 2}]})
    (tmp_path / "out.json").write_text(results)
    expected = {"runner0.0.y": X.tolist(), "runner0.1.y": (X + 1).tolist(), "runner1.y": (X + 2).tolist()}
    assert contents(tmp_path / "out.json") == expected
    assert contents(tmp_path) == {f"out:{name}": values for name, values in expected.items()}
