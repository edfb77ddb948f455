"""The kinds of target. Each module has a `Target` class."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from repro_audit.worker.targets.base import Workload

if TYPE_CHECKING:
    from repro_audit.worker.session import Session

_MODULES = {"suite": "suite", "function": "function", "script": "script", "model": "model", "exec": "program"}


def prepare_target(session: Session) -> Workload:
    workload: Workload = importlib.import_module(f"{__name__}.{_MODULES[session.job.target.kind]}").Target(session)
    return workload
