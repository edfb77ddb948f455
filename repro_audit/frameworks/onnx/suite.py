"""How ONNX Runtime runs the op suite, and its probes for a numerical class."""

from typing import Any

import numpy as np
import onnx
import onnxruntime

from repro_audit.frameworks.onnx.suite_ops import Node
from repro_audit.storage.tensor import Array
from repro_audit.suite.backend import Backend, Function
from repro_audit.suite.op_definition import Op

# The first with a Gelu node, and the file format that came with it.
_OPSET, _IR_VERSION = 20, 9

_PROBES = """
<ir_version: 8, opset_import: ["" : 17]>
probes (float[N] x, float[N] p, float[M, K] a, float[K, L] b, float[B, C, H, W] image, float[O, C, 3, 3] kernel,
        float[T] series)
    => (float[N] exp, float[N] log, float[N] tanh, float[N] erf, float[N] sqrt, float[N] reciprocal,
        float[M, K] softmax, float[M, L] matmul, float[B, O, Y, X] conv, float[1] sum) {
    exp = Exp(x)
    log = Log(p)
    tanh = Tanh(x)
    erf = Erf(x)
    sqrt = Sqrt(p)
    reciprocal = Reciprocal(p)
    softmax = Softmax(a)
    matmul = MatMul(a, b)
    conv = Conv(image, kernel)
    sum = ReduceSum(series)
}
"""


class OnnxBackend(Backend):
    def open(self) -> None:
        self.providers: list[Any] = ["CPUExecutionProvider"]
        if self.gpu is not None:
            if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
                raise self.no_device()
            self.providers.insert(0, ("CUDAExecutionProvider", {"device_id": self.gpu}))

    def function(self, op: Op) -> Function:
        node, session = op.form_in(self.spec.name), None

        def run(*arrays: Array) -> Any:
            nonlocal session
            feeds = {f"x{position}": array for position, array in enumerate(arrays)}
            if session is None:
                session = onnxruntime.InferenceSession(self._model(node, feeds), providers=self.providers)
                if len(session.get_providers()) < len(self.providers):
                    raise self.no_device()
            return session.run(None, feeds)[0]

        return run

    def _model(self, node: Node, feeds: dict[str, Array]) -> Any:
        """A graph of one node, which takes inputs of these dtypes and ranks in any size."""
        helper = onnx.helper
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim)
            for name, array in feeds.items()
        ]
        constants = [
            onnx.numpy_helper.from_array(np.array(values, np.int64), f"c{position}")
            for position, values in enumerate(node.constants)
        ]
        outputs = [f"y{position}" for position in range(node.output + 1)]
        call = helper.make_node(node.kind, [*feeds, *(c.name for c in constants)], outputs, **node.attributes)
        graph = helper.make_graph(
            [call], node.kind, inputs, [helper.make_empty_tensor_value_info(outputs[-1])], constants
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
        return model.SerializeToString()


def probes(inputs: dict[str, Array], gpu: bool) -> dict[str, Any]:
    """Changing these renames stored numerical classes. See `worker/probes.py`."""
    provider = "CUDAExecutionProvider" if gpu else "CPUExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        return {}
    model = onnx.parser.parse_model(_PROBES)
    # Left to itself, ONNX Runtime picks a GPU's convolution by timing.
    options = {"cudnn_conv_algo_search": "HEURISTIC"} if gpu else {}
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=[(provider, options)])
    names = [output.name for output in session.get_outputs() if not (gpu and output.name == "sum")]
    return dict(zip(names, session.run(names, inputs), strict=True))


BACKEND = OnnxBackend
