"""Each op of the suite in ONNX Runtime, as one node."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from repro_audit.suite.op_definition import Forms
from repro_audit.suite.ops.edges import SEED
from repro_audit.suite.ops.layers import EPSILON


class Node(NamedTuple):
    """One ONNX node. Its inputs are the op's operands and then `constants`."""

    kind: str
    attributes: Mapping[str, Any] = {}
    # Each is an int64 tensor.
    constants: tuple[int | list[int], ...] = ()
    # Which of the node's outputs is the result; those before it are left unused.
    output: int = 0


_SAME_NAME = "sqrt reciprocal exp log sin cos tanh pow add sigmoid softmax".split()  # noqa: SIM905
_SAME_NAME_WITHOUT_FLOAT64 = "tan asin acos atan sinh cosh asinh acosh atanh erf gelu softplus elu".split()  # noqa: SIM905
# ONNX's numbers for the types.
_TYPES = {"float32": 1, "int32": 6, "float16": 10}
_DROP_AXIS = {"keepdims": 0}

_OPS = {
    **{name: Node(name.capitalize()) for name in _SAME_NAME + _SAME_NAME_WITHOUT_FLOAT64},
    **{f"cast_{target}": Node("Cast", {"to": number}) for target, number in _TYPES.items()},
    **dict.fromkeys(("dot", "matvec", "matmul_deep"), Node("MatMul")),
    "multiply": Node("Mul"),
    "divide": Node("Div"),
    "gelu_tanh": Node("Gelu", {"approximate": "tanh"}),
    "sum": Node("ReduceSum", _DROP_AXIS),
    "sum_rows": Node("ReduceSum", _DROP_AXIS, ([1],)),
    "sum_columns": Node("ReduceSum", _DROP_AXIS, ([0],)),
    "mean": Node("ReduceMean", _DROP_AXIS),
    "l2_norm": Node("ReduceL2", _DROP_AXIS),
    "product": Node("ReduceProd", _DROP_AXIS, ([1],)),
    "logsumexp": Node("ReduceLogSumExp", _DROP_AXIS, ([1],)),
    "cumsum": Node("CumSum", {}, (0,)),
    "topk_ties": Node("TopK", {}, ([100],), output=1),
    "argmax_ties": Node("ArgMax", _DROP_AXIS),
    "scatter_add": Node("ScatterElements", {"reduction": "add"}),
    "conv2d": Node("Conv"),
    "conv2d_input_gradient": Node("ConvTranspose"),
    "layer_norm": Node("LayerNormalization", {"epsilon": EPSILON}),
    "batch_norm": Node("BatchNormalization", {"epsilon": EPSILON}),
    "log_softmax": Node("LogSoftmax"),
    "average_pool": Node("AveragePool", {"kernel_shape": (3, 3), "strides": (3, 3)}),
    "random_uniform": Node("RandomUniformLike", {"low": -3.0, "high": 3.0, "seed": float(SEED)}),
    "random_normal": Node("RandomNormalLike", {"seed": float(SEED)}),
}

# Its tensors are exchanged as NumPy arrays, which have no bfloat16.
FORMS = Forms(
    _OPS,
    dtypes=("float32", "float64", "float16"),
    lacks={"float64": (*_SAME_NAME_WITHOUT_FLOAT64, "conv2d", "conv2d_input_gradient", "average_pool")},
)
