"""Matrix products, convolutions, their gradients, FFTs and solvers."""

from typing import Any

from repro_audit.suite.ops.elementwise import SIGNED
from repro_audit.suite.ops.gradients import tensorflow_gradient, torch_gradient
from repro_audit.suite.ops.reductions import LONG, LONG_OTHER
from repro_audit.suite.records import WIDE, Node, Op, Operand

# Libraries differ in how they split the inner dimension, which a small square product never makes them do.
DEEP_LEFT, DEEP_RIGHT = Operand("deep_left", (16, 8192)), Operand("deep_right", (8192, 16))
LEFT, RIGHT = Operand("left", (67, 517)), Operand("right", (517, 35))
PRODUCT_GRADIENT = Operand("product_gradient", (67, 35))
# Images are NCHW and filters OIHW in every framework. There is no padding, and the stride is 1.
IMAGES, FILTERS = Operand("images", (2, 16, 15, 17)), Operand("filters", (16, 16, 3, 3))
MAPS_GRADIENT = Operand("maps_gradient", (2, 16, 13, 15))
SQUARE, TARGETS = Operand("square", (161, 161)), Operand("targets", (161, 3))
# TensorFlow hands these to oneDNN whenever the CPU has 16-bit instructions, and fails or crashes if oneDNN is capped.
NARROW_IN_TENSORFLOW = "tensorflow.float16 tensorflow.bfloat16"


def _matmul(name: str, left: Operand, right: Operand) -> Op:
    return Op(
        name,
        "matmul",
        (left, right),
        "matmul",
        "matmul",
        "matmul",
        Node("MatMul"),
        lacks=NARROW_IN_TENSORFLOW,
        role="matmul",
        exact="matmul",
    )


def _numpy_conv(np: Any, images: Any, filters: Any) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(images, filters.shape[2:], (2, 3))
    return np.tensordot(windows, filters, ((1, 4, 5), (1, 2, 3))).transpose(0, 3, 1, 2)


def _tensorflow_conv(tf: Any, images: Any, filters: Any) -> Any:
    maps = tf.nn.conv2d(tf.transpose(images, (0, 2, 3, 1)), tf.transpose(filters, (2, 3, 1, 0)), 1, "VALID")
    return tf.transpose(maps, (0, 3, 1, 2))


OPS = (
    _matmul("dot", LONG, LONG_OTHER)._replace(
        numpy="dot", torch="dot", tensorflow=lambda tf, a, b: tf.tensordot(a, b, 1)
    ),
    _matmul("matvec", DEEP_LEFT, Operand("vector", (8192,)))._replace(tensorflow="linalg.matvec"),
    _matmul("matmul_deep", DEEP_LEFT, DEEP_RIGHT),
    _matmul("matmul_odd", LEFT, RIGHT),
    _matmul("matmul_batched", Operand("left_batch", (3, 17, 259)), Operand("right_batch", (3, 259, 19))),
    Op(
        "matmul_gradient",
        "matmul",
        (LEFT, PRODUCT_GRADIENT, RIGHT),
        numpy=lambda np, a, dy, b: a.T @ dy,
        torch=lambda torch, a, dy, b: torch_gradient(torch, lambda b: a @ b, b, dy),
        tensorflow=lambda tf, a, dy, b: tensorflow_gradient(tf, lambda b: a @ b, b, dy),
        lacks=NARROW_IN_TENSORFLOW,
        role="matmul",
    ),
    Op(
        "conv2d",
        "conv",
        (IMAGES, FILTERS),
        _numpy_conv,
        "nn.functional.conv2d",
        _tensorflow_conv,
        Node("Conv"),
        lacks=f"onnx.float64 {NARROW_IN_TENSORFLOW}",
        role="conv",
    ),
    Op(
        "conv2d_input_gradient",
        "conv",
        (MAPS_GRADIENT, FILTERS),
        numpy=lambda np, dy, w: _numpy_conv(
            np, np.pad(dy, ((0, 0), (0, 0), (2, 2), (2, 2))), w.swapaxes(0, 1)[:, :, ::-1, ::-1]
        ),
        torch=lambda torch, dy, w: torch_gradient(torch, lambda x: torch.conv2d(x, w), w.new_zeros(IMAGES.shape), dy),
        tensorflow=lambda tf, dy, w: tensorflow_gradient(
            tf, lambda x: _tensorflow_conv(tf, x, w), tf.zeros(IMAGES.shape, w.dtype), dy
        ),
        onnx=Node("ConvTranspose"),
        lacks=f"onnx.float64 {NARROW_IN_TENSORFLOW}",
        role="conv",
    ),
    Op(
        "conv2d_filter_gradient",
        "conv",
        (IMAGES, MAPS_GRADIENT, FILTERS),
        numpy=lambda np, x, dy, w: _numpy_conv(np, x.swapaxes(0, 1), dy.swapaxes(0, 1)).swapaxes(0, 1),
        torch=lambda torch, x, dy, w: torch_gradient(torch, lambda w: torch.conv2d(x, w), w, dy),
        tensorflow=lambda tf, x, dy, w: tensorflow_gradient(tf, lambda w: _tensorflow_conv(tf, x, w), w, dy),
        lacks=NARROW_IN_TENSORFLOW,
        role="conv",
    ),
    Op("fft", "fft", (Operand("signal", (4096,)),), "fft.rfft", "fft.rfft", "signal.rfft", dtypes=WIDE),
    # A prime length takes another algorithm than a power of two.
    Op(
        "fft_prime",
        "fft",
        (SIGNED,),
        numpy="fft.fft",
        torch="fft.fft",
        tensorflow=lambda tf, x: tf.signal.fft(tf.complex(x, tf.zeros_like(x))),
        dtypes=WIDE,
    ),
    Op("solve", "linalg", (SQUARE, TARGETS), "linalg.solve", "linalg.solve", "linalg.solve", dtypes=WIDE),
    Op(
        "singular_values",
        "linalg",
        (PRODUCT_GRADIENT,),
        numpy=lambda np, x: np.linalg.svd(x, compute_uv=False),
        torch="linalg.svdvals",
        tensorflow=lambda tf, x: tf.linalg.svd(x, compute_uv=False),
        dtypes=WIDE,
    ),
)
