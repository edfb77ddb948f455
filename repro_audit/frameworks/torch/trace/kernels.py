"""Makes a step of each kernel that is no torch op: Triton's, an extension's, and native code that is given addresses.

A kernel does not say which of its tensors it writes. So each is digested before and after it, and the step's outputs
are those that changed, those that nothing had written yet, and those that it returns.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from repro_audit.frameworks.torch.dispatch import address_of, hide_functions_from_dynamo, tensors_in
from repro_audit.frameworks.torch.native_calls import NativeCall, watch_native_calls
from repro_audit.frameworks.torch.source_locations import Place
from repro_audit.frameworks.torch.trace.memory import Digest, Input, LateWriter, step_of, text_of
from repro_audit.frameworks.torch.trace.operands import describe, overwrite, values_in
from repro_audit.frameworks.torch.trace.steps import (
    Steps,
    any_pending,
    host_specials,
    layout_of,
    readable,
    settled,
    with_pending,
)
from repro_audit.protocol.trace import Output, Step
from repro_audit.worker.trace.step_facts import NO_SPECIALS, args_text
from repro_audit.worker.user_code import is_users

# With these, libraries such as CuPy and Numba get a tensor's memory for good.
_EXPORTS = ("__dlpack__", "__cuda_array_interface__")


class Kernels:
    def __init__(self, steps: Steps, is_tracing: Callable[[], bool]) -> None:
        self._steps = steps
        self._is_tracing = is_tracing
        # The call of native code whose arguments are being gathered.
        self._native: _Call | None = None

    def may_record(self) -> bool:
        steps = self._steps
        return not (steps.inside_step or steps.recorder.closed or torch.compiler.is_compiling()) and self._is_tracing()

    def watch(self) -> None:
        recorder = self._steps.recorder
        watch_native_calls(recorder.session.imports.after, self._native_called)
        self._watch_addresses()
        recorder.on_close.append(self._steps.finish)

    def _native_called(self, call: NativeCall) -> Any:
        if not self.may_record():
            return call.launch()
        # An extension may keep state of its own, or draw random numbers.
        step = Step(call.name) if call.is_triton else Step(call.name, kind="opaque")
        return self._run(step, call.arguments, call.launch)

    def _run(self, step: Step, given: Sequence[Any], launch: Callable[[], Any]) -> Any:
        steps = self._steps
        step.source, step.module, step.phase = steps.places.here()
        step.args = args_text(", ".join(map(describe, given)))
        steps.finish()
        with steps.as_one_step():
            call = _Call(steps, step, writes_fresh=True)
            call.add(tensors_in(given))
            first_node = torch._C._autograd._get_sequence_nr()
            returned = launch()
            nodes = range(first_node, torch._C._autograd._get_sequence_nr())
            steps.places.remember(nodes, Place(step.source, step.module, ""))
            call.finish(tensors_in(returned))
        return returned

    def _watch_addresses(self) -> None:
        def data_ptr(tensor: Any) -> int:
            # Libraries ask for addresses all the time, to see which tensors share memory.
            caller = None if torch.compiler.is_compiling() else sys._getframe().f_back
            if caller and is_users(caller.f_code.co_filename):
                self._expose(tensor)
            return address_of(tensor)  # type: ignore[no-any-return]

        def exporting(export: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(export)
            def exported(tensor: Any, *args: Any, **kwargs: Any) -> Any:
                result = export(tensor, *args, **kwargs)
                self._expose(tensor)
                return result

            hide_functions_from_dynamo(exported)
            return exported

        hide_functions_from_dynamo(data_ptr)
        torch.Tensor.data_ptr = data_ptr
        for name in _EXPORTS:
            export = vars(torch.Tensor)[name]
            hooked = property(exporting(export.fget)) if isinstance(export, property) else exporting(export)  # type: ignore[arg-type]
            setattr(torch.Tensor, name, hooked)

    def _expose(self, tensor: Any) -> None:
        """Whatever is given the address runs before the next op, and its step ends there."""
        steps = self._steps
        if not (self.may_record() and readable([tensor])):
            return
        steps.memory.exposed(tensor)
        with steps.as_one_step():
            if steps.unfinished is None or self._native is None:
                self._native = _Call(steps, Step("native code", kind="opaque"), writes_fresh=False)
                steps.unfinished = self._finish_native
            step = self._native.step
            step.source, step.module, step.phase = steps.places.here()
            self._native.add([tensor])

    def _finish_native(self) -> None:
        call, self._native = self._native, None
        if call:
            with self._steps.as_one_step():
                call.finish(())


class _Call:
    """One run of a kernel."""

    def __init__(self, steps: Steps, step: Step, writes_fresh: bool) -> None:
        """`writes_fresh`: a tensor that nothing has written is an output, even if it held the same bits by chance."""
        self.step = step
        self._steps = steps
        self._writes_fresh = writes_fresh
        self._tensors: dict[int, Any] = {}
        self._inputs: list[Input] = []
        # For each tensor, its digest in C order and its last writer. None if it is sure to be an output.
        self._before: dict[int, Input | None] = {}
        self._given = NO_SPECIALS

    def add(self, tensors: Iterable[Any]) -> None:
        """Call this before the kernel runs."""
        memory = self._steps.memory
        for x in readable(tensors):
            if id(x) in self._tensors:
                continue
            self._tensors[id(x)], self._before[id(x)] = x, None
            if self._steps.capture:
                continue
            if not memory.is_unwritten(x):
                self._inputs.append(seen := memory.see(x))
                self._before[id(x)] = seen if x.is_contiguous() else (memory.digest(x), seen[1])
                nan, inf = host_specials([x], [seen[0]])
                self._given = self._given[0] or nan, self._given[1] or inf
            elif not self._writes_fresh:
                self._before[id(x)] = memory.digest(x), None

    def finish(self, returned: Iterable[Any]) -> None:
        steps, step, recorder = self._steps, self.step, self._steps.recorder
        tensors = list((self._tensors | {id(x): x for x in readable(returned)}).values())
        if steps.capture:
            steps.capture.add(self._tensors.values(), tensors)
            return
        befores = [self._before.get(id(x)) for x in tensors]
        digests = list(map(steps.memory.digest, tensors))
        with recorder.lock:
            if any_pending([*self._inputs, *filter(None, befores)], digests):
                self._add_later(tensors, befores, digests)
                return
            written = [x for x, old, new in zip(tensors, befores, digests, strict=True) if _changed(old, new)]
            index, given = recorder.count, self._given
            replacements = recorder.add(step, settled(self._inputs), values_in(written), lambda: given)
            for x in written:
                steps.memory.written(x, index)
        for x, values in zip(written, replacements, strict=False):
            if values is not None:
                overwrite(x, values)

    def _add_later(self, tensors: list[Any], befores: list[Input | None], digests: list[Digest]) -> None:
        step, inputs, given, recorder = self.step, self._inputs, self._given, self._steps.recorder
        index, layouts = recorder.count, list(map(layout_of, tensors))
        on_host = [host_specials([x], [digest]) for x, digest in zip(tensors, digests, strict=True)]
        # Two of the tensors may be views of one block.
        storages = [id(x.untyped_storage()) for x in tensors]
        writers = {storage: LateWriter() for storage in storages}
        for x, storage, digest in zip(tensors, storages, digests, strict=True):
            self._steps.memory.written(x, writers[storage], digest)

        def write() -> None:
            changed = [at for at, pair in enumerate(zip(befores, digests, strict=True)) if _changed(*pair)]
            for storage, before in zip(storages, befores, strict=True):
                writers[storage].step = step_of(before[1]) if before else None
            for at in changed:
                writers[storages[at]].step = index
            step.outputs = [Output(text_of(digests[at]), *layouts[at]) for at in changed]
            found = [with_pending(on_host[at], [digests[at]]) for at in changed]
            nan, inf = any(each[0] for each in found), any(each[1] for each in found)
            before_all = with_pending(given, (digest for digest, _ in inputs))
            recorder.log.add(step, settled(inputs), (nan, inf), lambda: before_all)

        recorder.add_later(write)


def _changed(before: Input | None, after: Digest) -> bool:
    return before is None or text_of(before[0]) != text_of(after)
