"""One audit's baselines, one for each numerical class: judging a run against them, and accepting a run as one."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from repro_audit.audit.check.config import Policy
from repro_audit.audit.check.results import OtherClass, Outcome, Verdict
from repro_audit.audit.fingerprint import moves_probes
from repro_audit.compare.bundles import bundles_agree, compare_bundles
from repro_audit.compare.context import Change, changes
from repro_audit.compare.results import Comparison
from repro_audit.errors import AuditError
from repro_audit.execute.workspace import workspace
from repro_audit.storage.baseline import (
    ANY_CLASS,
    CLASS_NAME,
    NewerFormatError,
    Recorded,
    install,
    open_recorded,
    write_recorded,
)
from repro_audit.storage.manifest import Manifest, Target, Value
from repro_audit.storage.trace import WHOLE_TRACE, Step, read_trace

# What a baseline keeps of the environment: versions, and the kernels and threads that were in effect.
_LASTING = re.compile(r"version\..*|device|ranks|(numpy|torch|tensorflow|onnx)\..*")


class Shelf:
    def __init__(self, folder: Path, policy: Policy) -> None:
        self.folder = folder
        self._policy = policy

    def place_for(self, run: Recorded) -> Path:
        return self.folder / (ANY_CLASS if self._policy.any_class else run.record.fingerprint.name)

    def judge(self, run: Recorded) -> Outcome:
        place = self.place_for(run)
        if not place.exists():
            return self._without_baseline(run)
        baseline = open_recorded(place)
        outcome = self._against(baseline, run)
        if outcome.definition:
            outcome.verdict = "stale"
        if not outcome.passed and baseline.record.fingerprint != run.record.fingerprint:
            outcome.other_classes = [self._other_class(baseline, run)]
        return outcome

    def accept(
        self, run: Recorded, steps: Callable[[], Sequence[Step]] = tuple, repeats: Sequence[Recorded] = ()
    ) -> Outcome:
        """Make `run` the baseline of its class, unless it and its repeats pass against the one that is there."""
        place = self.place_for(run)
        # Refuses a run in which the rules leave nothing to compare.
        bundles_agree(run.capture, run.capture, self._policy.rules)
        outcome = self._outcome(run, "created")
        if place.exists():
            try:
                baseline = open_recorded(place)
                outcome = self._against(baseline, run)
                holds = all(bundles_agree(baseline.capture, each.capture, self._policy.rules) for each in repeats)
                if holds and outcome.passed and not outcome.definition and self._is_complete(baseline, steps):
                    return replace(outcome, verdict="unchanged")
            except NewerFormatError:
                raise
            except (AuditError, FileNotFoundError) as error:
                outcome.notes.append(f"The old baseline could not be read: {str(error).splitlines()[0]}")
            outcome.verdict = "updated"
        self._write(run, steps(), place)
        if others := [folder.name for folder in self._folders() if folder != place and outcome.verdict == "updated"]:
            outcome.notes.append(f"The baselines of other classes were left as they are: {', '.join(others)}.")
        return replace(outcome, baseline=place)

    def _write(self, run: Recorded, steps: Sequence[Step], place: Path) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with workspace(self.folder) as scratch:
                write_recorded(scratch / "draft", run, self._lasting(run.manifest), self._policy.needs_values, steps)
                install(scratch / "draft", place)
        except OSError as error:
            raise AuditError(f"cannot write {place}: {error.strerror}. Any earlier baseline is whole.") from None

    def _lasting(self, manifest: Manifest) -> Manifest:
        selects = self._policy.rules.selects
        return Manifest(
            format=manifest.format,
            tool=manifest.tool,
            target=manifest.target,
            profiles=manifest.profiles,
            requested=manifest.requested,
            environment={key: text for key, text in manifest.environment.items() if _LASTING.fullmatch(key)},
            inputs=[replace(entry, file=None) for entry in manifest.inputs],
            tensors=[entry for entry in manifest.tensors if selects(entry.name)],
            others={name: text for name, text in manifest.others.items() if selects(name)},
        )

    def _is_complete(self, baseline: Recorded, steps: Callable[[], Sequence[Step]]) -> bool:
        """Whether it holds what the policy now asks for, and no more."""
        policy, manifest = self._policy, baseline.manifest
        if manifest.trace:
            trace_fits = policy.trace is not False and bool(read_trace(baseline.capture))
        else:
            trace_fits = not (policy.trace and steps())
        # A script that records nothing has no values, only the digest of its trace.
        tensors = [entry for entry in manifest.tensors if not entry.name.endswith(WHOLE_TRACE)]
        return (
            trace_fits
            and all(map(policy.rules.selects, (*baseline.capture.tensors, *manifest.others)))
            and all(bool(entry.file) == policy.needs_values(entry.name) for entry in tensors)
        )

    def _against(self, baseline: Recorded, run: Recorded) -> Outcome:
        comparison = self._compare(baseline, run)
        return replace(
            self._outcome(run, comparison.verdict),
            baseline=baseline.capture.folder,
            comparison=comparison,
            definition=_redefined(baseline, run),
            environment=self._environment(baseline, run),
        )

    def _compare(self, baseline: Recorded, run: Recorded) -> Comparison:
        # Without the manifests: a baseline leaves most of its own out, and that is no difference.
        a, b = replace(baseline.capture, manifest=None), replace(run.capture, manifest=None, label="this run")
        return compare_bundles(a, b, self._policy.rules)

    def _environment(self, baseline: Recorded, run: Recorded) -> list[Change]:
        found = changes(baseline.manifest.environment, self._lasting(run.manifest).environment)
        return sorted(found, key=lambda change: not change.key.startswith("version."))

    def _without_baseline(self, run: Recorded) -> Outcome:
        baselines = [open_recorded(folder) for folder in self._folders()]
        if not baselines:
            return self._outcome(run, "no-baseline")
        # An upgrade moves a few probes and other hardware many, so the nearest is the likeliest to be this machine's.
        ranked = sorted(
            ((self._other_class(baseline, run), baseline) for baseline in baselines),
            key=lambda pair: (len(pair[0].probes_moved), len(pair[0].versions), not pair[0].matches),
        )
        nearest, baseline = ranked[0]
        outcome = replace(self._against(baseline, run), other_classes=[other for other, _ in ranked])
        if outcome.definition:
            outcome.verdict = "stale"
        elif self._policy.any_class or not nearest.probes_moved:
            outcome.verdict = "no-baseline"
        else:
            outcome.verdict = "libraries-changed" if nearest.versions else "new-class"
        return outcome

    def _other_class(self, baseline: Recorded, run: Recorded) -> OtherClass:
        theirs, ours = baseline.record.fingerprint, run.record.fingerprint
        versions = [change for change in self._environment(baseline, run) if moves_probes(change.key)]
        if theirs.version != ours.version:
            versions.append(Change("probe set", theirs.version, ours.version))
        assert baseline.capture.folder
        return OtherClass(
            baseline.capture.folder.name,
            None if _redefined(baseline, run) else bundles_agree(baseline.capture, run.capture, self._policy.rules),
            [change.key for change in changes(theirs.probes, ours.probes)],
            len(theirs.probes | ours.probes),
            versions,
        )

    def _outcome(self, run: Recorded, verdict: Verdict) -> Outcome:
        return Outcome(name=run.record.audit, verdict=verdict, numerical_class=run.record.fingerprint.name)

    def _folders(self) -> list[Path]:
        return sorted(path for path in self.folder.glob("*") if re.fullmatch(f"{ANY_CLASS}|{CLASS_NAME}", path.name))


def definition_of(target: Target, settings: dict[str, Value]) -> dict[str, Value]:
    """What an audit computes, as opposed to where. Input files count by their contents, so they are not here."""
    fields = msgspec.to_builtins(replace(target, inputs={}, path="", function=""))
    path = target.path and os.path.normpath(target.path)
    return {
        "target": f"{path}:{target.function}".strip(":") or target.kind,
        **{key: msgspec.json.encode(value, order="sorted").decode() for key, value in fields.items() if key != "kind"},
        **{f"setting {key}": value for key, value in settings.items()},
    }


def _redefined(baseline: Recorded, run: Recorded) -> list[Change]:
    def definition(manifest: Manifest) -> dict[str, Value]:
        inputs = {f"input {e.name}": f"{e.dtype}{list(e.shape)} {e.digest}" for e in manifest.inputs}
        return definition_of(manifest.target, manifest.requested) | inputs

    return changes(definition(baseline.manifest), definition(run.manifest))
