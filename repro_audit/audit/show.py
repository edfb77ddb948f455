"""What a file, a folder or a capture holds. Every byte is read, so a capture's digests are verified."""

import numpy as np
from msgspec import Struct

from repro_audit.floats.convert import count_nonfinite, decode, widen
from repro_audit.floats.formats import DType
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.protocol.digests import new_hasher
from repro_audit.protocol.manifest import Manifest
from repro_audit.storage.capture import DigestTensor
from repro_audit.storage.readers import ReadOptions, format_name, open_bundle
from repro_audit.storage.tensor import Array, Bundle, Tensor
from repro_audit.storage.trace import has_trace, verify_trace

# How many values of a lone tensor are listed, and how many when everything is asked for.
FIRST_VALUES = 20
MAX_VALUES = 100_000

Number = int | float | complex


class Summary(Struct):
    name: str
    dtype: DType
    shape: tuple[int, ...]
    elements: int
    digest: str
    nan: int = 0
    inf: int = 0
    # Of the finite values. None where there are none, or they have no order, or only the digest was stored.
    least: Number | None = None
    greatest: Number | None = None
    stored: bool = True


class Description(Struct):
    path: str
    kind: str
    tensors: list[Summary]
    inputs: list[Summary]
    others: dict[str, str]
    notes: list[str]
    manifest: Manifest | None
    # The first values in C order, where there is one tensor.
    values: list[Number]


def describe(spec: str, options: ReadOptions, everything: bool = False) -> Description:
    bundle = open_bundle(spec, options)
    manifest = bundle.manifest
    if has_trace(bundle):
        verify_trace(bundle)
    with keep_subnormals(), np.errstate(all="ignore"):
        tensors = [summarise(name, tensor) for name, tensor in bundle.tensors.items()]
        inputs = [summarise(name, tensor) for name, tensor in bundle.inputs.items()]
        values = _first_values(bundle, MAX_VALUES if everything else FIRST_VALUES)
    return Description(spec, format_name(spec, options), tensors, inputs, bundle.others, bundle.notes, manifest, values)


def summarise(name: str, tensor: Tensor) -> Summary:
    summary = Summary(name, tensor.dtype, tensor.shape, tensor.size, "")
    if isinstance(tensor, DigestTensor):
        summary.digest, summary.stored = tensor.digest(), False
        return summary
    hasher, extremes = new_hasher(), []
    for chunk in tensor.chunks():
        hasher.update(chunk.data)
        nan, inf = count_nonfinite(chunk, tensor.dtype)
        summary.nan += nan
        summary.inf += inf
        if tensor.dtype.kind != "complex":
            extremes += _extremes(widen(chunk, tensor.dtype), all_finite=not (nan or inf))
    summary.digest = hasher.hexdigest()
    tensor.verify(summary.digest)
    summary.least, summary.greatest = min(extremes, default=None), max(extremes, default=None)
    return summary


def _extremes(values: Array, all_finite: bool) -> list[float]:
    finite = values if all_finite else values[np.isfinite(values)]
    # Which of two zeros NumPy picks depends on the CPU; adding 0 makes it +0.
    return [finite.min().item() + 0, finite.max().item() + 0] if finite.size else []


def _first_values(bundle: Bundle, limit: int) -> list[Number]:
    tensor = next(iter(bundle.tensors.values()), None)
    if tensor is None or len(bundle.tensors) > 1 or isinstance(tensor, DigestTensor):
        return []
    values: list[Number] = decode(tensor.read(0, min(limit, tensor.size)), tensor.dtype).tolist()
    return values
