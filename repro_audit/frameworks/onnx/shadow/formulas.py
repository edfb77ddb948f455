"""Float64 forms of the ops for which ONNX's reference evaluator is slow, rounds to float32, or has nothing.

A formula takes the node and its operands, with None for one that was left out, and returns the results. It passes the
intermediates of a fused op through `node.detail`, so that they can be paired with an unfused version's.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from repro_audit.frameworks.onnx.shadow import conv_and_pooling
from repro_audit.storage.tensor import Array


class Node(dict[str, Any]):
    """A node's attributes, with their defaults."""

    def __init__(self, attributes: dict[str, Any], opset: int) -> None:
        super().__init__(attributes)
        self.opset = opset
        self.details: list[Array] = []

    def detail(self, values: Array) -> Array:
        self.details.append(values)
        return values


def erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, np.ravel(x).data), np.float64, x.size).reshape(x.shape)


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def softmax(node: Node, x: Array, axis: int = -1, log: bool = False) -> Array:
    shifted = node.detail(x - x.max(axis, keepdims=True))
    powers = node.detail(np.exp(shifted))
    total = node.detail(powers.sum(axis, keepdims=True))
    return np.asarray(shifted - np.log(total) if log else powers / total)


def normalise(node: Node, x: Array, axes: tuple[int, ...], centre: bool = True) -> tuple[Array, Array, Array]:
    """The normalised values, the mean, and the reciprocal of the standard deviation."""
    mean = node.detail(x.mean(axes, keepdims=True)) if centre else np.zeros(())
    centred = node.detail(x - mean) if centre else x
    variance = node.detail(node.detail(np.square(centred)).mean(axes, keepdims=True))
    inverse = node.detail(1 / node.detail(np.sqrt(node.detail(variance + node["epsilon"]))))
    return node.detail(centred * inverse), mean, inverse


def affine(node: Node, x: Array, scale: Array, bias: Array | None) -> Array:
    return np.asarray(x * scale if bias is None else node.detail(x * scale) + bias)


def gelu(node: Node, x: Array, tanh: bool) -> Array:
    node.detail(x / 2)
    if tanh:
        inner = node.detail(x + node.detail(0.044715 * node.detail(x * x * x)))
        curve = np.tanh(node.detail(inner * math.sqrt(2 / math.pi)))
    else:
        curve = erf(node.detail(x / math.sqrt(2)))
    return np.asarray(x * node.detail(node.detail(1 + node.detail(curve)) / 2))


def convolution(node: Node, x: Array, weight: Array, bias: Array | None = None, transposed: bool = False) -> Array:
    product = (conv_and_pooling.convolve_transposed if transposed else conv_and_pooling.convolve)(x, weight, node)
    return product if bias is None else node.detail(product) + _per_channel(bias, x)


def gemm(node: Node, a: Array, b: Array, c: Array | None = None) -> Array:
    product = (a.T if node.get("transA") else a) @ (b.T if node.get("transB") else b) * node.get("alpha", 1)
    return np.asarray(product if c is None else node.detail(product) + c * node.get("beta", 1))


def _per_channel(values: Array, x: Array) -> Array:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _softmax(node: Node, x: Array, log: bool = False) -> Array:
    if node.opset >= 13:
        return softmax(node, x, node["axis"], log)
    return softmax(node, x.reshape(*x.shape[: node["axis"]], -1), -1, log).reshape(x.shape)


def _layer_norm(node: Node, x: Array, scale: Array, bias: Array | None = None) -> list[Array]:
    normalised, *statistics = normalise(node, x, tuple(range(node.get("axis", -1) % x.ndim, x.ndim)))
    return [affine(node, normalised, scale, bias), *statistics]


def _rms_norm(node: Node, x: Array, scale: Array) -> list[Array]:
    normalised, _, inverse = normalise(node, x, tuple(range(node.get("axis", -1) % x.ndim, x.ndim)), centre=False)
    return [normalised * scale, inverse]


def _batch_norm(node: Node, x: Array, *parameters: Array) -> list[Array]:
    scale, bias, mean, variance = (_per_channel(each, x) for each in parameters)
    if not node.get("training_mode"):
        deviation = node.detail(np.sqrt(node.detail(variance + node["epsilon"])))
        node.detail(1 / deviation), node.detail(scale / deviation)
        return [affine(node, node.detail(node.detail(x - mean) / deviation), scale, bias)]
    axes, kept = (0, *range(2, x.ndim)), node["momentum"]
    running = [old.ravel() * kept + new * (1 - kept) for old, new in ((mean, x.mean(axes)), (variance, x.var(axes)))]
    return [affine(node, normalise(node, x, axes)[0], scale, bias), *running]


