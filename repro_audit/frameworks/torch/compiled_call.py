"""Runs one call of a graph that Dynamo captured again without the compiler, forward or backward, for a replay."""

import copy
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from repro_audit.frameworks.torch.compiled_graph import AtenGraph, snapshot
from repro_audit.frameworks.torch.dispatch import tensors_in, unhooked, with_tensors
from repro_audit.frameworks.torch.shadow.source_locations import place_of_node

_MODULE_PREFIX = re.compile(r"^[LG]\['\w+'\]|\._modules")


class CapturedGraph:
    def __init__(self, module: Any, compiler: Callable[..., Any]) -> None:
        # The compiler rewrites its graph in place.
        self.module = torch.fx.GraphModule(module, copy.deepcopy(module.graph))
        # The workload's own backend, with its mode and options.
        self.compiler = compiler


class CompiledCall:
    """Make it before the compiled code runs, since that may change its inputs and draw random numbers."""

    def __init__(self, graph: CapturedGraph, inputs: Sequence[Any]) -> None:
        self._graph = graph
        given = list(tensors_in(inputs))
        self.inputs = with_tensors(tuple(inputs), map(snapshot, given))
        self._needs_gradient = [x.requires_grad for x in given]
        self._grad_mode = torch.is_grad_enabled()
        self._autocast = {
            device: (torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
            for device in {x.device.type for x in given}
        }
        self._gpus = sorted({x.device.index for x in given if x.is_cuda})
        with unhooked():
            self._random = torch.get_rng_state(), [torch.cuda.get_rng_state(gpu) for gpu in self._gpus]
        # The positions, among the input tensors, of those that the compiled code wrote.
        self.written: list[int] = []
        # By the position of each output, the gradient that the backward pass brought to it.
        self._gradients: dict[int, Any] = {}

    def await_gradients(self, outputs: Sequence[Any], arrived: Callable[[], None]) -> None:
        def keep(position: int, gradient: Any) -> None:
            if gradient is not None:
                self._gradients[position] = snapshot(gradient)
            arrived()

        for position, output in enumerate(outputs):
            if output.grad_fn is not None:
                output.register_hook(functools.partial(keep, position))

    def recorded(self, run: Callable[[AtenGraph], list[Any]]) -> AtenGraph:
        graph = AtenGraph(self._graph.compiler, self._gpus)
        graph.finish(run(graph))
        return graph

    def forward(self, recording: AtenGraph | None = None) -> list[Any]:
        """The graph's outputs, and then the inputs that it wrote."""
        _, given, outputs = self._forward(recording)
        return [*outputs, *(given[position] for position in self.written)]

    def on_other_inputs(self, *given: Any) -> list[Any]:
        with self._own_random_state(), torch.no_grad():
            outputs = self._graph.module(*with_tensors(self.inputs, iter(given)))
        return [*tensors_in(outputs), *(given[position] for position in self.written)]

    def backward(self, compiled: Sequence[Any], recording: AtenGraph | None = None) -> list[Any]:
        """The inputs' gradients. `compiled` are those of the compiled backward graph: one or None for each input."""
        leaves, _, outputs = self._forward(recording)
        wanted = [x for x in leaves if x.requires_grad]
        if recording:
            recording.start_backward()
        with recording or nullcontext():
            starts = [outputs[position] for position in self._gradients]
            gradients = torch.autograd.grad(starts, wanted, list(self._gradients.values()), allow_unused=True)
        by_leaf = dict(zip(map(id, wanted), gradients, strict=True))
        if len(compiled) != len(self.inputs):
            return list(tensors_in(gradients))
        # Compiled code gives zeros where eager code gives no gradient at all.
        pairs = zip(compiled, with_tensors(self.inputs, iter(leaves)), strict=True)
        return [own if by_leaf.get(id(x)) is None else by_leaf[id(x)] for own, x in pairs if own is not None]

    def _forward(self, recording: AtenGraph | None) -> tuple[list[Any], list[Any], list[Any]]:
        """Copies of the inputs as autograd's leaves, the same as the graph got them, and its outputs."""
        with ExitStack() as stack:
            stack.enter_context(self._own_random_state())
            stack.enter_context(torch.set_grad_enabled(self._grad_mode))
            for device, (dtype, enabled) in self._autocast.items():
                stack.enter_context(torch.autocast(device, dtype, enabled))
            copies = zip(map(snapshot, tensors_in(self.inputs)), self._needs_gradient, strict=True)
            leaves = [x.requires_grad_(needed) for x, needed in copies]
            # Autograd does not let a leaf be written.
            given = [x.clone() if position in self.written else x for position, x in enumerate(leaves)]
            with recording or nullcontext():
                outputs = _Interpreter(self._graph.module, recording).run(*with_tensors(self.inputs, iter(given)))
        return leaves, given, list(tensors_in(outputs))

    @contextmanager
    def _own_random_state(self) -> Iterator[None]:
        with torch.random.fork_rng(devices=self._gpus):
            torch.set_rng_state(self._random[0])
            for gpu, state in zip(self._gpus, self._random[1], strict=True):
                torch.cuda.set_rng_state(state, gpu)
            yield


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: Any, recording: AtenGraph | None) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._recording = recording

    def run_node(self, node: Any) -> Any:
        if self._recording and (place := place_of_node(node, "")):
            self._recording.place = place._replace(module=_module_of(node))
        return super().run_node(node)


def _module_of(node: Any) -> str:
    """Dynamo writes the module h.0.mlp as L['self']._modules['h']._modules['0'].mlp, or in a similar way."""
    path, kind = next(reversed((node.meta.get("nn_module_stack") or {}).values()), ("", None))
    name = ".".join(re.findall(r"\w+", _MODULE_PREFIX.sub("", path)))
    # A bare number says little.
    return getattr(kind, "__name__", name) if name.isdigit() else name
