"""Reductions across processes. Each rank gathers every rank's tensor and adds them up exactly.

The last step is a native broadcast of the result, which gives the caller the work object that it waits for.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from repro_audit.arithmetic.exact import NoExactForm
from repro_audit.frameworks.torch.exact.arrays import Tensor, settle_nans
from repro_audit.frameworks.torch.exact.table import formula, mean, total, working

_REDUCTIONS = {
    "sum": lambda stack: total(stack, [0])[0],
    "avg": lambda stack: mean(stack, [0])[0],
    "max": lambda stack: stack.amax(0) + 0.0,
    "min": lambda stack: stack.amin(0) + 0.0,
}


def _reduced(x: Tensor, group: Any, reduction: str, part: int | None = None) -> Tensor:
    """With `part`, only that one of as many equal parts as there are ranks."""
    working(x.dtype)
    if reduction not in _REDUCTIONS:
        raise NoExactForm(f"it covers the reductions {', '.join(_REDUCTIONS)}")
    stack = x.new_empty((group.size(), x.numel()))
    group.allgather([list(stack)], [x.reshape(-1).contiguous()]).wait()
    result = _REDUCTIONS[reduction](stack if part is None else stack.chunk(group.size(), 1)[part])
    settle_nans(result)
    return result


def _unboxed(group: Any, reduction: Any) -> tuple[Any, str]:
    return dist.ProcessGroup.unbox(group), dist.ReduceOp.RedOpType(reduction.op()).name.lower()


def _is_integer(x: Tensor) -> bool:
    return not (x.is_floating_point() or x.is_complex())


@formula("c10d.allreduce")
def _all_reduce(tensors: Sequence[Tensor], boxed: Any, reduction: Any, *rest: Any) -> Any:
    if _is_integer(tensors[0]):
        return NotImplemented
    (x,), (group, name) = tensors, _unboxed(boxed, reduction)
    x.copy_(_reduced(x, group, name).reshape(x.shape))
    return torch.ops.c10d.broadcast_(tensors, boxed, 0, 0, *rest[1:])


@formula("c10d.reduce")
def _reduce(tensors: Sequence[Tensor], boxed: Any, reduction: Any, root: int, *rest: Any) -> Any:
    if _is_integer(tensors[0]):
        return NotImplemented
    (x,), (group, name) = tensors, _unboxed(boxed, reduction)
    result = _reduced(x, group, name)
    if group.rank() == root:
        x.copy_(result.reshape(x.shape))
    return _finished(x, boxed)


@formula("c10d._reduce_scatter_base c10d.reduce_scatter")
def _reduce_scatter(outputs: Any, inputs: Any, boxed: Any, reduction: Any, *rest: Any) -> Any:
    is_list = isinstance(outputs, list)
    output, x = (outputs[0], torch.stack(inputs[0])) if is_list else (outputs, inputs)
    if _is_integer(x):
        return NotImplemented
    group, name = _unboxed(boxed, reduction)
    output.copy_(_reduced(x, group, name, group.rank()).reshape(output.shape))
    return outputs, _finished(output, boxed)


def _finished(like: Tensor, boxed: Any) -> Any:
    return torch.ops.c10d.broadcast_([like.new_zeros(1)], boxed, 0, 0)[1]


@formula("_c10d_functional.all_reduce")
def _functional_all_reduce(x: Tensor, reduction: str, group: Any) -> Any:
    return NotImplemented if _is_integer(x) else _reduced(x, _group(group), reduction).reshape(x.shape)


@formula("_c10d_functional.reduce_scatter_tensor")
def _functional_reduce_scatter(x: Tensor, reduction: str, size: int, group: Any) -> Any:
    if _is_integer(x):
        return NotImplemented
    return _reduced(x, _group(group), reduction, _group(group).rank()).reshape(-1, *x.shape[1:])


def _group(group: Any) -> Any:
    return dist.distributed_c10d._resolve_process_group(group) if isinstance(group, str) else group
