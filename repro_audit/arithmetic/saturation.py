"""`overflow=saturate`: a result that overflows becomes the largest finite value."""

from typing import Any

from repro_audit.arithmetic.emulation_interface import FLOATS, Call, Ops
from repro_audit.floats.convert import largest
from repro_audit.floats.formats import DTYPES


def infinite_operands(xp: Ops, call: Call) -> Any:
    """Where a result may have its Inf from an operand, or None if no operand can hold one."""
    kept = None
    for index, x in enumerate(call.operands):
        if xp.dtype(x) in (*FLOATS, "float8_e5m2"):
            infinite = xp.isinf(x) if index in call.elementwise else xp.any(xp.isinf(x))
            kept = infinite if kept is None else kept | infinite
    return kept


def saturated(xp: Ops, result: Any, kept: Any) -> Any:
    dtype = xp.dtype(result)
    if dtype == "float8_e5m2":
        return xp.cast(clamped(xp, xp.cast(result, "float32"), largest(DTYPES[dtype]), kept), dtype)
    return clamped(xp, result, largest(DTYPES[dtype]), kept) if dtype in FLOATS else result


def clamped(xp: Ops, x: Any, limit: float, kept: Any) -> Any:
    top = xp.full(x, limit)
    clamped = xp.where(x > top, top, xp.where(x < -top, -top, x))
    return clamped if kept is None else xp.where(kept, x, clamped)
