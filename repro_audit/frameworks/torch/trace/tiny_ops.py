"""Traces an op on a few values, whose cost is all overhead.

It only copies the bytes of the op's tensors, and makes the steps later, hundreds at a time. Between two ops, the code
that hashes and formats would be out of the CPU's caches, and several times slower.
"""

import ctypes
import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from repro_audit.floats.formats import DTYPES
from repro_audit.frameworks.torch.dispatch import address_of
from repro_audit.frameworks.torch.source_locations import Place
from repro_audit.frameworks.torch.trace import device_digests
from repro_audit.frameworks.torch.trace.memory import NEVER_WRITTEN, Block
from repro_audit.frameworks.torch.trace.op_metadata import Plan
from repro_audit.frameworks.torch.trace.operands import ORDINARY_DTYPES, describe_layout
from repro_audit.protocol.digests import short_hex
from repro_audit.storage.tensor import SMALL_BYTES, ArrayTensor
from repro_audit.worker.trace.recorder import Recorder
from repro_audit.worker.trace.step_facts import Specials, args_text, is_plainly_finite, specials

_Tensor, _Parameter = torch.Tensor, torch.nn.Parameter
_NUMBERS = frozenset((int, float, bool, type(None)))
# Slicing this is several times faster than `ctypes.string_at`.
_HOST_MEMORY: Any = (ctypes.c_char * sys.maxsize).from_address(0)
# Most inputs are the results of the last few ops.
_digest = functools.lru_cache(maxsize=64)(short_hex)

# A tensor's bytes, dtype and shape, and the step that wrote it.
_Copy = tuple[bytes, Any, Any, int | None]


def copy_arguments(args: Sequence[Any]) -> list[Any] | None:
    """The arguments, with a copy in the place of each tensor. None unless all are numbers or tiny tensors."""
    copies = []
    for value in args:
        if (kind := type(value)) is _Tensor or kind is _Parameter:
            if not (values := _bytes_of(value)):
                return None
            block = getattr(value.untyped_storage(), "_repro_audit_block", NEVER_WRITTEN)
            if block.allocation or type(block.writer) not in _NUMBERS:
                return None
            copies.append((values, value.dtype, value.shape, block.writer))
        elif kind in _NUMBERS:
            copies.append(value)
        else:
            return None
    return copies


def record(recorder: Recorder, plan: Plan, place: Place, arguments: list[Any], result: Any) -> bool:
    """False, with nothing recorded, unless the result is tiny too."""
    if type(result) is not _Tensor or not (values := _bytes_of(result)):
        return False
    write = functools.partial(_write, recorder, plan, place, arguments, (values, result.dtype, result.shape, None))
    with recorder.lock:
        result.untyped_storage()._repro_audit_block = Block(recorder.count)
        recorder.add_later(write)
    return True


def _bytes_of(x: Any) -> bytes:
    """The values of a tiny, ordinary tensor that lies on the host in C order, or else nothing."""
    try:
        if x.is_cpu and (size := x.nbytes) <= SMALL_BYTES and x.dtype in ORDINARY_DTYPES and x.is_contiguous():
            # A tensor of zeros that has no memory has the address 0.
            is_usual = (address := address_of(x)) and not (x.is_neg() or x.is_nested or device_digests.is_on_device(x))
            return _HOST_MEMORY[address : address + size] if is_usual else b""
    except RuntimeError:
        # It has no dense memory of its own. Asking first would slow every other tensor.
        pass
    return b""


def _write(recorder: Recorder, plan: Plan, place: Place, arguments: list[Any], result: _Copy) -> None:
    texts, inputs = [], []
    for argument in arguments:
        if type(argument) is tuple:
            values, dtype, shape, writer = argument
            texts.append(describe_layout(dtype, shape))
            inputs.append((_digest(values), writer))
        else:
            texts.append(repr(argument))
    values, dtype, shape, _ = result
    form, text = plan.form(place, ((dtype, shape),), recorder.rank), args_text(", ".join(texts))
    outputs, name = (_digest(values),), ORDINARY_DTYPES[dtype]
    if not dtype.is_floating_point or is_plainly_finite(values, name) or not any(found := _specials([result])):
        recorder.log.add_plain(form, text, inputs, outputs)
    else:
        given = [argument for argument in arguments if type(argument) is tuple]
        recorder.log.add(form.step(text, outputs), inputs, found, lambda: _specials(given))


def _specials(copies: Iterable[_Copy]) -> Specials:
    formats = ((values, DTYPES[ORDINARY_DTYPES[dtype]]) for values, dtype, _, _ in copies)
    return specials(ArrayTensor(np.frombuffer(values, dtype.storage), dtype) for values, dtype in formats)
