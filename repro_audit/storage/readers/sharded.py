"""A checkpoint in several safetensors or PyTorch files, with a JSON index of which file has which tensor."""

from pathlib import Path

import msgspec

from repro_audit.errors import AuditError
from repro_audit.storage.reading import formats
from repro_audit.storage.reading.base import absorb, sibling
from repro_audit.storage.tensor import Bundle

MAX_INDEX_BYTES = 1 << 28


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def read(path: Path) -> Bundle:
    bundle = Bundle(str(path), {})
    for shard in members(path):
        row = formats.identify(shard, formats.split_name(shard.name)[1])
        if row is None or row.module not in ("safetensors", "torch"):
            raise AuditError(f"{path} lists {shard.name!r}, which is neither a safetensors nor a PyTorch file.")
        part = formats.read_file(shard, row)
        # Each shard repeats the metadata.
        part.others = {name: text for name, text in part.others.items() if bundle.others.get(name) != text}
        absorb(bundle, part)
    for name, file in _weight_map(path).items():
        if name not in bundle.tensors and name not in bundle.others:
            raise AuditError(f"{path} says that {name!r} is in {file}, but it is not.")
    return bundle


def members(path: Path) -> list[Path]:
    return [sibling(path, name) for name in sorted(set(_weight_map(path).values()))]


def _weight_map(path: Path) -> dict[str, str]:
    if path.stat().st_size > MAX_INDEX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_INDEX_BYTES >> 20} MiB")
    return msgspec.json.decode(path.read_text("utf-8-sig"), type=_Index).weight_map
