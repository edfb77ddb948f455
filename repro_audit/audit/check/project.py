"""Checks or updates every audit of a project. One audit's trouble does not stop the others."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from copy import replace
from pathlib import Path
from typing import Any

from repro_audit.align.origins import Origins, find_origins
from repro_audit.audit.check import artifacts
from repro_audit.audit.check.audit_run import AuditRun
from repro_audit.audit.check.baseline_store import BaselineStore
from repro_audit.audit.check.baseline_warnings import baseline_warnings
from repro_audit.audit.check.config import Audit, Config
from repro_audit.audit.check.definition import departures
from repro_audit.audit.check.definition_line import definition_line
from repro_audit.audit.check.explain_command import explain_arguments
from repro_audit.audit.check.results import CheckResult, Outcome
from repro_audit.audit.check.rounding import Summariser, judge_rounding, stored_summary
from repro_audit.audit.fingerprint import Prober
from repro_audit.compare.named_tensors import compare_bundles
from repro_audit.compare.results import FIGURES_ONLY
from repro_audit.errors import AuditError, suggest
from repro_audit.execute.runs import Progress, runs_in
from repro_audit.profiles.secrets import Scrubber
from repro_audit.protocol.manifest import digests_comparable
from repro_audit.storage.baseline import Recorded, open_recorded
from repro_audit.storage.trace import OTHER_DIGESTS, digests_in, has_trace, needs_whole_digests, read_trace


def check(
    config: Config, names: Sequence[str], update: bool, worker: Mapping[str, Any], progress: Progress
) -> CheckResult:
    """`worker` holds the fields of RunSpec that the command line sets for every audit."""
    audits = config.chosen(names)
    with contextlib.chdir(config.root), runs_in(None, progress) as probe_runs:
        kept, baselines = config.artifacts.resolve(), config.baselines.resolve()
        if kept.is_relative_to(baselines) or baselines.is_relative_to(kept):
            raise AuditError(f"the artifacts ({config.artifacts}) and the baselines need folders of their own.")
        prober = Prober(probe_runs)

        def run(audit: Audit) -> Outcome:
            stored = _store(config, audit).manifests()
            spec = replace(audit.spec(worker), whole_digests=any(map(needs_whole_digests, stored)))
            with runs_in(None, progress) as runs:
                for manifest in stored:
                    runs.lookalikes.adopt(manifest)
                return _conclude(config, audit, AuditRun(audit, spec, runs, prober), update)

        outcomes = [replace(_guarded(audit, run), source=definition_line(config, audit)) for audit in audits]
        notes = baseline_warnings(config, outcomes)
    return CheckResult(config=config.file, updating=update, outcomes=outcomes, artifacts=config.artifacts, notes=notes)


def accept_from(config: Config, names: Sequence[str], folder: Path) -> CheckResult:
    """Make baselines of kept captures. Nothing runs."""
    config.chosen(names)
    found = [run for run in artifacts.kept_in(folder.absolute()) if run.record.audit in names or not names]
    for name in {*names} - {run.record.audit for run in found}:
        raise AuditError(f"--from {folder}: it holds no capture of the audit {name}.")
    for name in {run.record.audit for run in found} - config.audits.keys():
        raise AuditError(
            f"--from {folder}: {config.file.name} has no audit {name!r}. {suggest(name, config.audits)}\n"
            "To leave that capture out, name the audits to accept."
        )
    by_place: dict[Path, list[Recorded]] = {}
    for run in found:
        by_place.setdefault(_store(config, config.audits[run.record.audit]).place_for(run), []).append(run)
    with contextlib.chdir(config.root):
        outcomes = [_guarded(config.audits[runs[0].record.audit], _accept, config, runs) for runs in by_place.values()]
        notes = baseline_warnings(config, outcomes)
    return CheckResult(config=config.file, updating=True, outcomes=outcomes, notes=notes)


def _accept(audit: Audit, config: Config, runs: list[Recorded]) -> Outcome:
    """Accept the first of `runs`, which are of one audit and class, if all are sound and agree."""
    first, *peers = runs
    for run in runs:
        if not run.record.repeatable:
            return Outcome(name=audit.name, verdict="not-repeatable", numerical_class=run.record.fingerprint.name)
        if changed := departures(run.manifest, audit.spec({})):
            keys = ", ".join(change.key for change in changed)
            raise AuditError(f"{run.capture.folder} is of another definition of this audit. These differ: {keys}.")
        for tensor in run.capture.tensors.values():
            # Verify it now. Later, damage would be put down to the old baseline, and that would be replaced.
            tensor.digest()
    for peer in peers:
        comparison = compare_bundles(first.capture, peer.capture, audit.policy.rules, FIGURES_ONLY)
        if comparison.verdict == "different" and not (
            audit.policy.allow_rounding
            and judge_rounding(comparison, first.capture, peer.capture, (stored_summary, stored_summary)).allowed
        ):
            raise AuditError(
                f"{first.capture.folder} and {peer.capture.folder} would be the same baseline, and they differ.\n"
                "Give --from the one to accept."
            )
    traced = has_trace(first.capture) and audit.policy.trace is not False
    return _store(config, audit).accept(first, lambda: read_trace(first.capture) if traced else (), peers)


def _conclude(config: Config, audit: Audit, audit_run: AuditRun, update: bool) -> Outcome:
    store, run = _store(config, audit, audit_run.shadows), audit_run.runs[0]
    if audit_run.disagreement:
        name = run.record.fingerprint.name
        outcome = Outcome(
            name=audit.name,
            verdict="not-repeatable",
            numerical_class=name,
            comparison=audit_run.disagreement,
            judgement=audit_run.judgement,
        )
    elif update:
        outcome = store.accept(run, lambda: audit_run.steps, audit_run.runs[1:])
        if outcome.verdict != "unchanged" and audit.policy.trace and not audit_run.steps:
            outcome.notes.append("No trace was stored: the traced run did not give the same bits, or traced no op.")
    else:
        # A repeat may be within the tolerance of the first run, and beyond that of the baseline.
        judged = [(store.judge(each), each) for each in audit_run.runs]
        outcome, run = next((pair for pair in judged if not pair[0].passed), judged[0])
    outcome.notes += run.manifest.notes
    outcome.left_out = run.manifest.left_out
    if skipped := run.manifest.skipped:
        outcome.notes.append(f"These ops could not run, so they are not checked: {', '.join(skipped)}.")
    if outcome.passed:
        artifacts.forget(run, config.artifacts)
        return outcome
    if outcome.verdict != "stale":
        outcome.origins = _origins(outcome, audit_run)
    if outcome.verdict == "different":
        outcome.explain_arguments = explain_arguments(audit)
    acceptable = not audit_run.disagreement
    summary = audit_run.shadows(run.capture) if acceptable and audit.policy.allow_rounding else None
    try:
        steps = audit_run.steps if acceptable else ()
        outcome.kept = artifacts.keep(run, steps, None if isinstance(summary, str) else summary, config.artifacts)
    except OSError as error:
        outcome.notes.append(f"The capture could not be kept in {config.artifacts}: {error.strerror}.")
    return outcome


def _origins(outcome: Outcome, audit_run: AuditRun) -> Origins | None:
    if not (outcome.baseline and outcome.comparison and outcome.comparison.verdict == "different"):
        return None
    if outcome.judgement and outcome.other_classes:
        # On another machine, the first op that differs is one that rounds otherwise, and that is allowed.
        return None
    baseline = open_recorded(outcome.baseline).capture
    if not (baseline.manifest and has_trace(baseline) and audit_run.steps):
        return None
    if not digests_comparable(baseline.manifest.trace_digests, digests_in(audit_run.steps)):
        outcome.notes.append(OTHER_DIGESTS)
        return None
    return find_origins(read_trace(baseline), audit_run.steps)


def _store(config: Config, audit: Audit, shadows: Summariser = stored_summary) -> BaselineStore:
    return BaselineStore(config.baselines / audit.name, audit.policy, shadows)


def _guarded(audit: Audit, work: Callable[..., Outcome], *more: object) -> Outcome:
    try:
        return work(audit, *more)
    except AuditError as error:
        message, brief = str(error), error.brief
    except OSError as error:
        message = brief = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    scrubber = Scrubber(audit.keys.exec + audit.keys.args, audit.settings, audit.keys.launcher)
    return Outcome(name=audit.name, verdict="error", error=scrubber.text(message), error_brief=scrubber.text(brief))
