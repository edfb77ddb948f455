"""The kinds of side. Each is one file and one row here, and parses, applies and describes its KEY=VALUE."""

import difflib
from pathlib import Path

from repro_audit.audit.explain.sides import (
    args,
    cpu,
    device,
    input_file,
    keyword_argument,
    launcher,
    python,
    revision,
    setting,
    target,
)
from repro_audit.audit.explain.sides.kind import Kind
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import Runs
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.settings import Settings, settings_text
from repro_audit.profiles.table import TABLE

# In the order in which they are applied. Any other key is a setting.
KINDS = {
    "target": target.KIND,
    "args": args.KIND,
    "input.NAME": input_file.KIND,
    "arg.NAME": keyword_argument.KIND,
    revision.KEY: revision.KIND,
    "python": python.KIND,
    "launcher": launcher.KIND,
    "cpu": cpu.KIND,
    "device": device.KIND,
}


def kind_of(key: str) -> Kind:
    family, dot, _ = key.partition(".")
    return KINDS.get(f"{family}.NAME" if dot else key, setting.KIND)


def refuse_misspelt(key: str) -> None:
    """The error for an unknown setting knows only the settings, so it would not suggest `git` for `gti`."""
    family = key.partition(".")[0]
    near = difflib.get_close_matches(family, [name.removesuffix(".NAME") for name in KINDS], n=2, cutoff=0.66)
    if kind_of(key) is setting.KIND and near and family not in {name.partition(".")[0] for name in TABLE}:
        spelt = (f"{name}=" if name in KINDS else f"{name}.NAME=" for name in near)
        raise AuditError(f"unknown side {key}=. Did you mean {' or '.join(spelt)}?")


def shown_choices(choices: Settings) -> Settings:
    return {key: kind_of(key).shown(key, value) for key, value in choices.items()}


def describe_choices(choices: Settings) -> str:
    return settings_text(shown_choices(choices)) or "default"


def cache_for(runs: Runs, base: RunSpec) -> RunCache:
    """A cache whose choices may be of any kind."""
    return RunCache(runs, base, lambda spec, choices: _applied(spec, choices, runs.folder), describe_choices)


def _applied(spec: RunSpec, choices: Settings, workspace: Path) -> RunSpec:
    for kind in (*KINDS.values(), setting.KIND):
        for key, value in choices.items():
            if kind_of(key) is kind:
                spec = kind.apply(spec, key, value, workspace)
    return spec
