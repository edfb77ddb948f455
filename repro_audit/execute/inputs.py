"""Turns the `--input` files into plain files of bits, which a worker can read with NumPy alone."""

from collections.abc import Callable, Mapping
from pathlib import Path

from repro_audit.errors import AuditError
from repro_audit.execute.tensor_files import is_headerless, open_file
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.protocol.job import StagedInput
from repro_audit.protocol.manifest import Target
from repro_audit.storage.readers import ReadOptions
from repro_audit.storage.tensor import FileTensor, Tensor
from repro_audit.storage.writer import TensorWriter


def stage_inputs(
    target: Target, folder: Path, model_dtypes: Callable[[], Mapping[str, DType]]
) -> tuple[dict[str, StagedInput], list[str]]:
    """The inputs by name, and their readers' notes. Those that need converting are written into `folder`."""
    tensors: dict[str, Tensor] = {}
    notes: list[str] = []
    # Asking a model for its dtypes costs a run, which only a file with no dtype of its own needs.
    untyped = (is_headerless(spec, ReadOptions(DTYPES["uint8"])) for spec in target.inputs.values())
    expected = model_dtypes() if target.kind == "model" and not target.dtype and any(untyped) else {}
    if len(expected) == len(target.inputs) == 1:
        # A model's only input takes any name.
        expected = dict(zip(target.inputs, expected.values(), strict=True))
    for name, spec in target.inputs.items():
        bundle = open_file(spec, target, expected.get(name), join_columns=name != spec)
        notes += bundle.notes
        # A file that was given without a name supplies all its tensors, under their own names.
        if name == spec and not bundle.bare:
            tensors |= bundle.tensors
        elif name == spec:
            raise AuditError(f"{spec} holds one tensor with no name. Write --input NAME={spec}.")
        elif len(bundle.tensors) == 1 or name in bundle.tensors:
            tensors[name] = bundle.tensors.get(name) or next(iter(bundle.tensors.values()))
        else:
            names = ", ".join(list(bundle.tensors)[:10]) or "none"
            raise AuditError(f"--input {name}={spec}: pick one tensor, as in {spec}:NAME. It holds: {names}.")
    writer = TensorWriter(folder, "inputs")
    return {name: _staged(name, tensor, folder, writer) for name, tensor in tensors.items()}, notes


def _staged(name: str, tensor: Tensor, folder: Path, writer: TensorWriter) -> StagedInput:
    if type(tensor) is FileTensor and not tensor.big_endian:
        path, offset, digest = tensor.path, tensor.offset, tensor.stored_digest
    else:
        path, offset, digest = folder / str(writer.add(name, tensor).file), 0, None
    return StagedInput(str(path.absolute()), tensor.dtype.name, tensor.shape, offset, digest)