def _group_norm(node: Node, x: Array, scale: Array, bias: Array) -> Array:
    """Instance normalisation has one group for each channel."""
    normalised = normalise(node, x.reshape(len(x), node.get("num_groups") or x.shape[1], -1), (2,))[0]
    scale, bias = (_per_channel(each.repeat(x.shape[1] // each.size), x) for each in (scale, bias))
    return affine(node, normalised.reshape(x.shape), scale, bias)


def _local_response_norm(node: Node, x: Array) -> Array:
    size = node["size"]
    squares = np.pad(np.square(x), [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    return np.asarray(x / (node["bias"] + node["alpha"] / size * total) ** node["beta"])


def _recurrent(cell: Callable[..., list[Array]], states: int) -> Callable[..., list[Array]]:
    """`cell` takes the input's and the state's products with their weights, and the states. It returns new states."""

    def run(node: Node, x: Array, w: Array, r: Array, *optional: Any) -> list[Array]:
        bias, lengths, *initial = (*optional, None, None, None, None)[: 2 + states]
        steps, rows, size = *x.shape[:2], r.shape[2]
        outputs, finals = np.zeros((steps, len(w), rows, size)), []
        for side in range(len(w)):
            state = [np.zeros((rows, size)) if each is None else each[side] for each in initial]
            input_bias, state_bias = np.split(np.zeros(2 * r.shape[1]) if bias is None else bias[side], 2)
            projected = x @ w[side].T + input_bias
            for step in range(steps)[:: -1 if side or node["direction"] == "reverse" else 1]:
                new = cell(node, projected[step], r[side], state_bias, *state)
                running = True if lengths is None else (step < lengths)[:, None]
                state = [np.where(running, after, before) for after, before in zip(new, state, strict=True)]
                outputs[step, side] = np.where(running, state[0], 0)
            finals.append(state)
        return [outputs, *map(np.stack, zip(*finals, strict=True))]

    return run


def _lstm_cell(node: Node, projected: Array, r: Array, bias: Array, hidden: Array, cell: Array) -> list[Array]:
    enter, output, forget, candidate = np.split(projected + hidden @ r.T + bias, 4, -1)
    cell = sigmoid(forget) * cell + sigmoid(enter) * np.tanh(candidate)
    return [sigmoid(output) * np.tanh(cell), cell]


def _gru_cell(node: Node, projected: Array, r: Array, bias: Array, hidden: Array) -> list[Array]:
    given, own = np.split(projected, 3, -1), np.split(hidden @ r.T + bias, 3, -1)
    update, reset = sigmoid(given[0] + own[0]), sigmoid(given[1] + own[1])
    size = hidden.shape[1]
    past = reset * own[2] if node["linear_before_reset"] else (reset * hidden) @ r[-size:].T + bias[-size:]
    return [(1 - update) * np.tanh(given[2] + past) + update * hidden]


def _rnn_cell(node: Node, projected: Array, r: Array, bias: Array, hidden: Array) -> list[Array]:
    total = projected + hidden @ r.T + bias
    return [np.maximum(total, 0) if node["activations"][0] == "Relu" else np.tanh(total)]


def _spatial(x: Array) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


Formula = Callable[..., Array | list[Array] | Iterator[Array]]

FORMULAS: dict[str, Formula] = {
    "Conv": convolution,
    "ConvTranspose": lambda node, *operands: convolution(node, *operands, transposed=True),  # type: ignore[misc]
    "MaxPool": lambda node, x: conv_and_pooling.max_pool(x, node),
    "AveragePool": lambda node, x: conv_and_pooling.average_pool(x, node),
    "GlobalAveragePool": lambda node, x: x.mean(_spatial(x), keepdims=True),
    "GlobalMaxPool": lambda node, x: x.max(_spatial(x), keepdims=True),
    "GridSample": lambda node, x, grid: conv_and_pooling.grid_sample(x, grid, node),
    "Gemm": gemm,
    "Erf": lambda node, x: erf(x),
    "Sigmoid": lambda node, x: sigmoid(x),
    "Gelu": lambda node, x: gelu(node, x, node["approximate"] == "tanh"),
    "HardSwish": lambda node, x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Softmax": _softmax,
    "LogSoftmax": lambda node, x: _softmax(node, x, log=True),
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "SimplifiedLayerNormalization": _rms_norm,
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": _group_norm,
    "GroupNormalization": _group_norm,
    "LRN": _local_response_norm,
    "LSTM": _recurrent(_lstm_cell, 2),
    "GRU": _recurrent(_gru_cell, 1),
    "RNN": _recurrent(_rnn_cell, 1),
}
