"""Traces the commonest op, one that makes new tensors from ordinary ones, at a fraction of the general cost.

The steps are the same as those of `steps.py`, which takes every op that this declines.
"""

import ctypes
import functools
from collections.abc import Sequence
from copy import copy
from typing import Any

import torch

from repro_audit.frameworks.torch.dispatch import address_of, tensors_in
from repro_audit.frameworks.torch.places import Place
from repro_audit.frameworks.torch.trace import device_digests
from repro_audit.frameworks.torch.trace.memory import LARGE_BYTES, NEVER_WRITTEN, Block, Digest, Input, step_of, text_of
from repro_audit.frameworks.torch.trace.operands import describe, values_in
from repro_audit.frameworks.torch.trace.plans import Plan
from repro_audit.frameworks.torch.trace.steps import Steps, host_specials, layout_of, readable, settled, with_pending
from repro_audit.protocol.digests import short_hex_at
from repro_audit.protocol.trace import Output, Step
from repro_audit.storage.tensor import SMALL_BYTES
from repro_audit.worker.trace.step_facts import NO_SPECIALS, args_text, is_plainly_finite, specials
from repro_audit.worker.trace.writer import Form

DECLINED = object()
MAX_FORMS = 4096

_Tensor, _Parameter, _STRIDED = torch.Tensor, torch.nn.Parameter, torch.strided
_NUMBERS = frozenset((int, float, bool, type(None)))
_FLOATS = {getattr(torch, name): name for name in ("float32", "float64", "bfloat16", "float16")}
_DTYPES = frozenset((*_FLOATS, torch.int64, torch.int32, torch.uint8, torch.bool))
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor


