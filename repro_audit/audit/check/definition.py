"""What an audit computes, as opposed to where: a baseline of another definition is stale."""

import os
import re
from copy import replace

import msgspec

from repro_audit.compare.metadata_diff import Change, changes
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.secrets import HIDDEN, shown_settings, shown_target
from repro_audit.protocol.manifest import Manifest, Target, Value
from repro_audit.protocol.records import fields_of
from repro_audit.protocol.trace import WHOLE_TRACE
from repro_audit.storage.baseline import Recorded
from repro_audit.storage.tensor import Bundle


def redefined(baseline: Recorded, after: Manifest) -> list[Change]:
    """How the definition of the run that left `after` differs from the baseline's."""

    def with_inputs(manifest: Manifest) -> dict[str, Value]:
        inputs = {f"input {e.name}": f"{e.dtype}{list(e.shape)} {e.digest}" for e in manifest.inputs}
        return _definition(manifest.target, manifest.requested) | inputs

    before = baseline.manifest
    if baseline.record.format > 1:
        return changes(with_inputs(before), with_inputs(after))
    # Format 1 was written under other rules for secrets: it may show one that is now hidden, or hide a harmless value.
    before = replace(before, target=shown_target(before.target, {}), requested=shown_settings(before.requested))
    return [
        change for change in changes(with_inputs(before), with_inputs(after)) if not _differs_only_if_hidden(change)
    ]


def newly_seen(baseline: Recorded, after: Manifest) -> list[str]:
    """The results that a script printed and wrote, if its baseline has nothing but the digest of its op trace."""
    before = baseline.manifest
    if after.observed and not before.observed and all(entry.name.endswith(WHOLE_TRACE) for entry in before.tensors):
        return [*(entry.name for entry in after.tensors), *after.others]
    return []


def not_covered(baseline: Recorded, after: Manifest) -> list[str]:
    """What a script printed and wrote, if its baseline is from a release that saw only what it recorded."""
    before = baseline.manifest
    if baseline.record.format > 1 or not after.observed or newly_seen(baseline, after):
        return []
    known = {*(entry.name for entry in before.tensors), *before.others}
    return [name for name in after.observed_names if name not in known]


def covered_capture(baseline: Recorded, run: Recorded) -> Bundle:
    """The run's capture, without what `not_covered` names."""
    uncovered = set(not_covered(baseline, run.manifest))
    return replace(
        run.capture,
        tensors={name: tensor for name, tensor in run.capture.tensors.items() if name not in uncovered},
        others={name: text for name, text in run.capture.others.items() if name not in uncovered},
    )


def departures(manifest: Manifest, spec: RunSpec) -> list[Change]:
    """How the definition of a captured run differs from `spec`. Input data is not compared: only a run reads it."""
    target = shown_target(spec.target, spec.settings)
    return changes(_definition(manifest.target, manifest.requested), _definition(target, shown_settings(spec.settings)))


def _differs_only_if_hidden(change: Change) -> bool:
    pattern = '[^"]*'.join(map(re.escape, str(change.a).split(HIDDEN)))
    return HIDDEN in str(change.a) and change.b is not None and re.fullmatch(pattern, str(change.b)) is not None


def _definition(target: Target, settings: dict[str, Value]) -> dict[str, Value]:
    """Input files count by their contents, so their paths are not here."""
    fields = fields_of(replace(target, inputs={}, path="", function=""))
    path = target.path and os.path.normpath(target.path)
    return {
        "target": f"{path}:{target.function}".strip(":") or target.kind,
        **{key: msgspec.json.encode(value, order="sorted").decode() for key, value in fields.items() if key != "kind"},
        **{f"setting {key}": value for key, value in settings.items()},
    }
