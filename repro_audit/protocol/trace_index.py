"""A trace as columns of integers, so that a million steps can be paired without making an object for each.

A long trace stores its index beside it, as a cache. Each block of that file describes one gzip member of the trace.
"""

import functools
from collections.abc import Sequence
from io import BufferedIOBase
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from repro_audit.protocol.digests import xxh64
from repro_audit.protocol.trace import Output, Step

INDEX = "trace-index.raw"
# Part of the file's checksum. Raise it with any change to the columns, and older files are then rebuilt.
VERSION = b"1"

RESET, HAS_GAP, FIRST_INF, FIRST_NAN, FUSED = 1, 2, 4, 8, 16
NAMED, PART_OF_OTHER = 1, 2

# `call` stands for the op, its plain arguments and its rank. `form` stands for the op, its module and its shapes.
STEP = np.dtype(
    [("call", "<u8"), ("form", "<u8"), ("inputs", "<u4"), ("outputs", "<u4"), ("rank", "<i4"), ("flags", "u1")]
)
INPUT = np.dtype([("digest", "<u8"), ("back", "<u4")])
OUTPUT = np.dtype([("digest", "<u8"), ("unordered", "<u8"), ("flags", "u1")])


class Index(NamedTuple):
    """The inputs and outputs of all steps lie end to end, in the steps' order."""

    steps: NDArray[Any]
    inputs: NDArray[Any]
    outputs: NDArray[Any]


class IndexBuilder:
    """The columns as lists, to which steps are added one at a time."""

    def __init__(self) -> None:
        self.rows: list[tuple[int, ...]] = []
        self.inputs: list[str] = []
        self.backs: list[int] = []
        self.outputs: list[str] = []
        # The outputs that have more to them than a digest, by position.
        self._detailed: dict[int, Output] = {}

    def add(self, step: Step) -> None:
        flags = step.reset * RESET | step.first_inf * FIRST_INF | step.first_nan * FIRST_NAN
        flags |= (step.gap is not None) * HAS_GAP | (step.kind == "fused") * FUSED
        rank = -1 if step.rank is None else step.rank
        call = call_key(step.op, step.args, step.rank)
        self.rows.append((call, form_key(step), len(step.inputs), len(step.outputs), rank, flags))
        self.inputs += step.inputs
        self.backs += step.parents
        for output in step.outputs:
            if output.name or output.unordered or output.part_of:
                self._detailed[len(self.outputs)] = output
            self.outputs.append(output.digest)

    def index(self) -> Index:
        inputs, outputs = np.empty(len(self.inputs), INPUT), np.zeros(len(self.outputs), OUTPUT)
        inputs["digest"], inputs["back"], outputs["digest"] = _keys(self.inputs), self.backs, _keys(self.outputs)
        positions, detailed = list(self._detailed), self._detailed.values()
        outputs["unordered"][positions] = _keys([output.unordered for output in detailed])
        outputs["flags"][positions] = [
            bool(each.name) * NAMED | bool(each.part_of) * PART_OF_OTHER for each in detailed
        ]
        return Index(np.array(self.rows, STEP), inputs, outputs)


def index_of(steps: Sequence[Step]) -> Index:
    builder = IndexBuilder()
    for step in steps:
        builder.add(step)
    return builder.index()


def block_bytes(index: Index, member_bytes: int) -> bytes:
    """One block of the stored file: four counts, then the three tables."""
    return b"".join(table.tobytes() for table in (np.array([member_bytes, *map(len, index)], "<u8"), *index))


def read_blocks(file: BufferedIOBase, size: int) -> tuple[Index, list[tuple[int, int]]]:
    """The index in a file's first `size` bytes, and for each block its number of steps and its gzip member's size."""
    dtypes, headers, offset = (STEP, INPUT, OUTPUT), [], file.seek(0)
    while offset < size:
        headers.append(header := np.frombuffer(file.read(32), "<u8").tolist())
        offset = file.seek(offset + 32 + sum(n * dtype.itemsize for n, dtype in zip(header[1:], dtypes, strict=True)))
    index = Index(*(np.empty(sum(header[at] for header in headers), dtype) for at, dtype in enumerate(dtypes, 1)))
    unfilled = list(index)
    file.seek(0)
    for _, *counts in headers:
        file.read(32)
        for at, count in enumerate(counts):
            file.readinto(unfilled[at][:count].view(np.uint8).data)
            unfilled[at] = unfilled[at][count:]
    return index, [(steps, member_bytes) for member_bytes, steps, *_ in headers]


def mixed(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser. It is one to one, and keeps 0."""
    keys = keys ^ (keys >> np.uint64(30))
    keys *= np.uint64(0xBF58476D1CE4E5B9)
    keys ^= keys >> np.uint64(27)
    keys *= np.uint64(0x94D049BB133111EB)
    keys ^= keys >> np.uint64(31)
    return keys


@functools.lru_cache(maxsize=4096)
def call_key(op: str, args: str, rank: int | None) -> int:
    return xxh64(ascii((op, args, rank)).encode())


def form_key(step: Step) -> int:
    return _key((step.op, step.module, step.phase, *[(output.dtype, *output.shape) for output in step.outputs]))


@functools.lru_cache(maxsize=4096)
def _key(parts: tuple[object, ...]) -> int:
    return xxh64(ascii(parts).encode())


def _keys(digests: list[str]) -> NDArray[np.uint64]:
    """An integer for each digest, and 0 for an empty one. Digests are texts of at most 40 characters."""
    words = np.array(digests, "S40").view("<u8").reshape(-1, 5)
    return functools.reduce(lambda keys, word: mixed(keys + word), words.T, np.zeros(len(words), np.uint64))
