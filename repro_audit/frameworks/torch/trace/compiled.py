"""Makes one step of each call of compiled code, forward or backward."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from repro_audit.frameworks.torch.dispatch import tensors_in
from repro_audit.frameworks.torch.source_locations import Place
from repro_audit.frameworks.torch.trace.operands import values_in, widened
from repro_audit.frameworks.torch.trace.steps import Steps
from repro_audit.protocol.trace import Step
from repro_audit.worker.trace.step_facts import Reruns

if TYPE_CHECKING:
    from repro_audit.frameworks.torch.compiled_call import CompiledCall


class CompiledSteps:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        # In a replay: the compiled calls that gradients have reached, by the numbers of their autograd nodes.
        self._in_backward: weakref.WeakValueDictionary[int, CompiledCall] = weakref.WeakValueDictionary()

    def watch_compiler(self) -> None:
        """Each graph that Dynamo hands to a compiler becomes one step."""
        from repro_audit.frameworks.torch.compiled_call import CapturedGraph, CompiledCall

        graph_class = sys.modules["torch._dynamo.output_graph"].OutputGraph
        compile_graph = graph_class.call_user_compiler

        def compile_and_watch(output_graph: Any, graph: Any, *rest: Any) -> Any:
            code = output_graph.root_tx.f_code
            # Dynamo calls one of torch's own modules through a function of its own.
            name = f"compiled {'forward' if code.co_filename.endswith('external_utils.py') else code.co_name}"
            captured = CapturedGraph(graph, output_graph.compiler_fn) if self._steps.recorder.options.follow else None
            compiled = compile_graph(output_graph, graph, *rest)
            return functools.wraps(compiled)(
                lambda *inputs: self._compiled_called(
                    name, compiled, inputs, CompiledCall(captured, inputs) if captured else None
                )
            )

        graph_class.call_user_compiler = compile_and_watch

    def inductor_ran(self, run: Callable[[list[Any]], Any], inputs: list[Any]) -> Any:
        if self._steps.inside_step:
            return run(inputs)
        node, reruns = torch._C._current_autograd_node(), Reruns()
        returned: list[Any] = []
        if call := node and self._in_backward.pop(node._sequence_nr(), None):
            reruns = _compiled_reruns(call, functools.partial(call.backward, returned))

        def backward() -> list[Any]:
            returned.extend(results := run(inputs))
            return results  # type: ignore[no-any-return]

        step = self._fused_step("compiled backward")
        return self._fused(step, list(inputs), backward, lambda results: list(tensors_in(results)), reruns)

    def _compiled_called(self, name: str, compiled: Any, inputs: Sequence[Any], call: CompiledCall | None) -> Any:
        step, given = self._fused_step(name), list(tensors_in(inputs))
        versions, first = list(map(_version, given)), torch._C._autograd._get_sequence_nr()

        def results_of(returned: Any) -> list[Any]:
            """A compiled optimiser step returns nothing, and its results are the inputs that it wrote."""
            outputs = list(tensors_in(returned))
            written = [position for position, x in enumerate(given) if _version(x) != versions[position]]
            autograd_nodes = range(first, torch._C._autograd._get_sequence_nr())
            self._steps.places.remember(autograd_nodes, Place(step.source, step.module, ""))
            if call:
                call.written = written
                call.await_gradients(outputs, lambda: self._in_backward.update(dict.fromkeys(autograd_nodes, call)))
            return [*outputs, *(given[position] for position in written)]

        reruns = Reruns()
        if call:
            wide = functools.partial(widened, call.on_other_inputs, call.inputs)
            reruns = _compiled_reruns(call, call.forward)._replace(in_float64=wide)
        return self._fused(step, inputs, lambda: compiled(*inputs), results_of, reruns)

    def _fused_step(self, name: str) -> Step:
        source, module, phase = self._steps.places.here()
        return Step(name, source, module, "fused", phase)

    def _fused(
        self, step: Step, inputs: Any, run: Callable[[], Any], results_of: Callable[[Any], list[Any]], reruns: Reruns
    ) -> Any:
        try:
            with self._steps.as_one_step():
                # Generated code may reuse its inputs' memory, or update them, without a word.
                return self._steps.run(step, inputs, run, results_of, reruns, in_place=True)
        finally:
            self._steps.memory.forget_digests()


def _version(x: Any) -> int:
    return 0 if x.is_inference() else int(x._version)


def _compiled_reruns(call: CompiledCall, run: Callable[..., list[Any]]) -> Reruns:
    return Reruns(uncompiled=lambda: values_in(run()), graph=lambda: call.recorded(run))
