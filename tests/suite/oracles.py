"""Each op of the suite in float64, from `math` and plain index arithmetic, sharing no code with the records."""

import math

import numpy as np


def each(function):
    return np.vectorize(function, otypes=[np.float64])


def sigmoid(x):
    return 0.5 + 0.5 * each(math.tanh)(x / 2)


def sums(x, axis=-1):
    return np.apply_along_axis(math.fsum, axis, x)


def normalised(x):
    centred = x - sums(x)[:, None] / x.shape[1]
    return centred / (sums(centred**2)[:, None] / x.shape[1] + 1e-5) ** 0.5


def softmax(x):
    return math.e**x / sums(math.e**x)[..., None]


def scatter(slots, index, values):
    return slots + np.array([math.fsum(values[index == slot]) for slot in range(len(slots))])


def conv(x, w):
    rows, columns = x.shape[2] - 2, x.shape[3] - 2
    return sum(
        np.einsum("nihw,oi->nohw", x[:, :, r : r + rows, c : c + columns], w[:, :, r, c]) for r, c in np.ndindex(3, 3)
    )


def conv_input_gradient(dy, w):
    n, _, rows, columns = dy.shape
    dx = np.zeros((n, w.shape[1], rows + 2, columns + 2))
    for r, c in np.ndindex(3, 3):
        dx[:, :, r : r + rows, c : c + columns] += np.einsum("nohw,oi->nihw", dy, w[:, :, r, c])
    return dx


def conv_filter_gradient(x, dy, w):
    dw = np.empty_like(w)
    for r, c in np.ndindex(3, 3):
        dw[:, :, r, c] = np.einsum("nihw,nohw->oi", x[:, :, r : r + dy.shape[2], c : c + dy.shape[3]], dy)
    return dw


def dft(x, terms):
    steps = np.arange(len(x))
    roots = np.exp(-2j * math.pi * steps / len(x))
    return np.array([(roots[k * steps % len(x)] * x).sum() for k in range(terms)])


def solve(a, b):
    q, r = np.linalg.qr(a)
    x = q.T @ b
    for row in reversed(range(len(a))):
        x[row] = (x[row] - r[row, row + 1 :] @ x[row + 1 :]) / r[row, row]
    return x


def batch_norm(x, *statistics):
    gain, bias, mean, variance = (values.reshape(-1, 1, 1) for values in statistics)
    return (x - mean) / (variance + 1e-5) ** 0.5 * gain + bias


def product(a, b):
    return np.einsum("...ik,...kj->...ij", a, b)


_IN_MATH = (
    "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
    "erf erfc lgamma pow atan2"
)

VALUES = {
    **{name: each(getattr(math, name)) for name in _IN_MATH.split()},
    **dict.fromkeys(("sqrt_table", "subnormal_sqrt"), each(math.sqrt)),
    **dict.fromkeys(("multiply", "subnormal_multiply", "overflow_multiply"), lambda a, b: a * b),
    **dict.fromkeys(("sigmoid", "sigmoid_long"), sigmoid),
    **dict.fromkeys(("matmul_deep", "matmul_odd", "matmul_batched"), product),
    **dict.fromkeys(("scatter_add", "index_add"), scatter),
    **dict.fromkeys(("sum", "sum_rows"), sums),
    "rsqrt": lambda x: x**-0.5,
    "reciprocal": lambda x: 1 / x,
    "add": lambda a, b: a + b,
    "divide": lambda a, b: a / b,
    "multiply_add": lambda a, b, c: a * b + c,
    "divide_by_3": lambda x: x / 3,
    "complex_multiply": lambda a, b: 1j * (a * a + b * b),
    "silu": lambda x: x * sigmoid(x),
    "gelu": each(lambda x: x * math.erfc(-x / 2**0.5) / 2),
    "gelu_tanh": each(lambda x: x * (1 + math.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2),
    "softplus": each(lambda x: math.log1p(math.exp(x))),
    "elu": each(lambda x: x if x > 0 else math.expm1(x)),
    "sum_columns": lambda x: sums(x, 0),
    "mean": lambda x: sums(x.ravel()) / x.size,
    "variance": lambda x: sums(x**2) / x.shape[1] - (sums(x) / x.shape[1]) ** 2,
    "l2_norm": lambda x: math.hypot(*x),
    "product": lambda x: [math.prod(row) for row in x],
    "logsumexp": lambda x: each(math.log)(sums(math.e**x)),
    "average_pool": lambda x: sum(x[:, :, r:15:3, c:15:3] for r, c in np.ndindex(3, 3)) / 9,
    "cumsum": lambda x: [math.fsum(x[: end + 1].tolist()) for end in range(len(x))],
    "cumprod": lambda x: np.exp(np.log(x) @ np.triu(np.ones((x.shape[1],) * 2))),
    "index_put": lambda slots, index, values: scatter(slots, index, 16 * values),
    "bincount": lambda index, values: scatter(np.zeros(index.max() + 1), index, values),
    "dot": lambda a, b: sums(a * b),
    "matvec": lambda a, b: sums(a * b),
    "matmul_gradient": lambda a, dy, b: np.einsum("ik,ij->kj", a, dy),
    "conv2d": conv,
    "conv2d_input_gradient": conv_input_gradient,
    "conv2d_filter_gradient": conv_filter_gradient,
    "fft": lambda x: dft(x, len(x) // 2 + 1),
    "fft_prime": lambda x: dft(x, len(x)),
    "solve": solve,
    "singular_values": lambda x: np.linalg.eigvalsh(x.T @ x)[::-1] ** 0.5,
    "layer_norm": lambda x, gain, bias: normalised(x) * gain + bias,
    "layer_norm_gradient": lambda x, gain, bias, dy: sums(normalised(x) * dy, 0),
    "batch_norm": batch_norm,
    "softmax": softmax,
    "log_softmax": lambda x: np.log(softmax(x)),
    "attention": lambda q, k, v: product(softmax(np.einsum("...id,...jd->...ij", q, k) / q.shape[-1] ** 0.5), v),
}
