"""The captures of failing runs, kept so that another machine can accept them with `check --update --from`."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from repro_audit.audit.runs import bits_of
from repro_audit.errors import AuditError
from repro_audit.execute.workspace import workspace
from repro_audit.storage.baseline import RECORD, Recorded, install, open_recorded, write_recorded
from repro_audit.storage.trace import Step


def keep(run: Recorded, steps: Sequence[Step], artifacts: Path) -> Path:
    if not artifacts.exists():
        artifacts.mkdir(parents=True, exist_ok=True)
        (artifacts / ".gitignore").write_text("*\n")
    place = _place(run, artifacts)
    if place.exists() and not (place / RECORD).is_file():
        raise AuditError(f"{place} exists and is not a kept capture, so it is never replaced.")
    with workspace(artifacts) as scratch:
        write_recorded(scratch / "draft", run, run.manifest, lambda name: True, steps)
        install(scratch / "draft", place)
    return place


def forget(run: Recorded, artifacts: Path) -> None:
    """Remove the capture of an earlier failure, which `--from` would otherwise take for the newest result."""
    if ((place := _place(run, artifacts)) / RECORD).is_file():
        shutil.rmtree(place, ignore_errors=True)


def kept_in(folder: Path) -> list[Recorded]:
    """Every kept capture at any depth, as where the artifacts of several jobs were unpacked side by side."""
    if not folder.is_dir():
        raise AuditError(f"--from {folder}: there is no such folder. If the artifact is an archive, unpack it first.")
    paths = (path for path in folder.rglob(RECORD) if not any(p.startswith(".repro-") for p in path.parts))
    found: dict[tuple[str, str], Recorded] = {}
    for run in (open_recorded(path.parent) for path in sorted(paths)):
        key = run.record.audit, run.record.fingerprint.name
        other = found.setdefault(key, run)
        if not run.record.repeatable:
            found[key] = run
        elif other.record.repeatable and bits_of(other.capture) != bits_of(run.capture):
            raise disagreeing(other, run)
    if not found:
        raise AuditError(f"--from {folder}: it holds no capture that `check` kept. Those have an {RECORD}.")
    return list(found.values())


def disagreeing(a: Recorded, b: Recorded) -> AuditError:
    return AuditError(
        f"{a.capture.folder} and {b.capture.folder} would be the same baseline, and they differ.\n"
        "Give --from the one to accept."
    )


def _place(run: Recorded, artifacts: Path) -> Path:
    return artifacts / run.record.audit / run.record.fingerprint.name
