"""The built-in op suite."""

import importlib

from repro_audit.errors import AuditError, not_installed
from repro_audit.registry import FRAMEWORKS
from repro_audit.suite.runner import run_suite
from repro_audit.worker.targets.base import Workload


class SuiteWorkload(Workload):
    def run(self) -> None:
        session = self.session
        for name in self.target.frameworks:
            if not FRAMEWORKS[name].is_installed():
                raise not_installed(FRAMEWORKS[name].package, f"--framework {name}")
        frameworks = list(self.target.frameworks) or [name for name in FRAMEWORKS if FRAMEWORKS[name].is_installed()]
        if session.job.device == "cuda" and not self.target.frameworks:
            frameworks = [name for name in frameworks if self._has_gpu(name)]
            if not frameworks:
                raise AuditError("--device cuda: no installed framework sees a GPU here.")
        run_suite(frameworks, self.target.ops, session.job.device or "cpu", session.wrap, session.outputs)
        if not session.outputs.tensors.entries:
            name, reason = next(iter(session.outputs.skipped.items()))
            raise AuditError(f"no op of the suite could run. The first, {name}, failed with {reason}")

    def _has_gpu(self, name: str) -> bool:
        importlib.import_module(FRAMEWORKS[name].module)
        if not (found := self.session.frameworks[name].sees_gpu()):
            self.session.notes.append(f"{name} was left out: it sees no GPU.")
        return found
