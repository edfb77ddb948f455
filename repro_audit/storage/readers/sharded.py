"""A checkpoint in several files, with a JSON index of which file has which tensor."""

from pathlib import Path

import msgspec

from repro_audit.errors import AuditError
from repro_audit.storage.reading import formats
from repro_audit.storage.reading.base import absorb, sibling
from repro_audit.storage.tensor import Bundle

MAX_INDEX_BYTES = 1 << 28


class _Index(msgspec.Struct):
    # Hugging Face maps each tensor to its shard. Keras maps each group of tensors to one shard or several.
    weight_map: dict[str, str | list[str]]


def read(path: Path) -> Bundle:
    bundle = Bundle(str(path), {})
    for shard in members(path):
        row = formats.identify(shard, formats.split_name(shard.name)[1])
        if row is None or row.module not in ("safetensors", "torch", "hdf5"):
            raise AuditError(f"{path} lists {shard.name!r}, which is not a safetensors, PyTorch or HDF5 file.")
        part = formats.read_file(shard, row)
        # Each shard repeats the metadata.
        part.others = {name: text for name, text in part.others.items() if bundle.others.get(name) != text}
        part.notes = [] if bundle.notes else part.notes
        absorb(bundle, part)
    found = {*bundle.tensors, *bundle.others, *(f"/{name.rpartition('/')[0]}" for name in bundle.tensors)}
    for name, shards in _weight_map(path).items():
        if name not in found:
            raise AuditError(f"{path} says that {name!r} is in {' and '.join(shards)}, but it is not.")
    return bundle


def members(path: Path) -> list[Path]:
    return [sibling(path, name) for name in sorted({name for shards in _weight_map(path).values() for name in shards})]


def _weight_map(path: Path) -> dict[str, list[str]]:
    if path.stat().st_size > MAX_INDEX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_INDEX_BYTES >> 20} MiB")
    index = msgspec.json.decode(path.read_text("utf-8-sig"), type=_Index)
    return {name: [shards] if isinstance(shards, str) else shards for name, shards in index.weight_map.items()}
