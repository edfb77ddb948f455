"""The formats that an optional library reads. Each file is written by that format's usual writer."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from repro_audit.cli.main import exit_code
from repro_audit.errors import AuditError
from repro_audit.storage.readers import open_bundle
from tests.storage.readers.savers import contents

NAN = float("nan")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def diff(*args):
    return exit_code(["diff", *args])


@pytest.mark.parametrize("index", [None, [5, 3, 9], range(10, 16, 2)])
def test_a_parquet_file_equals_the_csv_file_of_its_frame(index):
    pd, _ = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    columns = {"x": np.float32([0.1, NAN, 3]), "id": [2**62 + 1, 2, 3], "w": pd.Categorical(["a", None, "b"])}
    dates = {"day": pd.date_range("2024-01-01", periods=3), "at": pd.date_range("2024-01-01", periods=3, freq="s")}
    frame = pd.DataFrame(columns | dates, index=index)
    frame.to_parquet("a.parquet")
    frame.to_csv("a.csv")
    frame.to_parquet("same.parquet", compression="zstd", row_group_size=1)
    assert diff("a.parquet", "a.csv") == diff("a.parquet", "same.parquet") == 0
    for change in ({"id": [2**62, 2, 3]}, {"w": ["a", "", "c"]}, {"at": frame["at"] + pd.Timedelta(1, "ns")}):
        frame.assign(**change).to_parquet("b.parquet")
        assert diff("a.parquet", "b.parquet") == 1


def test_parquet_nests_and_missing_values():
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    columns = {"e": [[1.0, 2.0], [3.0, 4.0]], "r": [[1], [2, 3]], "s": [{"n": 1}, {"n": None}], "id": [2**62 + 1, None]}
    parquet.write_table(arrow.table(columns), "a.parquet")
    expected = {"e": [[1, 2], [3, 4]], "r.(lengths)": [1, 2], "r": [1, 2, 3], "s.n": [1, NAN]}
    np.testing.assert_equal(contents("a.parquet"), expected)
    assert open_bundle("a.parquet").others == {"id": f"['{2**62 + 1}', '']"}
    os.truncate("a.parquet", 200)
    with pytest.raises(AuditError, match="not a valid Parquet file"):
        contents("a.parquet")


def test_without_its_library_a_file_in_a_folder_is_compared_as_bytes(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    Path("a.parquet").write_bytes(b"PAR1")
    assert open_bundle(".").others["a.parquet"].startswith("4 bytes")
    with pytest.raises(AuditError, match="pip install pyarrow"):
        open_bundle("a.parquet")


def save_gguf(name, weights, kind, tokens=("a", "b")):
    gguf = pytest.importorskip("gguf")
    writer, kind = gguf.GGUFWriter(name, "llama"), gguf.GGMLQuantizationType[kind]
    writer.add_token_list(tokens)
    writer.add_layer_norm_eps(1e-5)
    writer.add_tensor("w", packed := gguf.quantize(weights, kind), raw_dtype=kind)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    return gguf.dequantize(packed, kind)


def test_gguf_tensors_are_decoded():
    weights = np.random.default_rng(0).standard_normal((2100, 64), "f4")
    for kind in ("F32", "F16", "Q8_0", "Q4_0"):
        decoded = save_gguf(f"{kind}.gguf", weights, kind)
        assert contents(f"{kind}.gguf") == {"w": decoded.tolist()}
    assert (diff("F32.gguf", "Q8_0.gguf", "--atol", "0.03"), diff("F32.gguf", "Q4_0.gguf", "--atol", "0.03")) == (0, 1)
    save_gguf("tokens.gguf", weights, "F32", ["a", "c"])
    assert diff("F32.gguf", "tokens.gguf") == 1
    save_gguf("half.gguf", weights, "BF16")
    assert open_bundle("half.gguf").tensors["w"].dtype.name == "bfloat16"
    for length in (100_000, 60):
        os.truncate("Q8_0.gguf", length)
        with pytest.raises(AuditError, match="not a valid GGUF file: it ends inside"):
            contents("Q8_0.gguf")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"])
def test_netcdf_is_compared_by_decoded_values(version):
    xarray, *_ = map(pytest.importorskip, ("xarray", "netCDF4", "h5py"))
    kelvin = 280 + np.arange(200).reshape(10, 20) / 8
    kelvin[0, 1] = NAN

    def save(name, values, version=version, **packing):
        encoding = {"air": {"dtype": "int16", "_FillValue": -32768, **packing}} if packing else {}
        variables = {"air": (("x", "y"), values), "place": ("x", list("abcdefghij")), "height": 2.5}
        xarray.Dataset(variables).to_netcdf(name, format=version, encoding=encoding)
        return name

    base = save("base.nc", kelvin, scale_factor=1 / 64, add_offset=280.0)
    np.testing.assert_equal(contents(base), {"air": kelvin.tolist(), "height": 2.5})
    assert diff(base, save("plain.nc", kelvin, "NETCDF4")) == 0
    assert diff(base, save("repacked.nc", kelvin, scale_factor=1 / 128, add_offset=290.0)) == 0
    assert diff(base, save("shifted.nc", kelvin + 5, scale_factor=1 / 64, add_offset=285.0), "--only", "air") == 1
    os.truncate(base, os.path.getsize(base) - 12)
    with pytest.raises(AuditError, match="not a valid"):
        contents(base)


def test_netcdf_never_reads_another_file():
    h5py, _ = pytest.importorskip("h5py"), pytest.importorskip("netCDF4")
    Path("other").write_bytes(b"1234")
    with h5py.File("a.nc", "w") as file:
        file.create_dataset("x", (4,), "u1", external=[("other", 0, 4)])
    with pytest.raises(AuditError, match="keeps 'x' in another file"):
        contents("a.nc")


@pytest.mark.parametrize("name", ["float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "int4", "uint2"])
def test_narrow_onnx_tensors_are_equal_however_they_are_packed(name):
    onnx, ml_dtypes = pytest.importorskip("onnx"), pytest.importorskip("ml_dtypes")
    values = np.array([0, 1, 2, 3, 1]).astype(getattr(ml_dtypes, name))
    kind = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    onnx.save_tensor(onnx.numpy_helper.from_array(values), "raw.pb")
    onnx.save_tensor(onnx.helper.make_tensor("x", kind, [5], values), "fields.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(values[::-1].copy()), "other.pb")
    assert contents("raw.pb") == {"output": [0, 1, 2, 3, 1]}
    assert (diff("raw.pb", "fields.pb"), diff("raw.pb", "other.pb")) == (0, 1)


def test_keras_shards_are_read_through_their_index():
    pytest.importorskip("tensorflow")
    import keras

    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(8), keras.layers.Dense(8)])
    model.save_weights("whole.weights.h5")
    for side in "ab":
        os.mkdir(side)
        model.save_weights(f"{side}/m.weights.json", max_shard_size=270 / 1024**3)
        model.layers[1].bias.assign_add(np.ones(8, "f4"))
    assert len(os.listdir("a")) > 2
    assert diff("a/m.weights.json", "whole.weights.h5") == 0
    assert diff("a/m.weights.json", "b/m.weights.json") == diff("a", "b") == 1


def test_an_index_is_known_by_its_content_and_not_its_name():
    from safetensors.numpy import save_file

    save_file({"x": np.ones(2)}, "part.safetensors")
    Path("index.json").write_text(json.dumps({"metadata": {"total_size": 16}, "weight_map": {"x": "part.safetensors"}}))
    Path("class.weights.json").write_text("[1, 2]")
    assert (contents("index.json"), contents("class.weights.json")) == ({"x": [1, 1]}, {"output": [1, 2]})
