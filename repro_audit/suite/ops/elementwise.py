"""Ops that compute each element from the same element of their operands."""

from repro_audit.suite.op_definition import SINGLE, WIDE, Op, Operand

# A prime, so that a vectorised kernel also runs its scalar tail.
LENGTH = (3001,)
SIGNED = Operand("signed", LENGTH, -8, 8)
OTHER = Operand("other", LENGTH, -3, 3)
UNIT = Operand("unit", LENGTH, -0.99, 0.99)
POSITIVE = Operand("positive", LENGTH, 2**-7, 2**9, "binades")
BASE = Operand("base", LENGTH, 0.125, 8, "binades")
ABOVE_ONE = Operand("above_one", LENGTH, 1, 64, "binades")
TABLE = Operand("table", (100,), spread="count")
# Long enough for a framework to split it between threads, which moves the tails.
LONG = Operand("long_signed", (70_001,), -8, 8)


# Each function of one operand, with the operand that lies in its domain.
_FUNCTIONS = {
    "cbrt": POSITIVE, "exp": SIGNED, "exp2": SIGNED, "expm1": OTHER,
    "log": POSITIVE, "log2": POSITIVE, "log10": POSITIVE, "log1p": UNIT,
    "sin": SIGNED, "cos": SIGNED, "tan": SIGNED, "asin": UNIT, "acos": UNIT, "atan": SIGNED,
    "sinh": SIGNED, "cosh": SIGNED, "tanh": OTHER, "asinh": SIGNED, "acosh": ABOVE_ONE, "atanh": UNIT,
    "erf": OTHER, "erfc": OTHER, "lgamma": BASE,
}  # fmt: skip

OPS = (
    Op("sqrt", "elementwise", (POSITIVE,), role="sqrt", exact="sqrt"),
    Op("sqrt_table", "elementwise", (TABLE,), role="sqrt", exact="sqrt", like="sqrt"),
    Op("rsqrt", "elementwise", (POSITIVE,), role="rsqrt", exact="rsqrt"),
    Op("reciprocal", "elementwise", (POSITIVE,), role="reciprocal", exact="reciprocal"),
    *(Op(name, "elementwise", (operand,), exact=name) for name, operand in _FUNCTIONS.items()),
    Op("pow", "elementwise", (BASE, OTHER), exact="pow"),
    Op("atan2", "elementwise", (SIGNED, OTHER), exact="atan2"),
    Op("add", "arithmetic", (SIGNED, POSITIVE), exact="add"),
    Op("multiply", "arithmetic", (SIGNED, OTHER), exact="multiply"),
    Op("divide", "arithmetic", (SIGNED, POSITIVE), exact="divide"),
    # A compiler may turn the first into one fused instruction, and the second into a multiplication.
    Op("multiply_add", "arithmetic", (SIGNED, OTHER, UNIT)),
    Op("divide_by_3", "arithmetic", (SIGNED,)),
    Op("complex_multiply", "arithmetic", (SIGNED, OTHER), WIDE),
    Op("sigmoid", "activation", (SIGNED,), exact="sigmoid"),
    Op("sigmoid_long", "activation", (LONG,), SINGLE, exact="sigmoid", like="sigmoid"),
    Op("silu", "activation", (SIGNED,)),
    Op("gelu", "activation", (OTHER,)),
    Op("gelu_tanh", "activation", (OTHER,)),
    Op("softplus", "activation", (SIGNED,)),
    Op("elu", "activation", (OTHER,)),
)
