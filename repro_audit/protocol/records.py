"""Writes dataclasses as JSON with the standard library. The parent reads and validates them with msgspec."""

import dataclasses
import functools
import json
from typing import Any


def fields_of(record: Any, *, defaults: bool = False) -> dict[str, Any]:
    """A dataclass's fields by name. Those that have their default value are left out, unless `defaults` is set."""
    kind: type = type(record)
    values = ((name, getattr(record, name), default) for name, default in _defaults(kind))
    return {name: value for name, value, default in values if defaults or value != default}


def to_json(value: object) -> bytes:
    """Compact JSON. Dataclasses may be at any depth, and are written without their default values."""
    # A file name that is not UTF-8 holds lone surrogates, which JSON parsers refuse.
    return _ENCODER.encode(value).encode(errors="replace")


@functools.cache
def _defaults(kind: type) -> list[tuple[str, object]]:
    return [
        (field.name, field.default if field.default_factory is dataclasses.MISSING else field.default_factory())
        for field in dataclasses.fields(kind)
    ]


_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"), default=fields_of)
