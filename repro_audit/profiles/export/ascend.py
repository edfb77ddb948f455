"""Settings as Ascend's `ge.*` options, its fusion_switch.cfg, and the calls of its framework adapters."""

import json

from repro_audit.errors import AuditError
from repro_audit.profiles.export.comments import header, joined
from repro_audit.profiles.settings import Settings, named
from repro_audit.profiles.vendors.ascend_files import ALL
from repro_audit.profiles.vendors.ascend_options import (
    ALL_LEVELS,
    FUSION_FILE,
    GRAPH,
    LEVELS,
    MAPPED,
    PASSED_THROUGH,
    SWITCHES,
    UB,
    UB_ALL,
    is_950,
)
from repro_audit.registry import FRAMEWORKS

SETUP, OPTIONS = "ascend_setup.py", "ge_options.json"
# The call of the graph engine that takes the options of each level.
_CALLS = {"global": "GEInitialize", "session": "Session", "graph": "AddGraph"}
_LOCAL_PASSES = {name for spec in FRAMEWORKS.values() for name in spec.passes}

Groups = dict[str, dict[str, str]]


def ascend_export(settings: Settings, source: str, framework: str) -> dict[str, str]:
    """The files, by name. The first says what is left out."""
    if not FRAMEWORKS[framework].has("ascend"):
        adapters = " and ".join(sorted(name for name, spec in FRAMEWORKS.items() if spec.has("ascend")))
        raise AuditError(f"Ascend has adapters for {adapters}. Pass one as --framework, not {framework}.")
    left_out = {key: reason for key in settings if (reason := _reason(key, settings))}
    kept = {key: value for key, value in settings.items() if key not in left_out}
    groups = _groups(kept)
    options = _options(kept) | ({FUSION_FILE: f"./{SWITCHES}"} if groups else {})
    calls, taken = FRAMEWORKS[framework].load("ascend").setup_calls(options, settings.get("overflow"))
    notes = _notes(kept)
    if rest := [option for option in options if option not in taken]:
        notes.append(f"These calls do not set {', '.join(rest)}. {OPTIONS} has them, by level.")
        notes += [f'Pass the "{level}" options to {_CALLS[level]}.' for level in _by_level(options)]
    purpose = "For Ascend. It follows Huawei's documentation, and was not run on an NPU."
    files = {
        SETUP: joined(header(purpose, source, settings, left_out, notes), calls),
        OPTIONS: _json(_by_level(options)),
    }
    return files | ({SWITCHES: _json({"Switch": groups})} if groups else {})


def _reason(key: str, settings: Settings) -> str | None:
    family, _, name = key.partition(".")
    if is_950(settings) and (key == UB_ALL or (family == "passes" and _group_of(name, settings) == UB)):
        return "an Ascend 950 has no UB fusion"
    if family == "passes":
        foreign = name == ALL or (name in _LOCAL_PASSES and f"ascend.{key}" not in settings)
        return "not a pass of Ascend's compiler" if foreign else None
    if family == "ascend":
        return f"{name} is not set" if name.startswith("passes.") and name not in settings else None
    if key in ("fusion", "overflow") or _options({key: settings[key]}):
        return None
    return (
        "ge.outputDatatype has no such value"
        if key == "output_dtype"
        else "no counterpart among the ge.* options that repro-audit knows"
    )


def _options(settings: Settings) -> dict[str, str]:
    options: dict[str, str] = {}
    for option, (key, values) in MAPPED.items():
        if spellings := [theirs for theirs, ours in values.items() if ours == settings.get(key)]:
            options[option] = spellings[0]
    given = named(settings, "ascend")
    return options | {row.option: str(given[name]) for name, row in PASSED_THROUGH.items() if name in given}


def _by_level(options: dict[str, str]) -> Groups:
    """Each option at the widest level that it takes effect at. At any other level, the graph engine ignores it."""
    levels = {level: {name: text for name, text in options.items() if _widest(name) == level} for level in _CALLS}
    return {level: chosen for level, chosen in levels.items() if chosen}


def _widest(option: str) -> str:
    return LEVELS.get(option, ALL_LEVELS)[0]


def _groups(settings: Settings) -> Groups:
    every = _state(settings["fusion"]) if "fusion" in settings else "default"
    states = {GRAPH: every, UB: "default" if is_950(settings) else str(settings.get(UB_ALL, every))}
    groups: Groups = {group: {} if state == "default" else {ALL: state} for group, state in states.items()}
    for name, on in named(settings, "passes").items():
        groups[_group_of(name, settings)][name] = _state(on)
    return {group: entries for group, entries in groups.items() if entries}


def _group_of(name: str, settings: Settings) -> str:
    return str(settings.get(f"ascend.passes.{name}", GRAPH))


def _state(on: object) -> str:
    return "on" if on else "off"


def _notes(settings: Settings) -> list[str]:
    notes = [
        f'{name} is taken for a graph fusion. If it is a UB fusion, set ascend.passes.{name} = "{UB}".'
        for name in named(settings, "passes")
        if f"ascend.passes.{name}" not in settings
    ]
    if settings.get("fusion") is False:
        notes.append(f'"{ALL}": "off" leaves on the fusions that Ascend cannot do without.')
    if settings.get("single_stream"):
        notes.append("A single stream needs static shapes, and no Cmo, Merge, Switch, Enter or RefEnter op.")
    if settings.get("overflow") == "saturate":
        notes.append("On Atlas A2 and A3, Huawei keeps saturation for compatibility only, and advises Inf/NaN.")
    if settings.get("overflow") == "inf-nan":
        notes.append("The first Atlas training products can only saturate.")
    return notes


def _json(content: object) -> str:
    return json.dumps(content, indent=4) + "\n"
