"""The fused building blocks of networks: normalisation, softmax, attention and pooling."""

from typing import Any

from repro_audit.suite.ops.gradients import tensorflow_gradient, torch_gradient
from repro_audit.suite.ops.linear import IMAGES, NARROW_IN_TENSORFLOW
from repro_audit.suite.ops.reductions import NEAR_ONE, ROWS
from repro_audit.suite.records import Node, Op, Operand

EPSILON = 1e-5
GAIN = Operand("gain", ROWS.shape[1:], 0.5, 1.5)
BIAS = Operand("bias", GAIN.shape)
CHANNELS = IMAGES.shape[1:2]
# Gain, bias, mean and variance, in the order that ONNX takes them.
STATISTICS = (
    Operand("channel_gain", CHANNELS, 0.5, 1.5),
    Operand("channel_bias", CHANNELS),
    Operand("channel_mean", CHANNELS),
    Operand("channel_variance", CHANNELS, 0.25, 4),
)
QUERY_KEY_VALUE = tuple(Operand(name, (2, 2, 37, 32), -2, 2) for name in ("query", "key", "value"))
_ATTENTION_SCALE = 32**-0.5


def _numpy_softmax(np: Any, x: Any) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _numpy_layer_norm(np: Any, x: Any, gain: Any, bias: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON) * gain + bias


def _torch_layer_norm(torch: Any, x: Any, gain: Any, bias: Any) -> Any:
    return torch.nn.functional.layer_norm(x, gain.shape, gain, bias, EPSILON)


def _tensorflow_layer_norm(tf: Any, x: Any, gain: Any, bias: Any) -> Any:
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, [1], keepdims=True), bias, gain, EPSILON)


def _tensorflow_batch_norm(tf: Any, x: Any, *statistics: Any) -> Any:
    gain, bias, mean, variance = (values[:, None, None] for values in statistics)
    return tf.nn.batch_normalization(x, mean, variance, bias, gain, EPSILON)


OPS = (
    Op(
        "layer_norm",
        "norm",
        (ROWS, GAIN, BIAS),
        _numpy_layer_norm,
        _torch_layer_norm,
        _tensorflow_layer_norm,
        Node("LayerNormalization", {"epsilon": EPSILON}),
    ),
    Op(
        "layer_norm_gradient",
        "norm",
        (ROWS, GAIN, BIAS, NEAR_ONE),
        torch=lambda torch, x, gain, bias, dy: torch_gradient(
            torch, lambda gain: _torch_layer_norm(torch, x, gain, bias), gain, dy
        ),
        tensorflow=lambda tf, x, gain, bias, dy: tensorflow_gradient(
            tf, lambda gain: _tensorflow_layer_norm(tf, x, gain, bias), gain, dy
        ),
    ),
    Op(
        "batch_norm",
        "norm",
        (IMAGES, *STATISTICS),
        torch=lambda torch, x, gain, bias, mean, variance: torch.nn.functional.batch_norm(
            x, mean, variance, gain, bias, eps=EPSILON
        ),
        tensorflow=_tensorflow_batch_norm,
        onnx=Node("BatchNormalization", {"epsilon": EPSILON}),
    ),
    Op(
        "softmax",
        "softmax",
        (ROWS,),
        _numpy_softmax,
        lambda torch, x: x.softmax(-1),
        "nn.softmax",
        Node("Softmax"),
        lacks=NARROW_IN_TENSORFLOW,
    ),
    Op(
        "log_softmax",
        "softmax",
        (ROWS,),
        None,
        lambda torch, x: x.log_softmax(-1),
        "nn.log_softmax",
        Node("LogSoftmax"),
    ),
    Op(
        "attention",
        "attention",
        QUERY_KEY_VALUE,
        numpy=lambda np, q, k, v: _numpy_softmax(np, q @ k.swapaxes(-1, -2) * _ATTENTION_SCALE) @ v,
        torch="nn.functional.scaled_dot_product_attention",
        tensorflow=lambda tf, q, k, v: tf.nn.softmax(tf.matmul(q, k, transpose_b=True) * _ATTENTION_SCALE) @ v,
        lacks=NARROW_IN_TENSORFLOW,
    ),
    Op(
        "average_pool",
        "reduction",
        (IMAGES,),
        torch=lambda torch, x: torch.nn.functional.avg_pool2d(x, 3),
        tensorflow=lambda tf, x: tf.transpose(
            tf.nn.avg_pool2d(tf.transpose(x, (0, 2, 3, 1)), 3, 3, "VALID"), (0, 3, 1, 2)
        ),
        onnx=Node("AveragePool", {"kernel_shape": (3, 3), "strides": (3, 3)}),
        lacks=f"onnx.float64 {NARROW_IN_TENSORFLOW}",
    ),
)
