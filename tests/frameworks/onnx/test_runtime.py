import re

import pytest

from repro_audit.frameworks.onnx.passes import PASSES
from tests.support import capture, function

ort = pytest.importorskip("onnxruntime")

NODES = """
    import onnx, onnxruntime as ort
    MODEL = '''<ir_version: 9, opset_import: ["": 18]> g (float[N] x) => (double[N] y, float[N] z) {
        a = Cast<to = 6>(x)  b = Cast<to = 11>(a)  y = Neg(b)
        low = Constant<value = float {1}>()  r = Relu(x)  c = Clip(r, low)  z = Neg(c)
    }'''
    def main():
        options = ort.SessionOptions()
        options.optimized_model_filepath = "optimised.onnx"
        ort.InferenceSession(onnx.parser.parse_model(MODEL).SerializeToString(), options)
        kinds = [node.op_type for node in onnx.load("optimised.onnx").graph.node]
        return {kind: kinds.count(kind) for kind in ("Cast", "Relu")}
"""


@pytest.mark.parametrize(
    ("settings", "casts", "relus"),
    [
        (["fusion=true"], 2, 0),
        (["passes.CastChainElimination=true", "passes.FuseReluClip=false"], 1, 1),
        (["fusion=false", "passes.FuseReluClip=true"], 2, 0),
    ],
)
def test_a_rule_changes_the_graph(tmp_path, settings, casts, relus):
    got = capture(tmp_path, function(tmp_path, NODES), *settings)
    assert (got["Cast"], got["Relu"]) == (casts, relus)


def test_every_transformer_that_can_be_turned_off_has_a_name(capfd):
    import onnx

    options = ort.SessionOptions()
    options.log_severity_level = 0
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[N] x) => (float[N] y) {y = Relu(x)}'
    )
    ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    ran = set(re.findall(r"GraphTransformer (\w+) modified", capfd.readouterr().err))
    required = {
        "EnsureUniqueDQForNodeUnit",
        "RemoveDuplicateCastTransformer",
        "CastFloat16Transformer",
        "MemcpyTransformer",
    }
    assert ran - set(PASSES) == required
