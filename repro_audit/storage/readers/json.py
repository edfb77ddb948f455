"""JSON: Polygraphy's saved outputs and inputs, and plain nests of numbers."""

import json
import re
from pathlib import Path
from typing import Any

from repro_audit.errors import AuditError
from repro_audit.storage.readers import polygraphy
from repro_audit.storage.reading.base import NotTensors, flatten
from repro_audit.storage.reading.formats import head_of
from repro_audit.storage.reading.lines import open_text
from repro_audit.storage.reading.numbers import BATCH, Numbers
from repro_audit.storage.reading.text_tensor import TextTensor
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.values import MAX_DEPTH, bundle_of

MAX_BYTES = 1 << 26
MAX_POLYGRAPHY_BYTES = 1 << 31


class _Word(str):
    """A number as it was written."""

    __slots__ = ()


def is_polygraphy(head: bytes) -> bool:
    """Saved outputs start with their list of runners, and saved inputs soon reach an .npy file in base64."""
    return bool(re.search(rb'^\W*(lst"\s*:\s*\[\s*\[\s*"|outputs"\s*:[^\0]*"values")|"array"\s*:\s*"k05VTVBZ', head))


def read(path: Path) -> Bundle:
    packed = is_polygraphy(head_of(path))
    with open_text(path, MAX_POLYGRAPHY_BYTES if packed else MAX_BYTES) as file:
        try:
            value = json.load(file, object_pairs_hook=_object, parse_float=_Word, parse_int=_Word, parse_constant=_Word)
        except json.JSONDecodeError as error:
            raise NotTensors(f"{path} is not valid JSON: {error}.") from None
        except RecursionError:
            raise _too_deep(path) from None
    notes: list[str] = []
    value = polygraphy.unpack(value, str(path), notes) if packed else value
    bundle = bundle_of(_with_tensors(value, path, "", 0), str(path))
    bundle.notes = notes
    return bundle


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key[:80]!r} is given twice")
        members[key] = value
    return members


def _with_tensors(value: Any, path: Path, name: str, depth: int) -> Any:
    """`value` with each number, and each rectangular list of numbers, made a tensor."""
    if depth > MAX_DEPTH:
        raise _too_deep(path)
    shape, words = flatten(value)
    if words and (kinds := set(map(type, words))) <= {_Word, bool}:
        numbers = Numbers()
        for start in range(0, len(words), BATCH):
            batch = words[start : start + BATCH]
            if bool in kinds or not numbers.add_ordinary(batch):
                for index, word in enumerate(batch, start):
                    if not numbers.add(str(word), f"element {index:,}"):
                        raise NotTensors(f"{path}: the number {word[:40]}... is too long.")
        return TextTensor(numbers, shape, f"{path}:{name}" if name else str(path), fixed_shape=len(shape) > 1)
    if not isinstance(value, dict | list):
        return value
    members = value.items() if isinstance(value, dict) else enumerate(value)
    children = {
        key: _with_tensors(child, path, f"{name}.{key}" if name else str(key), depth + 1) for key, child in members
    }
    return children if isinstance(value, dict) else list(children.values())


def _too_deep(path: Path) -> AuditError:
    return NotTensors(f"{path} is nested more than {MAX_DEPTH} deep, which is the limit.")
