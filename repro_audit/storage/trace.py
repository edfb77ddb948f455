"""The op trace in a capture: one JSON line per step, gzipped, and on request a file of the outputs' values."""

import gc
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.capture import open_entries
from repro_audit.storage.tensor import Bundle, FileTensor, Tensor

TRACE = "trace.jsonl.gz"
VALUES = "trace-values.raw"
# The digest-only tensor that stands for a script which recorded nothing.
WHOLE_TRACE = "op trace"
MAX_STEPS = 20_000_000
MAX_LINE_BYTES = 1 << 24

Count = Annotated[int, Meta(ge=0)]
# compute: may round. move: copies, selects or casts values. view: gives the same memory another shape.
# fused: compiled code, as one step. empty: allocates. opaque: has inputs that the trace cannot see.
Kind = Literal["compute", "move", "view", "fused", "empty", "opaque"]


class Output(Struct, omit_defaults=True, gc=False):
    digest: str
    dtype: str
    shape: tuple[Count, ...]
    # Its name in a graph, where it has one.
    name: str = ""
    # A digest that ignores the order of elements, for values that a compiler may have laid out anew.
    unordered: str = ""
    # Where its bytes start in the values file.
    offset: Count | None = None
    # In a replay on a smaller batch: the digest of the other run's value, if this is exactly a slice of that.
    part_of: str = ""


class Gap(Struct, omit_defaults=True):
    """How far a step's outputs are from another run's, given that run's inputs."""

    elements: int
    mismatches: int
    max_ulp: int | None
    median_ulp: int | None
    scale_ulp: float | None
    # Root-mean-square error against a float64 rerun: the other run's, then this one's.
    errors: tuple[float, float] | None = None


class Step(Struct, omit_defaults=True, gc=False):
    op: str
    source: str = ""
    module: str = ""
    kind: Kind = "compute"
    phase: str = ""
    # The arguments that are not tensors.
    args: str = ""
    inputs: list[str] = []
    # For each input, how many steps back it was made. 0: not by any step.
    parents: list[Count] = []
    outputs: list[Output] = []
    random: bool = False
    # Set on the first step at each place that gave an Inf, or a NaN, and was given none.
    first_inf: bool = False
    first_nan: bool = False
    # The op and the source line that allocated memory which this step read before anything had written it.
    unwritten: tuple[str, str] | None = None
    gap: Gap | None = None
    # The run carried on from the other run's values.
    reset: bool = False
    rank: int | None = None

    @property
    def content(self) -> tuple[object, ...]:
        """Steps with the same content were asked for the same calculation."""
        return (self.op, self.args, self.rank, *self.inputs)

    @property
    def place(self) -> tuple[str, ...]:
        return (self.source, self.module, self.op, self.phase)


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


@contextmanager
def gc_paused() -> Iterator[None]:
    """Steps make no cycles, and the collector would walk millions of their lists again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def stored_values(folder: Path, output: Output) -> Tensor | None:
    if output.offset is None or output.dtype not in DTYPES:
        return None
    return FileTensor(folder / VALUES, DTYPES[output.dtype], output.shape, offset=output.offset)


def _steps(path: Path) -> list[Step]:
    decode = msgspec.json.Decoder(Step).decode_lines
    steps: list[Step] = []
    with gzip.open(path) as file:
        while lines := file.read(1 << 16) + file.readline(MAX_LINE_BYTES):
            steps += decode(lines)
            if len(steps) > MAX_STEPS:
                raise ValueError(f"it has more than {MAX_STEPS:,} steps")
    for index, step in enumerate(steps):
        if len(step.parents) != len(step.inputs) or (step.parents and max(step.parents) > index):
            raise ValueError(f"step {index} does not say where each of its inputs came from")
    return steps
