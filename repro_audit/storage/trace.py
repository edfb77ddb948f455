"""Reads and validates the op trace of a capture."""

import bisect
import functools
import gzip
import io
import itertools
import mmap
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, overload

import msgspec

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES
from repro_audit.protocol import trace_index
from repro_audit.protocol.chunked_digest import MARK, chunked_digest
from repro_audit.protocol.digests import new_hasher, short_hex
from repro_audit.protocol.manifest import Manifest, TraceDigests, digests_comparable
from repro_audit.protocol.trace import VALUES, WHOLE_TRACE, Step, gc_paused
from repro_audit.protocol.trace_index import Index
from repro_audit.storage.capture import open_entries
from repro_audit.storage.tensor import Bundle, FileTensor

MAX_STEPS = 20_000_000
MAX_LINE_BYTES = 1 << 24
_CHECKSUM_BYTES = 32
OTHER_DIGESTS = (
    "The two traces have different kinds of digest, so they were not paired. "
    "To get the op, trace both sides again with this version."
)


def has_trace(capture: Bundle) -> bool:
    return capture.manifest is not None and capture.manifest.trace is not None


def can_be_paired(a: Bundle, b: Bundle) -> bool:
    """Whether both have traces, in which equal tensors have equal digests."""
    if not (a.manifest and a.manifest.trace and b.manifest and b.manifest.trace):
        return False
    return digests_comparable(a.manifest.trace_digests, b.manifest.trace_digests)


def needs_whole_digests(stored: Manifest) -> bool:
    """Whether a run can be compared with this stored one only if it digests large tensors whole."""
    traced = stored.trace or any(entry.name.endswith(WHOLE_TRACE) for entry in stored.tensors)
    return bool(traced) and stored.trace_digests == "whole"


def digests_in(steps: Sequence[Step]) -> TraceDigests:
    return steps.digests if isinstance(steps, ShortTrace | IndexedTrace) else "either"


def read_trace(capture: Bundle) -> Sequence[Step]:
    assert capture.folder and capture.manifest and capture.manifest.trace
    (file,) = open_entries(capture.folder, [capture.manifest.trace]).values()
    if not isinstance(file, FileTensor):
        raise AuditError(f"the manifest of {capture.folder} names no file for its trace.")
    digest = file.digest()
    steps: ShortTrace | IndexedTrace
    if stored := _stored_index(capture.folder / trace_index.INDEX, digest):
        steps = IndexedTrace(file.path, *stored)
    else:
        with file.path.open("rb") as compressed:
            steps = ShortTrace(_decoded(compressed, file.path, first=0))
    steps.digests = capture.manifest.trace_digests
    return steps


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
            digest_of = chunked_digest if output.digest.startswith(MARK) else short_hex
            if not present or digest_of(values.raw()) != output.digest:
                raise AuditError(
                    f"{path} is missing or damaged: it does not hold the values of step {number:,}, {step.op}.\n"
                    "Copy the capture again, or capture it again."
                )


def index_for(steps: Sequence[Step]) -> Index:
    return steps.columns if isinstance(steps, IndexedTrace) else trace_index.index_of(steps)


class ShortTrace(list[Step]):
    digests: TraceDigests


class IndexedTrace(Sequence[Step]):
    """A long trace. It stays compressed, and a block is decoded when one of its steps is asked for."""

    digests: TraceDigests

    def __init__(self, path: Path, columns: Index, blocks: list[tuple[int, int]]) -> None:
        # A mapping outlives the file, which may be in a temporary capture, and takes memory only where it is read.
        with path.open("rb") as file:
            compressed = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.columns = columns
        self._firsts = firsts = [0, *itertools.accumulate(steps for steps, _ in blocks)]
        starts = [0, *itertools.accumulate(size for _, size in blocks)]
        self._block = functools.lru_cache(maxsize=8)(
            lambda number: _decoded(io.BytesIO(compressed[starts[number] : starts[number + 1]]), path, firsts[number])
        )

    def __len__(self) -> int:
        return self._firsts[-1]

    def __iter__(self) -> Iterator[Step]:
        return itertools.chain.from_iterable(map(self._block, range(len(self._firsts) - 1)))

    @overload
    def __getitem__(self, position: int) -> Step: ...
    @overload
    def __getitem__(self, position: slice) -> list[Step]: ...
    def __getitem__(self, position: int | slice) -> Step | list[Step]:
        if isinstance(position, slice):
            return [self[each] for each in range(len(self))[position]]
        position = range(len(self))[position]
        number = bisect.bisect_right(self._firsts, position) - 1
        return self._block(number)[position - self._firsts[number]]


def _stored_index(path: Path, trace_digest: str) -> tuple[Index, list[tuple[int, int]]] | None:
    """None unless the file is whole, and is the index of this trace. The trace is then read without it."""
    if not path.is_file():
        return None
    hasher = new_hasher(trace_index.VERSION)
    with path.open("rb") as file:
        size = unread = max(path.stat().st_size - _CHECKSUM_BYTES, 0)
        while piece := file.read(min(unread, 1 << 18)):
            hasher.update(piece)
            unread -= len(piece)
        hasher.update(trace_digest.encode())
        return trace_index.read_blocks(file, size) if file.read() == hasher.hexdigest().encode() else None


@gc_paused()
def _decoded(compressed: IO[bytes], path: Path, first: int) -> list[Step]:
    """`first` is the position in the whole trace of the first of these steps."""
    decode = msgspec.json.Decoder(Step).decode_lines
    steps: list[Step] = []
    try:
        with gzip.open(compressed) as file:
            while lines := file.read(1 << 16) + file.readline(MAX_LINE_BYTES):
                steps += decode(lines)
                if len(steps) > MAX_STEPS:
                    raise ValueError(f"it has more than {MAX_STEPS:,} steps")
        for position, step in enumerate(steps, first):
            if len(step.parents) != len(step.inputs) or not all(0 <= back <= position for back in step.parents):
                raise ValueError(f"step {position} does not say where each of its inputs came from")
            texts = "".join([*step.inputs, *(output.digest + output.unordered for output in step.outputs)])
            if not texts.isascii() or not 0 <= (step.rank or 0) < 1 << 31:
                raise ValueError(f"step {position} has an impossible digest or rank")
    except (OSError, EOFError, ValueError, RecursionError, zlib.error, msgspec.DecodeError) as error:
        raise AuditError(f"{path} is not a valid trace: {error}") from None
    return steps
