"""Runs any step: digests what it reads, runs it, digests what it wrote, and hands it to the recorder."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import torch

from repro_audit.frameworks.torch import dispatch
from repro_audit.frameworks.torch.dispatch import tensors_in
from repro_audit.frameworks.torch.source_locations import Places
from repro_audit.frameworks.torch.trace import device_digests
from repro_audit.frameworks.torch.trace.device_digests import DeviceDigests
from repro_audit.frameworks.torch.trace.memory import UNWRITTEN, Digest, Input, Memory, step_of, text_of
from repro_audit.frameworks.torch.trace.op_metadata import FILL_PARTS
from repro_audit.frameworks.torch.trace.operands import dense, overwrite, values_in
from repro_audit.protocol.trace import Output, Step
from repro_audit.storage.tensor import Array
from repro_audit.worker.trace.recorder import Recorder
from repro_audit.worker.trace.step_facts import NO_SPECIALS, Reruns, Seen, Specials, specials


class Capture(Protocol):
    def add(self, read: Iterable[Any], written: Iterable[Any]) -> None:
        """Note the tensors of a step that will run only when its CUDA graph is replayed."""


class Steps:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        # A trace that stores or follows values needs each tensor on the host anyway.
        self.memory = Memory(DeviceDigests(recorder) if recorder.is_plain else None)
        self.places = Places()
        # The ops that run now are parts of one step, such as compiled code.
        self.inside_step = False
        # The CUDA graph that is being captured.
        self.capture: Capture | None = None
        # What records a step whose end could not be seen. It has ended by the time that the next one starts.
        self.unfinished: Callable[[], None] | None = None

    @contextmanager
    def as_one_step(self) -> Iterator[None]:
        before, self.inside_step = self.inside_step, True
        try:
            yield
        finally:
            self.inside_step = before

    def finish(self) -> None:
        unfinished, self.unfinished = self.unfinished, None
        if unfinished and not self.recorder.closed:
            unfinished()

    def run(
        self,
        step: Step,
        read: Any,
        run: Callable[[], Any],
        results_of: Callable[[Any], list[Any]] = lambda returned: list(tensors_in(returned)),
        reruns: Reruns = Reruns(),  # noqa: B008
        in_place: bool = False,
        save: Callable[[Path], None] | None = None,
    ) -> Any:
        recorder, memory = self.recorder, self.memory
        every = list(dense(tensors_in(read)))
        operands = [x for x in every if dispatch.is_readable(x)]
        if capture := self.capture:
            returned = run()
            capture.add(operands, readable(results_of(returned)))
            return returned
        self.finish()
        if len(operands) < len(every):
            step.kind = "opaque"
        inputs = [memory.see(x) for x in operands]
        for x, (digest, _) in zip(operands, inputs, strict=True):
            if digest == UNWRITTEN and step.kind == "compute" and step.op not in FILL_PARTS:
                step.unwritten = memory.allocation_of(x)
        if save and not recorder.is_plain and (folder := recorder.wanted(step, settled(inputs))):
            save(folder)
        before = host_specials(operands, (digest for digest, _ in inputs)) if in_place else None
        returned = run()
        self.record(step, operands, inputs, readable(results_of(returned)), before, reruns)
        return returned

    def record(
        self,
        step: Step,
        operands: Sequence[Any],
        inputs: Sequence[Input],
        outputs: Sequence[Any],
        before: Specials | None = None,
        reruns: Reruns = Reruns(),  # noqa: B008
    ) -> None:
        """Record a step that has run. `before` is of the operands on the host, if the step may have changed them."""
        recorder, memory = self.recorder, self.memory

        def given() -> Specials:
            return before or host_specials(operands, (digest for digest, _ in inputs))

        # Neither holds its values yet: a collective finishes in the background.
        results = [] if step.kind == "empty" or step.op.startswith("c10d.") else outputs
        _await_copies(operands, results)
        # The recorder digests the results of a step that is all on the host.
        on_device = recorder.is_plain and (any_pending(inputs, ()) or any(map(device_digests.is_on_device, results)))
        digests = list(map(memory.digest, results)) if on_device else []
        replacements: Sequence[Array | None] = ()
        with recorder.lock:
            index = recorder.count
            if any_pending(inputs, digests):
                self.add_later(step, inputs, results, digests, given())
            else:
                step.outputs = [Output(text_of(d), *layout_of(x)) for x, d in zip(results, digests, strict=False)]
                replacements = recorder.add(step, settled(inputs), values_in(results), given, reruns)
                digests = [output.digest for output in step.outputs]
            for x in () if results else outputs:
                if step.kind == "empty":
                    memory.allocated(x, index, step.op, step.source)
                else:
                    memory.written(x, index, volatile=True)
            # Native code may fill a tensor of zeros unseen, so one that was made from nothing is digested again.
            for x, digest in zip(results, digests, strict=False):
                memory.written(x, index, digest if inputs and not step.reset else None)
        for x, values in zip(results, replacements, strict=False):
            if values is not None:
                overwrite(x, values)

    def add_later(
        self, step: Step, inputs: Sequence[Input], results: Sequence[Any], digests: Sequence[Digest], given: Specials
    ) -> None:
        """With the lock held, add a step some of whose digests are pending. `given` is of its inputs on the host."""
        layouts, found = list(map(layout_of, results)), host_specials(results, digests)

        def write() -> None:
            step.outputs = [Output(text_of(digest), *layout) for digest, layout in zip(digests, layouts, strict=True)]
            before = with_pending(given, (digest for digest, _ in inputs))
            self.recorder.log.add(step, settled(inputs), with_pending(found, digests), lambda: before)

        self.recorder.add_later(write)


def readable(tensors: Iterable[Any]) -> list[Any]:
    return [x for x in dense(tensors) if dispatch.is_readable(x)]


def layout_of(tensor: Any) -> tuple[str, tuple[int, ...]]:
    return str(tensor.dtype)[6:], tuple(tensor.shape)


def any_pending(inputs: Iterable[Input], digests: Iterable[Digest]) -> bool:
    return not all(type(digest) is str for digest in (*(digest for digest, _ in inputs), *digests)) or any(
        not isinstance(writer, int | None) for _, writer in inputs
    )


def settled(inputs: Iterable[Input]) -> list[Seen]:
    """Once none of them is pending."""
    return [Seen(text_of(digest), step_of(writer)) for digest, writer in inputs]


def host_specials(tensors: Iterable[Any], digests: Iterable[Digest]) -> Specials:
    """Of the tensors that were digested on the host."""
    on_host = [x for x, digest in zip(tensors, digests, strict=True) if type(digest) is str]
    return specials(values_in(on_host)) if on_host else NO_SPECIALS


def with_pending(found: Specials, digests: Iterable[Digest]) -> Specials:
    """`found`, and what the device has found in the tensors that it digested."""
    nan, inf = found
    for digest in digests:
        if not isinstance(digest, str):
            nan, inf = nan or digest.specials[0], inf or digest.specials[1]
    return nan, inf


def _await_copies(operands: Iterable[Any], results: Iterable[Any]) -> None:
    """A copy to the host that was asked not to block has not arrived yet. After any other, this returns at once."""
    if not all(map(device_digests.is_on_device, results)):
        for device in {x.device for x in operands if x.is_cuda}:
            torch.cuda.current_stream(device).synchronize()
