import re

import numpy as np
import pytest

from repro_audit.frameworks.onnx.passes import PASSES
from tests.support import CASES, capture, function, same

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
@pytest.mark.medium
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


@pytest.mark.slow
def test_onnx_passes(tmp_path, cli):
    target = f"{CASES}/ort_conv_bn_fusion.py:main"
    off = "passes.ConvBNFusion=false", "passes.NchwcTransformer=false"
    unfused = capture(tmp_path, target, "fusion=false")["features"]
    assert same(capture(tmp_path, target, *off)["features"], unfused)
    for settings in ((), off[:1], off[1:], ("fusion=false", "passes.ConvBNFusion=true")):
        assert not same(capture(tmp_path, target, *settings)["features"], unfused), settings
    cli("run", target, "--set", "passes.ConvBnFusion=false").refused("unsupported", "Did you mean ConvBNFusion")
    cli("run", target, "-p", "saturate").refused("overflow=saturate is unsupported in onnx")


def test_onnx_fast_math_and_denormals(tmp_path):
    source = """
        import numpy as np, onnx, onnxruntime as ort
        MODEL = '''<ir_version: 9, opset_import: ["": 17]> g (float[N, 64] x, float[M] tiny) => (float[N, 64] y, float[M] z) {
            r = Constant<value = float {1.4142135}>()  one = Constant<value = float {1}>()  h = Constant<value = float {0.5}>()
            w = Constant<value = float[64, 64] {%s}>()  m = MatMul(x, w)
            d = Div(m, r)  e = Erf(d)  a = Add(e, one)  b = Mul(m, a)  y = Mul(b, h)  z = Mul(tiny, h)
        }''' % ",".join(map(str, np.eye(64).ravel()))
        def main():
            session = ort.InferenceSession(onnx.parser.parse_model(MODEL).SerializeToString())
            tiny = np.full(1 << 20, 0x00A00000, "u4").view("f4")
            return session.run(None, {"x": np.linspace(-3, 3, 640, dtype="f4").reshape(10, 64), "tiny": tiny})
    """
    target = function(tmp_path, source)
    plain, fast = capture(tmp_path, target), capture(tmp_path, target, "fast_math=true", "flush_denormals=true")
    assert 1e-5 < np.abs(plain["0"] - fast["0"]).max() < 1e-2
    assert plain["1"].all() and not fast["1"].any()
