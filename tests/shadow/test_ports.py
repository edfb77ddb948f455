"""A torch model against its ONNX export and its Keras port, and model files against each other."""

import functools
import importlib.util

import numpy as np
import pytest

from repro_audit.protocol.job import Tracing
from repro_audit.protocol.shadow import Kind
from repro_audit.shadow.outputs import Run
from repro_audit.shadow.verdict import judge, judge_runs
from tests.conftest import ROOT
from tests.support import write

CASES = ROOT / "benchmarks" / "rounding_cases" / "own_exports.py"
needs_onnx = pytest.mark.skipif(not importlib.util.find_spec("onnxruntime"), reason="needs ONNX Runtime")
needs_keras = pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs TensorFlow")


@pytest.fixture(scope="module")
def against_torch(runs):
    run = functools.cache(lambda function, dtype, hints: runs.shadowed(CASES, function, {"dtype": dtype}, hints))
    return lambda other, dtype="float32": judge_runs(*(functools.partial(run, f, dtype) for f in ("reference", other)))


def assert_epsilon(found, case, a, b):
    first = found.origins[0]
    assert found.nature == "logic"
    assert [(each.name, each.a, each.b) for each in first.arguments] == [("eps", a, b)]
    assert f"planted: {case}" in CASES.read_text().splitlines()[int(first.source.rpartition(":")[2]) - 1]


@needs_onnx
@pytest.mark.slow
def test_an_export_with_a_folded_batch_norm_is_rounding(against_torch):
    assert against_torch("exported").nature == "rounding"


@needs_onnx
@pytest.mark.slow
def test_a_node_has_the_line_that_the_exporter_recorded(against_torch):
    assert_epsilon(against_torch("onnx_other_epsilon"), "onnx_other_epsilon", 1e-5, 1e-6)


@needs_onnx
@pytest.mark.slow
def test_a_program_that_exports_can_be_traced(runs):
    assert runs.capture(CASES, "exported", tracing=Tracing()).tensors


@pytest.mark.parametrize(
    ("a", "b", "case", "needs"),
    [
        ("block_onnx", "block_onnx_bert_norm", "export_norm_epsilon", "onnxruntime"),
        ("convnet_tf", "convnet_keras", "port_keras_epsilon", "tensorflow"),
    ],
)
@pytest.mark.slow
def test_a_wrong_argument_is_on_the_line_that_makes_the_layer(runs, a, b, case, needs):
    if not importlib.util.find_spec(needs):
        pytest.skip(f"needs {needs}")
    file = CASES.with_name("blind_ports.py")
    first = runs.judge(file, a, b).origins[0]
    assert f"planted: {case}" in file.read_text().splitlines()[int(first.source.rpartition(":")[2]) - 1]
    assert first.called_at not in ("", first.source)


@needs_onnx
@pytest.mark.slow
def test_weights_that_were_folded_in_float16_are_no_bug(against_torch):
    found = against_torch("exported", "float16")
    assert (found.nature, found.origins[0].reason) == ("undecided", "rounded-constant")


@needs_keras
@pytest.mark.slow
def test_keras_s_default_epsilon_is_found_under_bfloat16_s_noise(against_torch):
    right, wrong = against_torch("ported", "bfloat16"), against_torch("keras_default_epsilon", "bfloat16")
    assert right.nature == "rounding"
    assert right.shadow_gap < 1e-14 < wrong.shadow_gap < right.gap
    assert_epsilon(wrong, "keras_default_epsilon", 1e-5, 1e-3)


RESNET = """
import numpy as np

def images():
    return np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)

def model():
    import timm
    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()

def in_torch():
    import torch
    with torch.no_grad():
        return model()(torch.from_numpy(images()))

def export():
    import torch
    torch.onnx.export(model(), (torch.from_numpy(images()),), "right.onnx", input_names=["x"], external_data=False)

def in_onnx(file):
    import onnxruntime
    return onnxruntime.InferenceSession(file).run(None, {"x": images()})[0]
"""


@needs_onnx
@pytest.mark.slow
@pytest.mark.long
def test_resnet_18_against_its_export(runs, tmp_path):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("timm")
    pytest.importorskip("onnxscript")
    file = tmp_path / write(tmp_path, RESNET)
    runs.capture(file, "export", cwd=tmp_path)
    model = onnx.load(tmp_path / "right.onnx")
    faulty = [node for node in model.graph.node if node.op_type == "Relu"][9]
    faulty.op_type = "LeakyRelu"
    faulty.attribute.append(onnx.helper.make_attribute("alpha", 1e-4))
    onnx.save(model, tmp_path / "wrong.onnx")

    original = runs.shadowed(file, "in_torch")
    right, wrong = (
        judge(original, runs.shadowed(file, "in_onnx", {"file": str(tmp_path / name)}))
        for name in ("right.onnx", "wrong.onnx")
    )
    assert right.nature == "rounding"
    assert (wrong.nature, wrong.origins[0].op, wrong.origins[0].module) == ("logic", "onnx.LeakyRelu", faulty.name)


SESSIONS = """
import numpy as np, onnx, onnxruntime as ort

TEXT = '<ir_version: 10, opset_import: ["": 21]> g (float[64] x) => (float[64] y, int64 best) <float[1] k = {{2}}> {{ {} best = ArgMax <keepdims = 0> (y) }}'
X = np.random.default_rng(0).standard_normal(64, np.float32)

def session(nodes, options=None):
    return ort.InferenceSession(onnx.parser.parse_model(TEXT.format(nodes)).SerializeToString(), options)

def main():
    exp = session("y = Exp(x)")
    binding = exp.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    exp.run_with_iobinding(binding)
    (value,) = exp.run_with_ort_values(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(binding.copy_outputs_to_cpu()[0] / 8)})
    y, best = session("y = Sin(x)").run(None, {"x": value.numpy()})
    options, other = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.float32([2.001]))
    options.add_initializer("k", other)
    replaced = session("y = Mul(x, k)", options).run(["y"], {"x": X})[0]
    noisy = session("noise = RandomNormalLike <seed = 1.0> (x) y = Add(x, noise)").run(["y"], {"x": X})[0]
    return {"y": y, "best": best, "replaced": replaced, "noisy": noisy}
"""


@needs_onnx
@pytest.mark.slow
def test_shadows_pass_through_each_way_of_running_a_session(runs, tmp_path):
    run = Run(runs.shadowed(tmp_path / write(tmp_path, SESSIONS), "main"))
    expected = np.sin(np.exp(np.exp(np.random.default_rng(0).standard_normal(64, np.float32).astype(float)) / 8))
    np.testing.assert_allclose(run.output("y").shadow, expected, rtol=0, atol=1e-14)
    assert run.output("best").shadow == expected.argmax()
    drawn, replaced = (
        set(run.graph.kind[run.graph.ancestors(run.output(name).nodes)]) for name in ("noisy", "replaced")
    )
    assert drawn & {Kind.DRAW, Kind.LOST} == {Kind.DRAW}
    # The session does not compute what its graph says.
    assert Kind.LOST in replaced