class PlainOps:
    def __init__(self, steps: Steps) -> None:
        self._steps, self._memory, self._recorder = steps, steps.memory, steps.recorder

    def add_view(self, plan: Plan, place: Place) -> None:
        form = plan.forms.get(place) or self._new_form(plan, place, place, ())
        with self._recorder.lock:
            self._recorder.add_plain(form, "", (), ())

    def run(self, func: Any, plan: Plan, place: Place, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The op's result, or `DECLINED`, with nothing run, if an argument is unusual."""
        if kwargs and kwargs.get("beta") == 0:
            return DECLINED
        texts: list[str] = []
        inputs: list[Any] = []
        given = (*args, *kwargs.values()) if kwargs else args
        # How many of the inputs are on a device.
        on_device = 0
        for value in given:
            kind = type(value)
            if kind is _Tensor or kind is _Parameter:
                if (seen := self._see(value)) is None:
                    return DECLINED
                inputs.append(seen)
                on_device += type(seen[0]) is not str
                texts.append(_described(value.dtype, value.shape))
            elif kind in _NUMBERS:
                texts.append(repr(value))
            else:
                for member in tensors_in(value):
                    if type(member) not in (_Tensor, _Parameter) or (seen := self._see(member)) is None:
                        return DECLINED
                    inputs.append(seen)
                    on_device += type(seen[0]) is not str
                if not (text := describe(value)).isascii():
                    return DECLINED
                texts.append(text)
        text = args_text(", ".join(texts))

        result = func(*args, **kwargs)
        if type(result) is _Tensor and not on_device and _is_ordinary(result) and (address := _small_address(result)):
            # The shortest way, for the ops whose cost is all overhead.
            dtype, size = result.dtype, result.nbytes
            if dtype not in _FLOATS or _is_finite(result, address, size):
                key, digest = (place, dtype, result.shape), short_hex_at(address, size)
                form = plan.forms.get(key) or self._new_form(plan, place, key, (result,))
                with self._recorder.lock:
                    result.untyped_storage()._repro_audit_block = Block(self._recorder.count)
                    self._recorder.add_plain(form, text, inputs, (digest,))
                return result
        elif self._record(plan, place, text, inputs, on_device, list(tensors_in(result))):
            return result
        # The op changed none of its arguments, so they can still be read.
        step = Step(plan.op, place.source, place.module, plan.kind, place.phase, text, random=plan.random)
        self._steps.record(step, list(tensors_in(given)), inputs, readable(tensors_in(result)))
        return result

    def _see(self, x: Any) -> Input | None:
        if not _is_ordinary(x):
            return None
        block = getattr(x.untyped_storage(), "_repro_audit_block", NEVER_WRITTEN)
        if block.allocation:
            return None
        if (address := _small_address(x)) and type(block.writer) in _NUMBERS:
            return short_hex_at(address, x.nbytes), block.writer
        seen = self._memory.see(x)
        return seen if type(seen[0]) is not str or (x.is_cpu and type(seen[1]) in _NUMBERS) else None

    def _record(
        self, plan: Plan, place: Place, text: str, inputs: list[Any], on_device: int, results: list[Any]
    ) -> bool:
        """False, with nothing recorded, unless all the tensors are on devices, or all are on the host and finite."""
        if not all(type(x) is _Tensor and _is_ordinary(x) for x in results):
            return False
        is_late = on_device == len(inputs) and all(map(device_digests.is_on_device, results))
        if not is_late and (on_device or any(x.is_cuda for x in results) or any(specials(values_in(results)))):
            return False
        digests = list(map(self._memory.digest, results))
        if is_late and any(host_specials(results, digests)):
            return False
        key = place, *[(x.dtype, x.shape) for x in results]
        form = plan.forms.get(key) or self._new_form(plan, place, key, results)
        with self._recorder.lock:
            for x, digest in zip(results, digests, strict=True):
                self._memory.written(x, self._recorder.count, digest if inputs else None)
            if on_device or any(type(digest) is not str for digest in digests):
                self._recorder.add_later(functools.partial(self._write, form, text, inputs, digests))
            else:
                self._recorder.add_plain(form, text, inputs, tuple(map(text_of, digests)))
        return True

    def _write(self, form: Form, text: str, inputs: list[Input], digests: list[Digest]) -> None:
        """Write a step whose digests have arrived."""
        log, found = self._recorder.log, with_pending(NO_SPECIALS, digests)
        if not any(found):
            seen = [(text_of(digest), step_of(writer)) for digest, writer in inputs]
            log.add_plain(form, text, seen, tuple(map(text_of, digests)))
            return
        step = copy(form.step)
        step.args = text
        step.outputs = [Output(text_of(d), x.dtype, x.shape) for d, x in zip(digests, form.step.outputs, strict=True)]
        log.add(step, settled(inputs), found, lambda: with_pending(NO_SPECIALS, (digest for digest, _ in inputs)))

    def _new_form(self, plan: Plan, place: Place, key: object, results: Sequence[Any]) -> Form:
        if len(plan.forms) > MAX_FORMS:
            plan.forms.clear()
        step = Step(plan.op, place.source, place.module, plan.kind, place.phase, random=plan.random)
        step.outputs, step.rank = [Output("", *layout_of(x)) for x in results], self._recorder.rank
        form = plan.forms[key] = Form(step)
        return form


def _is_ordinary(x: Any) -> bool:
    return x.dtype in _DTYPES and x.layout is _STRIDED and not (x.is_nested or x.is_meta or _is_wrapped(x))


def _small_address(x: Any) -> int:
    """Where the values of a small tensor lie on the host in C order, or else 0."""
    if x.is_cpu and x.nbytes < LARGE_BYTES and x.is_contiguous() and not (x.is_neg() or device_digests.is_on_device(x)):
        # A tensor of zeros that has no memory, and an empty one, have the address 0.
        return address_of(x)  # type: ignore[no-any-return]
    return 0


def _is_finite(x: Any, address: int, size: int) -> bool:
    if size <= SMALL_BYTES and is_plainly_finite(ctypes.string_at(address, size), _FLOATS[x.dtype]):
        return True
    return not any(specials(values_in(x)))


@functools.lru_cache(maxsize=1024)
def _described(dtype: Any, shape: Any) -> str:
    return f"{str(dtype)[6:]}{list(shape)}"
