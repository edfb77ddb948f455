"""The suite's ops in exact arithmetic, for the frameworks that cannot be given exact kernels of their own.

An exact op has one result, so these are computed on the host. They equal what a framework with exact kernels returns.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from repro_audit.arithmetic.exact import (
    NoExactForm,
    convolution,
    formulas,
    functions,
    products,
    random,
    resampling,
    sums,
)
from repro_audit.arithmetic.exact.arrays import HOST, Array
from repro_audit.arithmetic.exact.rounding import FORMATS, narrow
from repro_audit.suite.op_definition import Op
from repro_audit.suite.ops.edges import SEED
from repro_audit.suite.ops.layers import EPSILON
from repro_audit.suite.ops.linear import IMAGES

_PLAIN = [convolution.Axis()] * 2


def exact_function(op: Op) -> Callable[..., Array]:
    """The op as a function of any framework's tensors."""

    def run(*tensors: Any) -> Array:
        arrays = [np.asarray(tensor) for tensor in tensors]
        stored = next(x.dtype for x in arrays if x.dtype.name in FORMATS)
        working = "float64" if stored.name == "float64" else "float32"
        operands = [x.astype(working) if x.dtype.name in FORMATS else x for x in arrays]
        name = op.name if op.name in _PRIMITIVES or op.name in _FORMULAS else op.exact
        with np.errstate(all="ignore"):
            if name in _PRIMITIVES:
                result = _PRIMITIVES[name](*operands, dtype=stored.name)
            elif name in _FORMULAS:
                result = _FORMULAS[name](*operands)
            else:
                raise NoExactForm(f"{op.name} has no exact form")
            return result if op.family in ("sort", "cast") else np.asarray(result).astype(stored)

    return run


def _matmul(a: Array, b: Array, dtype: str = "") -> Array:
    return products.broadcast_matmul(HOST, a, b, dtype or a.dtype.name)


def _total(axis: int, x: Array, dtype: str) -> Array:
    return sums.total(HOST, x, [axis], dtype).squeeze(axis)


def _scatter(slots: Array, index: Array, values: Array, dtype: str) -> Array:
    everywhere = np.concatenate([np.arange(len(slots)), index])
    return sums.scattered_total(HOST, len(slots), everywhere, np.concatenate([slots, values]), dtype)


def _standardized(x: Array) -> Array:
    _, deviations, variance = formulas.moments(HOST, x, [1])
    return formulas.standardize(HOST, deviations, variance, EPSILON)[0]


def _batch_norm(x: Array, *statistics: Array) -> Array:
    gain, bias, mean, variance = (values[:, None, None] for values in statistics)
    return formulas.standardize(HOST, x - mean, variance, EPSILON)[0] * gain + bias


def _attention(query: Array, key: Array, value: Array) -> Array:
    scores = _matmul(query, key.swapaxes(-1, -2)) * (1 / float(np.sqrt(query.shape[-1])))
    return _matmul(formulas.softmax(HOST, scores, -1), value)


def _average_pool(x: Array, dtype: str) -> Array:
    starts = [np.arange(0, length - 2, 3) for length in x.shape[2:]]
    taps = [resampling.averages(at, at + 3, at * 0 + 3, length) for at, length in zip(starts, x.shape[2:], strict=True)]
    return resampling.resample(HOST, x, taps, dtype)


def _drawn(like: Array, dtype: str, transform: Callable[[Array], Array]) -> Array:
    """With the first key of a Mersenne Twister that was given the suite's seed."""
    high, low = np.random.RandomState(SEED).randint(1 << 32, size=2).tolist()
    return random.draw(HOST, (high << 32 | low) % (1 << 63), like, dtype, transform)


def _rounded(x: Array, dtype: str) -> Array:
    return narrow(HOST, x.astype(np.float64), dtype)


