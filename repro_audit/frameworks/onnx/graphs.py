"""Runs the nodes of an ONNX graph one at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from repro_audit.storage.tensor import Array


class Graph:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.nodes = list(model.graph.node)
        self.weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self._maker = {name: node for node in self.nodes for name in node.output}

    def part(self, nodes: list[Any], feed: Mapping[str, Array], outputs: list[str]) -> Any:
        """A model of these nodes alone. Weights stay weights, because kernels pack those in their own way."""
        needed = dict.fromkeys(name for node in nodes for name in inputs_of(node))
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        weights = [self.weights[name] for name in needed if name in self.weights and name not in feed]
        graph = helper.make_graph(
            nodes, "part", inputs, list(map(helper.make_empty_tensor_value_info, outputs)), weights
        )
        model = helper.make_model(graph, opset_imports=self.model.opset_import, functions=self.model.functions)
        model.ir_version = max(self.model.ir_version, 4)
        return model

    def leading_to(self, outputs: list[str], known: Mapping[str, Array]) -> tuple[list[Any], dict[str, Array]]:
        """The nodes that compute `outputs` from known values, and those values."""
        chosen: set[int] = set()
        feed, pending = {}, list(outputs)
        while pending:
            name = pending.pop()
            if name in known and name not in outputs:
                feed[name] = known[name]
            elif name not in self.weights and id(node := self._maker[name]) not in chosen:
                chosen.add(id(node))
                pending += inputs_of(node)
        return [node for node in self.nodes if id(node) in chosen], feed

    def in_float64(self, outputs: list[str], known: Mapping[str, Array]) -> list[Array]:
        from onnx.reference import ReferenceEvaluator

        nodes, feed = self.leading_to(outputs, known)
        model = self.part(nodes, feed, outputs)
        feed |= {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        del model.graph.initializer[:]
        for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
            if attribute.type == onnx.AttributeProto.TENSOR:
                attribute.t.CopyFrom(numpy_helper.from_array(_wide(numpy_helper.to_array(attribute.t))))
            elif attribute.name == "to" and attribute.i in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16):
                attribute.i = onnx.TensorProto.DOUBLE
        return list(ReferenceEvaluator(model).run(None, {name: _wide(x) for name, x in feed.items()}))


def inputs_of(node: Any) -> Iterator[str]:
    """With the outer values that its branches or loop body use."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for body in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
            own = {value.name for value in (*body.input, *body.initializer)}
            own.update(name for inner in body.node for name in inner.output)
            yield from (name for inner in body.node for name in inputs_of(inner) if name not in own)


def options_like(session: Any) -> Any:
    original, options = session.get_session_options(), ort.SessionOptions()
    for name in ("intra_op_num_threads", "use_deterministic_compute", "graph_optimization_level"):
        setattr(options, name, getattr(original, name))
    for entry in (
        "session.set_denormal_as_zero",
        "session.disable_prepacking",
        "optimization.enable_gelu_approximation",
    ):
        try:
            options.add_session_config_entry(entry, original.get_session_config_entry(entry))
        except RuntimeError:  # it was not set
            continue
    options.log_severity_level = 4
    return options


def _wide(values: Array) -> Array:
    return values.astype(np.float64) if values.dtype.kind == "f" else values
