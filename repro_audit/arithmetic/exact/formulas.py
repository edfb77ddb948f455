"""The fixed formulas that more than one framework uses. Each step is a primitive in the dtype of the operands.

That dtype is float32 or float64. The caller widens 16-bit operands, and rounds the result once.
"""

import math
from collections.abc import Sequence

from repro_audit.arithmetic.exact.arrays import Array, Arrays
from repro_audit.arithmetic.exact.functions import evaluate
from repro_audit.arithmetic.exact.rounding import narrow
from repro_audit.arithmetic.exact.sums import mean, total

GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def peak(xp: Arrays, x: Array, axes: Sequence[int]) -> Array:
    return xp.lib.amax(x, axis=tuple(axes), keepdims=True) + 0.0


def softmax(xp: Arrays, x: Array, axis: int) -> Array:
    powers = evaluate(xp, "exp", x - peak(xp, x, [axis]))
    powers /= total(xp, powers, [axis], xp.dtype(x))
    return powers


def log_softmax(xp: Arrays, x: Array, axis: int) -> Array:
    shifted = x - peak(xp, x, [axis])
    shifted -= evaluate(xp, "log", total(xp, evaluate(xp, "exp", shifted), [axis], xp.dtype(x)))
    return shifted


def logsumexp(xp: Arrays, x: Array, axes: Sequence[int]) -> Array:
    shift = peak(xp, x, axes)
    shift = xp.lib.where(xp.lib.isinf(shift), xp.lib.zeros_like(shift), shift)
    return evaluate(xp, "log", total(xp, evaluate(xp, "exp", x - shift), axes, xp.dtype(x))) + shift


def moments(xp: Arrays, x: Array, axes: Sequence[int], correction: float = 0) -> tuple[Array, Array, Array]:
    """The mean, the deviations from it, and the variance."""
    dtype = xp.dtype(x)
    centre = mean(xp, x, axes, dtype)
    deviations = x - centre
    squares = deviations * deviations
    freedom = max(math.prod(x.shape[axis] for axis in axes) - correction, 0)
    if freedom >= 1 and freedom == int(freedom):
        return centre, deviations, total(xp, squares, axes, dtype, int(freedom))
    return centre, deviations, xp.divide(total(xp, squares, axes, dtype), freedom)


def standardize(xp: Arrays, deviations: Array, variance: Array, epsilon: float) -> tuple[Array, Array]:
    """The deviations, scaled in place to a variance of 1, and that scale."""
    scale = evaluate(xp, "rsqrt", variance + epsilon)
    deviations *= scale
    return deviations, scale


def euclidean_norm(xp: Arrays, x: Array, axes: Sequence[int]) -> Array:
    """The squares are taken in float64, where those of float32 values are exact and cannot overflow."""
    wide = xp.cast(x, "float64")
    return narrow(xp, evaluate(xp, "sqrt", total(xp, wide * wide, axes, "float64")), xp.dtype(x))


def running_product(xp: Arrays, x: Array) -> Array:
    """Along the last axis, and left in float64: each element is multiplied by the one 1, 2, 4... places before it."""
    products, distance = xp.packed(x, "float64"), 1
    while distance < x.shape[-1]:
        later = products[..., distance:] * products[..., :-distance]
        products, distance = xp.lib.concatenate([products[..., :distance], later], -1), 2 * distance
    return products


def product(xp: Arrays, x: Array) -> Array:
    """Along the last axis, which is not empty, in float64: neighbours are multiplied in pairs until one is left."""
    products = xp.packed(x, "float64")
    while products.shape[-1] > 1:
        left, right = products[..., ::2], products[..., 1::2]
        left[..., : right.shape[-1]] *= right
        products = left
    return narrow(xp, xp.packed(products, "float64"), xp.dtype(x))[..., 0]


def silu(xp: Arrays, x: Array) -> Array:
    return x * evaluate(xp, "sigmoid", x)


def normal_cdf(xp: Arrays, x: Array) -> Array:
    return (evaluate(xp, "erf", x * math.sqrt(0.5)) + 1.0) * 0.5


def gelu_tanh(xp: Arrays, x: Array) -> Array:
    """The tanh in GELU's approximation."""
    return evaluate(xp, "tanh", (x * x * x * GELU_CUBIC + x) * GELU_SCALE)


def gelu(xp: Arrays, x: Array, approximate: bool) -> Array:
    return x * ((gelu_tanh(xp, x) + 1.0) * 0.5 if approximate else normal_cdf(xp, x))


def softplus(xp: Arrays, x: Array, beta: float = 1, threshold: float = 20) -> Array:
    scaled = x * beta
    return xp.lib.where(scaled > threshold, x, xp.divide(evaluate(xp, "log1p", evaluate(xp, "exp", scaled)), beta))


def elu(xp: Arrays, x: Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Array:
    return xp.lib.where(x > 0, x * scale, evaluate(xp, "expm1", x * input_scale) * (alpha * scale))


def sort_keys(xp: Arrays, x: Array) -> Array:
    """int64 values in the order of the floats `x`. The two zeros are equal, and every NaN is above infinity."""
    wide = x if xp.dtype(x) == "float64" else xp.cast(x, "float32")
    bits = xp.cast(xp.bits(wide + 0.0), "int64")
    greatest = (1 << (63 if xp.dtype(x) == "float64" else 31)) - 1
    return xp.lib.where(wide != wide, greatest, xp.lib.where(bits < 0, bits ^ greatest, bits))
