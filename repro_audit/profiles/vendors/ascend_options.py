"""Ascend's `ge.*` options: those that are settings of ours, those that pass through, and the rules for them."""

import re
from typing import NamedTuple

from repro_audit.errors import AuditError, suggest
from repro_audit.profiles.settings import Settings, named, scalar_text
from repro_audit.protocol.manifest import Value

GRAPH, UB = GROUPS = ("GraphFusion", "UBFusion")
# `fusion` is ALL of both groups. Where the groups differ it is GraphFusion's, and this key holds UBFusion's.
UB_ALL = f"ascend.{UB}"
FUSION_FILE = "ge.fusionSwitchFile"
# The name that an export gives to that file.
SWITCHES = "fusion_switch.cfg"

ALL_LEVELS = ("global", "session", "graph")
# The options that take effect at only some of the levels.
LEVELS = {
    **dict.fromkeys(("ge.deterministic", "ge.exec.deviceId"), ("global",)),
    "ge.graphRunMode": ("global", "session"),
    "ge.session_device_id": ("session",),
    "ge.outputDatatype": ("session", "graph"),
    **dict.fromkeys(("ge.enableSingleStream", "ge.exec.frozenInputIndexes", "ge.exec.hostInputIndexes"), ("graph",)),
}


class Mapped(NamedTuple):
    key: str
    # Ascend's values and ours. Of two that mean the same, the first is exported.
    values: dict[str, Value]


class PassedThrough(NamedTuple):
    option: str
    pattern: str
    takes: str


_ONLY_ON_950 = {"HIF8": "hifloat8", "FP8E5M2": "float8_e5m2", "FP8E4M3FN": "float8_e4m3fn"}
_INTEGERS = {f"{sign}INT{bits}": f"{sign.lower()}int{bits}" for bits in (8, 16, 32, 64) for sign in ("U", "")}
MAPPED = {
    "ge.deterministic": Mapped("deterministic", {"0": False, "1": True}),
    "ge.enableSingleStream": Mapped("single_stream", {"false": False, "true": True}),
    "ge.bufferOptimize": Mapped("buffer_reuse", {"l2_optimize": True, "off_optimize": False, "l1_optimize": False}),
    "ge.outputDatatype": Mapped(
        "output_dtype", {"FP32": "float32", "FP16": "float16", "DOUBLE": "float64", **_INTEGERS, **_ONLY_ON_950}
    ),
}

_NUMBER = "(?:0|[1-9][0-9]{0,19})"
_FROZEN = f"{_NUMBER}(?:,{_NUMBER},{_NUMBER})?"
# By their names in the [ascend] table.
PASSED_THROUGH = {
    row.option.rpartition(".")[2]: row
    for row in (
        PassedThrough("ge.constLifecycle", "session|graph", "session or graph"),
        PassedThrough("ge.graphRunMode", "0|1", "0 (online inference) or 1 (training)"),
        PassedThrough("ge.exec.deviceId", f"-1|{_NUMBER}", "an integer from -1"),
        PassedThrough("ge.session_device_id", _NUMBER, "an integer from 0"),
        PassedThrough(
            "ge.exec.rankTableFile", r"[^\x00-\x1f\ud800-\udfff]*[^/\x00-\x1f\ud800-\udfff]", "a file's path"
        ),
        PassedThrough("ge.exec.rankId", _NUMBER, "an integer from 0"),
        PassedThrough(
            "ge.exec.frozenInputIndexes",
            f"{_FROZEN}(?:;{_FROZEN})*",
            'input indexes, as "0;1", or index,address,length in decimal, as "0,88832131,4;1,88832135,4"',
        ),
        PassedThrough("ge.exec.hostInputIndexes", f"{_NUMBER}(?:;{_NUMBER})*", 'input indexes, as "0;1"'),
        PassedThrough("ge.socVersion", "Ascend[A-Za-z0-9_-]+", "Ascend and then the chip's name, as Ascend910B1"),
    )
}
_SPELLINGS = {
    spelling: name for name, row in PASSED_THROUGH.items() for spelling in (name, row.option, row.option[len("ge.") :])
}


