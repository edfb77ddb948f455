"""`exact_sqrt`: a correctly rounded root, and true division for its reciprocal."""

from typing import Any

from repro_audit.arithmetic.emulation_interface import Call, Context
from repro_audit.arithmetic.emulation_log import Event


def exact_root(context: Context, call: Call) -> list[Any]:
    xp, x = context.xp, call.operands[0]
    if xp.dtype(x).startswith("complex"):
        return call.execute(call.operands)
    context.report(Event.ACTED)
    wide = x if xp.dtype(x) in ("float32", "float64") else xp.cast(x, "float32")
    root = wide if call.role == "reciprocal" else xp.exact_sqrt(wide)
    root = root if call.role == "sqrt" else xp.full(root, 1.0) / root
    return [xp.cast(root, xp.dtype(own)) for own in call.execute(call.operands)]
