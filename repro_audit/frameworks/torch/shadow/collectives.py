"""Shadows of collectives. Every rank repeats each one on its shadows, straight after the program's own."""

from collections.abc import Sequence
from typing import Any

import torch

from repro_audit.frameworks.torch.dispatch import tensors_in
from repro_audit.frameworks.torch.shadow.memory import has_memory
from repro_audit.frameworks.torch.shadow.mode import Shadows
from repro_audit.frameworks.torch.shadow.op_metadata import Plan
from repro_audit.protocol.shadow import Call, Kind

_REDUCTIONS = ("allreduce", "all_reduce", "reduce")
_EXCHANGES = (*_REDUCTIONS, "allgather", "all_gather", "broadcast", "gather", "scatter", "alltoall", "all_to_all")


def run_collective(shadows: Shadows, func: Any, plan: Plan, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Messages between two ranks have no shadow: waiting for one here could deadlock."""
    name = plan.base.lstrip("_")
    operands = list(tensors_in(args))
    if not (name.startswith(_EXCHANGES) and all(map(has_memory, operands))):
        return func(*args, **kwargs)
    nodes: list[int] = []
    with shadows.unhooked():
        # The first argument of most is only written, and may never have been read.
        wide = [shadows.widen(argument, nodes) for argument in args]
    returned = _finished(func(*args, **kwargs))
    with shadows.unhooked():
        wide_returned = _finished(func(*wide, **kwargs))
        in_place = func.namespace == "c10d"
        results, wide_results = (args[0], wide[0]) if in_place else (returned, wide_returned)
        place = shadows.here()
        joined = shadows.recorder.add(Call(plan.op, Kind.COLLECTIVE, place), None, nodes)
        call = Call(plan.op, Kind.COMPUTE if name.startswith(_REDUCTIONS) else Kind.MOVE, place)
        for result, shadow in zip(tensors_in(results), tensors_in(wide_results), strict=True):
            shadows.record(call, result, shadow, [joined])
    return returned


def _finished(returned: Any) -> Any:
    """Waits for a collective that runs in the background, so that its results can be read."""
    last = returned[-1] if isinstance(returned, tuple) else returned
    if isinstance(last, torch.ScriptObject):
        last.wait()
    else:
        for tensor in tensors_in(returned):
            torch.ops._c10d_functional.wait_tensor(tensor)
    return returned
