"""Ops that compute each element from the same element of their operands."""

from typing import Any

from repro_audit.suite.records import SINGLE, WIDE, Node, Op, Operand

# A prime, so that a vectorised kernel also runs its scalar tail.
LENGTH = (3001,)
SIGNED = Operand("signed", LENGTH, -8, 8)
OTHER = Operand("other", LENGTH, -3, 3)
UNIT = Operand("unit", LENGTH, -0.99, 0.99)
POSITIVE = Operand("positive", LENGTH, 2**-7, 2**9, "binades")
BASE = Operand("base", LENGTH, 0.125, 8, "binades")
ABOVE_ONE = Operand("above_one", LENGTH, 1, 64, "binades")
TABLE = Operand("table", (100,), spread="count")
# Long enough for torch to split it between threads, which moves the tails.
LONG = Operand("long_signed", (70_001,), -8, 8)


def _math(name: str, operand: Operand, numpy: str | None, onnx: str | None, **fields: Any) -> Op:
    """A function of one operand that torch and TensorFlow both call `name`."""
    node = Node(onnx) if onnx else None
    return Op(name, "elementwise", (operand,), numpy, name, f"math.{name}", node, exact=name, **fields)


def _arithmetic(name: str, onnx: str, *operands: Operand) -> Op:
    return Op(name, "arithmetic", operands, name, name, name, Node(onnx), exact=name)


def _sigmoid(np: Any, x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


_SQRT = _math("sqrt", POSITIVE, "sqrt", "Sqrt", role="sqrt")
_SIGMOID = Op("sigmoid", "activation", (SIGNED,), _sigmoid, "sigmoid", "sigmoid", Node("Sigmoid"), exact="sigmoid")

OPS = (
    _SQRT,
    _SQRT._replace(name="sqrt_table", operands=(TABLE,)),
    _math("rsqrt", POSITIVE, None, None, role="rsqrt")._replace(numpy=lambda np, x: 1 / np.sqrt(x)),
    _math("reciprocal", POSITIVE, "reciprocal", "Reciprocal", role="reciprocal"),
    Op("cbrt", "elementwise", (POSITIVE,), "cbrt", exact="cbrt"),
    _math("exp", SIGNED, "exp", "Exp"),
    Op("exp2", "elementwise", (SIGNED,), "exp2", "exp2", exact="exp2"),
    _math("expm1", OTHER, "expm1", None),
    _math("log", POSITIVE, "log", "Log"),
    Op("log2", "elementwise", (POSITIVE,), "log2", "log2", exact="log2"),
    Op("log10", "elementwise", (POSITIVE,), "log10", "log10", exact="log10"),
    _math("log1p", UNIT, "log1p", None),
    _math("sin", SIGNED, "sin", "Sin"),
    _math("cos", SIGNED, "cos", "Cos"),
    _math("tan", SIGNED, "tan", "Tan", lacks="onnx.float64"),
    _math("asin", UNIT, "arcsin", "Asin", lacks="onnx.float64"),
    _math("acos", UNIT, "arccos", "Acos", lacks="onnx.float64"),
    _math("atan", SIGNED, "arctan", "Atan", lacks="onnx.float64"),
    _math("sinh", SIGNED, "sinh", "Sinh", lacks="onnx.float64"),
    _math("cosh", SIGNED, "cosh", "Cosh", lacks="onnx.float64"),
    _math("tanh", OTHER, "tanh", "Tanh"),
    _math("asinh", SIGNED, "arcsinh", "Asinh", lacks="onnx.float64"),
    _math("acosh", ABOVE_ONE, "arccosh", "Acosh", lacks="onnx.float64"),
    _math("atanh", UNIT, "arctanh", "Atanh", lacks="onnx.float64"),
    _math("erf", OTHER, None, "Erf", lacks="onnx.float64"),
    _math("erfc", OTHER, None, None),
    _math("lgamma", BASE, None, None, lacks="tensorflow.bfloat16"),
    Op("pow", "elementwise", (BASE, OTHER), "power", "pow", "pow", Node("Pow"), exact="pow"),
    Op("atan2", "elementwise", (SIGNED, OTHER), "arctan2", "atan2", "atan2", exact="atan2"),
    _arithmetic("add", "Add", SIGNED, POSITIVE),
    _arithmetic("multiply", "Mul", SIGNED, OTHER),
    _arithmetic("divide", "Div", SIGNED, POSITIVE),
    # A compiler may turn the first into one fused instruction, and the second into a multiplication.
    Op(
        "multiply_add",
        "arithmetic",
        (SIGNED, OTHER, UNIT),
        numpy=lambda np, a, b, c: a * b + c,
        torch=lambda torch, a, b, c: a * b + c,
        tensorflow=lambda tf, a, b, c: a * b + c,
    ),
    Op("divide_by_3", "arithmetic", (SIGNED,), lambda np, x: x / 3, lambda torch, x: x / 3, lambda tf, x: x / 3),
    Op(
        "complex_multiply",
        "arithmetic",
        (SIGNED, OTHER),
        numpy=lambda np, a, b: (a + 1j * b) * (b + 1j * a),
        torch=lambda torch, a, b: torch.complex(a, b) * torch.complex(b, a),
        tensorflow=lambda tf, a, b: tf.complex(a, b) * tf.complex(b, a),
        dtypes=WIDE,
    ),
    _SIGMOID,
    _SIGMOID._replace(name="sigmoid_long", operands=(LONG,), dtypes=SINGLE),
    Op("silu", "activation", (SIGNED,), lambda np, x: x * _sigmoid(np, x), "nn.functional.silu", "nn.silu"),
    Op("gelu", "activation", (OTHER,), None, "nn.functional.gelu", "nn.gelu", Node("Gelu"), lacks="onnx.float64"),
    Op(
        "gelu_tanh",
        "activation",
        (OTHER,),
        torch=lambda torch, x: torch.nn.functional.gelu(x, approximate="tanh"),
        tensorflow=lambda tf, x: tf.nn.gelu(x, approximate=True),
        onnx=Node("Gelu", {"approximate": "tanh"}),
    ),
    Op(
        "softplus",
        "activation",
        (SIGNED,),
        numpy=lambda np, x: np.logaddexp(0, x),
        torch="nn.functional.softplus",
        tensorflow="nn.softplus",
        onnx=Node("Softplus"),
        lacks="onnx.float64",
    ),
    Op("elu", "activation", (OTHER,), None, "nn.functional.elu", "nn.elu", Node("Elu"), lacks="onnx.float64"),
)
