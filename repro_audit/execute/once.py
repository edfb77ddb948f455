"""One run: a worker, and the capture that it leaves."""

import datetime
import math
import shutil
import threading
from contextlib import ExitStack
from copy import replace
from pathlib import Path
from typing import TYPE_CHECKING

from repro_audit import __version__
from repro_audit.errors import AuditError
from repro_audit.execute.attempts import Attempts
from repro_audit.execute.command import emulator, emulator_defects
from repro_audit.execute.interpreter import is_own, shown_environment
from repro_audit.execute.process import Progress, run_worker
from repro_audit.execute.settings_check import judge_settings
from repro_audit.execute.spec import RunSpec
from repro_audit.execute.workspace import workspace
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.profiles.secrets import Scrubber, shown_settings, shown_target
from repro_audit.protocol.job import Job
from repro_audit.protocol.manifest import Manifest
from repro_audit.registry import frameworks_in

if TYPE_CHECKING:
    from repro_audit.execute.fork_server import ForkServer
    from repro_audit.storage.tensor import Bundle


def run_once(
    spec: RunSpec,
    folder: Path,
    progress: Progress = lambda message: None,
    cancelled: threading.Event | None = None,
    server: ForkServer | None = None,
) -> Bundle:
    """Capture into `folder`, which must not exist. After any trouble it still does not. `server` forks the worker."""
    job = Job(
        tool=__version__,
        target=spec.target,
        settings=spec.settings,
        device=spec.device.partition(":")[0],
        capture=str(folder.absolute()),
        tracing=spec.tracing,
        whole_digests=spec.whole_digests,
        shadow=spec.shadow_hints if spec.shadow else None,
        launched=bool(spec.launcher),
        emulator=emulator(spec.cpu),
        checkout=spec.checkout,
        watch=spec.watch,
        other_day=spec.other_day,
        listing_orders=spec.listing_orders,
        import_log=spec.import_log,
        stored_outputs=spec.stored_outputs,
    )
    folder.mkdir()
    try:
        with ExitStack() as stack:
            notes: list[str] = []
            if spec.target.inputs:
                from repro_audit.execute.inputs import stage_inputs

                staging = stack.enter_context(workspace(folder.parent))
                job.inputs, notes = stage_inputs(spec.target, staging, lambda: _model_dtypes(spec, job))
            manifest = Attempts(spec, job, progress, cancelled, server).manifest()
        from repro_audit.storage.capture import open_capture, write_manifest

        manifest.notes = [*notes, *manifest.notes]
        if not manifest.tensors:
            raise AuditError(f"{spec.target} gave no tensor.")
        if not any(math.prod(entry.shape) for entry in manifest.tensors):
            raise AuditError(f"every tensor that {spec.target} gave is empty, so there is nothing to compare.")
        write_manifest(folder, _completed(manifest, spec))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return open_capture(folder)


def _model_dtypes(spec: RunSpec, job: Job) -> dict[str, DType]:
    question = replace(job, describe_inputs=True, tracing=None, shadow=None, settings={}, device="")
    with run_worker(spec, question, lambda _: None) as finished:
        return {name: DTYPES[dtype] for name, dtype in finished.manifests[0].others.items()}


def _completed(manifest: Manifest, spec: RunSpec) -> Manifest:
    shown = shown_settings(spec.settings)
    reports, notes = judge_settings([replace(row, value=shown[row.key]) for row in manifest.settings])
    scrubber = Scrubber(spec.target.args, spec.settings, spec.launcher)
    environment = {
        key: scrubber.text(text) if key.startswith("env.") else text for key, text in manifest.environment.items()
    }
    environment |= {"device": spec.device.partition(":")[0] or "cpu"}
    if "gpu.model" in environment:
        environment["device"] = "cuda"
    environment.pop("env.CUDA_VISIBLE_DEVICES", None)
    if not spec.python and not is_own(""):
        notes.append(f"It ran in the environment {shown_environment()}. --python chooses another.")
    if spec.launcher:
        environment["launcher"] = scrubber.arguments([spec.launcher])[0]
    if spec.cpu:
        environment |= {"cpu.model": f"{spec.cpu} (emulated)", "cpu.emulated": "true"}
        environment.pop("cpu.vendor", None)
        notes.append(f"QEMU emulated {spec.cpu}: the code paths are that CPU's, but its estimate instructions are not.")
        notes += emulator_defects(frameworks_in(environment))
    return replace(
        manifest,
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        target=shown_target(spec.target, spec.settings),
        profiles=spec.profiles,
        others=scrubber.entries(manifest.others),
        requested=shown,
        settings=reports,
        environment=dict(sorted(environment.items())),
        notes=[*manifest.notes, *notes],
    )
