"""`env`: this machine as a worker sees it, and its numerical class under a profile."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from repro_audit.audit.fingerprint import EXACT_CLASS, Prober, fingerprint_in
from repro_audit.errors import not_installed
from repro_audit.execute.interpreter import is_own
from repro_audit.execute.runs import Progress, Runs, manifest_of, runs_in
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Target
from repro_audit.registry import FRAMEWORKS, framework_named
from repro_audit.storage.baseline import Fingerprint
from repro_audit.worker import probes


class EnvResult(Struct):
    profiles: tuple[str, ...]
    fingerprint: Fingerprint
    environment: dict[str, str]
    # As the driver lists them, whether or not a framework can use them.
    gpus: list[str]
    not_installed: list[str]
    notes: list[str]


def describe(
    frameworks: Sequence[str], profiles: tuple[str, ...], settings: Settings, worker: Mapping[str, Any], say: Progress
) -> EnvResult:
    """With no `frameworks`, all that are installed."""
    wanted = [framework_named(name) for name in frameworks]
    with runs_in(None, say) as runs:
        installed = _installed(runs, worker["python"])
        for name in {*wanted} - {*installed}:
            raise not_installed(FRAMEWORKS[name].package, f"--framework {name}")
        spec = RunSpec(target=Target("suite"), settings=settings, **worker)
        manifest = Prober(runs).probe(spec, wanted or installed)
    missing = [name for name in FRAMEWORKS if name not in installed]
    fingerprint = EXACT_CLASS if settings.get("arithmetic") == "exact" else fingerprint_in(manifest)
    return EnvResult(profiles, fingerprint, manifest.environment, _gpus(), missing, manifest.notes)


def _installed(runs: Runs, python: str) -> list[str]:
    if is_own(python):
        return [name for name, found in probes.installed().items() if found]
    target = Target("function", probes.__name__, probes.installed.__name__)
    capture = runs.run(RunSpec(target=target, python=python), "looking for frameworks")
    return [entry.name for entry in manifest_of(capture).tensors if capture.tensors[entry.name].load()]


def _gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True).stdout
    except subprocess.SubprocessError:
        return []
    return [line.replace(", ", ", driver ") for line in listing.splitlines()]
