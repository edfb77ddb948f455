"""Looks settings up in the table, and checks and prints their values."""

import re

from repro_audit.errors import AuditError, suggest
from repro_audit.floats.formats import dtype_named
from repro_audit.interface.setting import Facts, Meaning, Setting
from repro_audit.profiles.table import TABLE
from repro_audit.protocol.manifest import Settings as Settings
from repro_audit.protocol.manifest import Value
from repro_audit.registry import FRAMEWORKS

# What is set for the whole worker, or done by repro-audit itself, is reported under this name.
PROCESS = "process"
ISA_KEYS = tuple(key for key in TABLE if key.startswith("isa_"))

_BOOLEANS = {"true": True, "on": True, "yes": True, "1": True, "false": False, "off": False, "no": False, "0": False}


def setting_for(key: str) -> Setting:
    family, dot, name = key.partition(".")
    row = TABLE.get(f"{family}.NAME" if dot else key)
    if row is None:
        raise AuditError(f"unknown setting {key!r}. {suggest(key, TABLE)}")
    if dot and not re.fullmatch(r"[^=\s\0]+", name):
        raise AuditError(f"{key!r} needs a name after the dot, with no spaces or '=' in it.")
    return row


def meanings_of(key: str) -> dict[str, Meaning]:
    """What a key means in each framework that has something for it to act on."""
    key = setting_for(key).key
    return {name: spec.meanings[key] for name, spec in FRAMEWORKS.items() if key in spec.meanings}


def is_foreign(key: str, value: Value, framework: str) -> bool:
    """Whether the value belongs to other frameworks only."""
    owners = [name for name, meaning in meanings_of(key).items() if value in meaning.own_values]
    return bool(owners) and framework not in owners


def observations(key: str, facts: Facts) -> dict[str, Value]:
    """The value that a run behaved as, by each source that says. The one that speaks best for the run is first."""
    meanings = sorted(meanings_of(key).items(), key=lambda item: FRAMEWORKS[item[0]].always_loaded)
    seen = {name: meaning.observed(facts) for name, meaning in meanings} | {PROCESS: setting_for(key).observed(facts)}
    return {name: value for name, value in seen.items() if value is not None}


def conflicting(key: str, settings: Settings) -> list[str]:
    """The other keys of `settings` whose values cannot be combined with this one's."""
    excluded = TABLE[key].conflicts.get(settings[key], {}) if key in TABLE else {}
    return [other for other, value in excluded.items() if settings.get(other) == value]


def checked(key: str, value: object) -> Value:
    """`value` as the key's own type. Text from a command line and typed values from a file are both taken."""
    values = setting_for(key).values
    text = scalar_text(key, value, describe_values(key))
    if values is str:
        if "\0" in text:
            raise AuditError(f"the value of {key} holds a NUL character.")
        return text
    text = text.strip().lower()
    if values is bool and text in _BOOLEANS:
        return _BOOLEANS[text]
    if isinstance(values, range) and re.fullmatch(r"[0-9]{1,19}", text) and int(text) in values:
        return int(text)
    if not isinstance(values, tuple):
        raise AuditError(f"{key} takes {describe_values(key)}, not {value!r}.")
    if key == "output_dtype":
        text = dtype_named(text).name
    text = setting_for(key).aliases.get(text, text)
    if text not in values:
        raise AuditError(f"unknown value {value!r} for {key}. {suggest(text, values)}")
    return text


def scalar_text(name: str, value: object, takes: str) -> str:
    """A value from a file as text. What is nested or huge is not quoted, since `repr` can fail on it."""
    if isinstance(value, str) or (isinstance(value, int) and value.bit_length() <= 64):
        return value_text(value)
    kinds = {dict: "a table", list: "a list", int: "a number this large", type(None): "null"}
    hint = " Put it in quotes." if takes == "text" and type(value) not in (dict, list) else ""
    raise AuditError(f"{name} takes {takes}, not {kinds.get(type(value)) or value}.{hint}")


def describe_values(key: str) -> str:
    values = setting_for(key).values
    if isinstance(values, tuple):
        return "a dtype name" if key == "output_dtype" else ", ".join(values)
    if isinstance(values, range):
        return f"an integer from {values[0]}" + (f" to {values[-1]}" if values[-1] < 2**32 else "")
    return "true or false" if values is bool else "text"


def value_text(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def settings_text(settings: Settings) -> str:
    return " ".join(f"{key}={value_text(value)}" for key, value in settings.items())


def named(settings: Settings, family: str) -> Settings:
    """The settings of one family, such as `env`, by the name after the dot."""
    return {key.removeprefix(f"{family}."): value for key, value in settings.items() if key.startswith(f"{family}.")}
