"""`approx_sqrt`: a root from this CPU's estimate instruction and one Newton step."""

from typing import Any

from repro_audit.arithmetic.emulation_interface import Call, Context, Ops
from repro_audit.arithmetic.emulation_log import Event
from repro_audit.arithmetic.rsqrt_estimate import ONE, PERIOD, estimate_table

_SMALLEST_NORMAL, _INFINITY = 0x00800000, 0x7F800000


def approximate_root(context: Context, call: Call) -> list[Any]:
    xp, x = context.xp, call.operands[0]
    if xp.dtype(x).startswith(("complex", "float64")):
        return call.execute(call.operands)
    context.report(Event.ACTED)
    root, normal = _refined_estimate(xp, x if xp.dtype(x) == "float32" else xp.cast(x, "float32"), call.role)
    return [xp.where(normal, xp.cast(root, xp.dtype(own)), own) for own in call.execute(call.operands)]


def _refined_estimate(xp: Ops, a: Any, role: str) -> tuple[Any, Any]:
    """The estimate after one Newton step, and where that applies: on positive normal numbers.

    The step is taken in [1, 4) and scaled back by a power of two, which is exact, so that it cannot underflow.
    """
    table = estimate_table()
    bits = xp.bitcast(a, "int32")
    offset = (bits & 0x7FFFFFFF) - ONE
    within = offset & (PERIOD - 1)
    scale = (offset - within) // 2
    m = xp.bitcast(within + ONE, "float32")
    x = xp.bitcast(xp.take(table, within // (PERIOD // len(table))), "float32")
    rsqrt = x * (1.5 - (0.5 * m) * (x * x))
    root = xp.bitcast(m * rsqrt, "int32") + scale if role == "sqrt" else xp.bitcast(rsqrt, "int32") - scale
    return xp.bitcast(root, "float32"), (bits >= _SMALLEST_NORMAL) & (bits < _INFINITY)
