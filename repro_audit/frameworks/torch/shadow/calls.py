"""Reads what the shadows need from the arguments and the results of one call of an op."""

import itertools
from typing import Any

import torch

from repro_audit.frameworks.torch.dispatch import tensors_in
from repro_audit.frameworks.torch.shadow.memory import FORMATS, WIDE, array_of, covers_storage, has_memory
from repro_audit.frameworks.torch.shadow.op_metadata import Plan
from repro_audit.protocol.shadow import Arguments
from repro_audit.worker.shadow import measure

_PLAIN = (bool, int, float, complex, str, type(None))
_SEQUENCES = (list, tuple)
# An argmax over fewer classes than this is not taken for the choice of a token.
_SMALLEST_VOCABULARY = 16


def are_whole_storages(*tensors: Any) -> bool:
    """`copy.deepcopy` copies a tensor's memory as bytes."""
    is_bytes = all(isinstance(x, torch.Tensor) and x.dtype is torch.uint8 and x.dim() == 1 for x in tensors)
    return is_bytes and all(has_memory(x) and covers_storage(x) and len(x) == len(tensors[0]) for x in tensors)


def widened_copy(tensor: Any) -> Any:
    if tensor.is_quantized or tensor.is_mkldnn or tensor.dtype not in WIDE:
        return tensor.detach().clone()
    return tensor.detach().to(WIDE[tensor.dtype], copy=True)


def results_of(returned: Any, plan: Plan, named: dict[str, Any], written: list[str]) -> list[Any]:
    results = list(tensors_in(returned))[: plan.real_results]
    if not written:
        return results
    return list({id(x): x for x in (*results, *tensors_in([named[name] for name in written]))}.values())


def plain_arguments(plan: Plan, named: dict[str, Any]) -> Arguments:
    arguments: list[tuple[str, Any]] = []
    for name, default in plan.plain:
        value = named.get(name, default)
        if isinstance(value, _PLAIN):
            arguments.append((name, value))
        elif isinstance(value, _SEQUENCES) and all(map(isinstance, value, itertools.repeat(_PLAIN))):
            arguments.append((name, tuple(value)))
    return tuple(arguments)


def member_of(value: Any, member: int, members: int) -> Any:
    return value[member] if isinstance(value, tuple) and len(value) == members else value


def device_of(named: dict[str, Any]) -> Any:
    return named.get("device") or next((x.device for x in tensors_in(list(named.values()))), "cpu")


def absorbed_share(plan: Plan, named: dict[str, Any]) -> float:
    if plan.base not in ("add", "sub"):
        return 0.0
    x, y = named.get("self"), named.get("other")
    if not (isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor) and has_memory(x) and has_memory(y)):
        return 0.0
    if not (x.is_floating_point() and x.itemsize <= 2 and x.dtype is y.dtype and x.shape == y.shape and x.is_cpu):
        return 0.0
    scale = named.get("alpha", 1) * (1 if plan.base == "add" else -1)
    return measure.absorbed(array_of(x), array_of(y), FORMATS[x.dtype], scale)


def chooses_tokens(named: dict[str, Any], result: Any) -> bool:
    scores = named["self"]
    wide_enough = scores.is_floating_point() and scores.dim() and scores.shape[-1] >= _SMALLEST_VOCABULARY
    return bool(wide_enough and has_memory(result) and result.numel() * scores.shape[-1] == scores.numel())
