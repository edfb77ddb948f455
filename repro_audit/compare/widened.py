"""Finds values that were computed in a narrow float format and then stored in a wider one.

bfloat16 logits that are returned as float32 move in steps of 65,536 float32 ULP. Reports give such distances in the
narrow format too. Tolerances never do: they count steps of the stored format, whatever the values are.
"""

import numpy as np

from repro_audit.floats.convert import decode, encode
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.storage.tensor import Array, Tensor

# Narrowest first, each with the mantissa bits that a value must exceed to be evidence of it. Short values such as 0.5
# or 0.75 fit every format.
_CANDIDATES = ((DTYPES["bfloat16"], 4), (DTYPES["float16"], 7), (DTYPES["float32"], 15))
_FIRST_LOOK = 16
# Widened values lie multiples of this many ULP apart, since float16 has 13 bits fewer than float32.
_SMALLEST_STEP = 1 << 13


class Narrowed(Tensor):
    """A tensor read in a narrower format that holds each of its values exactly."""

    def __init__(self, source: Tensor, dtype: DType) -> None:
        super().__init__(dtype, source.shape)
        self._source = source

    def read(self, start: int, stop: int) -> Array:
        return encode(decode(self._source.read(start, stop), self._source.dtype), self.dtype)


def real_format(a: Tensor, b: Tensor, max_ulp: int) -> DType | None:
    """The narrower format that holds every value of both tensors, if their values show that they came from it."""
    if not all(side.dtype.name in ("float32", "float64") for side in (a, b)):
        return None
    if a.dtype == b.dtype and max_ulp % _SMALLEST_STEP:
        return None
    first = [side.read(0, min(_FIRST_LOOK, side.size)) for side in (a, b)]
    for dtype, short_bits in _CANDIDATES:
        if dtype.itemsize >= min(a.dtype.itemsize, b.dtype.itemsize) or not all(_fit(each, dtype) for each in first):
            continue
        shown = False
        for chunk in (chunk for side in (a, b) for chunk in side.chunks()):
            if not _fit(chunk, dtype):
                break
            shown = shown or _is_evidence(chunk, short_bits)
        else:
            return dtype if shown else None
    return None


def _fit(values: Array, dtype: DType) -> bool:
    return bool(((decode(encode(values, dtype), dtype) == values) | np.isnan(values)).all())


def _is_evidence(values: Array, short_bits: int) -> bool:
    """Whether some value needs more than `short_bits` of mantissa, and is not a count that was stored as a float."""
    spare = (1 << (np.finfo(values.dtype).nmant - short_bits)) - 1
    long = (values.view(f"i{values.itemsize}") & spare != 0) & np.isfinite(values)
    return bool((long & ((values != np.trunc(values)) | (np.abs(values) >= 1 << 24))).any())
