"""`matmul_precision`, `conv_precision` and `autocast`: the operands of a product are rounded to a narrower format."""

from typing import Any

from repro_audit.arithmetic.emulation_interface import Call, Context
from repro_audit.arithmetic.emulation_log import Event
from repro_audit.arithmetic.saturation import clamped
from repro_audit.floats.convert import largest
from repro_audit.floats.formats import DTYPES

_DROPPED_BITS = {"tf32": 13, "bf16": 16, "bfloat16": 16}
_INFINITY = 0x7F800000


def rounded_operands(context: Context, call: Call) -> list[Any]:
    first = call.operands[0]
    if context.xp.dtype(first) == "complex64" and not context.is_native(first):
        context.report(Event.MISSED, "complex products")
    return _product(context, call, round_results=False)


def mixed_precision(context: Context, call: Call) -> list[Any]:
    return _product(context, call, round_results=True)


def _product(context: Context, call: Call, round_results: bool) -> list[Any]:
    factors = [i for i, x in enumerate(call.operands) if i in call.factors and context.xp.dtype(x) == "float32"]
    if not factors:
        return call.execute(call.operands)
    if context.is_native(call.operands[factors[0]]):
        context.report(Event.NATIVE)
        return call.execute(call.operands)
    context.report(Event.ACTED)
    results = call.execute([_rounded(context, x) if i in factors else x for i, x in enumerate(call.operands)])
    return [_rounded(context, result) for result in results] if round_results else results


def _rounded(context: Context, x: Any) -> Any:
    """float32 values rounded to the setting's format, to nearest with ties to even, and still held as float32."""
    xp, level = context.xp, str(context.settings[context.key])
    if level == "float16":
        if "overflow" in context.settings:
            x = clamped(xp, x, largest(DTYPES[level]), xp.isinf(x))
        return xp.cast(xp.cast(x, level), "float32")
    unit = 1 << _DROPPED_BITS[level]
    bits = xp.bitcast(x, "int32")
    nudged = xp.where((bits & unit) == 0, bits + (unit // 2 - 1), bits + unit // 2)
    return xp.where((bits & 0x7FFFFFFF) >= _INFINITY, x, xp.bitcast(nudged & -unit, "float32"))
