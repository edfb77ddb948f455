"""A side: profiles, settings and captures, layered."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import PLACES, describe
from repro_audit.execute.runs import manifest_of
from repro_audit.profiles.layers import checked_table, consistent, load_profile, parse_assignment
from repro_audit.profiles.secrets import without_secrets
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Manifest, Target
from repro_audit.storage.capture import open_capture
from repro_audit.storage.tensor import Bundle

# A capture may come from anyone. Variables that choose which code a process loads are never taken from one.
_LOADS_CODE = re.compile(r"env\.(LD_|DYLD_|PYTHON(?!HASHSEED)|BASH|ENV$|CC$|CXX$|.*(PATH|DIR|HOME|PLUGINS?|LIBRARY)$)")


class Side(Struct):
    label: str
    choices: Settings
    # Set while the side is a capture whose bits have not been reproduced here.
    capture: Bundle | None = None


def parse_side(layers: Sequence[str], shared_profiles: Sequence[str], shared: Settings) -> Side:
    """A capture on its own stands for its outputs. Under other layers it stands for its settings."""
    choices, labels, capture = dict(shared), [], None
    for layer in layers:
        key, equals, value = layer.partition("=")
        label = layer
        if (Path(layer) / "manifest.json").is_file():
            capture = open_capture(Path(layer))
            choices |= settings_from(manifest_of(capture))
        elif equals and key in PLACES:
            if key == "device" and not re.fullmatch(r"cpu|cuda(:[0-9]{1,4})?", value):
                raise AuditError(f"device takes cpu, cuda or cuda:N, not {value!r}.")
            choices[key] = value
        elif equals and not Path(layer).is_file():
            choices |= (given := parse_assignment(layer))
            label = describe(given) if key.startswith("env.") else layer
        else:
            choices |= load_profile(layer).settings
        labels.append(label)
    return Side(
        " ".join(labels) or (describe(shared) if len(shared) < 4 else " + ".join(shared_profiles)),
        consistent(choices),
        capture if len(layers) == 1 else None,
    )


def settings_from(manifest: Manifest) -> Settings:
    safe = {key: value for key, value in manifest.requested.items() if not _LOADS_CODE.match(key)}
    return checked_table(without_secrets(safe))


def target_for(given: Target, sides: Sequence[Side]) -> Target:
    """With no TARGET, a capture of the op suite says which ops to run. Code that a capture names is never run."""
    for side in sides:
        if side.capture and given == Target("suite"):
            theirs = manifest_of(side.capture).target
            if theirs.kind != "suite":
                raise AuditError(f"{side.label} is a capture of {theirs}. Give that as the TARGET, to run it here.")
            frameworks = dict.fromkeys(name.split(".")[0] for name in side.capture.tensors)
            return Target("suite", frameworks=theirs.frameworks or tuple(frameworks), ops=theirs.ops)
    return given
