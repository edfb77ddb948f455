"""Runs `explain` and `sweep` in this process, against a workload that is only a function from a run to a number."""

from pathlib import Path

from repro_audit.audit.explain.pipeline import Pipeline
from repro_audit.audit.explain.side import Side
from repro_audit.audit.explain.sides import cache_for
from repro_audit.audit.sweep import sweep_with
from repro_audit.compare.results import Comparison
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import Runs
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.manifest import Entry, Manifest, SettingReport, Target
from repro_audit.storage.tensor import Bundle

# A program has no trace, so nothing but its outputs can tell on it.
BASE = RunSpec(target=Target("exec", args=("simulated",)))
MACHINE = {"cpu.count": "8", "cpu.features": "avx2", "float.flush_to_zero": "false", "version.torch": "2"}


class SimulatedRuns(Runs):
    def __init__(self, workload):
        super().__init__(Path("unused"), lambda message: None)
        self.workload = workload

    def run(self, spec, purpose):
        self.count += 1
        entry = Entry("y", "float32", (), f"{hash(self.workload(spec)) % 2**64:032x}")
        reports = [SettingReport(key, value, "torch", "applied") for key, value in spec.settings.items()]
        manifest = Manifest(
            format=1, tool="", target=spec.target, tensors=[entry], settings=reports, environment=MACHINE, seconds=0.01
        )
        return Bundle("simulated", {}, manifest=manifest, folder=self.folder)

    def attempt_all(self, runs, use=None):
        return [self.attempt(*run) for run in runs]


def simulate(monkeypatch):
    """Simulated captures have no files to compare or remove."""
    different = Comparison(verdict="different", a="A", b="B", tensors=[])
    monkeypatch.setattr("shutil.rmtree", lambda folder: None)
    for module in ("explain.findings", "sweep"):
        monkeypatch.setattr(f"repro_audit.audit.{module}.compare_bundles", lambda *args, **named: different)


def explained(workload, b, a=None):
    runs = SimulatedRuns(workload)
    sides = {"A": Side("a", a or {}), "B": Side("b", b)} if b else {"A": Side("a", {})}
    result = Pipeline(cache_for(runs, BASE), sides, 2 if b else 4, None).run()
    result.runs = runs.count
    return result


def swept(workload, only=()):
    runs = SimulatedRuns(workload)
    result = sweep_with(RunCache(runs, BASE), only)
    result.runs = runs.count
    return result
