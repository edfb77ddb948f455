"""The float64 form of each op, against torch in float64 or against ONNX Runtime's own kernel."""

import numpy as np
import pytest

from repro_audit.protocol.shadow import NO_HINTS, Place
from repro_audit.worker.shadow.constants import unrounded
from repro_audit.worker.shadow.recorder import ShadowRecorder

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")
torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402

from repro_audit.frameworks.onnx.shadow.kernels import Kernel  # noqa: E402
from repro_audit.frameworks.onnx.shadow.nodes import entered  # noqa: E402
from repro_audit.frameworks.onnx.shadow.replay import Replay  # noqa: E402

CPU = ["CPUExecutionProvider"]
OPSETS = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]


def data(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def kernel_of(op, operands, outputs=1, **attributes):
    inputs = ["" if x is None else f"in{index}" for index, x in enumerate(operands)]
    node = onnx.helper.make_node(op, inputs, [f"out{index}" for index in range(outputs)], **attributes)
    return Kernel(node, onnx.helper.make_model(onnx.GraphProto(), opset_imports=OPSETS, ir_version=10), CPU)


def wide(operands):
    return [x.astype(np.float64) if x is not None and x.dtype == np.float32 else x for x in operands]


IMAGE, ROWS, CHANNELS = data(2, 4, 7, 6), data(2, 3, 8), data(4)
LIKE_TORCH = [
    ("Conv", [IMAGE, data(6, 2, 3, 2), data(6)], {"group": 2, "strides": [2, 1], "pads": [1, 0, 1, 0], "dilations": [1, 2]},
     lambda x, w, b: F.conv2d(x, w, b, (2, 1), (1, 0), (1, 2), 2)),
    ("ConvTranspose", [IMAGE, data(4, 3, 3, 3)], {"group": 2, "strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 0]},
     lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, (1, 0), 2)),
    ("MaxPool", [IMAGE], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1},
     lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True)),
    ("AveragePool", [IMAGE], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1, "count_include_pad": 1},
     lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True)),
    ("BatchNormalization", [IMAGE, CHANNELS, CHANNELS, CHANNELS, CHANNELS**2], {"epsilon": 1e-3},
     lambda x, w, b, mean, variance: F.batch_norm(x, mean, variance, w, b, eps=1e-3)),
    ("GroupNormalization", [IMAGE, CHANNELS, CHANNELS], {"num_groups": 2}, lambda x, w, b: F.group_norm(x, 2, w, b)),
    ("InstanceNormalization", [IMAGE, CHANNELS, CHANNELS], {}, lambda x, w, b: F.instance_norm(x, weight=w, bias=b)),
    ("LayerNormalization", [ROWS, data(8), data(8)], {}, lambda x, w, b: F.layer_norm(x, [8], w, b)),
    ("LRN", [IMAGE], {"size": 3, "alpha": 0.1}, lambda x: F.local_response_norm(x, 3, 0.1)),
    ("LpNormalization", [ROWS], {}, lambda x: F.normalize(x, dim=-1)),
    ("ReduceL2", [ROWS], {}, lambda x: x.norm().view(1, 1, 1)),
    ("Einsum", [ROWS, ROWS], {"equation": "bik,bjk->bij"}, lambda x, y: x @ y.mT),
    ("Gelu", [ROWS], {}, F.gelu),
    ("Gelu", [ROWS], {"approximate": "tanh"}, lambda x: F.gelu(x, approximate="tanh")),
    ("LeakyRelu", [ROWS], {"alpha": 0.1}, lambda x: F.leaky_relu(x, 0.1)),
    ("Elu", [ROWS], {"alpha": 0.3}, lambda x: F.elu(x, 0.3)),
    ("Selu", [ROWS], {}, F.selu),
    ("HardSigmoid", [ROWS], {"alpha": 1 / 6}, F.hardsigmoid),
    ("HardSwish", [ROWS], {}, F.hardswish),
    ("Mish", [ROWS], {}, F.mish),
    ("LogSoftmax", [ROWS], {"axis": 1}, lambda x: x.log_softmax(1)),
    ("Resize", [IMAGE, None, None, np.array([2, 4, 10, 9])], {"mode": "linear"}, lambda x, *_: F.interpolate(x, (10, 9), mode="bilinear")),
    ("GridSample", [IMAGE, data(2, 3, 3, 2)], {}, lambda x, grid: F.grid_sample(x, grid, align_corners=False)),
]  # fmt: skip


@pytest.mark.parametrize(("op", "operands", "attributes", "oracle"), LIKE_TORCH, ids=[case[0] for case in LIKE_TORCH])
def test_an_op_has_the_precision_of_float64(op, operands, attributes, oracle):
    (shadow,), _ = kernel_of(op, operands, **attributes).run_wide(wide(operands))
    expected = oracle(*(x if x is None else torch.from_numpy(x) for x in wide(operands)))
    np.testing.assert_allclose(shadow, expected, rtol=0, atol=1e-13)


