"""Each op of the suite in JAX."""

from collections.abc import Callable
from typing import Any

from repro_audit.suite.op_definition import Forms
from repro_audit.suite.ops.edges import FLOAT_CASTS, SEED
from repro_audit.suite.ops.layers import EPSILON
from repro_audit.suite.ops.linear import IMAGES
from repro_audit.suite.ops.reductions import SLOTS

_IN_NUMPY = """
    sqrt reciprocal cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
    pow atan2 add multiply divide sum mean cumsum dot
""".split()  # noqa: SIM905


def _gradient(jax: Any, forward: Callable[[Any], Any], x: Any, upstream: Any) -> Any:
    y, backward = jax.vjp(forward, x)
    return backward(upstream.astype(y.dtype))[0]


def _conv(jax: Any, images: Any, filters: Any) -> Any:
    return jax.lax.conv(images, filters, (1, 1), "VALID")


def _layer_norm(jax: Any, x: Any, gain: Any, bias: Any) -> Any:
    return jax.nn.standardize(x, epsilon=EPSILON) * gain + bias


def _batch_norm(jax: Any, x: Any, *statistics: Any) -> Any:
    gain, bias, mean, variance = (values[:, None, None] for values in statistics)
    return (x - mean) * jax.lax.rsqrt(variance + EPSILON) * gain + bias


def _attention(jax: Any, *query_key_value: Any) -> Any:
    """JAX takes the heads after the positions."""
    return jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in query_key_value)).swapaxes(1, 2)


def _average_pool(jax: Any, x: Any) -> Any:
    return jax.lax.reduce_window(x, 0.0, jax.lax.add, (1, 1, 3, 3), (1, 1, 3, 3), "VALID") / 9


def _cast(target: str) -> Callable[..., Any]:
    return lambda jax, x: x.astype(getattr(jax.numpy, target))


_OPS = {
    **{name: f"numpy.{name}" for name in _IN_NUMPY},
    **{name: f"lax.{name}" for name in ("rsqrt", "erf", "erfc", "lgamma")},
    **{name: f"nn.{name}" for name in ("sigmoid", "silu", "softplus", "elu", "softmax", "log_softmax")},
    **{f"cast_{target}": _cast(target) for target in (*FLOAT_CASTS, "int32")},
    "multiply_add": lambda jax, a, b, c: a * b + c,
    "divide_by_3": lambda jax, x: x / 3,
    "complex_multiply": lambda jax, a, b: jax.lax.complex(a, b) * jax.lax.complex(b, a),
    "gelu": lambda jax, x: jax.nn.gelu(x, approximate=False),
    "gelu_tanh": "nn.gelu",
    "sum_rows": lambda jax, x: x.sum(1),
    "sum_columns": lambda jax, x: x.sum(0),
    "variance": lambda jax, x: x.var(1),
    "l2_norm": "numpy.linalg.norm",
    "product": lambda jax, x: x.prod(1),
    "logsumexp": lambda jax, x: jax.nn.logsumexp(x, 1),
    "cumprod": lambda jax, x: x.cumprod(1),
    "argsort_ties": "numpy.argsort",
    "topk_ties": lambda jax, x: jax.lax.top_k(x, 100)[1],
    "argmax_ties": "numpy.argmax",
    "scatter_add": lambda jax, slots, index, values: slots.at[index].add(values),
    "index_add": lambda jax, slots, index, values: slots + jax.ops.segment_sum(values, index, len(slots)),
    "bincount": lambda jax, index, weights: jax.numpy.bincount(index, weights, length=SLOTS.shape[0]),
    "matvec": "numpy.matmul",
    "matmul_deep": "numpy.matmul",
    "matmul_gradient": lambda jax, a, dy, b: _gradient(jax, lambda b: a @ b, b, dy),
    "conv2d": _conv,
    "conv2d_input_gradient": lambda jax, dy, w: _gradient(
        jax, lambda x: _conv(jax, x, w), jax.numpy.zeros(IMAGES.shape, w.dtype), dy
    ),
    "conv2d_filter_gradient": lambda jax, x, dy, w: _gradient(jax, lambda w: _conv(jax, x, w), w, dy),
    "fft": "numpy.fft.rfft",
    "fft_prime": "numpy.fft.fft",
    "solve": "numpy.linalg.solve",
    "singular_values": "numpy.linalg.svdvals",
    "layer_norm": _layer_norm,
    "layer_norm_gradient": lambda jax, x, g, b, dy: _gradient(jax, lambda g: _layer_norm(jax, x, g, b), g, dy),
    "batch_norm": _batch_norm,
    "attention": _attention,
    "average_pool": _average_pool,
    "random_uniform": lambda jax, x: jax.random.uniform(jax.random.key(SEED), x.shape, x.dtype, -3, 3),
    "random_normal": lambda jax, x: jax.random.normal(jax.random.key(SEED), x.shape, x.dtype),
    "random_permutation": lambda jax, x: jax.random.permutation(jax.random.key(SEED), x),
}

# XLA has a kernel for this product only through `dot-library-rewriter`, which `fusion=false` turns off.
FORMS = Forms(_OPS, lacks={"bfloat16": ("attention",)})
