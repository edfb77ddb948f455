"""Reads a function's definition into a list of steps that can be run eagerly."""

from __future__ import annotations

import abc
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from repro_audit.frameworks.tensorflow.shadow.op_metadata import Plan, length_of, plan_of
from repro_audit.frameworks.tensorflow.shadow.source_locations import Source
from repro_audit.worker.shadow.constants import unrounded

# For each function that this process traced, the source of each op, by its name.
SOURCES: dict[str, dict[str, Source]] = {}


@dataclass
class Step:
    node: Any
    # None if the op is the name of another function.
    plan: Plan | None
    attributes: dict[str, Any]
    inputs: list[str]
    outputs: list[str]
    source: Source | None
    # The values that no later step reads.
    last_reads: list[str] = field(default_factory=list)
    # Of a constant: its tensor, once it has been made.
    constant: Any = None


class Graph:
    def __init__(self, name: str) -> None:
        definition = context.context().get_function_def(name)
        self.name = name
        self.inputs = [arg.name for arg in definition.signature.input_arg]
        self.outputs = [definition.ret[arg.name] for arg in definition.signature.output_arg]
        self.is_compiled = "_XlaMustCompile" in definition.attr and definition.attr["_XlaMustCompile"].b
        self.steps = [_step(node, SOURCES.get(name, {})) for node in _in_order(definition)]
        last = {value: step for step in self.steps for value in (*step.outputs, *step.inputs)}
        for value in last.keys() - set(self.outputs):
            last[value].last_reads.append(value)


graph_of = functools.lru_cache(maxsize=256)(Graph)


class Walk(abc.ABC):
    """Goes through a function's ops in order, into the functions that it calls, and along its branches and loops."""

    def call(self, name: str, inputs: Sequence[Any], compiled: bool) -> list[Any]:
        graph = graph_of(name)
        compiled = compiled or graph.is_compiled
        values = dict(zip(graph.inputs, inputs, strict=True))
        for step in graph.steps:
            given, op = [values[x] for x in step.inputs], step.node.op
            if step.plan is None or op.endswith("PartitionedCall"):
                made = self.call(step.attributes.get("f", op), given, compiled)
            elif op.removeprefix("Stateless") in ("If", "Case", "While"):
                made = self._control(step, given, compiled)
            else:
                made = self._step(graph, step, given, compiled)
            values.update(zip(step.outputs, made, strict=True))
            for value in step.last_reads:
                del values[value]
        return [values[value] for value in graph.outputs]

    def _control(self, step: Step, inputs: list[Any], compiled: bool) -> list[Any]:
        attributes = step.attributes
        if "body" in attributes:
            while self._decide(self.call(attributes["cond"], inputs, compiled)[0], step):
                inputs = self.call(attributes["body"], inputs, compiled)
            return inputs
        choice = self._decide(inputs[0], step)
        if branches := attributes.get("branches"):
            return self.call(branches[choice if 0 <= choice < len(branches) else -1], inputs[1:], compiled)
        return self.call(attributes["then_branch" if choice else "else_branch"], inputs[1:], compiled)

    @abc.abstractmethod
    def _step(self, graph: Graph, step: Step, inputs: list[Any], compiled: bool) -> list[Any]: ...

    @abc.abstractmethod
    def _decide(self, condition: Any, step: Step) -> int: ...


def _in_order(definition: Any) -> list[Any]:
    """The nodes that the results and the side effects need, each after its inputs and its control inputs."""
    nodes = {node.name: node for node in definition.node_def}
    needs = {name: [x.lstrip("^").partition(":")[0] for x in node.input] for name, node in nodes.items()}
    needed: set[str] = set()
    waiting = [*(value.partition(":")[0] for value in definition.ret.values()), *definition.control_ret.values()]
    while waiting:
        if (name := waiting.pop()) in nodes and name not in needed:
            needed.add(name)
            waiting += needs[name]
    # As near to the order of the program's lines as the inputs allow.
    ordered: dict[str, Any] = {}
    waiting = [name for name in reversed(nodes) if name in needed]
    while waiting:
        if missing := [name for name in needs[waiting[-1]] if name in nodes and name not in ordered]:
            waiting += missing
        else:
            name = waiting.pop()
            ordered.setdefault(name, nodes[name])
    return list(ordered.values())


def _step(node: Any, sources: dict[str, Source]) -> Step:
    plan = plan_of(node.op)
    definition = plan.definition if plan else context.context().get_function_def(node.op).signature
    attributes = {
        each.name: _attribute(node.attr[each.name] if each.name in node.attr else each.default_value)
        for each in definition.attr
    }
    outputs = [
        f"{node.name}:{arg.name}:{index}"
        for arg in definition.output_arg
        for index in range(length_of(arg, attributes))
    ]
    # A node that has the name of one of the function's results gets a suffix.
    source = sources.get(node.name) or sources.get(node.name.removesuffix("_0"))
    return Step(node, plan, attributes, [x for x in node.input if not x.startswith("^")], outputs, source)


def _attribute(attribute: Any) -> Any:
    """As an eager op takes it."""
    kind = attribute.WhichOneof("value")
    if kind == "list":
        return [_plain(each.name, value) for each, values in attribute.list.ListFields() for value in values]
    return kind and _plain(kind, getattr(attribute, kind))


def _plain(kind: str, value: Any) -> Any:
    if kind == "shape":
        return None if value.unknown_rank else tf.TensorShape(value).as_list()
    return value.name if kind == "func" else unrounded(np.float32(value)) if kind == "f" else value
