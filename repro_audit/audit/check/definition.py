"""What an audit computes, as opposed to where: a baseline of another definition is stale."""

import os
from copy import replace

import msgspec

from repro_audit.compare.context import Change, changes
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.secrets import shown_settings, shown_target
from repro_audit.protocol.manifest import Manifest, Target, Value
from repro_audit.protocol.records import fields_of


def redefined(before: Manifest, after: Manifest) -> list[Change]:
    def with_inputs(manifest: Manifest) -> dict[str, Value]:
        inputs = {f"input {e.name}": f"{e.dtype}{list(e.shape)} {e.digest}" for e in manifest.inputs}
        return _definition(manifest.target, manifest.requested) | inputs

    return changes(with_inputs(before), with_inputs(after))


def departures(manifest: Manifest, spec: RunSpec) -> list[Change]:
    """How a run differs from one of `spec`, but for the input data, which only a run reads."""
    target = shown_target(spec.target, spec.settings)
    return changes(_definition(manifest.target, manifest.requested), _definition(target, shown_settings(spec.settings)))


def _definition(target: Target, settings: dict[str, Value]) -> dict[str, Value]:
    """Input files count by their contents, so their paths are not here."""
    fields = fields_of(replace(target, inputs={}, path="", function=""))
    path = target.path and os.path.normpath(target.path)
    return {
        "target": f"{path}:{target.function}".strip(":") or target.kind,
        **{key: msgspec.json.encode(value, order="sorted").decode() for key, value in fields.items() if key != "kind"},
        **{f"setting {key}": value for key, value in settings.items()},
    }
