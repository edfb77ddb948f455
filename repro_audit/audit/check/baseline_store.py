"""One audit's baselines, one for each numerical class: judging a run against them, and accepting a run as one."""

import fcntl
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import replace
from pathlib import Path

from repro_audit.audit.check.config import Policy
from repro_audit.audit.check.definition import covered_capture, newly_seen, not_covered, redefined
from repro_audit.audit.check.results import Outcome, Verdict
from repro_audit.audit.check.rounding import (
    SHADOWS,
    Summariser,
    judge_rounding,
    stored_summary,
    unshadowed,
    write_summary,
)
from repro_audit.audit.check.setup_differences import (
    distance_to,
    doubts_about,
    environment_changes,
    lasting_environment,
    other_class,
)
from repro_audit.compare.files_read import differing_files
from repro_audit.compare.lookalikes import with_same_lookalikes
from repro_audit.compare.named_tensors import bundles_agree, compare_bundles
from repro_audit.compare.results import Comparison, Detail
from repro_audit.compare.tolerance import matches
from repro_audit.errors import AuditError, suggest
from repro_audit.execute.workspace import workspace
from repro_audit.protocol.manifest import Lookalike, Manifest
from repro_audit.protocol.trace import Step
from repro_audit.shadow.summary import ShadowSummary
from repro_audit.storage.baseline import (
    ANY_CLASS,
    CLASS_NAME,
    DRAFT,
    FORMAT,
    IntactError,
    Recorded,
    files_of,
    install,
    mark_for_git,
    open_recorded,
    write_recorded,
)
from repro_audit.storage.capture import read_manifest
from repro_audit.storage.excerpts import WHOLE
from repro_audit.storage.trace import read_trace


