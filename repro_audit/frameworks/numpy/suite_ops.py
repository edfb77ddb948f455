"""Each op of the suite in NumPy."""

from collections.abc import Callable
from typing import Any

from repro_audit.suite.op_definition import Forms
from repro_audit.suite.ops.edges import SEED
from repro_audit.suite.ops.layers import ATTENTION_SCALE, EPSILON

_SAME_NAME = """
    sqrt reciprocal cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh add multiply divide sum mean
    cumsum bincount dot
""".split()  # noqa: SIM905


def _sigmoid(np: Any, x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _softmax(np: Any, x: Any) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _layer_norm(np: Any, x: Any, gain: Any, bias: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON) * gain + bias


def _conv(np: Any, images: Any, filters: Any) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(images, filters.shape[2:], (2, 3))
    return np.tensordot(windows, filters, ((1, 4, 5), (1, 2, 3))).transpose(0, 3, 1, 2)


def _conv_input_gradient(np: Any, dy: Any, filters: Any) -> Any:
    return _conv(np, np.pad(dy, ((0, 0), (0, 0), (2, 2), (2, 2))), filters.swapaxes(0, 1)[:, :, ::-1, ::-1])


def _scatter_add(np: Any, slots: Any, index: Any, values: Any) -> Any:
    total = slots.copy()
    np.add.at(total, index, values)
    return total


def _cast(target: str) -> Callable[..., Any]:
    return lambda np, x: x.astype(target)


_OPS = {
    **{name: name for name in _SAME_NAME},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{f"cast_{target}": _cast(target) for target in ("float32", "float16", "int32")},
    "rsqrt": lambda np, x: 1 / np.sqrt(x),
    "pow": "power",
    "multiply_add": lambda np, a, b, c: a * b + c,
    "divide_by_3": lambda np, x: x / 3,
    "complex_multiply": lambda np, a, b: (a + 1j * b) * (b + 1j * a),
    "sigmoid": _sigmoid,
    "silu": lambda np, x: x * _sigmoid(np, x),
    "softplus": lambda np, x: np.logaddexp(0, x),
    "sum_rows": lambda np, x: x.sum(1),
    "sum_columns": lambda np, x: x.sum(0),
    "variance": lambda np, x: x.var(1),
    "l2_norm": "linalg.norm",
    "product": lambda np, x: x.prod(1),
    "cumprod": lambda np, x: x.cumprod(1),
    "argsort_ties": "argsort",
    "topk_ties": lambda np, x: np.argpartition(-x, 100)[:100],
    "argmax_ties": "argmax",
    "scatter_add": _scatter_add,
    "matvec": "matmul",
    "matmul_deep": "matmul",
    "matmul_gradient": lambda np, a, dy, b: a.T @ dy,
    "conv2d": _conv,
    "conv2d_input_gradient": _conv_input_gradient,
    "conv2d_filter_gradient": lambda np, x, dy, w: _conv(np, x.swapaxes(0, 1), dy.swapaxes(0, 1)).swapaxes(0, 1),
    "fft": "fft.rfft",
    "fft_prime": "fft.fft",
    "solve": "linalg.solve",
    "singular_values": lambda np, x: np.linalg.svd(x, compute_uv=False),
    "layer_norm": _layer_norm,
    "softmax": _softmax,
    "attention": lambda np, q, k, v: _softmax(np, q @ k.swapaxes(-1, -2) * ATTENTION_SCALE) @ v,
    "random_uniform": lambda np, x: np.random.default_rng(SEED).uniform(-3, 3, x.shape).astype(x.dtype),
    "random_normal": lambda np, x: np.random.default_rng(SEED).standard_normal(x.shape, x.dtype),
    "random_permutation": lambda np, x: np.random.default_rng(SEED).permutation(x),
}

FORMS = Forms(_OPS, dtypes=("float32", "float64", "float16"))