def table_entry(name: str, value: object) -> tuple[str, Value]:
    """One entry of the [ascend] table, validated, as a setting. An option may be named with or without its prefix."""
    if name.startswith("passes.") and name not in ("passes.", "passes.ALL"):
        return f"ascend.{name}", one_of(f"ascend.{name}", value, GROUPS)
    if name == UB:
        return UB_ALL, one_of(UB_ALL, value, ("on", "off", "default"))
    option = f"ge.{name.removeprefix('ge.')}"
    if option in MAPPED:
        raise AuditError(f"{option} does not go in [ascend]. It is the setting {MAPPED[option].key}.")
    if option == FUSION_FILE:
        raise AuditError(f"{option} does not go in [ascend]. Name the file in extends, or pass it as a profile.")
    if name not in _SPELLINGS:
        raise AuditError(f"unknown Ascend option {name!r}. {suggest(name.rpartition('.')[2], PASSED_THROUGH)}")
    key, row = f"ascend.{_SPELLINGS[name]}", PASSED_THROUGH[_SPELLINGS[name]]
    text = scalar_text(key, value, row.takes).strip()
    if not re.fullmatch(row.pattern, text):
        raise AuditError(f"{key} ({row.option}) takes {row.takes}, not {text!r}.")
    if name.endswith("Indexes") and len(set(_indexes(text))) < len(_indexes(text)):
        raise AuditError(f"{key} ({row.option}) names an input twice: {text!r}.")
    return key, text


def option_entry(option: str, value: object) -> tuple[str, Value]:
    """One `ge.*` option, validated, as a setting."""
    if option in MAPPED:
        key, values = MAPPED[option]
        if isinstance(value, bool) and value in values.values():
            return key, value
        return key, values[one_of(option, value, (*values,))]
    known = [row.option for row in PASSED_THROUGH.values()]
    if option not in known:
        raise AuditError(f"unknown Ascend option {option!r}. {suggest(option, [*MAPPED, FUSION_FILE, *known])}")
    return table_entry(option, value)


def check_together(settings: Settings) -> None:
    """The rules between options. They hold for the layered result, since each layer may give one half."""
    given = {name: str(value) for name, value in named(settings, "ascend").items()}
    if "rankId" in given and "rankTableFile" not in given:
        raise AuditError("ascend.rankId needs ascend.rankTableFile, the file that the rank is looked up in.")
    if given.get("deviceId") == "-1" and given.get("graphRunMode") == "1":
        raise AuditError(
            "ascend.deviceId is -1, which is for online inference, but ascend.graphRunMode is 1 (training)."
        )
    frozen, host = (set(_indexes(given.get(f"{kind}InputIndexes", ""))) for kind in ("frozen", "host"))
    if both := frozen & host:
        raise AuditError(
            f"input {min(both)} is in both ascend.frozenInputIndexes and ascend.hostInputIndexes. Take it out of one."
        )
    dtype, chip = settings.get("output_dtype"), given.get("socVersion")
    if dtype in _ONLY_ON_950.values() and chip and not is_950(settings):
        raise AuditError(f"output_dtype={dtype} needs an Ascend 950, but ascend.socVersion is {chip}.")


def is_950(settings: Settings) -> bool:
    return str(settings.get("ascend.socVersion", "")).startswith("Ascend950")


def _indexes(text: str) -> list[int]:
    return [int(entry.partition(",")[0]) for entry in text.split(";") if entry]


def one_of(name: str, value: object, choices: tuple[str, ...]) -> str:
    """The choice that `value` spells, in any letter case."""
    text = scalar_text(name, value, f"one of {', '.join(choices)}").strip()
    for choice in choices:
        if choice.lower() == text.lower():
            return choice
    raise AuditError(f"unknown value {text!r} for {name}. {suggest(text, choices)}")
