"""Runs one call of a tf.function again, op by op and on copies of its variables, for a replay."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from repro_audit.frameworks.tensorflow.compiled_graph import FunctionGraph, Value
from repro_audit.frameworks.tensorflow.intercept import Op, peek, variable_dtype
from repro_audit.frameworks.tensorflow.shadow.datasets import NEXT_OPS, Taken
from repro_audit.frameworks.tensorflow.shadow.graphs import Graph, Step, Walk
from repro_audit.frameworks.tensorflow.shadow.op_metadata import Route, plan_of
from repro_audit.frameworks.tensorflow.shadow.tensors import array_of, new_variable, read_variable, run_op
from repro_audit.protocol.shadow import Kind, Place
from repro_audit.worker.trace.compiled_graph import Node

_UPDATES = {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}
_SHAPES = ("Shape", "ShapeN", "Size", "Rank", "VariableShape")
# These pick among their inputs' values, as the ops that move values do.
_PICKS = ("Relu", "Maximum", "Minimum", "Max", "Min", "MaxPool", "Abs", "OptionalFromValue", "OptionalGetValue")


class CannotRunTwiceError(Exception):
    pass


@dataclass(eq=False)
class _Variable:
    value: Value


class FunctionCall(Walk):
    """Make it before the function runs, since that may write its variables."""

    def __init__(self, op: Op) -> None:
        self._op = op
        self._graph = FunctionGraph()
        self._error: Exception | None = None
        self._has_run = False
        self._taken: dict[int, Taken] = {}
        self._variables: dict[int, _Variable] = {}
        # Whether it is given an iterator, or another resource whose state cannot be copied.
        self.has_other_state = False
        for x in op.inputs:
            dtype = variable_dtype(x) if x.dtype == tf.resource else None
            if dtype and dtype not in (tf.resource, tf.variant):
                self._variables[id(x)] = _Variable(Value(tf.raw_ops.DeepCopy(x=read_variable(x, dtype))))
            elif x.dtype == tf.resource:
                self.has_other_state = True

    def run_ahead(self) -> list[Any]:
        """Run it now. Returns the inputs for the program's own call, whose iterators give what was taken from them."""
        self._run()
        again = {key: taken.again(then_the_rest=self._error is not None) for key, taken in self._taken.items()}
        return [again.get(id(x), x) for x in self._op.inputs]

    def graph(self) -> FunctionGraph:
        self._run()
        if self._error:
            raise self._error
        return self._graph

    def _run(self) -> None:
        if self._has_run:
            return
        self._has_run = True
        inputs = [self._variables.get(id(x)) or Value(x) for x in self._op.inputs]
        try:
            outputs = [x for x in self.call(self._op.type, inputs, compiled=False) if isinstance(x, Value)]
            self._graph.finish([*outputs, *(x.value for x in inputs if isinstance(x, _Variable))])
        except Exception as error:  # if the fault is the program's, its own call raises it too
            self._error = error

    def _decide(self, condition: Value, step: Step) -> int:
        return int(array_of(condition.tensor).item())

    def _step(self, graph: Graph, step: Step, inputs: list[Any], compiled: bool) -> list[Any]:
        plan, attributes, op = step.plan, step.attributes, step.node.op
        assert plan
        if op == "Const":
            return [Value(tf.constant(tf.make_ndarray(attributes["value"]), attributes["dtype"]), is_constant=True)]
        if plan.route is Route.ALIAS:
            return inputs
        if op in NEXT_OPS:
            return self._next(step, inputs[0].tensor)
        if any(isinstance(x, _Variable) for x in inputs):
            return self._on_variables(step, inputs, compiled)
        if not step.outputs:
            return []
        if plan.route is Route.ONCE or any(x.tensor.dtype == tf.resource for x in inputs):
            raise CannotRunTwiceError(f"{op} has state")
        return self._add(step, inputs, _eagerly(step, [x.tensor for x in inputs]), compiled)

    def _add(
        self, step: Step, inputs: list[Value], tensors: list[Any], compiled: bool, pure: bool = True
    ) -> list[Value]:
        assert step.plan
        op, place = step.node.op, step.source.place if step.source else Place(module=step.node.name)
        is_whole = not any(x.dtype.is_floating or x.dtype.is_complex or not peek(x) for x in tensors)
        if op in _SHAPES or (pure and is_whole and all(x.is_constant for x in inputs)):
            return [Value(x, is_constant=True) for x in tensors]
        plain = all(map(peek, (*tensors, *(x.tensor for x in inputs))))
        rounds = not (step.plan.kind is Kind.MOVE or step.plan.route is Route.PASS or op in _PICKS)
        separable = pure and plain and not step.plan.definition.is_stateful
        node = Node(op, place.source, place.inner_source, place.module, place.phase, (), (), rounds, separable)
        return self._graph.add(node, step, inputs, tensors, compiled)

    def _on_variables(self, step: Step, inputs: list[Any], compiled: bool) -> list[Any]:
        op, variable = step.node.op, inputs[0]
        if op == "ReadVariableOp":
            return [variable.value]
        if op == "AssignVariableOp":
            variable.value = inputs[1]
        elif op in _UPDATES:
            # XLA fuses the update with the ops before it, as it does any addition.
            node = tf.compat.v1.NodeDef(name=step.node.name, op=_UPDATES[op], attr={"T": step.node.attr["dtype"]})
            update = replace(step, node=node, plan=plan_of(node.op), attributes={"T": step.attributes["dtype"]})
            operands = [variable.value, inputs[1]]
            tensors = _eagerly(replace(update, outputs=[""]), [x.tensor for x in operands])
            (variable.value,) = self._add(update, operands, tensors, compiled)
        elif op not in ("DisableCopyOnRead", "DestroyResourceOp"):
            return self._on_copies(step, inputs, compiled)
        return []

    def _on_copies(self, step: Step, inputs: list[Any], compiled: bool) -> list[Value]:
        """Any other op on variables, such as a sparse update. One that returns nothing is taken to write them."""
        handles = {x: new_variable(tf.raw_ops.DeepCopy(x=x.value.tensor)) for x in inputs if isinstance(x, _Variable)}
        tensors = _eagerly(step, [handles[x] if isinstance(x, _Variable) else x.tensor for x in inputs])
        written = {} if step.outputs else handles
        tensors += (read_variable(handle, variable.value.tensor.dtype) for variable, handle in written.items())
        results = self._add(step, [x.value if x in handles else x for x in inputs], tensors, compiled, pure=False)
        for variable, value in zip(written, results, strict=False):
            variable.value = value
        return results if step.outputs else []

    def _next(self, step: Step, iterator: Any) -> list[Value]:
        if id(iterator) not in self._taken:
            self._taken[id(iterator)] = Taken(iterator, step.attributes)
        element = self._taken[id(iterator)].take()
        if step.node.op == "IteratorGetNextAsOptional":
            types = "Toutput_types", step.attributes["output_types"]
            element = run_op("OptionalFromValue", 1, element, types) if element else run_op("OptionalNone", 1, [], ())
        if element is None:
            raise CannotRunTwiceError("the dataset has ended")
        return list(map(Value, element))


def _eagerly(step: Step, inputs: Sequence[Any]) -> list[Any]:
    return run_op(step.node.op, len(step.outputs), inputs, [part for pair in step.attributes.items() for part in pair])
