"""Casts, the two ends of each format's range, and seeded random numbers."""

from repro_audit.suite.op_definition import SINGLE, WIDE, Op, Operand
from repro_audit.suite.ops.elementwise import BASE, LENGTH, SIGNED, UNIT

TINY = Operand("tiny", LENGTH, spread="tiny")
HUGE = Operand("huge", LENGTH, spread="huge")
# From below the smallest float16 to above the largest.
SPAN = Operand("span", LENGTH, 2**-26, 2**17, "binades")
SEED = 2026

FLOAT_CASTS = {
    "float32": ("float64",),
    "float16": WIDE,
    "bfloat16": WIDE,
    "float8_e4m3fn": SINGLE,
    "float8_e5m2": SINGLE,
}

OPS = (
    *(Op(f"cast_{target}", "cast", (SPAN,), sources) for target, sources in FLOAT_CASTS.items()),
    Op("cast_int32", "cast", (SIGNED,)),
    Op("subnormal_multiply", "range", (TINY, UNIT), exact="multiply", like="multiply"),
    Op("subnormal_sqrt", "range", (TINY,), role="sqrt", exact="sqrt", like="sqrt"),
    Op("overflow_multiply", "range", (HUGE, BASE), exact="multiply", like="multiply"),
    # These take an operand only for its shape, dtype and device.
    Op("random_uniform", "random", (UNIT,), WIDE),
    Op("random_normal", "random", (UNIT,), WIDE),
    Op("random_permutation", "random", (UNIT,), SINGLE),
)
