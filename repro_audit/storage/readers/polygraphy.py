"""Unpacks Polygraphy's JSON, whose arrays are .npy or PyTorch files in base64."""

import base64
from typing import Any

from repro_audit.storage.readers import npy
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.values import BARE_NAME


def unpack(value: Any, where: str, notes: list[str]) -> Any:
    """A runner's name holds the time of day, so runners are numbered. A lone runner or iteration gets no number."""
    if isinstance(value, list):
        iterations = [unpack(iteration, where, notes) for iteration in value]
        return iterations[0] if len(iterations) == 1 else iterations
    if not isinstance(value, dict):
        return value
    match _type_of(value):
        case "RunResults":
            names = ", ".join(str(name) for name, _ in value["lst"])
            notes.append(f"{where}: the names and times of runners are not compared ({names}).")
            runners = {f"runner{number}": unpack(runs, where, notes) for number, (_, runs) in enumerate(value["lst"])}
            return runners["runner0"] if len(runners) == 1 else runners
        case "IterationResult":
            return unpack(value["outputs"], where, notes)
        case "LazyArray" | "LazyNumpyArray":
            return unpack(value["values"], where, notes)
        case "ndarray":
            return _contents(npy.read_bytes(base64.b64decode(value["array"], validate=True), where))
        case "Tensor":
            from repro_audit.storage.readers import torch

            return _contents(torch.read_bytes(base64.b64decode(value["tensor"], validate=True), where))
    return {name: unpack(member, where, notes) for name, member in value.items()}


def _type_of(value: dict[str, Any]) -> object:
    """Old versions mark the type with a key of its own."""
    marked = (key.removeprefix("__polygraphy_encoded_") for key in value if key.startswith("__polygraphy_encoded_"))
    return value.get("polygraphy_class") or next(marked, None)


def _contents(bundle: Bundle) -> object:
    entries = {**bundle.tensors, **bundle.others}
    return entries[BARE_NAME] if list(entries) == [BARE_NAME] else entries
