"""Keeps traces and shadows out of torch's exporters."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

from repro_audit.frameworks.torch import dispatch

if TYPE_CHECKING:
    from repro_audit.worker.session_interface import Host

# These run a model only to record it, and fail under a dispatch mode.
_EXPORTERS = (
    ("torch.onnx", "export"),
    ("torch.export", "export"),
    ("torch.jit", "trace"),
    ("torch.jit", "trace_module"),
)


def leave_exporters_alone(session: Host) -> None:
    for module, name in _EXPORTERS:
        session.imports.after(module, functools.partial(_leave_alone, module, name))


def _leave_alone(module: str, name: str) -> None:
    if (export := getattr(sys.modules[module], name, None)) is None:  # TorchScript is gone from torch 2.16
        return

    @functools.wraps(export)
    def without_modes(*args: Any, **kwargs: Any) -> Any:
        with dispatch.unhooked():
            return export(*args, **kwargs)

    setattr(sys.modules[module], name, without_modes)
