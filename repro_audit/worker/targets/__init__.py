"""The kinds of target. Each has a module here with its subclass of `Workload`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from repro_audit.worker.targets.base import Workload

if TYPE_CHECKING:
    from repro_audit.worker.session import Session

_WORKLOADS = {
    "suite": ("suite", "SuiteWorkload"),
    "function": ("function", "FunctionWorkload"),
    "script": ("script", "ScriptWorkload"),
    "model": ("model", "ModelWorkload"),
    "exec": ("program", "ProgramWorkload"),
}


def prepare_target(session: Session) -> Workload:
    module, name = _WORKLOADS[session.job.target.kind]
    workload: Workload = getattr(importlib.import_module(f"{__name__}.{module}"), name)(session)
    return workload
