"""Installs the shadows, and follows values into TensorFlow and out of it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import constant_op, ops

from repro_audit.frameworks.tensorflow import intercept
from repro_audit.frameworks.tensorflow.shadow.conversions import converted
from repro_audit.frameworks.tensorflow.shadow.eager import Eager
from repro_audit.frameworks.tensorflow.shadow.functions import Replay, call_function
from repro_audit.frameworks.tensorflow.shadow.op_metadata import Route, plan_of
from repro_audit.frameworks.tensorflow.shadow.pipelines import Pipelines
from repro_audit.frameworks.tensorflow.shadow.source_locations import Source, source_here
from repro_audit.frameworks.tensorflow.shadow.tensors import cell_of, shadow_of
from repro_audit.frameworks.tensorflow.shadow.traced_op_locations import sources_of, watch_sources
from repro_audit.protocol.shadow import Place
from repro_audit.worker.shadow.source_locations import line_of
from repro_audit.worker.shadow.values import Tracked

if TYPE_CHECKING:
    from repro_audit.worker.session_interface import Host
    from repro_audit.worker.shadow.recorder import ShadowRecorder


def install(recorder: ShadowRecorder, host: Host) -> None:
    hooks = Hooks(Eager(recorder), host)
    intercept.add(hooks.handle, host, in_graphs=False)
    recorder.finders.append(hooks.find)
    hooks.after(constant_op, "convert_to_eager_tensor", hooks.converted)
    hooks.after(ops.EagerTensor, "_numpy", hooks.read)
    watch_sources(hooks.after, host)
    hooks.after(ops, "_create_graph_constant", _constant_traced)
    host.imports.after("keras", hooks.watch_keras)


class Hooks:
    def __init__(self, eager: Eager, host: Host) -> None:
        self._eager, self._tensors, self._recorder, self._host = eager, eager.tensors, eager.recorder, host
        self._pipelines = Pipelines(eager.tensors, self._replay)

    def after(self, owner: Any, name: str, then: Callable[..., None]) -> None:
        intercept.after(owner, name, then, self._is_on)

    def _is_on(self) -> bool:
        return self._recorder.active and not self._host.hooks_suspended()

    def handle(self, op: intercept.Op) -> list[Any]:
        plan = plan_of(op.type)
        is_eager = all(isinstance(x, ops.EagerTensor) for x in op.inputs)
        if not (self._recorder.active and is_eager) or (plan and plan.route is Route.PASS):
            return op.run(op.inputs)
        if plan is None:
            return call_function(self._eager, op, self._source())
        attributes = dict(zip(op.attrs[::2], op.attrs[1::2], strict=True))
        source = self._source()
        outputs = self._eager.run(plan, op.inputs, attributes, lambda: op.run(op.inputs), source)
        if plan.route is Route.ONCE and ("Dataset" in op.type or op.type == "MakeIterator"):
            self._pipelines.op_ran(op.type, op.inputs, attributes, outputs, source.place)
        return outputs

    def _replay(self, function: str, inputs: list[Any], place: Place) -> list[Any]:
        return Replay(self._eager, function, place).call(function, inputs, compiled=False)

    def find(self, value: Any) -> Tracked | None:
        keras = sys.modules.get("keras")
        if keras and isinstance(value, keras.Variable):
            value = value._value
        if not isinstance(value, (ops.EagerTensor, tf.Variable)):
            return None
        with intercept.unhandled():
            if isinstance(handle := getattr(value, "_handle", None), ops.EagerTensor):
                value = self._tensors.read(handle, Place())
            return self._tensors.tracked(value, Place()) if isinstance(value, ops.EagerTensor) else None

    def converted(self, tensor: Any, value: Any, *args: Any, **kwargs: Any) -> None:
        if tensor is not value:
            converted(self._tensors, value, tensor, lambda: self._source().place)

    def read(self, returned: Any, tensor: Any, *args: Any) -> None:
        shadow = shadow_of(tensor)
        if shadow and not (shadow.is_plain and shadow.wide is None):
            place = source_here().place
            if tracked := self._tensors.tracked(tensor, place):
                self._recorder.leave(tracked, place)

    def watch_keras(self) -> None:
        optimiser = sys.modules["keras.src.optimizers.base_optimizer"].BaseOptimizer
        self.after(optimiser, "apply", self._applied)
        for name in ("keras.src.utils.python_utils", "keras.src.backend.tensorflow.trainer"):
            if hasattr(module := sys.modules.get(name), "pythonify_logs"):
                self.after(module, "pythonify_logs", self._logged)

    def _logged(self, returned: Any, logs: Any) -> None:
        """Keras reads its metrics for the callbacks through the buffer protocol, which passes no hook."""
        for value in logs.values() if logs else ():
            if isinstance(value, ops.EagerTensor) and shadow_of(value):
                place = source_here().place._replace(inner_source=line_of(sys._getframe(2)))
                if tracked := self._tensors.tracked(value, place):
                    self._recorder.leave(tracked, place)

    def _applied(self, returned: None, optimiser: Any, grads: Any, trainable_variables: Any = None) -> None:
        """In a graph the step comes later, each time that a function has written the parameters."""
        variables = list(trainable_variables or optimiser._trainable_variables)
        for variable in variables:
            handle = getattr(getattr(variable, "_value", variable), "_handle", None)
            if isinstance(handle, ops.EagerTensor) and (cell := cell_of(handle)):
                cell.is_parameter = True
        if tf.executing_eagerly():
            self._recorder.step("optimizer", list(filter(None, map(self.find, variables))))

    def _source(self) -> Source:
        return source_here() if self._recorder.recording else Source()


def _constant_traced(tensor: Any, value: Any, *args: Any, **kwargs: Any) -> None:
    sources = sources_of(tensor.graph)
    is_wider = isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.itemsize > tensor.dtype.size
    if tensor.op.name in sources and (is_wider or isinstance(value, float | int | np.floating)):
        sources[tensor.op.name] = sources[tensor.op.name]._replace(value=value.copy() if is_wider else value)
