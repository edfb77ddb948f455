"""Traces TensorFlow's eager ops. A tf.function is one step, since recording its ops would change what it computes."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from repro_audit.frameworks.tensorflow.compiled_call import FunctionCall
from repro_audit.frameworks.tensorflow.intercept import Op, after, peek, variable_dtype
from repro_audit.frameworks.tensorflow.shadow.traced_op_locations import watch_sources
from repro_audit.protocol.trace import Kind, Step
from repro_audit.storage.tensor import ArrayTensor, Tensor
from repro_audit.worker.trace.compiled_graph import Graph
from repro_audit.worker.trace.recorder import Recorder
from repro_audit.worker.trace.repro_source import save_source
from repro_audit.worker.trace.step_facts import Reruns, Seen, args_text, short_digest, specials
from repro_audit.worker.user_code import users_line

_MOVES = frozenset(
    """
    Identity IdentityN Reshape Transpose Cast ConcatV2 Pack Unpack Split SplitV StridedSlice Slice GatherV2 Squeeze
    ExpandDims Tile BroadcastTo Pad PadV2 Relu MaxPool SelectV2 ReadVariableOp AssignVariableOp ResourceGather Shape
    """.split()  # noqa: SIM905
)
_IGNORED = ("VarHandleOp", "DestroyResourceOp", "DisableCopyOnRead", "VarIsInitializedOp", "_EagerConst")
_WRITES_VARIABLES = ("Assign", "ResourceApply", "ResourceSparseApply", "ResourceScatter", "ResourceStridedSliceAssign")
_RANDOM = re.compile("Random|TruncatedNormal|Multinomial")
# Batch norm's later results are scratch space.
_REAL_RESULTS = {"FusedBatchNormV3": 1}


class Tracing:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        # The functions whose latest op-by-op run was not asked for.
        self._unwanted: set[str] = set()
        if recorder.options.search_against:
            watch_sources(after, recorder.session)

    def __call__(self, op: Op) -> list[Any]:
        if op.type in _IGNORED:
            return op.run(op.inputs)
        function = re.fullmatch(r"__(?:inference|forward)_(.*)_\d+", op.type)
        name = f"function {re.sub(r'_[0-9]+$', '', function[1])}" if function else op.type
        kind: Kind = "fused" if function else "move" if name in _MOVES else "compute"
        step = Step(name, users_line(), _layer(), kind, random=bool(_RANDOM.search(name)))
        step.phase = "backward" if _in_backward() else ""
        read = [_value(x) for x in op.inputs[name == "AssignVariableOp" :]]
        operands = [tensor for tensor in read if tensor is not None]
        if len(operands) < len(read) or name.startswith(("EagerPyFunc", "PyFunc", "Collective", "FusedBatchNormGrad")):
            step.kind = "opaque"
        shapes = [f"{tensor.dtype.name}{list(tensor.shape)}" for tensor in operands]
        step.args = args_text(", ".join((*shapes, *(() if function else _attributes(op.attrs)))))
        inputs = [Seen(short_digest(tensor)) for tensor in operands]
        if (folder := self._recorder.wanted(step, inputs)) and step.kind == "compute":
            _save(folder, op)

        given, reruns = op.inputs, Reruns(None if step.random or step.kind != "compute" else lambda: _in_float64(op))
        if function and self._recorder.options.search_against:
            given, reruns = self._function_reruns(op)
        returned = op.run(given)
        shown = [(i, tensor) for i, x in enumerate(returned[: _REAL_RESULTS.get(name)]) if (tensor := peek(x))]
        results = [tensor for _, tensor in shown]
        # A function, such as Keras's training step, may update any variable that it is given.
        handles = op.inputs if function or name.startswith(_WRITES_VARIABLES) else ()
        variables = [(x, tensor) for x in handles if x.dtype == tf.resource and (tensor := _value(x))]
        results += [tensor for _, tensor in variables]
        replacements = self._recorder.add(step, inputs, results, lambda: specials(operands), reruns)
        for (index, _), values in zip(shown, replacements, strict=False):
            if values is not None:
                returned[index] = tf.constant(values.view(returned[index].dtype.as_numpy_dtype))
        for (handle, _), values in zip(variables, replacements[len(shown) :], strict=False):
            if values is not None:
                tf.raw_ops.AssignVariableOp(resource=handle, value=values.view(variable_dtype(handle).as_numpy_dtype))
        return returned

    def _function_reruns(self, op: Op) -> tuple[Sequence[Any], Reruns]:
        """An iterator cannot go back, so a function that has one is run op by op first, while that is of use."""
        call, given = FunctionCall(op), op.inputs
        if call.has_other_state:
            if op.type in self._unwanted:
                return given, Reruns()
            self._unwanted.add(op.type)
            given = call.run_ahead()

        def graph() -> Graph:
            self._unwanted.discard(op.type)
            return call.graph()

        return given, Reruns(uncompiled=lambda: [result.value for result in graph().results], graph=graph)


def _value(x: Any) -> Tensor | None:
    """A tensor's values, or those of the variable that it is a handle of."""
    if x.dtype != tf.resource:
        return peek(x)
    try:
        dtype = variable_dtype(x)
        tensor = peek(tf.raw_ops.ReadVariableOp(resource=x, dtype=dtype)) if dtype else None
    except tf.errors.OpError:
        return None
    # A copy, because a variable is updated in place.
    return tensor and ArrayTensor(tensor.load().copy(), tensor.dtype)


