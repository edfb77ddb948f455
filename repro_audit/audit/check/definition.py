"""What an audit computes, as opposed to where: a baseline of another definition is stale."""

import os
import re
from copy import replace

import msgspec

from repro_audit.compare.context import Change, changes
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.secrets import HIDDEN, shown_settings, shown_target
from repro_audit.protocol.manifest import Manifest, Target, Value
from repro_audit.protocol.records import fields_of
from repro_audit.protocol.trace import WHOLE_TRACE
from repro_audit.storage.baseline import Recorded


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
