"""The operations that emulations are written in, in torch."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch


class TorchOps:
    def __init__(self, eager: bool) -> None:
        self._eager = eager

    def dtype(self, x: Any) -> str:
        return str(x.dtype).removeprefix("torch.")

    def cast(self, x: Any, dtype: str) -> Any:
        return x.to(getattr(torch, dtype))

    def bitcast(self, x: Any, dtype: str) -> Any:
        return x.view(getattr(torch, dtype))

    def where(self, condition: Any, x: Any, y: Any) -> Any:
        return torch.where(condition, x, y)

    def take(self, table: Any, index: Any) -> Any:
        if self._eager:
            return torch.from_numpy(table).to(index.device)[index]
        return _lookup_op(table.tobytes())(index)

    def isinf(self, x: Any) -> Any:
        return torch.isinf(x.float() if x.dtype.itemsize == 1 else x)

    def any(self, x: Any) -> Any:
        return x.any()

    def full(self, like: Any, value: float) -> Any:
        return torch.full((), value, dtype=like.dtype, device=like.device)

    def exact_sqrt(self, x: Any) -> Any:
        # Only the eager CPU kernel, which is MKL's, is inexact.
        if not (self._eager and x.is_cpu):
            return x.sqrt()
        return by_numpy(np.sqrt, x)

    def has_tf32(self, x: Any) -> bool:
        return bool(x.is_cuda and torch.cuda.get_device_capability(x.device) >= (8, 0))


def by_numpy(function: Callable[[Any], Any], x: Any) -> Any:
    with np.errstate(all="ignore"):
        return torch.from_numpy(np.asarray(function(x.detach().clone().numpy())))


@functools.cache
def _lookup_op(table: bytes) -> Callable[[Any], Any]:
    """A table lookup as an op of its own, since a graph under Inductor's passes can take no new constants."""

    def lookup(index: Any) -> Any:
        return torch.from_numpy(np.frombuffer(table, np.int32).copy()).to(index.device)[index].contiguous()

    op = torch.library.custom_op("repro_audit::lookup", lookup, mutates_args=(), schema="(Tensor index) -> Tensor")
    op.register_fake(lambda index: index.new_empty(index.shape))
    result: Callable[[Any], Any] = op
    return result
