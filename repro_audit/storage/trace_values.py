"""The values that a trace stored for the outputs of its steps."""

from pathlib import Path

from repro_audit.floats.formats import DTYPES
from repro_audit.protocol.trace import VALUES, Output
from repro_audit.storage.tensor import FileTensor, Tensor


def stored_values(folder: Path, output: Output) -> Tensor | None:
    if output.offset is None or output.dtype not in DTYPES or min((output.offset, *output.shape)) < 0:
        return None
    return FileTensor(folder / VALUES, DTYPES[output.dtype], output.shape, offset=output.offset)