STEPS, LENGTHS, FUSED = data(5, 2, 3), np.array([5, 3], np.int32), {"domain": "com.microsoft"}
MASK, IDS = np.array([[1, 1, 1], [1, 1, 0]], np.int32), np.array([[0, 2, 1], [3, 3, 0]], np.int32)
LIKE_THE_KERNEL = [
    ("Conv", [IMAGE, data(2, 4, 2, 3)], {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    ("ConvTranspose", [IMAGE, data(4, 2, 3, 3)], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ("MaxPool", [IMAGE], {"kernel_shape": [2, 3], "auto_pad": "SAME_UPPER", "outputs": 2}),
    ("LSTM", [STEPS, data(2, 16, 3), data(2, 16, 4), data(2, 32), LENGTHS], {"hidden_size": 4, "direction": "bidirectional", "outputs": 3}),
    ("GRU", [STEPS, data(1, 12, 3), data(1, 12, 4), data(1, 24), None, data(1, 2, 4)], {"hidden_size": 4, "outputs": 2}),
    ("GRU", [STEPS, data(1, 12, 3), data(1, 12, 4), data(1, 24)], {"hidden_size": 4, "linear_before_reset": 1}),
    ("RNN", [STEPS, data(1, 4, 3), data(1, 4, 4)], {"hidden_size": 4, "direction": "reverse"}),
    ("FusedConv", [IMAGE, data(2, 4, 3, 3), data(2)], {"activation": "LeakyRelu", "activation_params": [0.2], **FUSED}),
    ("FusedGemm", [data(2, 3), data(4, 3), CHANNELS], {"activation": "Relu", "transB": 1, **FUSED}),
    ("FusedMatMul", [ROWS, ROWS], {"transB": 1, "alpha": 0.5, **FUSED}),
    ("BiasGelu", [ROWS, data(8)], FUSED),
    ("FastGelu", [ROWS, data(8)], FUSED),
    ("QuickGelu", [ROWS], FUSED),
    ("SkipLayerNormalization", [ROWS, ROWS**2, data(8), data(8), data(8)], FUSED),
    ("SkipSimplifiedLayerNormalization", [ROWS, ROWS**2, data(8)], FUSED),
    ("EmbedLayerNormalization", [IDS, MASK, data(4, 8), data(5, 8), data(2, 8), data(8), data(8), MASK], {"outputs": 2, **FUSED}),
    ("Attention", [ROWS, data(8, 24), data(24), MASK], {"num_heads": 2, **FUSED}),
    ("Attention", [ROWS, data(8, 24), data(24), MASK.sum(1, np.int32)], {"num_heads": 2, "unidirectional": 1, **FUSED}),
    ("MultiHeadAttention", [ROWS, -ROWS, ROWS**2, data(24), MASK], {"num_heads": 2, **FUSED}),
]  # fmt: skip


@pytest.mark.parametrize(("op", "operands", "attributes"), LIKE_THE_KERNEL, ids=[case[0] for case in LIKE_THE_KERNEL])
def test_a_formula_computes_what_the_kernel_does(op, operands, attributes):
    kernel = kernel_of(op, operands, **attributes)
    for shadow, actual in zip(kernel.run_wide(wide(operands))[0], kernel.run(operands), strict=True):
        assert shadow.dtype == wide([actual])[0].dtype
        np.testing.assert_allclose(shadow, actual, rtol=0, atol=2e-5)


def replayed(folder, text, x):
    recorder = ShadowRecorder(folder, 0, NO_HINTS)
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    result = Replay(recorder, model, CPU).run({"x": entered(recorder, x, Place(), "")}, Place())["y"]
    recorder.close()
    np.testing.assert_allclose(
        result.actual, ort.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0], 1e-5
    )
    return result, '"kind":6' in (folder / "shadow/0/calls.jsonl").read_text().replace(" ", "")


def test_loops_branches_scans_and_sequences(tmp_path):
    text = """g (float[4] x) => (float[3, 4] y) <int64 n = {3}, float k = {1.7}, float zero = {0}> {
      last, rows = Loop(n, "", x) <body = b (int64 i, bool c, float[4] v) => (bool d, float[4] w, float[4] row) {
        total = ReduceSum <keepdims = 0> (v)
        positive = Greater(total, zero)
        w = If(positive) <then_branch = t () => (float[4] a) { s = Cos(v) a = Sub(s, k) },
                          else_branch = e () => (float[4] z) { z = Exp(v) }>
        d = Identity(c)
        row = Mul(w, x)
      }>
      end, sums = Scan(last, rows) <num_scan_inputs = 1, body = s (float[4] p, float[4] q) => (float[4] r, float[4] o) {
        r = Add(p, q)
        o = Identity(r)
      }>
      parts = SplitToSequence(sums)
      y = ConcatFromSequence <axis = 0> (parts)
    }"""
    x = data(4).astype(np.float64)
    value, rows = x, []
    for _ in range(3):
        value = np.cos(value) - 1.7 if value.sum() > 0 else np.exp(value)
        rows.append(value * x)
    result, is_lost = replayed(tmp_path, text, data(4))
    assert not is_lost
    np.testing.assert_allclose(result.shadow, value + np.cumsum(rows, 0), 1e-14)


def test_a_cast_to_float16_is_the_identity(tmp_path):
    text = "g (float[4] x) => (float16[4] y) { h = Cast <to = 10> (x) y = Tanh(h) }"
    np.testing.assert_allclose(replayed(tmp_path, text, data(4))[0].shadow, np.tanh(data(4).astype(float)), 1e-15)


@pytest.mark.parametrize(
    "nodes",
    [
        "q, scale, point = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, point)",
        # The formula knows only the default activations.
        'y = RNN <hidden_size = 3, activations = ["Sigmoid"]> (x, x, x)',
    ],
)
def test_an_op_without_a_true_float64_form_is_lost(tmp_path, nodes):
    output = "float[1, 1, 3, 3]" if "RNN" in nodes else "float[1, 3, 3]"
    assert replayed(tmp_path, f"g (float[1, 3, 3] x) => ({output} y) {{ {nodes} }}", data(1, 3, 3))[1]


@pytest.mark.parametrize("number", [1e-5, 0.044715, -0.1, 2**0.5, 1 / 6, (2 / np.pi) ** 0.5])
def test_a_constant_is_recovered(number):
    assert unrounded(np.float32(number)) == number


def test_an_arbitrary_constant_is_kept():
    assert unrounded(np.float32(0.12345678)) == float(np.float32(0.12345678))
