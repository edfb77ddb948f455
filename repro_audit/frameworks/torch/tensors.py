"""Turns the torch tensors that a workload gives into tensors to compare."""

from typing import Any

import torch

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.tensor import ArrayTensor, Tensor
from repro_audit.storage.values import unpack_float4


def as_tensor(value: Any) -> Tensor | None:
    return _converted(value) if isinstance(value, torch.Tensor) else None


def _converted(value: Any) -> Tensor:
    if hasattr(value, "full_tensor"):
        value = value.full_tensor()
    if value.is_quantized:
        value = value.dequantize()
    if value.is_nested or value.is_meta:
        raise AuditError(f"a {'nested' if value.is_nested else 'meta'} torch tensor has no dense values to compare.")
    if value.layout != torch.strided:
        value = value.to_dense()
    name = str(value.dtype).removeprefix("torch.")
    if name == "float4_e2m1fn_x2":
        return unpack_float4(_converted(value.view(torch.uint8)))
    if name in ("complex32", "bcomplex32"):
        return _converted(value.to(torch.complex64))
    dtype = DTYPES.get(name)
    if dtype is None:
        raise AuditError(f"values of dtype {value.dtype} are not supported. Supported: {', '.join(DTYPES)}.")
    value = value.detach()
    return ArrayTensor((value if dtype.native else value.view(getattr(torch, dtype.storage))).numpy(force=True), dtype)
