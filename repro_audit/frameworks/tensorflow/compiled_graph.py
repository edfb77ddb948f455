"""Compiles parts of a function's op-by-op run, with XLA if the function was, and otherwise with Grappler."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from repro_audit.frameworks.tensorflow.intercept import peek
from repro_audit.frameworks.tensorflow.shadow.graphs import Step
from repro_audit.frameworks.tensorflow.shadow.tensors import run_op
from repro_audit.storage.tensor import Tensor
from repro_audit.worker.trace.compiled_graph import Node, Part, Result, check_size


@dataclass(eq=False)
class Value:
    tensor: Any
    node: int | None = None
    # The compiler knows it, and may fold it or turn a division by it into a product.
    is_constant: bool = False
    used: bool = False


class _Op(NamedTuple):
    step: Step
    inputs: Sequence[Value]
    results: list[Value]
    in_xla: bool

    def used_results(self) -> list[Value]:
        """An op may also return scratch space."""
        readable = [value for value in self.results if peek(value.tensor)]
        return [value for value in readable if value.used] or readable[:1]


class FunctionGraph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.results: list[Result] = []
        self._ops: list[_Op] = []
        self._bytes = 0
        self._has_xla = False

    def add(self, node: Node, step: Step, inputs: Sequence[Value], tensors: Sequence[Any], in_xla: bool) -> list[Value]:
        is_constant = node.separable and all(value.is_constant for value in inputs)
        results = [Value(tensor, len(self.nodes), is_constant) for tensor in tensors]
        for value in inputs:
            value.used = True
        sources = tuple(dict.fromkeys(value.node for value in inputs if value.node is not None))
        self.nodes.append(node._replace(inputs=sources))
        self._ops.append(_Op(step, inputs, results, in_xla))
        self._bytes += sum(values.nbytes for tensor in tensors if (values := peek(tensor)))
        check_size(len(self.nodes), self._bytes)
        return results

    def finish(self, results: Sequence[Value]) -> None:
        for value in results:
            value.used = True
            if tensor := peek(value.tensor):
                self.results.append(Result(tensor, value.node))
        self._has_xla = any(op.in_xla for op in self._ops)
        for index, op in enumerate(self._ops):
            if op.in_xla != self._has_xla:
                self.nodes[index] = self.nodes[index]._replace(separable=False)

    def values(self, node: int) -> list[Tensor]:
        return _peeked([value.tensor for value in self._ops[node].used_results()])

    def run_compiled(self, parts: Sequence[Part]) -> list[list[Tensor]]:
        def evaluate(*given: Any) -> list[list[Any]]:
            supply = iter(given)

            def argument(value: Value) -> Any:
                return tf.constant(value.tensor.numpy(), value.tensor.dtype) if value.is_constant else next(supply)

            return [self._evaluate(part, argument, _add_to_graph) for part in parts]

        inputs = [value.tensor for part in parts for value in self._arguments(part) if not value.is_constant]
        # A tensor that is given twice would be one argument.
        signature = [tf.TensorSpec(x.shape, x.dtype) for x in inputs]
        function = tf.function(evaluate, signature, autograph=False, jit_compile=self._has_xla)
        return list(map(_peeked, function(*inputs)))

    def run_in_float64(self, part: Part) -> list[Tensor]:
        def widened(value: Value) -> Any:
            return tf.cast(value.tensor, tf.float64) if value.tensor.dtype.is_floating else value.tensor

        def run(op: _Op, inputs: list[Any]) -> list[Any]:
            assert op.step.plan
            return run_op(op.step.node.op, len(op.results), inputs, list(op.step.plan.widened(op.step.attributes)))

        return _peeked(self._evaluate(part, widened, run))

    def _arguments(self, part: Part) -> Iterator[Value]:
        members = set(part.nodes)
        read = (value for index in part.nodes for value in self._ops[index].inputs)
        return iter(dict.fromkeys(value for value in read if value.node not in members))

    def _evaluate(
        self, part: Part, argument: Callable[[Value], Any], run: Callable[[_Op, list[Any]], Sequence[Any]]
    ) -> list[Any]:
        known = {value: argument(value) for value in self._arguments(part)}
        for op in map(self._ops.__getitem__, part.nodes):
            known.update(zip(op.results, run(op, [known[value] for value in op.inputs]), strict=True))
        return [known[value] for index in part.outputs for value in self._ops[index].used_results()]


def _add_to_graph(op: _Op, inputs: list[Any]) -> list[Any]:
    attrs = {name: value for name, value in op.step.node.attr.items() if not name.startswith("_")}
    dtypes = [value.tensor.dtype for value in op.results]
    graph = tf.compat.v1.get_default_graph()
    return list(graph._create_op_internal(op.step.node.op, inputs, dtypes, attrs=attrs).outputs)


def _peeked(tensors: Sequence[Any]) -> list[Tensor]:
    return [values for x in tensors if (values := peek(x))]
