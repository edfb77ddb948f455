"""Shadows of a tf.function, whether Grappler or XLA compiles it.

Its graph is first run eagerly, op by op, which gives the shadows. That replay leaves no trace: it works on copies of
the variables, and what it takes from an iterator is handed on. The program's own call then runs as it always does, and
its results get the shadows of the replay's, if they are the same but for rounding.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from repro_audit.frameworks.tensorflow.intercept import Op
from repro_audit.frameworks.tensorflow.shadow.conversions import converted
from repro_audit.frameworks.tensorflow.shadow.datasets import NEXT_OPS, Taken
from repro_audit.frameworks.tensorflow.shadow.eager import Eager
from repro_audit.frameworks.tensorflow.shadow.graphs import Graph, Step, Walk
from repro_audit.frameworks.tensorflow.shadow.op_metadata import Route
from repro_audit.frameworks.tensorflow.shadow.source_locations import Source
from repro_audit.frameworks.tensorflow.shadow.tensors import (
    Shadow,
    array_of,
    attach,
    cell_of,
    new_variable,
    read_variable,
    run_op,
    same_bits,
    shadow_of,
)
from repro_audit.protocol.shadow import Place
from repro_audit.worker.shadow.constants import unrounded

# These have state, but only read it.
_REPEATABLE = ("LookupTableFind", "LookupTableSize", "RestoreV2")


class CannotReplay(Exception):
    """A branch, a variable or an iterator depends on an op that cannot run twice."""


class PipelineFailed(Exception):
    """The program's own dataset raised the cause, which the program has to get."""


def call_function(eager: Eager, op: Op, source: Source) -> list[Any]:
    tensors, place = eager.tensors, source.place
    values = [tensors.read(x, place) if x.dtype == tf.resource else x for x in op.inputs]
    nodes = [shadow.node for value in values if value is not None and (shadow := tensors.of(value, place))]
    # A variable that is given twice has one copy.
    originals = {id(cell_of(x)): (x, value) for x, value in zip(op.inputs, values, strict=True) if cell_of(x)}
    copies = {key: None if value is None else new_variable(value) for key, (_, value) in originals.items()}
    replay = Replay(eager, op.type, place)
    try:
        replayed = replay.call(op.type, [copies.get(id(cell_of(x)), x) for x in op.inputs], compiled=False)
    except PipelineFailed as failure:
        raise failure.__cause__ from None  # type: ignore[misc]
    except Exception:  # if the fault is the program's, its own call raises it too
        replayed = None

    again = {key: taken.again(then_the_rest=replayed is None) for key, taken in replay.taken.items()}
    outputs = op.run([again.get(id(x), x) for x in op.inputs])

    copied = {id(copies[key]): handle for key, (handle, _) in originals.items()}
    for output, own in zip(outputs, replayed or [None] * len(outputs), strict=True):
        tensors.inherit(output, own if own is None else copied.get(id(own), own), place, nodes)
    stepped = []
    for key, (handle, before) in originals.items():
        cell, copy = cell_of(handle), None if before is None or replayed is None else cell_of(copies[key])
        if cell is None or before is None:
            continue
        after, own = read_variable(handle, cell.dtype), copy and copy.value
        if own is not before and (own is not None or not same_bits(before, after)):
            tensors.inherit(after, own, place, nodes)
            cell.value = after
            stepped += [tensors.tracked(after, place)] * cell.is_parameter
    eager.recorder.step("optimizer", list(filter(None, stepped)))
    return outputs


