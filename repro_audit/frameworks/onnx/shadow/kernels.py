"""Runs one node: with ONNX Runtime's own kernel, and in float64."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from repro_audit.frameworks.onnx.shadow import contrib, formulas
from repro_audit.frameworks.onnx.values import run_any_dtype
from repro_audit.storage.tensor import Array
from repro_audit.worker.shadow.constants import unrounded

_FORMULAS = {"": formulas.FORMULAS, "com.microsoft": contrib.FORMULAS}
_NARROW_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype", "softmax_precision")
# These ops' results are not those of real arithmetic, rounded. They are a choice of coarser values.
_QUANTISED = ("Quantize", "QLinear", "Integer", "NBits", "QGemm", "QAttention", "Dequantize")


class Kernel:
    """Serves all the nodes of a model that have the same op and attributes. An operand that is left out is None."""

    def __init__(self, node: Any, model: Any, providers: list[str]) -> None:
        self._node, self._model, self._providers = node, model, providers
        self._opsets = {
            each.domain.removeprefix("ai.onnx") and each.domain: each.version for each in model.opset_import
        }
        self._sessions: dict[bytes, Any] = {}
        self.attributes = {
            attribute.name: _plain(helper.get_attribute_value(attribute))
            for attribute in (*self._defaults(), *node.attribute)
        }
        if "Normalization" in node.op_type:
            self.attributes.setdefault("epsilon", 1e-12 if node.domain else 1e-5)

    def run(self, operands: Sequence[Any]) -> list[Any]:
        feed = self._feed(operands)
        inputs = [_described(name, value) for name, value in feed.items()]
        key = b"".join(each.SerializeToString() for each in inputs)
        if key not in self._sessions:
            outputs = [helper.make_empty_tensor_value_info(name) for name in self._node.output if name]
            graph = helper.make_graph([self._node], "node", inputs, outputs)
            model = helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=self._model.ir_version)
            self._sessions[key] = ort.InferenceSession(model.SerializeToString(), _options(), self._providers)
        return run_any_dtype(self._sessions[key], feed)

    def run_wide(self, operands: Sequence[Any]) -> tuple[list[Any] | None, list[Array]]:
        """The results, or None if the op has no float64 form, and the intermediates."""
        node = self._node
        facts = formulas.Node(self.attributes, self._opsets.get(node.domain, 1))
        if any(word in node.op_type for word in _QUANTISED):
            return None, []
        try:
            with np.errstate(all="ignore"):
                if formula := _FORMULAS.get(node.domain, {}).get(node.op_type):
                    returned = formula(facts, *operands)
                    every = [returned] if isinstance(returned, np.ndarray | np.generic) else returned
                    wanted = itertools.islice(every, len(node.output))
                    results = [x for name, x in zip(node.output, wanted, strict=True) if name]
                else:
                    results = self._reference.run(None, self._feed(operands))
        except Exception:  # the reference evaluator refuses an op or an operand with any error
            return None, []
        return [x if isinstance(x, list) else np.asarray(x) for x in results], facts.details

    @functools.cached_property
    def _reference(self) -> Any:
        node = onnx.NodeProto()
        node.CopyFrom(self._node)
        for attribute in node.attribute:
            if attribute.name in _TYPE_ATTRIBUTES and attribute.i in _NARROW_FLOATS:
                attribute.i = TensorProto.DOUBLE
        inputs, outputs = (
            [helper.make_empty_tensor_value_info(name) for name in names if name] for names in (node.input, node.output)
        )
        evaluator = ReferenceEvaluator(helper.make_graph([node], "node", inputs, outputs), opsets=self._opsets)
        (op,) = evaluator.rt_nodes_
        for name, value in self.attributes.items():
            if type(value) is float:
                setattr(op, name, np.float64(value))
        return evaluator

    def _feed(self, operands: Sequence[Any]) -> dict[str, Any]:
        return {name: value for name, value in zip(self._node.input, operands, strict=False) if name}

    def _defaults(self) -> list[Any]:
        try:
            schema = onnx.defs.get_schema(self._node.op_type, self._opsets[self._node.domain], self._node.domain)
        except onnx.defs.SchemaError:
            return []
        return [each.default_value for each in schema.attributes.values() if each.default_value.name]


def anonymous(node: Any) -> Any:
    """The node without its own names, so that equal nodes share a kernel."""
    inputs, outputs = (
        [name and f"{prefix}{index}" for index, name in enumerate(names)]
        for prefix, names in (("in", node.input), ("out", node.output))
    )
    bare = helper.make_node(node.op_type, inputs, outputs, domain=node.domain.removeprefix("ai.onnx") and node.domain)
    bare.attribute.extend(node.attribute)
    return bare


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_plain, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return unrounded(np.float32(value)) if isinstance(value, float) else value


def _described(name: str, value: Any) -> Any:
    if isinstance(value, list):
        element = helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else TensorProto.FLOAT
        return helper.make_tensor_sequence_value_info(name, element, None)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None)


def _options() -> Any:
    """A model needs dozens of these sessions, so they keep no threads and no memory."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return options
