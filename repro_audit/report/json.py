"""Renders a result as strict JSON."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any

import msgspec

SCHEMA = 1


def render(command: str, data: Mapping[str, Any]) -> str:
    text = json.dumps(strict({"schema": SCHEMA, "command": command, **data}), allow_nan=False)
    return msgspec.json.format(text, indent=2) + "\n"


def strict(value: Any) -> Any:
    """`value` in JSON's own types, with non-finite numbers as "nan", "inf" and "-inf"."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(float(value))
    if isinstance(value, str):
        # A file name that is not UTF-8 holds lone surrogates, which strict parsers refuse.
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {strict(str(key)): strict(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [strict(member) for member in value]
    return strict(msgspec.to_builtins(value, enc_hook=_simplify))


def _simplify(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, complex):
        return str(value)
    return value.tolist()