class Replay(Walk):
    """A value that cannot be had, since its op cannot run twice, is None."""

    def __init__(self, eager: Eager, root: str, caller: Place) -> None:
        self._eager, self._root, self._caller = eager, root, caller
        self.taken: dict[int, Taken] = {}

    def _step(self, graph: Graph, step: Step, inputs: list[Any], compiled: bool) -> list[Any]:
        plan, attributes, op = step.plan, step.attributes, step.node.op
        assert plan
        source = self._source(step)
        if op == "Const":
            return [self._constant(step, source)]
        if plan.route is Route.ALIAS:
            return inputs
        unknown = [None] * len(step.outputs)
        is_known = all(x is not None for x in inputs)
        if op in NEXT_OPS and is_known:
            return self._next(step, inputs[0], source.place)
        if not is_known or (plan.route is Route.ONCE and not op.startswith(_REPEATABLE)):
            has_state = plan.route is Route.VARIABLE or any(x is not None and x.dtype == tf.resource for x in inputs)
            if has_state and "Summary" not in op:
                raise CannotReplay
            return unknown
        if op in ("VarHandleOp", "DestroyResourceOp", "DisableCopyOnRead", "NoOp"):
            return unknown
        if plan.route in (Route.VARIABLE, Route.DRAW) and any(
            x.dtype == tf.resource and not cell_of(x) for x in inputs
        ):
            raise CannotReplay

        attrs = [part for pair in attributes.items() for part in pair]
        execute: Callable[[], list[Any]] = functools.partial(run_op, op, len(step.outputs), inputs, attrs)
        if (
            plan.route is Route.DRAW
            and "seed2" in attributes
            and (compiled or not (attributes["seed"] or attributes["seed2"]))
        ):
            return unknown
        if plan.route is Route.DRAW and (compiled or "seed2" in attributes):
            execute = functools.partial(
                _alone(self._root, graph.name, step.node.SerializeToString(), compiled), *inputs
            )
        if plan.route is Route.PASS:
            return execute()
        return self._eager.run(plan, inputs, attributes, execute, source)

    def _source(self, step: Step) -> Source:
        """The stack of a traced op ends at the line that traced it, and a loaded one has only its name."""
        return step.source or Source(self._caller._replace(module=step.node.name))

    def _decide(self, condition: Any, step: Step) -> int:
        """The shadows follow the program's own decision, as they do at a Python branch."""
        if condition is None:
            raise CannotReplay
        if (shadow := shadow_of(condition)) and not shadow.is_plain:
            place = self._source(step).place
            tracked = self._eager.tensors.tracked(condition, place)
            assert tracked
            self._eager.recorder.leave(tracked, place)
        decision: int = array_of(condition).item()
        return decision

    def _constant(self, step: Step, source: Source) -> Any:
        if step.constant is None:
            array = tf.make_ndarray(step.attributes["value"])
            step.constant = tf.constant(array, step.attributes["dtype"])
            is_number = source.value is None and step.constant.dtype.is_floating and array.size == 1
            given = unrounded(array.flat[0]) if is_number else source.value
            converted(self._eager.tensors, given, step.constant, lambda: source.place)
        return step.constant

    def _next(self, step: Step, iterator: Any, place: Place) -> list[Any]:
        if id(iterator) not in self.taken:
            self.taken[id(iterator)] = Taken(iterator, step.attributes)
        try:
            element = self.taken[id(iterator)].take()
        except tf.errors.OpError as error:
            raise PipelineFailed from error
        for tensor in element or ():
            self._eager.rows.arrived(tensor, iterator, place)
        if step.node.op != "IteratorGetNextAsOptional":
            if element is None:
                raise CannotReplay
            return element
        if element is None:
            return run_op("OptionalNone", 1, [], ())
        (optional,) = run_op("OptionalFromValue", 1, element, ("Toutput_types", step.attributes["output_types"]))
        attach(optional, Shadow(None, members=element))
        return [optional]


@functools.cache
def _alone(root: str, function: str, serialised: bytes, compiled: bool) -> Callable[..., list[Any]]:
    """A function of one random op. It has a generator of its own, which keeps in step with that of the op in `root`."""
    node = tf.compat.v1.NodeDef.FromString(serialised)
    attrs = {name: value for name, value in node.attr.items() if not name.startswith("_")}
    dtypes = [
        node.attr[arg.type_attr].type if arg.type_attr else arg.type for arg in op_def_registry.get(node.op).output_arg
    ]

    def draw(*inputs: Any) -> list[Any]:
        graph = tf.compat.v1.get_default_graph()
        return list(graph._create_op_internal(node.op, list(inputs), dtypes, attrs=attrs).outputs)

    traced: Callable[..., list[Any]] = tf.function(draw, autograph=False, jit_compile=compiled)
    return traced
