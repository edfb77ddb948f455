"""Runs a model's graph node by node, into its branches and loops."""

from __future__ import annotations

import itertools
from collections import ChainMap, Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx.inliner
from onnx import helper, numpy_helper

from repro_audit.frameworks.onnx.graphs import inputs_of
from repro_audit.frameworks.onnx.shadow.kernels import Kernel, anonymous
from repro_audit.frameworks.onnx.shadow.nodes import Operand, constant, recorded, run_node
from repro_audit.frameworks.onnx.shadow.source_locations import place_of
from repro_audit.protocol.shadow import Call, Kind, Place
from repro_audit.worker.shadow.recorder import ShadowRecorder

Scope = Mapping[str, Operand]
_CONSTANT_DTYPES = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}


class Body:
    """The main graph, or a branch or a loop's body. It keeps what it has worked out for the next run."""

    def __init__(self, graph: Any) -> None:
        self.nodes = list(graph.node)
        self.inputs, self.outputs = ([value.name for value in values] for values in (graph.input, graph.output))
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self.reads = [list(inputs_of(node)) for node in self.nodes]
        self.constants: dict[str, Operand] = {}
        self.kernels: dict[int, Kernel] = {}
        self.bodies = {
            index: {each.name: Body(each.g) for each in node.attribute if each.HasField("g")}
            for index, node in enumerate(self.nodes)
        }


class Replay:
    def __init__(self, recorder: ShadowRecorder, model: Any, providers: list[str]) -> None:
        self._recorder, self._providers = recorder, providers
        self._model = onnx.inliner.inline_local_functions(model) if model.functions else model
        self._main = Body(self._model.graph)
        self._kernels: dict[bytes, Kernel] = {}

    def run(self, feed: Scope, caller: Place) -> dict[str, Operand]:
        return dict(zip(self._main.outputs, self._run(self._main, dict(feed), {}, caller), strict=True))

    def _run(self, body: Body, values: dict[str, Operand], outer: Scope, caller: Place) -> list[Operand]:
        scope = ChainMap(values, body.constants, outer)  # type: ignore[arg-type]
        uses = Counter(itertools.chain(*body.reads, body.outputs))

        def load(names: list[str], place: Place) -> None:
            for name in names:
                if name in body.weights and name not in values and name not in body.constants:
                    weight = numpy_helper.to_array(body.weights[name])
                    body.constants[name] = constant(self._recorder, weight, place, f"initializer `{name}`")

        for index, node in enumerate(body.nodes):
            place = place_of(node, caller)
            load(body.reads[index], place)
            if node.op_type == "Constant":
                if node.output[0] not in body.constants:
                    body.constants[node.output[0]] = constant(self._recorder, _constant_of(node), place, "")
                continue
            operands = [scope[name] if name else None for name in node.input]
            if body.bodies[index]:
                made = zip(node.output, self._control(node, body.bodies[index], operands, scope, place), strict=False)
            else:
                results = run_node(self._recorder, node.op_type, self._kernel(body, index), operands, place)
                made = zip(filter(None, node.output), results, strict=True)
            values.update(made)
            for name in body.reads[index]:
                uses[name] -= 1
                if not uses[name]:
                    values.pop(name, None)
        load(body.outputs, caller)
        return [scope[name] for name in body.outputs]

    def _kernel(self, body: Body, index: int) -> Kernel:
        if index not in body.kernels:
            node = anonymous(body.nodes[index])
            if (key := node.SerializeToString()) not in self._kernels:
                self._kernels[key] = Kernel(node, self._model, self._providers)
            body.kernels[index] = self._kernels[key]
        return body.kernels[index]

    def _control(
        self, node: Any, bodies: dict[str, Body], operands: list[Any], scope: Scope, place: Place
    ) -> list[Operand]:
        if node.op_type == "If":
            return self._run(
                bodies["then_branch" if self._decide(operands[0], place) else "else_branch"], {}, scope, place
            )
        body = bodies["body"]

        def run_body(*given: Operand) -> list[Operand]:
            return self._run(body, dict(zip(body.inputs, given, strict=True)), scope, place)

        rounds: list[list[Operand]] = []
        if node.op_type == "Loop":
            limit, condition, *state = operands
            going = condition or _plain(True)
            while (limit is None or len(rounds) < limit.actual.item()) and self._decide(going, place):
                going, *made = run_body(_plain(len(rounds)), going, *state)
                state = made[: len(state)]
                rounds.append(made[len(state) :])
        else:
            attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            scanned = operands[-attributes["num_scan_inputs"] :]
            state = operands[: -len(scanned)]
            if any(name.startswith("scan_") and any(value) for name, value in attributes.items()):
                raise NotImplementedError("a Scan along another axis, or backwards")
            for row in range(len(scanned[0].actual)):
                made = run_body(*state, *(Operand(x.actual[row, ...], x.shadow[row, ...], x.node) for x in scanned))
                state = made[: len(state)]
                rounds.append(made[len(state) :])
        call = Call(f"onnx.{node.op_type}", Kind.MOVE, place)
        return [*state, *(self._stacked(call, parts) for parts in zip(*rounds, strict=True))]

    def _stacked(self, call: Call, parts: tuple[Operand, ...]) -> Operand:
        actual, shadow = np.stack([x.actual for x in parts]), np.stack([x.shadow for x in parts])
        return recorded(self._recorder, call, actual, shadow, [x.node for x in parts])

    def _decide(self, condition: Operand, place: Place) -> bool:
        """The shadows follow the program's own decision, as they do at a Python branch."""
        if not condition.is_plain:
            self._recorder.carry(condition.actual.item(), condition.shadow.item(), condition.node, place)
        return bool(condition.actual.item())


def _plain(value: int) -> Operand:
    return Operand(np.array(value), np.array(value), is_plain=True)


def _constant_of(node: Any) -> Any:
    (attribute,) = node.attribute
    value = helper.get_attribute_value(attribute)
    return (
        numpy_helper.to_array(value) if attribute.name == "value" else np.array(value, _CONSTANT_DTYPES[attribute.name])
    )
