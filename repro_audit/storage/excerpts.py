"""`excerpts.jsonl`: what a baseline keeps of the tensors whose values it does not store, to size a change.

A small tensor is kept whole, and a large one as a sample and four statistics. The file is text with one line for each
tensor, so that a diff in git shows which numbers moved. docs/ci.md specifies it.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from repro_audit.errors import AuditError
from repro_audit.floats.convert import decode, encode
from repro_audit.floats.formats import DType
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.storage.tensor import Array, Tensor

EXCERPTS = "excerpts.jsonl"
WHOLE = 256
# (the most elements of a tensor that is kept whole, the sample of a larger one). A baseline uses the first row with
# which it holds at most MAX_VALUES values, or else the last.
_SIZES = ((WHOLE, 32), (32, 8), (4, 2), (1, 0))
MAX_VALUES = 16_384


class Statistics(Struct, frozen=True):
    """Of a tensor's finite elements."""

    min: float
    max: float
    mean: float
    rms: float


class Excerpt(NamedTuple):
    # The elements at `positions(size, len(values))`, as they are stored.
    values: Array
    # None for a complex tensor, and for one with no finite element.
    statistics: Statistics | None


class Line(Struct, omit_defaults=True):
    name: str
    # Separated by spaces, each in the fewest digits that read back as its value. A complex number is two of them.
    values: str
    statistics: Statistics | None = None


def positions(size: int, count: int) -> Array:
    """The flat indices of a sample: one in each of `count` equal stretches, the first and last elements among them.

    The offset within a stretch varies, so that the sample does not fall in one column of a matrix.
    """
    edges = [stretch * size // max(count, 1) for stretch in range(count + 1)]
    found = [edges[k] + k * 2654435761 % (edges[k + 1] - edges[k]) for k in range(count - 1)]
    return np.array([*found, size - 1][:count], np.int64)


def excerpt_of(tensor: Tensor, count: int) -> Excerpt:
    """Reads the tensor once, a chunk at a time."""
    at, start = positions(tensor.size, count), 0
    picked, parts = [np.empty(0, tensor.dtype.storage)], []
    with keep_subnormals(), np.errstate(all="ignore"):
        for chunk in tensor.chunks():
            picked.append(chunk[at[(at >= start) & (at < start + chunk.size)] - start])
            start += chunk.size
            if tensor.dtype.kind != "complex":
                values = decode(chunk, tensor.dtype).astype(np.float64)
                if (finite := values[np.isfinite(values)]).size:
                    parts.append((finite.size, _statistics_of(finite)))
        return Excerpt(np.concatenate(picked), _merged(parts) if parts else None)


def write_excerpts(folder: Path, tensors: Mapping[str, Tensor]) -> None:
    def counts(whole: int, sample: int) -> list[int]:
        return [tensor.size if tensor.size <= whole else sample for tensor in tensors.values()]

    sizes = next((row for row in _SIZES if sum(counts(*row)) <= MAX_VALUES), _SIZES[-1])
    lines = []
    for (name, tensor), count in zip(tensors.items(), counts(*sizes), strict=True):
        excerpt = excerpt_of(tensor, count)
        statistics = excerpt.statistics if count < tensor.size else None
        lines.append(Line(name, _as_text(excerpt.values, tensor.dtype), statistics))
    if lines:
        (folder / EXCERPTS).write_bytes(msgspec.json.Encoder().encode_lines(lines))


def read_excerpts(folder: Path, tensors: Mapping[str, Tensor]) -> dict[str, Excerpt]:
    """The excerpts that `folder` holds of `tensors`, which give the dtypes and sizes."""
    if not (path := folder / EXCERPTS).is_file():
        return {}
    found = {}
    try:
        for line in msgspec.json.Decoder(Line).decode_lines(path.read_text("utf-8-sig")):
            if tensor := tensors.get(line.name):
                found[line.name] = Excerpt(_from_text(line.values, tensor.dtype), line.statistics)
                if found[line.name].values.size > tensor.size:
                    raise ValueError(f"it has more values for {line.name!r} than that tensor has elements")
    except (ValueError, OverflowError, RecursionError, msgspec.DecodeError) as error:
        raise AuditError(f"{path} is damaged: {error}.") from None
    return found


def _statistics_of(values: Array) -> Statistics:
    low, high = float(values.min()), float(values.max())
    # Squares of very large or very small values would overflow or vanish.
    unit = max(-low, high) or 1.0
    scaled = values / unit
    return Statistics(low, high, float(scaled.mean()) * unit, math.sqrt(np.square(scaled).mean()) * unit)


def _merged(parts: list[tuple[int, Statistics]]) -> Statistics:
    total = sum(size for size, _ in parts)
    mean = math.fsum(size / total * part.mean for size, part in parts)
    rms = math.hypot(*(math.sqrt(size / total) * part.rms for size, part in parts))
    # The last digits of a sum depend on NumPy's order of additions, and would change in git for no reason. Adding 0
    # turns -0 into +0, since the zero that NumPy picks depends on the CPU.
    low, high = min(part.min for _, part in parts) + 0, max(part.max for _, part in parts) + 0
    return Statistics(low, high, float(f"{mean:.10g}"), float(f"{rms:.10g}"))


def _as_text(values: Array, dtype: DType) -> str:
    real = decode(values, dtype).view(np.uint8 if dtype.kind == "bool" else _parsed_as(dtype))
    with keep_subnormals(), np.printoptions(legacy=False):
        return " ".join(map(str, real))


def _from_text(text: str, dtype: DType) -> Array:
    with keep_subnormals():
        real = np.array(text.split(), np.uint8 if dtype.kind == "bool" else _parsed_as(dtype))
    return real.view(dtype.storage) if dtype.native else encode(real, dtype)


def _parsed_as(dtype: DType) -> str:
    return dtype.component.storage if dtype.native else "float32"
