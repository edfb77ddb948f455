"""Renders a result as strict JSON."""

import dataclasses
import json
import math
import os
import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from repro_audit.protocol.records import fields_of

SCHEMA = 1


class Ready(Struct):
    """A value that is already in JSON's own types, and too large to go through again."""

    value: Any


def render(command: str, data: Mapping[str, Any]) -> str:
    fields = strict({"schema": SCHEMA, "command": command, **data})
    text = msgspec.json.format(msgspec.json.encode(fields), indent=2).decode()
    # Only ASCII is safe from a terminal, which may act on other characters.
    if not text.isascii() or "\x7f" in text:
        text = re.sub("[^\0-~]+", lambda run: json.dumps(run[0])[1:-1], text)
    return text + "\n"


def strict(value: Any) -> Any:
    """`value` in JSON's own types, with non-finite numbers as "nan", "inf" and "-inf"."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, str):
        # A file name that is not UTF-8 holds lone surrogates, which strict parsers refuse.
        return str(value) if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {strict(str(key)): strict(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [strict(member) for member in value]
    if isinstance(value, Ready):
        return value.value
    if dataclasses.is_dataclass(value):
        return strict(fields_of(value))
    return strict(msgspec.to_builtins(value, enc_hook=_simplify))


def _simplify(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, complex):
        return str(value)
    return value.tolist()