class BaselineStore:
    def __init__(self, folder: Path, policy: Policy, shadows: Summariser = stored_summary) -> None:
        """`shadows` is asked about the runs that are judged or accepted, and only if the policy allows rounding."""
        self.folder = folder
        self._policy = policy
        self._shadows = shadows

    def place_for(self, run: Recorded) -> Path:
        return self.folder / (ANY_CLASS if self._policy.any_class else run.record.fingerprint.name)

    def judge(self, run: Recorded) -> Outcome:
        with _locked(self.folder, fcntl.LOCK_SH):
            outcome = self._judge(run)
        if outcome.passed:
            self._refuse_idle_globs(run)
        return outcome

    def _judge(self, run: Recorded) -> Outcome:
        place = self.place_for(run)
        if place not in self.folders():
            return self._without_baseline(run)
        baseline = open_recorded(place)
        outcome = self._against(baseline, run)
        if not outcome.passed and baseline.record.fingerprint != run.record.fingerprint:
            outcome.other_classes = [other_class(baseline, run, self._policy.rules)]
        return outcome

    def accept(
        self, run: Recorded, steps: Callable[[], Sequence[Step]] = tuple, repeats: Sequence[Recorded] = ()
    ) -> Outcome:
        """Make `run` the baseline of its class, unless it and its repeats pass against the one that is there."""
        self._refuse_idle_globs(run)
        # Refuses a run in which the rules leave nothing to compare.
        bundles_agree(run.capture, run.capture, self._policy.rules)
        self.folder.mkdir(parents=True, exist_ok=True)
        with _locked(self.folder, fcntl.LOCK_EX):
            return self._accept(run, steps, repeats)

    def _accept(self, run: Recorded, steps: Callable[[], Sequence[Step]], repeats: Sequence[Recorded]) -> Outcome:
        place = self.place_for(run)
        outcome = self._outcome(run, "created")
        if place in self.folders():
            try:
                baseline = open_recorded(place)
                outcome = self._against(baseline, run)
                holds = outcome.passed and all(self._against(baseline, each).passed for each in repeats)
                if holds and self._is_complete(baseline, run, steps):
                    return replace(outcome, verdict="unchanged")
            except IntactError:
                raise
            except (AuditError, FileNotFoundError) as error:
                outcome.notes.append(f"The old baseline could not be read: {str(error).splitlines()[0]}")
            outcome.verdict = "updated"
        summary = self._shadows(run.capture) if self._policy.allow_rounding else None
        if isinstance(summary, str):
            raise AuditError(f"rounding cannot be allowed, because {summary}.")
        if summary is None and (place / SHADOWS).is_file():
            outcome.notes.append("The new baseline has no shadows. To allow rounding, update it with rounding allowed.")
        elif summary and (exact := unshadowed(summary)):
            more = f" and {len(exact) - 1:,} more" * (len(exact) > 1)
            outcome.notes.append(f"An output that has no shadow passes only with the same bits: {exact[0]}{more}.")
        self._write(run, steps(), summary, place)
        if blind := [e.name for e in self._lasting(run.manifest).tensors if 0 < e.nan == math.prod(e.shape)]:
            outcome.notes.append(f"{blind[0]} is all NaN, so its baseline will miss most changes.")
        return replace(outcome, baseline=place)

    def folders(self) -> list[Path]:
        named = (path for path in self.folder.glob("*") if re.fullmatch(f"{ANY_CLASS}|{CLASS_NAME}", path.name))
        return sorted(path for path in named if any(files_of(path)))

    def manifests(self) -> list[Manifest]:
        """Those of the baselines, which say how a run has to be captured so that it can be compared with them."""
        manifests = []
        for folder in self.folders():
            # A baseline that cannot be read is reported when a run is judged against it.
            with suppress(AuditError, OSError):
                manifests.append(read_manifest(folder))
        return manifests

    def _refuse_idle_globs(self, run: Recorded) -> None:
        """An `only` that matches no output is an error, since a misspelt name would leave its tensor unchecked."""
        names = [*run.capture.tensors, *run.capture.others]
        for glob in self._policy.rules.only:
            if not matches(glob, *names):
                raise AuditError(f"only: {glob!r} matches no output. {suggest(glob, names)}")

    def _write(self, run: Recorded, steps: Sequence[Step], summary: ShadowSummary | None, place: Path) -> None:
        try:
            with workspace(self.folder) as scratch:
                write_recorded(scratch / DRAFT, run, self._lasting(run.manifest), self._policy.needs_values, steps)
                if summary:
                    write_summary(scratch / DRAFT, summary)
                mark_for_git(scratch / DRAFT)
                install(scratch / DRAFT, place)
        except OSError as error:
            raise AuditError(f"cannot write {place}: {error.strerror}. Any earlier baseline is whole.") from None

    def _lasting(self, manifest: Manifest) -> Manifest:
        """The part of a manifest that a baseline keeps: nothing that changes from run to run or host to host."""
        selects = self._policy.rules.selects
        return Manifest(
            format=manifest.format,
            tool=manifest.tool,
            target=manifest.target,
            profiles=manifest.profiles,
            requested=manifest.requested,
            environment=lasting_environment(manifest),
            inputs=[replace(entry, file=None) for entry in manifest.inputs],
            tensors=[entry for entry in manifest.tensors if selects(entry.name)],
            others={name: text for name, text in manifest.others.items() if selects(name)},
            trace_digests=manifest.trace_digests,
            observed=manifest.observed,
            # After a single run, nothing says that those which are not results will be the same next time.
            lookalikes={
                name: Lookalike(found.values, found.text)
                for name, found in manifest.lookalikes.items()
                if selects(name) and not found.varies and (manifest.repeats > 1 or not found.values)
            },
            # A file outside the project is in another place on each machine.
            files=[replace(file, source="") for file in manifest.files if not file.path.startswith(("/", "~/"))],
        )

    def _is_complete(self, baseline: Recorded, run: Recorded, steps: Callable[[], Sequence[Step]]) -> bool:
        """Whether it is of the present format, and holds what the policy now asks for and no more."""
        policy, manifest = self._policy, baseline.manifest
        if manifest.trace:
            trace_fits = policy.trace is not False and bool(read_trace(baseline.capture))
        else:
            trace_fits = not (policy.trace and steps())
        # Some results, such as an image that a script wrote, have a digest and no values to store.
        with_values = {entry.name for entry in run.manifest.tensors if entry.file}
        tensors = [entry for entry in manifest.tensors if entry.name in with_values]
        return (
            baseline.record.format == FORMAT
            and trace_fits
            and all(name in baseline.capture.tensors for name in filter(policy.rules.selects, with_values))
            and all(map(policy.rules.selects, (*baseline.capture.tensors, *manifest.others)))
            and all(bool(entry.file) == policy.needs_values(entry.name) for entry in tensors)
            and (not policy.allow_rounding or self._has_every_shadow(baseline, run))
        )

    def _has_every_shadow(self, baseline: Recorded, run: Recorded) -> bool:
        """Whether the baseline has all the shadows that a new one would. A later release may shadow more outputs."""
        if isinstance(stored := stored_summary(baseline.capture), str):
            return False
        if any(output.lacks_bands for output in stored.outputs.values()):
            return False
        if not (missing := unshadowed(stored)):
            return True
        return isinstance(now := self._shadows(run.capture), str) or {*missing} <= {*unshadowed(now)}

    def _against(self, baseline: Recorded, run: Recorded) -> Outcome:
        comparison = self._compare(baseline, run)
        outcome = replace(
            self._outcome(run, comparison.verdict),
            baseline=baseline.capture.folder,
            comparison=comparison,
            definition=redefined(baseline, run.manifest),
            environment=environment_changes(baseline, run),
            files=[file.path for file in differing_files(baseline.manifest, run.manifest)],
            doubts=doubts_about(baseline, run),
            newly_seen=newly_seen(baseline, run.manifest),
        )
        if uncovered := not_covered(baseline, run.manifest):
            outcome.notes.append(
                f"The baseline holds only what the script records, so {len(uncovered):,} printed or written results, "
                f"such as {uncovered[0]!r}, were not checked. `check --update` adds them."
            )
        if outcome.definition or outcome.newly_seen:
            outcome.verdict = "stale"
        elif self._policy.allow_rounding and not outcome.passed:
            summaries = stored_summary, self._shadows
            outcome.judgement = judge_rounding(comparison, baseline.capture, run.capture, summaries)
            outcome.verdict = "within-rounding" if outcome.judgement.allowed else "different"
        return outcome

    def _compare(self, baseline: Recorded, run: Recorded) -> Comparison:
        # The manifests are not compared, because a baseline stores only a part of its manifest.
        a, b = with_same_lookalikes([baseline.capture, covered_capture(baseline, run)])
        a, b = replace(a, manifest=None), replace(b, manifest=None, label="this run")
        return compare_bundles(a, b, self._policy.rules, Detail(rows=WHOLE))

    def _without_baseline(self, run: Recorded) -> Outcome:
        baselines = [open_recorded(folder) for folder in self.folders()]
        if not baselines:
            return self._outcome(run, "no-baseline")
        compared = ((other_class(baseline, run, self._policy.rules), baseline) for baseline in baselines)
        ranked = sorted(compared, key=lambda pair: distance_to(pair[0]))
        nearest, baseline = ranked[0]
        others = [other for other, _ in ranked]
        if self._policy.allow_rounding:
            # Every baseline that can tell has to pass it, so that one that is out of date cannot pass an old bug.
            usable = (
                each
                for other, each in ranked
                if other.matches or (other.matches is False and (self.folder / other.name / SHADOWS).is_file())
            )
            if outcomes := [self._against(each, run) for each in usable]:
                return replace(next((each for each in outcomes if not each.passed), outcomes[0]), other_classes=others)
        outcome = replace(self._against(baseline, run), other_classes=others)
        if outcome.verdict == "stale":
            return outcome
        if self._policy.any_class or not (nearest.probes_moved or nearest.probes_unpaired):
            outcome.verdict = "no-baseline"
        else:
            outcome.verdict = "libraries-changed" if nearest.versions else "new-class"
        return outcome

    def _outcome(self, run: Recorded, verdict: Verdict) -> Outcome:
        return Outcome(name=run.record.audit, verdict=verdict, numerical_class=run.record.fingerprint.name)


@contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    """Holds a lock on `folder`, so that a baseline is not replaced while another process is reading it."""
    with ExitStack() as stack:
        # There may be no folder yet, and not every file system locks one.
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, mode)
        yield
