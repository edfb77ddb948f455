"""A side as the user writes it: profiles, captures and KEY=VALUE choices, layered."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from repro_audit.audit.explain.sides import describe_choices, kind_of, refuse_misspelt
from repro_audit.audit.explain.sides.kind import Role
from repro_audit.errors import AuditError
from repro_audit.execute.runs import manifest_of
from repro_audit.profiles.layers import checked_table, consistent, load_profile
from repro_audit.profiles.secrets import without_secrets
from repro_audit.profiles.settings import Settings, value_text
from repro_audit.protocol.manifest import Manifest, Target
from repro_audit.storage.capture import open_capture
from repro_audit.storage.tensor import Bundle

# A capture may come from anyone. Variables that choose which code a process loads are never taken from one.
_LOADS_CODE = re.compile(r"env\.(LD_|DYLD_|PYTHON(?!HASHSEED)|BASH|ENV$|CC$|CXX$|.*(PATH|DIR|HOME|PLUGINS?|LIBRARY)$)")
# Nor are arguments that could name a file, a module or a command: only flags, single words and numbers are.
_INERT = re.compile(r"(?:[-+=,\w]|(?<![A-Za-z_.])\.(?=\d))*", re.ASCII)


class Side(Struct):
    label: str
    choices: Settings
    # Set while the side is a capture whose bits have not been reproduced here.
    capture: Bundle | None = None


def parse_side(layers: Sequence[str], target: Target, shared_profiles: Sequence[str], shared: Settings) -> Side:
    """A capture on its own stands for its outputs. Under other layers it stands for its settings and arguments."""
    choices, labels, capture = dict(shared), [], None
    for layer in layers:
        key, equals, text = layer.partition("=")
        label = layer
        if os.path.isfile(os.path.join(layer, "manifest.json")):
            capture = open_capture(Path(layer))
            choices |= settings_from(manifest_of(capture)) | _arguments_from(manifest_of(capture).target, target)
        elif equals and not os.path.isfile(layer):
            kind = kind_of(key := key.strip())
            refuse_misspelt(key)
            choices |= (given := kind.parse(key, text, target))
            # A revision keeps the name that the user knows it by, and `isa` is not spelt out.
            if given.get(key) == text or key.startswith(("env.", "args")):
                label = f"{key}={value_text(kind.shown(key, given[key]))}"
        else:
            choices |= load_profile(layer).settings
        labels.append(label)
    consistent({key: value for key, value in choices.items() if kind_of(key).role is Role.SETTING})
    return Side(
        " ".join(labels) or (describe_choices(shared) if len(shared) < 4 else " + ".join(shared_profiles)),
        choices,
        capture if len(layers) == 1 else None,
    )


def settings_from(manifest: Manifest) -> Settings:
    safe = {key: value for key, value in manifest.requested.items() if not _LOADS_CODE.match(key)}
    return checked_table(without_secrets(safe))


def _arguments_from(theirs: Target, ours: Target) -> Settings:
    """The arguments that a capture of the same script or function ran with, where they differ and are safe to use."""
    same = (theirs.kind, Path(theirs.path).name, theirs.function) == (ours.kind, Path(ours.path).name, ours.function)
    if not same or not (ours.is_users_code and ours.runs_in_worker):
        return {}
    found: Settings = {}
    if theirs.args != ours.args and all(map(_is_inert, theirs.args)):
        found["args"] = shlex.join(theirs.args)
    for name, value in theirs.params.items():
        if isinstance(value, int | float | str) and _is_inert(str(value)) and name.isidentifier():
            found[f"arg.{name}"] = repr(value) if isinstance(value, float) else json.dumps(value)
    return found


def _is_inert(word: str) -> bool:
    return bool(_INERT.fullmatch(word)) and not any(map(os.path.lexists, word.split("=")))


def target_for(given: Target, sides: Sequence[Side]) -> Target:
    """With no TARGET, a capture of the op suite says which ops to run. Code that a capture names is never run."""
    for side in sides:
        if side.capture and given == Target("suite"):
            theirs = manifest_of(side.capture).target
            if not theirs.is_suite:
                raise AuditError(f"{side.label} is a capture of {theirs}. Give that as the TARGET, to run it here.")
            frameworks = dict.fromkeys(name.split(".")[0] for name in side.capture.tensors)
            return Target("suite", frameworks=theirs.frameworks or tuple(frameworks), ops=theirs.ops)
    return given
