"""Model files, against the frameworks called directly."""

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support import EXAMPLES, capture, plain_python, same


def inputs_of(got):
    entries = got.manifest["inputs"]
    return {e["name"]: np.fromfile(got.folder / e["file"], e["dtype"]).reshape(e["shape"]) for e in entries}


@pytest.fixture
def onnx_model(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17]>
        g (float[batch, 300] x, int64[batch] token_ids) => (float[batch, 8] y, int64[batch] next) {
            y = MatMul(x, w)  next = Add(token_ids, token_ids)
        }""")
    weights = np.random.default_rng(0).random((300, 8), "f4")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    (tmp_path / "models").mkdir()
    onnx.save(model, tmp_path / "models/m.onnx", save_as_external_data=True, location="m.data")
    return "models/m.onnx"


def test_onnx_on_generated_inputs(tmp_path, onnx_model):
    got = capture(tmp_path, onnx_model, "--dim", "batch=5", "--trace")
    feed = inputs_of(got)
    assert feed["x"].shape == (5, 300) and len(set(feed["token_ids"])) > 1
    assert same(got["y"], onnxruntime.InferenceSession(tmp_path / onnx_model).run(["y"], feed)[0])
    assert not got.notes


def test_onnx_on_files(tmp_path, onnx_model):
    x = np.random.default_rng(1).random((4, 300), "f4")
    x.tofile(tmp_path / "x.raw")
    np.save(tmp_path / "ids.npy", np.arange(4, dtype="i4"))
    got = capture(tmp_path, onnx_model, "--input", "x=x.raw", "--input", "token_ids=ids.npy", "batch_split=1")
    session = onnxruntime.InferenceSession(tmp_path / onnx_model)
    rows = [session.run(["y"], {"x": row[None], "token_ids": np.array([0])})[0] for row in x]
    assert same(got["y"], np.concatenate(rows)) and got["next"].tolist() == [0, 2, 4, 6]


def test_the_only_input_of_a_model_takes_any_name(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17]>
        g (float[2, 3] renamed) => (float[2, 3] y) { y = Neg(renamed) }""")
    onnx.save(model, tmp_path / "m.onnx")
    x = np.arange(6, dtype="f4").reshape(2, 3)
    x.tofile(tmp_path / "x.raw")
    got = capture(tmp_path, "m.onnx", "--input", "x=x.raw")
    assert same(got["y"], -x) and list(inputs_of(got)) == ["x"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give --dim batch=N"),
        (["--dim", "bacth=2"], "no open dimension named bacth"),
        (["--input", "x=x.npy"], "no --input was given for token_ids"),
        (["--input", "z=x.npy"], "no input named z"),
        (["--input", "x=x.npy", "--input", "token_ids=x.npy"], "converting it would round it"),
        (["--input", "x=ids.npy", "--input", "token_ids=ids.npy"], "does not fit"),
    ],
)
@pytest.mark.medium
def test_a_problem_with_inputs_lists_them(tmp_path, cli, onnx_model, flags, message):
    np.save(tmp_path / "x.npy", np.full((2, 300), 0.1))
    np.save(tmp_path / "ids.npy", np.arange(2))
    cli("run", onnx_model, *flags).refused(message, "x: float32 [batch, 300]", "token_ids: int64 [batch]")


def test_a_broken_model_is_refused(tmp_path, cli):
    (tmp_path / "m.onnx").write_text("not a model")
    cli("run", "m.onnx").refused("did not load as an ONNX model")


@pytest.mark.parametrize("name", ["test_cast_FLOAT_to_BFLOAT16", "test_cast_FLOAT_to_FLOAT8E4M3FN", "test_sqrt"])
def test_onnx_test_models(tmp_path, public, name):
    data = public / "onnx" / name / "test_data_set_0"
    model = onnx.load(public / "onnx" / name / "model.onnx")
    got = capture(tmp_path, data.parent / "model.onnx", "--input", f"{model.graph.input[0].name}={data}/input_0.pb")
    (output,) = got.values()
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(data / "output_0.pb")).view(output.dtype)
    # The expected bfloat16 values were truncated, and the runtime rounds.
    np.testing.assert_allclose(output.astype("f4"), expected.astype("f4"), rtol=2**-7 * ("BFLOAT" in name))


@pytest.mark.slow
def test_exported_torch_program(tmp_path):
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = torch.nn.Conv2d(16, 8, 3)

        def forward(self, images, gain, *, bias):
            return {"features": self.conv(images) * gain + bias}

    net, batch = Net(), torch.export.Dim("n")
    shapes = {"images": {0: batch}, "gain": None, "bias": {0: batch}}
    program = torch.export.export(
        net, (torch.ones(2, 16, 9, 9), 3), {"bias": torch.ones(2, 1, 1, 1)}, dynamic_shapes=shapes
    )
    torch.export.save(program, tmp_path / "net.pt2")
    for layout, memory_format in (("contiguous", torch.contiguous_format), ("channels_last", torch.channels_last)):
        got = capture(tmp_path, "net.pt2", "--dim", "batch=4", f"layout={layout}")
        feed = {name: torch.from_numpy(values) for name, values in inputs_of(got).items()}
        expected = net(feed["images"].contiguous(memory_format=memory_format), 3, bias=feed["bias"])
        assert same(got["features"], expected["features"].detach())
    assert not same(capture(tmp_path, "net.pt2", "--dim", "batch=4", "-p", "bf16")["features"], got["features"])


@pytest.mark.slow
def test_keras_and_saved_model(tmp_path):
    source = f"""
        import sys
        sys.path.insert(0, {str(EXAMPLES)!r})
        import keras_cnn, numpy as np
        model, images = keras_cnn.build(), np.random.default_rng(0).random((2, 32, 32, 3), "f4")
        model.save("cnn.keras"), model.export("saved"), np.save("images.npy", images), np.save("y.npy", model(images))
    """
    plain_python(source, {"PYTHONDONTWRITEBYTECODE": "1"}, tmp_path)
    expected, feed = np.load(tmp_path / "y.npy"), ("--input", "images=images.npy")
    assert same(capture(tmp_path, "cnn.keras", *feed)["output"], expected)
    assert same(*capture(tmp_path, "saved", *feed, "fusion=false").values(), expected)
    emulated = [capture(tmp_path, model, *feed, "-p", "tf32", "fusion=false") for model in ("cnn.keras", "saved")]
    (first,), (second,) = (got.values() for got in emulated)
    assert same(first, second) and not same(first, expected)
    for model in ("cnn.keras", "saved"):
        compiled = capture(tmp_path, model, *feed, "compile=true")
        assert compiled.status("compile", "tensorflow") == "applied"
        np.testing.assert_allclose(*compiled.values(), expected, rtol=1e-5)
