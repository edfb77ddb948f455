"""Finds the calls of kernels that are no torch ops, and so pass no dispatch mode: Triton's, and an extension's."""

import functools
import inspect
import sys
import types
from collections.abc import Callable, Sequence
from importlib.machinery import ExtensionFileLoader
from typing import Any, NamedTuple

import torch

from repro_audit.frameworks.torch.dispatch import hide_functions_from_dynamo

# An autotuner launches a kernel as often as its timings ask for, so its own call counts too.
_TRITON_LAUNCHERS = {
    "triton.runtime.jit": "JITFunction",
    "triton.runtime.interpreter": "InterpretedFunction",
    "triton.runtime.autotuner": "Autotuner",
}
# How pybind11 writes a tensor in the signature that starts a function's docstring.
_TENSOR_TYPES = ("torch.Tensor", "at::Tensor")


class NativeCall(NamedTuple):
    name: str
    arguments: Sequence[Any]
    launch: Callable[[], Any]
    is_triton: bool


# It launches the call, and returns its result.
Handler = Callable[[NativeCall], Any]


def watch_native_calls(after_import: Callable[[str, Callable[[], None]], None], handler: Handler) -> None:
    for module, launcher in _TRITON_LAUNCHERS.items():
        after_import(module, functools.partial(_watch_triton, module, launcher, handler))
    load = ExtensionFileLoader.exec_module

    def load_and_watch(loader: Any, module: types.ModuleType) -> None:
        load(loader, module)
        if loader.name.partition(".")[0] not in ("torch", "functorch"):
            for name, member in list(getattr(module, "__dict__", {}).items()):
                if _takes_tensors(member):
                    setattr(module, name, _watched(f"{loader.name}.{name}", member, handler))

    ExtensionFileLoader.exec_module = load_and_watch  # type: ignore[method-assign, assignment]


def _watch_triton(module: str, name: str, handler: Handler) -> None:
    launcher = getattr(sys.modules[module], name)
    launch = launcher.run

    @functools.wraps(launch)
    def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("warmup") or torch.compiler.is_compiling():
            return launch(kernel, *args, **kwargs)
        # A tensor descriptor, and a tensor that is reinterpreted as another dtype, have the tensor as their base.
        given = [getattr(value, "base", value) for value in (*args, *kwargs.values())]
        op = f"triton {getattr(kernel, 'base_fn', kernel).__name__}"
        return handler(NativeCall(op, given, lambda: launch(kernel, *args, **kwargs), is_triton=True))

    launcher.run = run
    hide_functions_from_dynamo(run)


def _watched(name: str, function: Callable[..., Any], handler: Handler) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return function(*args, **kwargs)
        return handler(NativeCall(name, (*args, *kwargs.values()), lambda: function(*args, **kwargs), is_triton=False))

    hide_functions_from_dynamo(call)
    return call


def _takes_tensors(member: Any) -> bool:
    # Another handler may have wrapped it already.
    function = inspect.unwrap(member) if type(member) is types.FunctionType else member
    if type(function) is not types.BuiltinFunctionType:
        return False
    parameters = (function.__doc__ or "").partition("\n\n")[0].partition(") -> ")[0]
    return parameters.startswith(f"{function.__name__}(") and any(name in parameters for name in _TENSOR_TYPES)
