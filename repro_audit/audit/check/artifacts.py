"""The captures of failing runs, kept so that another machine can accept them with `check --update --from`."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from repro_audit.audit.check.rounding import write_summary
from repro_audit.errors import AuditError
from repro_audit.execute.workspace import workspace
from repro_audit.protocol.trace import Step
from repro_audit.shadow.summary import ShadowSummary
from repro_audit.storage.baseline import CLASS_NAME, DRAFT, RECORD, Recorded, install, open_recorded, write_recorded
from repro_audit.storage.capture import is_capture


def keep(run: Recorded, steps: Sequence[Step], summary: ShadowSummary | None, artifacts: Path) -> Path:
    artifacts.mkdir(parents=True, exist_ok=True)
    place = _place(run, artifacts)
    if place.exists() and not (place / RECORD).is_file():
        raise AuditError(f"{place} exists and is not a kept capture, so it is never replaced.")
    with workspace(artifacts) as scratch:
        write_recorded(scratch / DRAFT, run, run.manifest, lambda name: True, steps)
        if summary:
            write_summary(scratch / DRAFT, summary)
        (scratch / DRAFT / ".gitignore").write_text("*\n")
        install(scratch / DRAFT, place)
    return place


def forget(run: Recorded, artifacts: Path) -> None:
    """Remove the capture of an earlier failure, which `--from` would otherwise take for the newest result."""
    if ((place := _place(run, artifacts)) / RECORD).is_file():
        shutil.rmtree(place, ignore_errors=True)


def kept_in(folder: Path) -> list[Recorded]:
    """Every kept capture at any depth, as where the artifacts of several jobs were unpacked side by side."""
    if not folder.is_dir():
        raise AuditError(f"--from {folder}: there is no such folder. If the artifact is an archive, unpack it first.")
    places = sorted(path.parent for path in folder.rglob(RECORD) if _is_ours(path.parent))
    # Only kept captures have a date. A baseline under this folder is skipped, since it lacks most values.
    if found := [run for run in map(open_recorded, places) if run.manifest.created]:
        return found
    raise AuditError(f"--from {folder}: it holds no capture that `check` kept from a failure.")


def _is_ours(place: Path) -> bool:
    """False for another tool's audit.json, and for a capture that is still being written."""
    return place.name != DRAFT and (is_capture(place) or re.fullmatch(CLASS_NAME, place.name) is not None)


def _place(run: Recorded, artifacts: Path) -> Path:
    return artifacts / run.record.audit / run.record.fingerprint.name
