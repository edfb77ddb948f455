"""Each op of the suite in TensorFlow."""

from collections.abc import Callable
from typing import Any

from repro_audit.suite.op_definition import Forms
from repro_audit.suite.ops.edges import FLOAT_CASTS, SEED
from repro_audit.suite.ops.layers import ATTENTION_SCALE, EPSILON
from repro_audit.suite.ops.linear import IMAGES

_IN_MATH = """
    sqrt rsqrt reciprocal exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc
    lgamma pow atan2 add multiply divide sigmoid cumsum
""".split()  # noqa: SIM905
# TensorFlow hands these to oneDNN whenever the CPU has 16-bit instructions, and fails or crashes if oneDNN is capped.
_ONLY_WIDE = """
    dot matvec matmul_deep matmul_gradient conv2d conv2d_input_gradient conv2d_filter_gradient softmax attention
    average_pool
""".split()  # noqa: SIM905
_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def _gradient(tf: Any, forward: Callable[[Any], Any], x: Any, upstream: Any) -> Any:
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = forward(x)
    return tape.gradient(y, x, tf.cast(upstream, y.dtype))


def _conv(tf: Any, images: Any, filters: Any) -> Any:
    maps = tf.nn.conv2d(tf.transpose(images, _TO_NHWC), tf.transpose(filters, (2, 3, 1, 0)), 1, "VALID")
    return tf.transpose(maps, _TO_NCHW)


def _layer_norm(tf: Any, x: Any, gain: Any, bias: Any) -> Any:
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, [1], keepdims=True), bias, gain, EPSILON)


def _batch_norm(tf: Any, x: Any, *statistics: Any) -> Any:
    gain, bias, mean, variance = (values[:, None, None] for values in statistics)
    return tf.nn.batch_normalization(x, mean, variance, bias, gain, EPSILON)


def _cast(target: str) -> Callable[..., Any]:
    return lambda tf, x: tf.cast(x, target)


# `bincount` is left out: it races on several threads even with op determinism on, so no run could repeat.
_OPS = {
    **{name: f"math.{name}" for name in _IN_MATH},
    **{name: f"nn.{name}" for name in ("silu", "gelu", "softplus", "elu", "softmax", "log_softmax")},
    **{f"cast_{target}": _cast(target) for target in (*FLOAT_CASTS, "int32")},
    "multiply_add": lambda tf, a, b, c: a * b + c,
    "divide_by_3": lambda tf, x: x / 3,
    "complex_multiply": lambda tf, a, b: tf.complex(a, b) * tf.complex(b, a),
    "gelu_tanh": lambda tf, x: tf.nn.gelu(x, approximate=True),
    "sum": "reduce_sum",
    "sum_rows": lambda tf, x: tf.reduce_sum(x, 1),
    "sum_columns": lambda tf, x: tf.reduce_sum(x, 0),
    "mean": "reduce_mean",
    "variance": lambda tf, x: tf.math.reduce_variance(x, 1),
    "l2_norm": "norm",
    "product": lambda tf, x: tf.reduce_prod(x, 1),
    "logsumexp": lambda tf, x: tf.reduce_logsumexp(x, 1),
    "cumprod": lambda tf, x: tf.math.cumprod(x, 1),
    "argsort_ties": "argsort",
    "topk_ties": lambda tf, x: tf.math.top_k(x, 100).indices,
    "argmax_ties": "argmax",
    "scatter_add": lambda tf, slots, index, values: tf.tensor_scatter_nd_add(slots, index[:, None], values),
    "index_add": lambda tf, slots, index, values: slots + tf.math.unsorted_segment_sum(values, index, len(slots)),
    "dot": lambda tf, a, b: tf.tensordot(a, b, 1),
    "matvec": "linalg.matvec",
    "matmul_deep": "matmul",
    "matmul_gradient": lambda tf, a, dy, b: _gradient(tf, lambda b: a @ b, b, dy),
    "conv2d": _conv,
    "conv2d_input_gradient": lambda tf, dy, w: _gradient(
        tf, lambda x: _conv(tf, x, w), tf.zeros(IMAGES.shape, w.dtype), dy
    ),
    "conv2d_filter_gradient": lambda tf, x, dy, w: _gradient(tf, lambda w: _conv(tf, x, w), w, dy),
    "fft": "signal.rfft",
    "fft_prime": lambda tf, x: tf.signal.fft(tf.complex(x, tf.zeros_like(x))),
    "solve": "linalg.solve",
    "singular_values": lambda tf, x: tf.linalg.svd(x, compute_uv=False),
    "layer_norm": _layer_norm,
    "layer_norm_gradient": lambda tf, x, g, b, dy: _gradient(tf, lambda g: _layer_norm(tf, x, g, b), g, dy),
    "batch_norm": _batch_norm,
    "attention": lambda tf, q, k, v: tf.nn.softmax(tf.matmul(q, k, transpose_b=True) * ATTENTION_SCALE) @ v,
    "average_pool": lambda tf, x: tf.transpose(tf.nn.avg_pool2d(tf.transpose(x, _TO_NHWC), 3, 3, "VALID"), _TO_NCHW),
    "random_uniform": lambda tf, x: tf.random.stateless_uniform(x.shape, (SEED, 0), -3, 3, x.dtype),
    "random_normal": lambda tf, x: tf.random.stateless_normal(x.shape, (SEED, 0), dtype=x.dtype),
}

FORMS = Forms(_OPS, lacks={"float16": _ONLY_WIDE, "bfloat16": (*_ONLY_WIDE, "lgamma")})
