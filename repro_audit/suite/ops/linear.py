"""Matrix products, convolutions, their gradients, FFTs and solvers."""

from repro_audit.suite.op_definition import WIDE, Op, Operand
from repro_audit.suite.ops.elementwise import SIGNED
from repro_audit.suite.ops.reductions import LONG, LONG_OTHER

# Libraries differ in how they split the inner dimension, which a small square product never makes them do.
DEEP_LEFT, DEEP_RIGHT = Operand("deep_left", (16, 8192)), Operand("deep_right", (8192, 16))
LEFT, RIGHT = Operand("left", (67, 517)), Operand("right", (517, 35))
PRODUCT_GRADIENT = Operand("product_gradient", (67, 35))
# Images are NCHW and filters OIHW in every framework. There is no padding, and the stride is 1.
IMAGES, FILTERS = Operand("images", (2, 16, 15, 17)), Operand("filters", (16, 16, 3, 3))
MAPS_GRADIENT = Operand("maps_gradient", (2, 16, 13, 15))
SQUARE, TARGETS = Operand("square", (161, 161)), Operand("targets", (161, 3))


def _matmul(name: str, left: Operand, right: Operand, like: str = "") -> Op:
    return Op(name, "matmul", (left, right), role="matmul", exact="matmul", like=like)


OPS = (
    _matmul("dot", LONG, LONG_OTHER),
    _matmul("matvec", DEEP_LEFT, Operand("vector", (8192,))),
    _matmul("matmul_deep", DEEP_LEFT, DEEP_RIGHT),
    _matmul("matmul_odd", LEFT, RIGHT, "matmul_deep"),
    _matmul("matmul_batched", Operand("left_batch", (3, 17, 259)), Operand("right_batch", (3, 259, 19)), "matmul_deep"),
    # A gradient is that of `sum(forward(x) * upstream)` with respect to x, by the framework's own differentiation.
    Op("matmul_gradient", "matmul", (LEFT, PRODUCT_GRADIENT, RIGHT), role="matmul"),
    Op("conv2d", "conv", (IMAGES, FILTERS), role="conv"),
    Op("conv2d_input_gradient", "conv", (MAPS_GRADIENT, FILTERS), role="conv"),
    Op("conv2d_filter_gradient", "conv", (IMAGES, MAPS_GRADIENT, FILTERS), role="conv"),
    Op("fft", "fft", (Operand("signal", (4096,)),), WIDE),
    # A prime length takes another algorithm than a power of two.
    Op("fft_prime", "fft", (SIGNED,), WIDE),
    Op("solve", "linalg", (SQUARE, TARGETS), WIDE),
    Op("singular_values", "linalg", (PRODUCT_GRADIENT,), WIDE),
)