def _to_bfloat16(x: Array) -> Array:
    # Every framework that has this dtype on the host has registered it with NumPy.
    return _rounded(x, "bfloat16").astype("bfloat16")


# These round straight to the op's dtype, which they are given.
_PRIMITIVES: dict[str, Callable[..., Array]] = {
    "sum": functools.partial(_total, 0),
    "sum_rows": functools.partial(_total, 1),
    "sum_columns": functools.partial(_total, 0),
    "mean": lambda x, dtype: sums.mean(HOST, x, [0, 1], dtype).reshape(()),
    "cumsum": lambda x, dtype: sums.running_total(HOST, x, 0, dtype),
    "scatter_add": _scatter,
    "index_add": _scatter,
    "bincount": lambda index, values, dtype: sums.scattered_total(HOST, index.max() + 1, index, values, dtype),
    "matmul": _matmul,
    "matmul_gradient": lambda a, dy, b, dtype: _matmul(a.T, dy, dtype),
    "conv2d": lambda x, w, dtype: convolution.convolve(HOST, x, w, _PLAIN, 1, dtype),
    "conv2d_input_gradient": lambda dy, w, dtype: convolution.convolve_transposed(
        HOST, dy, w, _PLAIN, 1, IMAGES.shape[2:], dtype
    ),
    "conv2d_filter_gradient": lambda x, dy, w, dtype: convolution.filter_gradient(
        HOST, x, dy, _PLAIN, 1, w.shape[2:], dtype
    ),
    "average_pool": _average_pool,
    "multiply_add": lambda a, b, c, dtype: _rounded(a * b, dtype) + c,
    "random_uniform": lambda x, dtype: _drawn(x, dtype, lambda words: random.uniform(HOST, words, -3, 3, dtype)),
    **{name: functools.partial(functions.evaluate, HOST, name) for name in functions.NAMES},
}
# These work in float32 or float64, and their result is then rounded to the op's dtype.
_FORMULAS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "multiply": np.multiply,
    "divide": np.divide,
    "reciprocal": lambda x: 1 / x,
    "divide_by_3": lambda x: x / 3,
    "silu": functools.partial(formulas.silu, HOST),
    "gelu": lambda x: formulas.gelu(HOST, x, False),
    "gelu_tanh": lambda x: formulas.gelu(HOST, x, True),
    "softplus": functools.partial(formulas.softplus, HOST),
    "elu": functools.partial(formulas.elu, HOST),
    "variance": lambda x: formulas.moments(HOST, x, [1])[2][:, 0],
    "l2_norm": lambda x: formulas.euclidean_norm(HOST, x, [0])[0],
    "product": functools.partial(formulas.product, HOST),
    "cumprod": functools.partial(formulas.running_product, HOST),
    "logsumexp": lambda x: formulas.logsumexp(HOST, x, [1])[:, 0],
    "softmax": lambda x: formulas.softmax(HOST, x, -1),
    "log_softmax": lambda x: formulas.log_softmax(HOST, x, -1),
    "layer_norm": lambda x, gain, bias: _standardized(x) * gain + bias,
    "layer_norm_gradient": lambda x, gain, bias, dy: _total(0, dy * _standardized(x), x.dtype.name),
    "batch_norm": _batch_norm,
    "attention": _attention,
    "argsort_ties": lambda x: HOST.argsort(formulas.sort_keys(HOST, x)),
    "topk_ties": lambda x: HOST.argsort(~formulas.sort_keys(HOST, x))[:100],
    "argmax_ties": np.argmax,
    "cast_float32": lambda x: _rounded(x, "float32"),
    "cast_float16": lambda x: _rounded(x, "float16"),
    "cast_bfloat16": _to_bfloat16,
    "cast_int32": lambda x: x.astype(np.int32),
    "random_normal": lambda x: _drawn(x, "float32", functools.partial(random.normal, HOST)),
    "random_permutation": lambda x: x[HOST.argsort(_drawn(x, "int64", lambda words: words))],
}