def _attributes(attrs: Sequence[Any]) -> list[str]:
    return [f"{name}={value}" for name, value in zip(attrs[::2], attrs[1::2], strict=True) if name[0] not in "T_"]


def _frames() -> Any:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _layer() -> str:
    layer = next((frame for frame in _frames() if frame.f_code.co_qualname == "Layer.__call__"), None)
    return str(getattr(layer.f_locals["self"], "path", None) or layer.f_locals["self"].name) if layer else ""


def _in_backward() -> bool:
    return any(frame.f_code.co_name == "imperative_grad" for frame in _frames())


def _keywords(op: Op, inputs: Sequence[Any]) -> dict[str, Any]:
    """The arguments of `tf.raw_ops` for this op."""
    definition = op_def_registry.get(op.type)
    attrs = dict(zip(op.attrs[::2], op.attrs[1::2], strict=True))
    keywords, rest = {}, list(inputs)
    for arg in definition.input_arg:
        count = (
            attrs[arg.number_attr] if arg.number_attr else len(attrs[arg.type_list_attr]) if arg.type_list_attr else 0
        )
        keywords[arg.name], rest = (rest[:count], rest[count:]) if count else (rest[0], rest[1:])
    inferred = {name for arg in definition.input_arg for name in (arg.type_attr, arg.number_attr, arg.type_list_attr)}
    return keywords | {name: value for name, value in attrs.items() if name not in inferred}


def _in_float64(op: Op) -> list[Tensor]:
    wide = [tf.cast(x, tf.float64) if x.dtype.is_floating else x for x in op.inputs]
    results = getattr(tf.raw_ops, op.type)(**_keywords(op, wide))
    return [tensor for x in tf.nest.flatten(results) if (tensor := peek(x))]


def _save(folder: Path, op: Op) -> None:
    if any(x.dtype in (tf.resource, tf.variant) for x in op.inputs):
        return

    class Source(str):
        __repr__ = str.__str__

    np.savez(folder / "inputs.npz", *(tf.cast(x, tf.float32) if x.dtype == tf.bfloat16 else x for x in op.inputs))
    inputs = [Source(f"tf.cast(inputs['arr_{i}'], {x.dtype.name!r})") for i, x in enumerate(op.inputs)]
    arguments = "".join(f"    {name}={value!r},\n" for name, value in _keywords(op, inputs).items())
    body = f"""inputs = np.load(HERE / "inputs.npz")
results = tf.raw_ops.{op.type}(\n{arguments})
return [(tf.cast(x, "float32") if x.dtype == tf.bfloat16 else x).numpy() for x in tf.nest.flatten(results)]"""
    save_source(folder, "tensorflow", "import numpy as np\nimport tensorflow as tf", body)
