"""Traces the commonest op, one that makes new tensors from ordinary ones, at a fraction of the general cost.

The steps are the same as those of `steps.py`, which takes every op that this declines.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from repro_audit.frameworks.torch.dispatch import Values, tensors_in
from repro_audit.frameworks.torch.source_locations import Place
from repro_audit.frameworks.torch.trace import device_digests, tiny_ops
from repro_audit.frameworks.torch.trace.memory import Digest, Input, LateWriter, step_of, text_of
from repro_audit.frameworks.torch.trace.op_metadata import Plan
from repro_audit.frameworks.torch.trace.operands import ORDINARY_DTYPES, describe, describe_layout
from repro_audit.frameworks.torch.trace.steps import Steps, host_specials, readable, with_pending
from repro_audit.protocol.trace import Step
from repro_audit.worker.trace.step_facts import NO_SPECIALS, args_text, short_digest, specials
from repro_audit.worker.trace.writer import Form

DECLINED = object()

_TENSORS = frozenset((torch.Tensor, torch.nn.Parameter))
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor


class PlainOps:
    def __init__(self, steps: Steps) -> None:
        self._steps, self._memory, self._recorder = steps, steps.memory, steps.recorder

    def add_view(self, plan: Plan, place: Place) -> None:
        form = plan.form(place, (), self._recorder.rank)
        with self._recorder.lock:
            self._recorder.add_plain(form, "", (), ())

    def run(self, func: Any, plan: Plan, place: Place, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The op's result, or `DECLINED`, with nothing run, if an argument is unusual."""
        # The op changes none of its arguments, so they can be read before it or after it.
        if not kwargs and (copies := tiny_ops.copy_arguments(args)) is not None:
            result = func(*args)
            if tiny_ops.record(self._recorder, plan, place, copies, result):
                return result
            given, read = args, self._read(args)
            assert read is not None
        else:
            given = (*args, *kwargs.values())
            if kwargs.get("beta") == 0 or (read := self._read(given)) is None:
                return DECLINED
            result = func(*args, **kwargs)
        text, inputs = read
        results = [result] if type(result) is torch.Tensor else list(tensors_in(result))
        if not self._record(plan, place, text, inputs, results):
            step = Step(plan.op, place.source, place.module, plan.kind, place.phase, text, random=plan.random)
            self._steps.record(step, list(tensors_in(given)), inputs, readable(results))
        return result

    def _read(self, given: Sequence[Any]) -> tuple[str, list[Any]] | None:
        """The arguments as text, and the step's inputs."""
        texts, inputs = [], []
        for value in given:
            is_tensor = type(value) in _TENSORS
            for x in (value,) if is_tensor else tensors_in(value):
                if not _is_ordinary(x) or self._memory.block_of(x).allocation:
                    return None
                inputs.append(seen := self._memory.see(x))
                if type(seen[0]) is str and (not x.is_cpu or type(seen[1]) is LateWriter):
                    return None
            texts.append(describe_layout(value.dtype, value.shape) if is_tensor else describe(value))
        text = args_text(", ".join(texts))
        return (text, inputs) if text.isascii() else None

    def _record(self, plan: Plan, place: Place, text: str, inputs: list[Any], results: list[Any]) -> bool:
        """False, with nothing recorded, unless all the tensors are on devices, or all are on the host and finite."""
        if not all(map(_is_ordinary, results)):
            return False
        on_host = [type(digest) is str for digest, _ in inputs]
        digests: list[Digest]
        if is_late := not any(on_host) and all(map(device_digests.is_on_device, results)):
            digests = list(map(self._memory.digest, results))
            if str in map(type, digests) and any(host_specials(results, digests)):
                return False
        elif all(on_host) and all(x.is_cpu for x in results) and not any(specials(values := [*map(Values, results)])):
            digests = list(map(short_digest, values))
        else:
            return False
        form = plan.form(place, tuple([(x.dtype, x.shape) for x in results]), self._recorder.rank)
        with self._recorder.lock:
            for x, digest in zip(results, digests, strict=True):
                self._memory.written(x, self._recorder.count, digest if inputs else None)
            if is_late:
                self._recorder.add_later(functools.partial(self._write, form, text, inputs, digests))
            else:
                self._recorder.add_plain(form, text, inputs, tuple(map(text_of, digests)))
        return True

    def _write(self, form: Form, text: str, inputs: list[Input], digests: list[Digest]) -> None:
        """Write a step whose digests have arrived."""
        seen, outputs = [(text_of(digest), step_of(writer)) for digest, writer in inputs], tuple(map(text_of, digests))
        if any(found := with_pending(NO_SPECIALS, digests)):
            given = with_pending(NO_SPECIALS, (digest for digest, _ in inputs))
            self._recorder.log.add(form.step(text, outputs), seen, found, lambda: given)
        else:
            self._recorder.log.add_plain(form, text, seen, outputs)


def _is_ordinary(x: Any) -> bool:
    is_dense = type(x) in _TENSORS and x.layout is torch.strided
    return is_dense and x.dtype in ORDINARY_DTYPES and not (x.is_nested or x.is_meta or _is_wrapped(x))
