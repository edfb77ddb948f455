"""Notices what a kernel that is no torch op writes. Its result has no shadow, wherever in a tensor it lies."""

import math
import sys
from collections.abc import Callable
from typing import Any

import torch

from repro_audit.frameworks.torch import dispatch
from repro_audit.frameworks.torch.dispatch import tensors_in
from repro_audit.frameworks.torch.native_calls import NativeCall, watch_native_calls
from repro_audit.frameworks.torch.shadow.memory import has_memory
from repro_audit.frameworks.torch.shadow.mode import Shadows
from repro_audit.worker.user_code import is_users

# Libraries ask for addresses all the time, mostly to see which tensors share memory. So after a library has taken
# one, only this many reads check the whole of the tensor.
_READS_AFTER_A_LIBRARY = 2


def watch_native_writes(shadows: Shadows, after_import: Callable[[str, Callable[[], None]], None]) -> None:
    memory, address_of = shadows.memory, torch.Tensor.data_ptr

    def is_on() -> bool:
        return shadows.recorder.active and not (shadows.paused or torch.compiler.is_compiling())

    def data_ptr(tensor: Any) -> int:
        if is_on() and has_memory(tensor):
            by_user = is_users(sys._getframe(1).f_code.co_filename)
            if by_user or memory.has_shadow(tensor):
                with dispatch.unhooked():
                    memory.lend(tensor, math.inf if by_user else _READS_AFTER_A_LIBRARY)
        return address_of(tensor)  # type: ignore[no-any-return]

    def run(call: NativeCall) -> Any:
        if not is_on() or memory.native_kernel:
            return call.launch()
        given = list(filter(has_memory, tensors_in(list(call.arguments))))
        with dispatch.unhooked():
            for tensor in given:
                memory.lend(tensor, 1)
        memory.native_kernel = call.name
        try:
            returned = call.launch()
            with dispatch.unhooked():
                for tensor in (*given, *filter(has_memory, tensors_in(returned))):
                    memory.node_of(tensor)
        finally:
            memory.native_kernel = ""
        return returned

    dispatch.hide_functions_from_dynamo(data_ptr, run)
    torch.Tensor.data_ptr = data_ptr
    watch_native_calls(after_import, run)
