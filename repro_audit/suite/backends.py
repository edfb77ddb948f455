"""How each framework holds a tensor and calls an op. Making a backend imports its framework."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from repro_audit.errors import AuditError, not_installed
from repro_audit.storage.tensor import Array, Tensor
from repro_audit.storage.values import as_array
from repro_audit.suite.records import Node, Op

Function = Callable[..., Any]

# The first with a Gelu node, and the file format that came with it.
_OPSET, _IR_VERSION = 20, 9


class Backend(ABC):
    framework: str
    module: Any

    @abstractmethod
    def __init__(self, device: str) -> None:
        """`device` is cpu, cuda or cuda:N."""

    def tensor(self, source: Tensor) -> Any:
        """A copy of `source` as the framework's own tensor, on the device."""
        return as_array(source)

    def fetch(self, value: Any) -> Any:
        """A result on the host. A device reports an op's failure only when its result is asked for."""
        return value

    def scope(self) -> AbstractContextManager[Any]:
        """The context in which to call an op."""
        return nullcontext()

    def function(self, op: Op) -> Function:
        """The op as a function of the framework's own tensors."""
        form, module = getattr(op, self.framework), self.module
        if isinstance(form, str):
            found = operator.attrgetter(form)(module)
            return lambda *tensors: found(*tensors)
        return lambda *tensors: form(module, *tensors)


class NumpyBackend(Backend):
    framework = "numpy"

    def __init__(self, device: str) -> None:
        self.module = np

    def scope(self) -> AbstractContextManager[Any]:
        return np.errstate(all="ignore")


class TorchBackend(Backend):
    framework = "torch"

    def __init__(self, device: str) -> None:
        import torch

        self.module = torch
        self._device = torch.device(device)
        if device != "cpu" and _index(device) >= torch.cuda.device_count():
            raise _no_device("torch", device)

    def tensor(self, source: Tensor) -> Any:
        values = self.module.from_numpy(source.load().copy())
        if not source.dtype.native:
            values = values.view(getattr(self.module, source.dtype.name))
        return values.to(self._device)

    def fetch(self, value: Any) -> Any:
        return value.cpu() if self.module.is_tensor(value) else value


class TensorflowBackend(Backend):
    framework = "tensorflow"

    def __init__(self, device: str) -> None:
        import tensorflow

        self.module = tensorflow
        self._device = "/CPU:0" if device == "cpu" else f"/GPU:{_index(device)}"
        if device != "cpu" and _index(device) >= len(tensorflow.config.get_visible_devices("GPU")):
            raise _no_device("TensorFlow", device)

    def tensor(self, source: Tensor) -> Any:
        with self.scope():
            return self.module.constant(as_array(source))

    def fetch(self, value: Any) -> Any:
        return value.numpy() if self.module.is_tensor(value) else value

    def scope(self) -> AbstractContextManager[Any]:
        scope: AbstractContextManager[Any] = self.module.device(self._device)
        return scope


class OnnxBackend(Backend):
    framework = "onnx"

    def __init__(self, device: str) -> None:
        import onnxruntime

        self.module = onnxruntime
        self.providers: list[Any] = ["CPUExecutionProvider"]
        if device != "cpu":
            if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
                raise _no_device("ONNX Runtime", device)
            self.providers.insert(0, ("CUDAExecutionProvider", {"device_id": _index(device)}))
        import onnx

        self._onnx = onnx

    def function(self, op: Op) -> Function:
        node, session = op.onnx, None
        assert node is not None

        def run(*arrays: Array) -> Any:
            nonlocal session
            feeds = {f"x{position}": array for position, array in enumerate(arrays)}
            if session is None:
                session = self.module.InferenceSession(self._model(node, feeds), providers=self.providers)
                if len(session.get_providers()) < len(self.providers):
                    raise _no_device("ONNX Runtime", "cuda")
            return session.run(None, feeds)[0]

        return run

    def _model(self, node: Node, feeds: dict[str, Array]) -> Any:
        """A graph of one node, which takes inputs of these dtypes and ranks in any size."""
        helper = self._onnx.helper
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim)
            for name, array in feeds.items()
        ]
        constants = [
            self._onnx.numpy_helper.from_array(np.array(values, np.int64), f"c{position}")
            for position, values in enumerate(node.constants)
        ]
        outputs = [f"y{position}" for position in range(node.output + 1)]
        call = helper.make_node(node.kind, [*feeds, *(c.name for c in constants)], outputs, **node.attributes)
        graph = helper.make_graph(
            [call], node.kind, inputs, [helper.make_empty_tensor_value_info(outputs[-1])], constants
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
        return model.SerializeToString()


_BACKENDS: dict[str, Callable[[str], Backend]] = {
    "numpy": NumpyBackend,
    "torch": TorchBackend,
    "tensorflow": TensorflowBackend,
    "onnx": OnnxBackend,
}


def backend_for(framework: str, device: str) -> Backend:
    try:
        return _BACKENDS[framework](device)
    except ModuleNotFoundError as error:
        if error.name not in (framework, "onnxruntime"):
            raise
        raise not_installed(error.name, f"running {framework} ops") from None


def _index(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def _no_device(library: str, device: str) -> AuditError:
    return AuditError(
        f"{library} cannot use the device {device} here.\n"
        "Check the driver and that the library is a CUDA build, or leave it out with --framework."
    )
