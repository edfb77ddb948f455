"""An ONNX model: its weights as tensors, and the rest of it by digest."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from repro_audit.errors import require
from repro_audit.storage.readers.onnx_tensor import entry_of
from repro_audit.storage.reading.base import fingerprint, put, put_value
from repro_audit.storage.tensor import Bundle

GRAPH = "(graph)"


def read(path: Path) -> Bundle:
    model = require("onnx", f"Reading {path}").load(path, format="protobuf", load_external_data=False)
    if not model.HasField("graph"):
        raise ValueError("it has no graph")
    bundle = Bundle(str(path), {})
    for proto in model.graph.initializer:
        put_value(bundle, proto.name or "(unnamed)", entry_of(proto, path))
    model.graph.ClearField("initializer")
    # The digest below sees only where these tensors are, not what they hold.
    for number, proto in enumerate(_external_tensors(model)):
        put_value(bundle, f"{GRAPH}.{number}", entry_of(proto, path))
        proto.ClearField("external_data")
    digest = fingerprint([model.SerializeToString(deterministic=True)])
    put(bundle, GRAPH, f"{len(model.graph.node):,} nodes, {digest}")
    return bundle


def _external_tensors(message: Any) -> Iterator[Any]:
    if message.DESCRIPTOR.name == "TensorProto":
        if message.data_location == message.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for member in [value] if hasattr(value, "ListFields") else value:
                yield from _external_tensors(member)
