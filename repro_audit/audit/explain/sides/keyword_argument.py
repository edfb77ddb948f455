"""`arg.NAME=VALUE`: calls the function with that keyword. The value is read as TOML, or else as a string."""

import json
import tomllib
from copy import replace
from pathlib import Path
from typing import Any

from repro_audit.audit.explain.sides.kind import Kind, Role
from repro_audit.errors import AuditError
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.secrets import HIDDEN, Scrubber
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Target, Value


def _value_of(text: str) -> Any:
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
        # A date stays the text that it was written as, since a manifest holds only JSON's types.
        json.dumps(value)
    except ValueError, TypeError, RecursionError:
        # Python's spelling would otherwise be a string, and the string "False" is true.
        return {"True": True, "False": False}.get(text, text)
    return value


def _name(key: str) -> str:
    return key.removeprefix("arg.")


def _parse(key: str, text: str, target: Target) -> Settings:
    if not _name(key).isidentifier():
        raise AuditError(f"{key}=: {_name(key)!r} is not the name of an argument. Write arg.NAME=VALUE.")
    return {key: text}


def _apply(spec: RunSpec, key: str, value: Value, workspace: Path) -> RunSpec:
    target = spec.target
    if not target.function:
        raise AuditError(f'{key}= is for a target FILE.py:FUNCTION. For a script, write args="--{_name(key)} VALUE".')
    if _name(key) in target.inputs:
        raise AuditError(f"{key}= names an argument that is also an input file. Give only one of them.")
    return replace(spec, target=replace(target, params=target.params | {_name(key): _value_of(str(value))}))


def _shown(key: str, value: Value) -> Value:
    given = _value_of(str(value))
    hidden = Scrubber().value(_name(key), given)
    return str(hidden) if HIDDEN in str(hidden) else value


KIND = Kind(Role.PROGRAM, _apply, _parse, _shown, unset=lambda key, base: "the function's default")
