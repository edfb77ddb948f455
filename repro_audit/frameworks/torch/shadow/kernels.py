"""Float64 forms of ops that need more than wider operands, and the intermediates of fused ops."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from repro_audit.frameworks.torch.shadow.memory import WIDE
from repro_audit.frameworks.torch.shadow.plans import Plan

Named = dict[str, Any]
# From the op's arguments, their shadows and the op's results, a formula gives the results' shadows.
FORMULAS: dict[str, Callable[[Named, Named, list[Any]], Any]] = {}


def prepare(plan: Plan, wide: Named, result: Any) -> None:
    """Change the shadow's arguments where torch would otherwise choose its default dtype."""
    if wide.get("half_to_float"):
        wide["half_to_float"] = False
    if not (result.is_floating_point() or result.is_complex()) or plan.written:
        return
    if plan.takes_dtype and wide.get("dtype") is None:
        wide["dtype"] = WIDE.get(result.dtype)
    elif not any(isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex()) for x in wide.values()):
        for name in ("self", "other", "exponent"):
            if isinstance(wide.get(name), torch.Tensor):
                wide[name] = wide[name].double()


def details(base: str, wide: Named) -> Iterator[Any]:
    yield from ()
