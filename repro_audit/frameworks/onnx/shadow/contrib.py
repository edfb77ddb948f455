"""Float64 forms of the fused ops that ONNX Runtime's optimisers write, in the domain `com.microsoft`.

A formula raises for an operand that it does not take, and the shadow is then lost.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from repro_audit.frameworks.onnx.shadow.formulas import (
    Formula,
    Node,
    affine,
    convolution,
    gelu,
    gemm,
    normalise,
    sigmoid,
    softmax,
)
from repro_audit.storage.tensor import Array

_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "Relu": lambda x, *_: np.maximum(x, 0),
    "Tanh": lambda x, *_: np.tanh(x),
    "Sigmoid": lambda x, *_: sigmoid(x),
    "LeakyRelu": lambda x, slope, *_: np.where(x > 0, x, x * slope),
    "Clip": np.clip,
    "HardSigmoid": lambda x, slope, offset: np.clip(x * slope + offset, 0, 1),
}


def _plus(node: Node, x: Array, term: Array | None) -> Array:
    return x if term is None else node.detail(x + term)


def _fused_conv(node: Node, x: Array, weight: Array, bias: Array | None = None, term: Array | None = None) -> Any:
    total = _plus(node, node.detail(convolution(node, x, weight, bias)), term)
    return _ACTIVATIONS[node["activation"]](total, *node.get("activation_params", ()))


def _fused_gemm(node: Node, *operands: Array) -> Any:
    parameters = node.get("activation_alpha"), node.get("activation_beta")
    return _ACTIVATIONS[node["activation"]](node.detail(gemm(node, *operands)), *parameters)


def _fused_matmul(node: Node, a: Array, b: Array) -> Any:
    def arranged(x: Array, side: str) -> Array:
        x = np.moveaxis(x, 0, -2) if node.get(f"transBatch{side}") else x
        return x.swapaxes(-1, -2) if node.get(f"trans{side}") and x.ndim > 1 else x

    return node.detail(arranged(a, "A") @ arranged(b, "B")) * node.get("alpha", 1)


def _skip_norm(
    node: Node, x: Array, skip: Array, scale: Array, shift: Any = None, bias: Any = None, centre: bool = True
) -> list[Array]:
    total = _plus(node, _plus(node, x, bias), skip)
    normalised, mean, inverse = normalise(node, total, (-1,), centre)
    return [affine(node, normalised, scale, shift), mean, inverse, total]


def _embed_norm(node: Node, ids: Array, segments: Any, *operands: Any) -> list[Array]:
    words, positions, kinds, scale, shift = operands[:5]
    mask, position_ids = (*operands[5:], None, None)[:2]
    total = _plus(node, words[ids], None if segments is None else kinds[segments])
    total = _plus(node, total, positions[: ids.shape[1]] if position_ids is None else positions[position_ids])
    lengths = np.zeros(len(ids)) if mask is None else mask.sum(1)
    return [affine(node, normalise(node, total, (-1,))[0], scale, shift), lengths.astype(np.int32), total]


def _attend(node: Node, projections: list[Array], mask: Array | None, bias: Array | None) -> Array:
    """The projections are (batch, sequence, hidden). The mask has each row's length, or a one for each key to use."""
    query, key, value = (x.reshape(*x.shape[:2], node["num_heads"], -1).swapaxes(1, 2) for x in projections)
    scale = node.get("scale") or 1 / math.sqrt(query.shape[-1])
    scores = _plus(node, node.detail(node.detail(query @ key.swapaxes(2, 3)) * scale), bias)
    if mask is not None:
        mask = np.arange(key.shape[2]) < mask[:, None] if mask.ndim == 1 else mask > 0
        scores = scores + np.where(mask, 0, node.get("mask_filter_value", -1e4)).reshape(len(mask), 1, -1, key.shape[2])
    if node.get("unidirectional"):
        scores = np.where(np.tri(scores.shape[2], scores.shape[3]) > 0, scores, -np.inf)
    mixed = node.detail(softmax(node, scores)) @ value
    return np.asarray(mixed.swapaxes(1, 2).reshape(*projections[0].shape[:2], -1))


def _attention(
    node: Node, x: Array, weight: Array, bias: Any = None, mask: Any = None, past: Any = None, scores_bias: Any = None
) -> Array:
    if past is not None or node.get("do_rotary"):
        raise NotImplementedError
    sizes = node.get("qkv_hidden_sizes")
    projected = _plus(node, node.detail(x @ weight), bias)
    return _attend(node, np.split(projected, np.cumsum(sizes)[:2] if sizes else 3, -1), mask, scores_bias)


def _multi_head_attention(
    node: Node, query: Array, key: Array, value: Array, bias: Any = None, mask: Any = None, scores_bias: Any = None
) -> Array:
    biases = [None] * 3 if bias is None else np.split(bias, np.cumsum([query.shape[2], key.shape[2]]))
    projections = [_plus(node, x, term) for x, term in zip((query, key, value), biases, strict=True)]
    return _attend(node, projections, mask, scores_bias)


FORMULAS: dict[str, Formula] = {
    "FusedConv": _fused_conv,
    "FusedGemm": _fused_gemm,
    "FusedMatMul": _fused_matmul,
    "Gelu": lambda node, x: gelu(node, x, tanh=False),
    "BiasGelu": lambda node, x, bias: gelu(node, _plus(node, x, bias), tanh=False),
    "FastGelu": lambda node, x, bias=None: gelu(node, _plus(node, x, bias), tanh=True),
    "QuickGelu": lambda node, x: x * node.detail(sigmoid(x * node.get("alpha", 1.702))),
    "SkipLayerNormalization": _skip_norm,
    "SkipSimplifiedLayerNormalization": lambda node, x, skip, scale, bias=None: _skip_norm(
        node, x, skip, scale, None, bias, centre=False
    ),
    "EmbedLayerNormalization": _embed_norm,
    "Attention": _attention,
    "MultiHeadAttention": _multi_head_attention,
}
