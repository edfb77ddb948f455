"""The commonest primitives in NumPy. XLA takes tens of milliseconds to compile an op, for each shape and dtype."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from repro_audit.storage.tensor import Array

Params = dict[str, Any]


def _broadcast(params: Params, x: Array) -> Array:
    shape = [1] * len(params["shape"])
    for size, axis in zip(x.shape, params["broadcast_dimensions"], strict=True):
        shape[axis] = size
    ordered = x.transpose(np.argsort(params["broadcast_dimensions"])) if x.ndim > 1 else x
    return np.broadcast_to(ordered.reshape(shape), params["shape"])


def _reshape(params: Params, x: Array) -> Array:
    return (x if params["dimensions"] is None else x.transpose(params["dimensions"])).reshape(params["new_sizes"])


def _slice(params: Params, x: Array) -> Array:
    return x[tuple(map(slice, params["start_indices"], params["limit_indices"], params["strides"] or [1] * x.ndim))]


def _dynamic_slice(params: Params, x: Array, *starts: Array) -> Array:
    sizes = params["slice_sizes"]
    firsts = [min(max(int(start), 0), whole - size) for start, whole, size in zip(starts, x.shape, sizes, strict=True)]
    return x[tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))]


def _select(params: Params, which: Array, *cases: Array) -> Array | None:
    return np.where(which, cases[1], cases[0]) if which.dtype == bool and len(cases) == 2 else None


def _dot(params: Params, left: Array, right: Array) -> Array:
    summed, batch = params["dimension_numbers"]

    def matrices(x: Array, side: int) -> tuple[Array, list[int]]:
        free = [axis for axis in range(x.ndim) if axis not in (*batch[side], *summed[side])]
        groups = batch[side], free, summed[side]
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return x.transpose([axis for group in groups for axis in group]).reshape(sizes), [x.shape[i] for i in free]

    (first, rows), (second, columns) = matrices(left, 0), matrices(right, 1)
    product: Array = first @ second.swapaxes(1, 2)
    return product.reshape([*(left.shape[axis] for axis in batch[0]), *rows, *columns])


def _cast(params: Params, x: Array) -> Array | None:
    """XLA has rules of its own for a float that becomes an integer."""
    return None if x.dtype.kind == "c" or (x.dtype.kind == "f" and params["new_dtype"].kind in "iu") else x


def _bitcast(params: Params, x: Array) -> Array | None:
    return x.view(params["new_dtype"]) if x.dtype.kind in "iu" and x.itemsize == params["new_dtype"].itemsize else None


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda params, *operands: function(*operands)


_OF_ANY_DTYPE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("copy", "stage", "stop_gradient", "name"), lambda params, x: x),
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "select_n": _select,
    "convert_element_type": _cast,
    "bitcast_convert_type": _bitcast,
    "squeeze": lambda params, x: x.squeeze(params["dimensions"]),
    "transpose": lambda params, x: x.transpose(params["permutation"]),
    "concatenate": lambda params, *parts: np.concatenate(parts, params["dimension"]),
    "stack": lambda params, *parts: np.stack(parts, params["axis"]),
    **{
        name: _elementwise(function)
        for name, function in {
            "add": np.add, "add_any": np.add, "sub": np.subtract, "neg": np.negative, "abs": np.abs,
            "max": np.maximum, "min": np.minimum, "eq": np.equal, "ne": np.not_equal, "lt": np.less,
            "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "and": np.bitwise_and, "or": np.bitwise_or,
        }.items()
    },
}  # fmt: skip
_OF_REAL_FLOATS: dict[str, Callable[..., Any]] = {
    "dot_general": _dot,
    "integer_pow": lambda params, x: x ** params["y"],
    "reduce_sum": lambda params, x: x.sum(tuple(params["axes"])),
    "reduce_max": lambda params, x: x.max(tuple(params["axes"]), initial=-np.inf),
    "rsqrt": lambda params, x: 1 / np.sqrt(x),
    "logistic": lambda params, x: 1 / (1 + np.exp(-x)),
    "mul": _elementwise(np.multiply),
    "div": _elementwise(np.divide),
    "pow": _elementwise(np.power),
    **{
        name: _elementwise(getattr(np, name))
        for name in ("sqrt", "square", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh")
    },
}


def in_numpy(equation: JaxprEqn, operands: Sequence[Any], dtype: Any) -> Array | None:
    """The op's one result as `dtype`, or None if XLA has to compute it. Narrow floats are computed in float32."""
    name = equation.primitive.name
    if not all(isinstance(x, np.ndarray) for x in operands):
        return None
    arrays = [x if x.dtype.isbuiltin == 1 and x.dtype != np.float16 else x.astype(np.float32) for x in operands]
    kernel = _OF_ANY_DTYPE.get(name) or (
        _OF_REAL_FLOATS.get(name) if all(x.dtype.kind == "f" for x in arrays) else None
    )
    with np.errstate(all="ignore"):
        result = kernel(equation.params, *arrays) if kernel else None
        return None if result is None else np.asarray(result).astype(dtype, copy=False)
