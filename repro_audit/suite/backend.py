"""The base of each framework's `suite.py`: how the framework holds a tensor and calls an op."""

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from repro_audit.errors import AuditError, not_installed
from repro_audit.interface.spec import FrameworkSpec
from repro_audit.registry import FRAMEWORKS
from repro_audit.storage.tensor import Tensor
from repro_audit.storage.values import as_array
from repro_audit.suite.op_definition import Op

Function = Callable[..., Any]


class Backend:
    # What the framework's forms are given: its module.
    module: Any

    def __init__(self, spec: FrameworkSpec, device: str) -> None:
        """`device` is cpu, cuda or cuda:N."""
        self.spec = spec
        self.device = device
        self.gpu = None if device == "cpu" else int(device.partition(":")[2] or 0)
        self.open()

    def open(self) -> None:
        """Find the device, or raise `no_device()`."""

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
        form, module = op.form_in(self.spec.name), self.module
        if isinstance(form, str):
            found = operator.attrgetter(form)(module)
            return lambda *tensors: found(*tensors)
        return lambda *tensors: form(module, *tensors)

    def no_device(self) -> AuditError:
        return AuditError(
            f"{self.spec.title} cannot use the device {self.device} here.\n"
            "Check the driver and that the library is a CUDA build, or leave it out with --framework."
        )


def backend_for(framework: str, device: str) -> Backend:
    backend: Backend = suite_of(framework, f"running {framework} ops").BACKEND(FRAMEWORKS[framework], device)
    return backend


def suite_of(framework: str, purpose: str) -> Any:
    """The framework's `suite` module, which imports the framework."""
    try:
        return FRAMEWORKS[framework].load("suite")
    except ModuleNotFoundError as error:
        if error.name is None or error.name not in FRAMEWORKS[framework].package.split():
            raise
        raise not_installed(error.name, purpose) from None
