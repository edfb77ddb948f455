"""Renders a result as strict JSON."""

import dataclasses
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from repro_audit.protocol.records import fields_of

SCHEMA = 1


class Ready(Struct):
    """A value that is already in JSON's own types, and too large to go through again."""

    value: Any


class LongList(Struct):
    """A list that is made and written a block at a time. No block is empty, and all are in JSON's own types."""

    blocks: Callable[[], Iterable[list[Any]]]

    def whole(self) -> list[Any]:
        return [member for block in self.blocks() for member in block]


def render(command: str, data: Mapping[str, Any]) -> str:
    return "".join(pieces(command, data))


def pieces(command: str, data: Mapping[str, Any]) -> Iterator[str]:
    """The text, in pieces that are never all in memory."""
    # Each long list is first written as this mark, which no text of the user's can hold except by chance.
    mark, lists = os.urandom(16).hex(), []

    def put_off(long: LongList) -> str:
        lists.append(long)
        return mark

    *heads, tail = _text(strict({"schema": SCHEMA, "command": command, **data}, put_off)).split(f'"{mark}"')
    for head, long in zip(heads, lists, strict=True):
        line = head.rpartition("\n")[2]
        new_line = "\n" + line[: len(line) - len(line.lstrip())]
        yield f"{head}["
        for number, block in enumerate(long.blocks()):
            yield "," * bool(number) + _text(block).removeprefix("[").removesuffix("\n]").replace("\n", new_line)
        yield f"{new_line}]"
    yield tail + "\n"


def strict(value: Any, long_list: Callable[[LongList], object] = LongList.whole) -> Any:
    """`value` in JSON's own types, with non-finite numbers as "nan", "inf" and "-inf"."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, str):
        # A file name that is not UTF-8 holds lone surrogates, which strict parsers refuse.
        return str(value) if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {strict(str(key)): strict(member, long_list) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [strict(member, long_list) for member in value]
    if isinstance(value, Ready):
        return value.value
    if isinstance(value, LongList):
        return long_list(value)
    if dataclasses.is_dataclass(value):
        return strict(fields_of(value), long_list)
    return strict(msgspec.to_builtins(value, enc_hook=_simplify))


def _text(value: object) -> str:
    text = msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    # Only ASCII is safe from a terminal, which may act on other characters.
    if not text.isascii() or "\x7f" in text:
        text = re.sub("[^\0-~]+", lambda run: json.dumps(run[0])[1:-1], text)
    return text


def _simplify(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, complex):
        return str(value)
    return value.tolist()
