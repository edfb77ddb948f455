"""Shadows of code that Inductor compiled.

Generated kernels are out of the dispatcher's sight. So the graph that they came from is run op by op first, which gives
the shadows, and those are then attached to what the kernels return. A result that is not the graph's, apart from
rounding, gets none, since the compiler may have a bug.
"""

import copy
import sys
from typing import Any

import torch

from repro_audit.frameworks.torch.dispatch import tensors_in, unhooked
from repro_audit.frameworks.torch.shadow.memory import array_of, has_memory, value_of
from repro_audit.frameworks.torch.shadow.mode import Shadows
from repro_audit.frameworks.torch.shadow.op_metadata import plan_of
from repro_audit.frameworks.torch.shadow.source_locations import place_of_node
from repro_audit.protocol.shadow import Call, Kind
from repro_audit.worker.shadow.results import is_explained, unlike_its_graph


def watch_inductor(shadows: Shadows) -> None:
    compiler: Any = sys.modules["torch._inductor.compile_fx"]
    compile_graph, run_kernels = compiler._compile_fx_inner, compiler.CompiledFxGraph.__call__

    def compile_and_keep(graph: Any, *args: Any, **kwargs: Any) -> Any:
        # The compiler rewrites the graph in place.
        kept = torch.fx.GraphModule(graph, copy.deepcopy(graph.graph))
        compiled = compile_graph(graph, *args, **kwargs)
        compiled.graph_for_shadows = kept
        return compiled

    def run_with_shadows(compiled: Any, inputs: list[Any]) -> Any:
        if shadows.paused or not shadows.recorder.active:
            return run_kernels(compiled, inputs)
        # The kernels empty the list.
        given = list(inputs)
        nodes: list[int] = []
        with unhooked():
            shadows.widen(list(tensors_in(given)), nodes)
        with torch.no_grad():
            copies = [x.clone() if index in compiled.mutated_input_idxs else x for index, x in enumerate(given)]
            eager = _interpreted(getattr(compiled, "graph_for_shadows", None), copies, shadows)
        with shadows.pause():
            returned = run_kernels(compiled, inputs)
        with unhooked():
            pairs = list(zip(returned, [None] * len(returned) if eager is None else eager, strict=True))
            pairs += [(given[index], None if eager is None else copies[index]) for index in compiled.mutated_input_idxs]
            _attach(shadows, pairs, given, nodes, returned_count=len(returned))
        return returned

    # A graph from this cache would come without the form that can be run op by op.
    torch._functorch.config._config["enable_autograd_cache"].default = False
    compiler._compile_fx_inner, compiler.CompiledFxGraph.__call__ = compile_and_keep, run_with_shadows


def _attach(
    shadows: Shadows, pairs: list[tuple[Any, Any]], given: list[Any], nodes: list[int], returned_count: int
) -> None:
    inputs = {x.untyped_storage()._cdata for x in tensors_in(given) if has_memory(x)}
    call = Call("compiled graph", Kind.COPY, shadows.here())
    for index, (result, eager) in enumerate(pairs):
        if not (isinstance(result, torch.Tensor) and has_memory(result)):
            continue
        # An input that is handed on to the backward pass has its shadow already.
        if index < returned_count and (result if eager is None else eager).untyped_storage()._cdata in inputs:
            continue
        if eager is None:
            shadows.record(call, result, None, nodes)
        else:
            shadow, node = shadows.memory.read(eager)
            if is_explained(value_of(eager, shadow), array_of(result)):
                shadows.record(call, result, shadow.clone(), [node])
            else:
                shadows.record(unlike_its_graph(call), result, None, [node])


def _interpreted(graph: Any, inputs: list[Any], shadows: Shadows) -> Any:
    """None if it cannot be run, or draws random numbers, which compiled code does in its own way."""
    if graph is None or any(map(_draws, graph.graph.nodes)):
        return None

    class Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
        def run_node(self, node: Any) -> Any:
            backward = torch._C._current_autograd_node() is not None
            shadows.fixed_place = place_of_node(node, "backward" if backward else "")
            return super().run_node(node)

    try:
        return Interpreter(graph).run(*inputs)
    except Exception:  # an op that only the compiler can run
        return None
    finally:
        shadows.fixed_place = None


def _draws(node: Any) -> bool:
    op = node.target
    return isinstance(op, torch._ops.OpOverload) and (plan_of(op).kind is Kind.DRAW or "rand" in op.name())
