"""The fused building blocks of networks: normalisation, softmax, attention and pooling."""

from repro_audit.suite.op_definition import Op, Operand
from repro_audit.suite.ops.linear import IMAGES
from repro_audit.suite.ops.reductions import NEAR_ONE, ROWS

EPSILON = 1e-5
GAIN = Operand("gain", ROWS.shape[1:], 0.5, 1.5)
BIAS = Operand("bias", GAIN.shape)
CHANNELS = IMAGES.shape[1:2]
STATISTICS = (
    Operand("channel_gain", CHANNELS, 0.5, 1.5),
    Operand("channel_bias", CHANNELS),
    Operand("channel_mean", CHANNELS),
    Operand("channel_variance", CHANNELS, 0.25, 4),
)
QUERY_KEY_VALUE = tuple(Operand(name, (2, 2, 37, 32), -2, 2) for name in ("query", "key", "value"))
ATTENTION_SCALE = 32**-0.5

OPS = (
    Op("layer_norm", "norm", (ROWS, GAIN, BIAS)),
    Op("layer_norm_gradient", "norm", (ROWS, GAIN, BIAS, NEAR_ONE)),
    Op("batch_norm", "norm", (IMAGES, *STATISTICS)),
    Op("softmax", "softmax", (ROWS,)),
    Op("log_softmax", "softmax", (ROWS,)),
    Op("attention", "attention", QUERY_KEY_VALUE),
    Op("average_pool", "reduction", (IMAGES,)),
)
