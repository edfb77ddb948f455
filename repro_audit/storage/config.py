"""Reads the TOML and JSON files that users type."""

from pathlib import Path
from typing import Any

from repro_audit.errors import AuditError

MAX_BYTES = 1 << 22


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise AuditError(f"{path} is not valid TOML: {error}") from None


def read_json(path: Path) -> Any:
    import json

    try:
        return json.loads(read_text(path), object_pairs_hook=_unique_keys)
    except (ValueError, RecursionError) as error:
        raise AuditError(f"{path} is not valid JSON: {error}") from None


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise AuditError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for a settings file.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise AuditError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if table.setdefault(key, value) != value:
            raise ValueError(f"{key!r} is given twice, with different values")
    return table
