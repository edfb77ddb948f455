"""How near the tie was, when the program and its shadow decide differently."""

from typing import Any

import torch

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_CHOICES = ("argmax", "argmin", "max", "min", "topk", "sort", "argsort", "median", "kthvalue")


def margin(base: str, wide: dict[str, Any], result: Any, shadow: Any) -> float:
    """The relative distance between the two candidates, where they first decide differently. 0 if they never do."""
    scores = wide.get("self")
    if base not in _COMPARISONS + _CHOICES or not isinstance(scores, torch.Tensor) or not scores.is_floating_point():
        return 0.0
    if result.shape != shadow.shape or scores.is_nested or torch.equal(result, shadow):
        return 0.0
    if base in _COMPARISONS:
        first, second = torch.broadcast_tensors(
            scores, torch.as_tensor(wide["other"], device=scores.device, dtype=scores.dtype)
        )
    else:
        dim = wide.get("dim", None if base.startswith("argm") else -1)
        if dim is None:
            scores, dim = scores.flatten(), 0
        shape = list(scores.shape)
        shape[dim] = -1
        first, second = (scores.gather(dim, chosen.reshape(shape)) for chosen in (result, shadow))
    at = (result != shadow).flatten().nonzero()[0, 0]
    x, y = float(first.flatten()[at]), float(second.flatten()[at])
    # Against zero, a value is near in proportion to the tensor's other values.
    size = max(abs(x), abs(y)) if y else float(scores.abs().max())
    return abs(x - y) / size if size and size < float("inf") else 0.0
