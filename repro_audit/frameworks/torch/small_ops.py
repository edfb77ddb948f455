"""Traces the commonest op, one that makes a small tensor from others on the CPU, at a third of the general cost.

The steps are the same as those of `trace.py`, which takes every op that this declines.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import torch

from repro_audit.frameworks.torch.memory import LARGE_BYTES, Memory
from repro_audit.protocol.digests import short_hex_at
from repro_audit.protocol.trace import Output, Step
from repro_audit.worker.trace.recorder import Recorder
from repro_audit.worker.trace.step_facts import args_text, is_plainly_finite

_TENSORS = frozenset((torch.Tensor, torch.nn.Parameter))
_SCALARS = frozenset((int, float, bool, str, type(None)))
_DTYPES = {getattr(torch, name): name for name in ("float32", "float64", "bfloat16", "int64", "int32", "bool")}
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor


def read_arguments(step: Step, args: Sequence[Any], memory: Memory) -> list[tuple[str, int | None]] | None:
    """Fill in `step.args`, and return each tensor's digest and last writer. None if an argument is unusual."""
    texts, inputs = [], []
    for value in args:
        kind = type(value)
        if kind in _TENSORS:
            if not (address := _address(value)) or (block := memory.block_of(value)).allocation:
                return None
            texts.append(_described(value.dtype, value.shape))
            inputs.append((short_hex_at(address, value.nbytes), block.writer))
        elif kind in _SCALARS or (kind is list and all(type(member) is int for member in value)):
            texts.append(repr(value))
        else:
            return None
    step.args = args_text(", ".join(texts))
    return inputs


def record_result(
    step: Step, inputs: list[tuple[str, int | None]], result: Any, memory: Memory, recorder: Recorder
) -> bool:
    """False, with nothing recorded, if the result is unusual or may hold an Inf or a NaN."""
    if type(result) is not torch.Tensor or not (address := _address(result)):
        return False
    dtype, size = _DTYPES[result.dtype], result.nbytes
    if "float" in dtype and not is_plainly_finite(ctypes.string_at(address, size), dtype):
        return False
    step.outputs.append(Output(digest := short_hex_at(address, size), dtype, tuple(result.shape)))
    with recorder.lock:
        memory.written(result, recorder.count, digest)
        recorder.add_digested(step, inputs)
    return True


def _address(x: Any) -> int:
    """Where the values of a small, ordinary tensor lie in C order, or else 0."""
    if x.dtype in _DTYPES and x.is_cpu and x.layout is torch.strided and not (x.is_nested or _is_wrapped(x)):
        # A tensor of zeros that has no memory, and an empty one, have the address 0.
        return x.data_ptr() if x.nbytes < LARGE_BYTES and x.is_contiguous() and not x.is_neg() else 0
    return 0


@functools.lru_cache(maxsize=1024)
def _described(dtype: Any, shape: Any) -> str:
    return f"{_DTYPES[dtype]}{list(shape)}"
