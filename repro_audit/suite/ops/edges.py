"""Casts, the two ends of each format's range, and seeded random numbers."""

from typing import Any

from repro_audit.suite.ops.elementwise import BASE, LENGTH, SIGNED, UNIT
from repro_audit.suite.records import FLOATS, SINGLE, WIDE, Node, Op, Operand

TINY = Operand("tiny", LENGTH, spread="tiny")
HUGE = Operand("huge", LENGTH, spread="huge")
# From below the smallest float16 to above the largest.
SPAN = Operand("span", LENGTH, 2**-26, 2**17, "binades")
SEED = 2026

# ONNX's numbers for the types.
_ONNX_TYPES = {"float32": 1, "int32": 6, "float16": 10}


def _cast(target: str, operand: Operand, dtypes: tuple[str, ...]) -> Op:
    shared = target in _ONNX_TYPES
    return Op(
        f"cast_{target}",
        "cast",
        (operand,),
        numpy=(lambda np, x: x.astype(target)) if shared else None,
        torch=lambda torch, x: x.to(getattr(torch, target)),
        tensorflow=lambda tf, x: tf.cast(x, target),
        onnx=Node("Cast", {"to": _ONNX_TYPES[target]}) if shared else None,
        dtypes=dtypes,
    )


def _seeded(torch: Any, like: Any) -> Any:
    return torch.Generator(like.device).manual_seed(SEED)


OPS = (
    _cast("float32", SPAN, ("float64",)),
    _cast("float16", SPAN, WIDE),
    _cast("bfloat16", SPAN, WIDE),
    _cast("float8_e4m3fn", SPAN, SINGLE),
    _cast("float8_e5m2", SPAN, SINGLE),
    _cast("int32", SIGNED, FLOATS),
    Op("subnormal_multiply", "range", (TINY, UNIT), "multiply", "multiply", "multiply", Node("Mul"), exact="multiply"),
    Op("subnormal_sqrt", "range", (TINY,), "sqrt", "sqrt", "sqrt", Node("Sqrt"), role="sqrt", exact="sqrt"),
    Op("overflow_multiply", "range", (HUGE, BASE), "multiply", "multiply", "multiply", Node("Mul"), exact="multiply"),
    # These take an operand only for its shape, dtype and device.
    Op(
        "random_uniform",
        "random",
        (UNIT,),
        numpy=lambda np, x: np.random.default_rng(SEED).uniform(-3, 3, x.shape).astype(x.dtype),
        torch=lambda torch, x: torch.empty_like(x).uniform_(-3, 3, generator=_seeded(torch, x)),
        tensorflow=lambda tf, x: tf.random.stateless_uniform(x.shape, (SEED, 0), -3, 3, x.dtype),
        onnx=Node("RandomUniformLike", {"low": -3.0, "high": 3.0, "seed": float(SEED)}),
        dtypes=WIDE,
    ),
    Op(
        "random_normal",
        "random",
        (UNIT,),
        numpy=lambda np, x: np.random.default_rng(SEED).standard_normal(x.shape, x.dtype),
        torch=lambda torch, x: torch.empty_like(x).normal_(generator=_seeded(torch, x)),
        tensorflow=lambda tf, x: tf.random.stateless_normal(x.shape, (SEED, 0), dtype=x.dtype),
        onnx=Node("RandomNormalLike", {"seed": float(SEED)}),
        dtypes=WIDE,
    ),
    Op(
        "random_permutation",
        "random",
        (UNIT,),
        numpy=lambda np, x: np.random.default_rng(SEED).permutation(x),
        torch=lambda torch, x: x[torch.randperm(len(x), generator=_seeded(torch, x), device=x.device)],
        dtypes=SINGLE,
    ),
)
