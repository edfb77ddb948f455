"""Exported programs: `.pt2` files."""

from pathlib import Path
from typing import Any

import torch

from repro_audit.errors import AuditError
from repro_audit.storage.tensor import Array
from repro_audit.worker.models import Model, port


def load_exported(path: Path, device: str) -> Model:
    from torch.export.passes import move_to_device_pass

    try:
        program = move_to_device_pass(torch.export.load(path), device)
    except Exception as error:
        raise AuditError(f"{path} is not a program from torch.export.save: {error}") from None
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    user_input = torch.export.graph_signature.InputKind.USER_INPUT
    arguments = [spec.arg for spec in program.graph_signature.input_specs if spec.kind == user_input]

    ports = []
    # torch makes up names such as s77 for open dimensions. Each takes the name of the place where it first appears.
    symbols: dict[str, int | str] = {}
    for argument in arguments:
        if isinstance(example := examples.get(argument.name), torch.Tensor):
            sizes = [size if isinstance(size, int) else symbols.get(str(size)) for size in example.shape]
            ports.append(port(argument.name, str(example.dtype).removeprefix("torch."), sizes))
            symbols |= zip(map(str, example.shape), ports[-1].shape or (), strict=True)
    module = program.module()

    def call(inputs: dict[str, Array]) -> object:
        flat = [_tensor(inputs[arg.name]).to(device) if arg.name in inputs else arg.value for arg in arguments]
        args, kwargs = torch.utils._pytree.tree_unflatten(flat, program.call_spec.in_spec)
        with torch.no_grad():
            return module(*args, **kwargs)

    return Model(ports, call, keeps_layout=True)


def _tensor(array: Array) -> Any:
    if array.dtype.isbuiltin == 2:  # one of ml_dtypes' types, which torch takes as bits
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)
