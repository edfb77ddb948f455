"""`avoid_estimates`: a function whose kernel starts from an estimate instruction is computed in float64 instead."""

from typing import Any

from repro_audit.arithmetic.emulation_interface import Call, Context
from repro_audit.arithmetic.emulation_log import Event


def without_estimates(context: Context, call: Call) -> list[Any]:
    xp = context.xp
    if call.in_float64 is None or any(xp.dtype(x).startswith("complex") for x in call.operands):
        return call.execute(call.operands)
    context.report(Event.ACTED)
    wide = call.in_float64([xp.cast(x, "float64") for x in call.operands])
    return [xp.cast(wide, xp.dtype(own)) for own in call.execute(call.operands)]
