"""Files written by other projects, against what is known of them."""

import ml_dtypes
import numpy as np
import pytest

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.readers import ReadOptions, open_bundle
from tests.storage.readers.savers import contents, only


def test_npy_in_both_byte_orders_and_memory_orders(public):
    files = list(public.glob("ndarray-npy/*.npy"))
    assert len(files) == 5
    for file in files:
        assert contents(file) == {"output": np.load(file).tolist()}
    assert len({only(open_bundle(str(file))).digest() for file in files if "f64" in file.name}) == 1


def test_candle(public):
    from safetensors.numpy import load_file

    rows = [[1, 2, 3, 4], [5, 6, 7, 8]]
    assert contents(public / "candle/test.pt") == {"test": rows}
    assert contents(public / "candle/test_with_key.pt") == {"model_state_dict.test": rows}
    assert contents(public / "candle/fortran_tensor_3d.pth") == {
        "tensor_fortran": np.arange(1, 25).reshape(2, 3, 4).tolist()
    }
    assert contents(public / "candle/test.npz") == {"x": list(range(10)), "x_plus_one": list(range(1, 11))}
    codes = public / "candle/jfk-codes.safetensors"
    assert contents(codes) == {"codes": load_file(codes)["codes"].tolist()}


def test_onnx_tensors(public):
    import onnx

    files = list(public.glob("onnx/*/*/*.pb"))
    assert len(files) == 11
    for file in files:
        expected, tensor = onnx.numpy_helper.to_array(onnx.load_tensor(file)), only(open_bundle(str(file)))
        assert (tensor.shape, tensor.load().tobytes()) == (expected.shape, expected.tobytes())
    fp8 = public / "onnx/test_cast_FLOAT_to_FLOAT8E4M3FN/test_data_set_0/output_0.pb"
    assert only(open_bundle(str(fp8))).dtype.name == "float8_e4m3fn"


def test_onnx_bfloat16_tagged_as_uint16(public):
    folder = public / "onnx/test_cast_FLOAT_to_BFLOAT16/test_data_set_0"
    source = only(open_bundle(str(folder / "input_0.pb"))).load()
    cast = only(open_bundle(str(folder / "output_0.pb"), ReadOptions(DTYPES["bfloat16"])))
    assert cast.dtype.name == "bfloat16"
    np.testing.assert_allclose(cast.load().view(ml_dtypes.bfloat16).astype("f4"), source, rtol=2**-7)


def test_an_onnx_model_is_not_taken_for_a_tensor(public, tmp_path):
    (tmp_path / "model.pb").write_bytes((public / "onnx/test_sqrt/model.onnx").read_bytes())
    with pytest.raises(AuditError, match="not an ONNX tensor"):
        open_bundle(str(tmp_path / "model.pb"))


def test_qualcomm_dumps(public):
    bundle = open_bundle(str(public / "qidk"))
    assert {name: tensor.shape for name, tensor in bundle.tensors.items()} == {"img": (784,), "mask": (1680,)}
    assert list(bundle.others) == ["LICENSE"]


@pytest.mark.parametrize("name", ["variables", "variables.index", "variables.data-00000-of-00001"])
def test_tensorflow_checkpoint(public, name):
    spec = public / "tf-serving" / name
    assert {name[0]: value for name, value in contents(spec).items()} == {"a": 0.5, "b": 2, "c": 3}
    assert "_CHECKPOINTABLE_OBJECT_GRAPH" in open_bundle(str(spec)).notes[0]


def test_numpy_validation_tables(public):
    files = list(public.glob("numpy/*.csv"))
    assert len(files) == 5
    for file in files:
        rows = [line.split(",")[1:] for line in file.read_text().splitlines() if line.startswith("np.")]
        columns = [[int(cell, 0) for cell in column] for column in zip(*rows, strict=True)]
        assert contents(file) == dict(zip(("input", "output", "ulperrortol"), columns, strict=True))
