"""Reads and validates the op trace of a capture."""

import gzip
import zlib
from pathlib import Path

import msgspec

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES
from repro_audit.protocol.digests import short_hex
from repro_audit.protocol.trace import VALUES, Step, gc_paused
from repro_audit.storage.capture import open_entries
from repro_audit.storage.tensor import Bundle, FileTensor

MAX_STEPS = 20_000_000
MAX_LINE_BYTES = 1 << 24


def has_trace(capture: Bundle) -> bool:
    return capture.manifest is not None and capture.manifest.trace is not None


def read_trace(capture: Bundle) -> list[Step]:
    assert capture.folder and capture.manifest and capture.manifest.trace
    (file,) = open_entries(capture.folder, [capture.manifest.trace]).values()
    if not isinstance(file, FileTensor):
        raise AuditError(f"the manifest of {capture.folder} names no file for its trace.")
    file.digest()
    try:
        with gc_paused():
            return _steps(file.path)
    except (OSError, EOFError, ValueError, RecursionError, zlib.error, msgspec.DecodeError) as error:
        raise AuditError(f"{file.path} is not a valid trace: {error}") from None


def verify_trace(capture: Bundle) -> None:
    """Check the trace against its digest, and each value that it stored against the digest of its step's output."""
    assert capture.folder
    for number, step in enumerate(read_trace(capture)):
        for output in step.outputs:
            if output.offset is None or output.dtype not in DTYPES:
                continue
            path = capture.folder / (VALUES if step.rank is None else f"rank{step.rank}.{VALUES}")
            values = FileTensor(path, DTYPES[output.dtype], output.shape, offset=output.offset)
            present = path.is_file() and output.offset + values.nbytes <= path.stat().st_size
            if not present or short_hex(values.read(0, values.size).data) != output.digest:
                raise AuditError(
                    f"{path} is missing or damaged: it does not hold the values of step {number:,}, {step.op}.\n"
                    "Copy the capture again, or capture it again."
                )


def _steps(path: Path) -> list[Step]:
    decode = msgspec.json.Decoder(Step).decode_lines
    steps: list[Step] = []
    with gzip.open(path) as file:
        while lines := file.read(1 << 16) + file.readline(MAX_LINE_BYTES):
            steps += decode(lines)
            if len(steps) > MAX_STEPS:
                raise ValueError(f"it has more than {MAX_STEPS:,} steps")
    for index, step in enumerate(steps):
        if len(step.parents) != len(step.inputs) or not all(0 <= back <= index for back in step.parents):
            raise ValueError(f"step {index} does not say where each of its inputs came from")
    return steps
