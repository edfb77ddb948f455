"""Reads, describes, copies and overwrites the tensors that a step takes and gives."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from repro_audit.frameworks.torch import dispatch
from repro_audit.frameworks.torch.dispatch import peek, tensors_in, with_tensors
from repro_audit.storage.tensor import Array, Tensor

# The dtypes that the quicker ways of tracing an op take, with their names.
ORDINARY_DTYPES = {
    getattr(torch, name): name
    for name in ("float32", "float64", "bfloat16", "float16", "int64", "int32", "uint8", "bool")
}
_QUANTISED = {torch.quint8: torch.uint8, torch.qint8: torch.int8, torch.qint32: torch.int32}


def dense(tensors: Iterable[Any]) -> Iterator[Any]:
    """With the buffer of values in the place of each nested tensor, and its integers in that of a quantised one."""
    for x in tensors:
        if x.is_nested and x.layout is torch.strided and x.is_contiguous():
            with dispatch.unhooked():
                x = x.values()
        elif x.dtype in _QUANTISED:
            with dispatch.unhooked():
                integers = torch.empty(0, dtype=_QUANTISED[x.dtype], device=x.device)
                x = integers.set_(x.untyped_storage(), x.storage_offset(), x.shape, x.stride())
        yield x


def copied(args: Any) -> Any:
    with dispatch.unhooked():
        return with_tensors(tuple(args), (x.detach().clone() for x in tensors_in(args)))


def values_in(value: Any) -> list[Tensor]:
    return [tensor for x in dense(tensors_in(value)) if (tensor := peek(x)) is not None]


def describe(value: Any) -> str:
    """An argument as text that is the same in every run and on every device."""
    if isinstance(value, torch.Tensor) and value.is_quantized and value.qscheme() == torch.per_tensor_affine:
        with dispatch.unhooked():
            return f"{str(value.dtype)[6:]}{list(value.shape)} scale={value.q_scale()} zero={value.q_zero_point()}"
    if isinstance(value, torch.Tensor):
        return str(value.dtype)[6:] if value.is_nested else describe_layout(value.dtype, value.shape)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(describe, value))}]"
    plain = value is None or isinstance(value, int | float | complex | str | torch.dtype | torch.memory_format)
    return repr(value) if plain else type(value).__name__


@functools.lru_cache(maxsize=1024)
def describe_layout(dtype: Any, shape: Any) -> str:
    return f"{str(dtype)[6:]}{list(shape)}"


def widened(function: Callable[..., Any], args: Any) -> list[Tensor]:
    with dispatch.unhooked(), torch._C._DisableAutocast():
        copies = (
            x.detach().to(torch.float64 if x.is_floating_point() else x.dtype, copy=True) for x in tensors_in(args)
        )
        return values_in(function(*copies))


def overwrite(tensor: Any, values: Array) -> None:
    with dispatch.unhooked():
        source = torch.frombuffer(values.reshape(-1).view("uint8"), dtype=torch.uint8).view(tensor.dtype)
        tensor.data.copy_(source.reshape(tensor.shape))
