"""A tensor beside its shadow, and the rules that shadows follow in every framework."""

from typing import NamedTuple

import numpy as np

from repro_audit.floats.convert import decode
from repro_audit.floats.formats import DType
from repro_audit.protocol.shadow import Place
from repro_audit.storage.tensor import Array

# How many last bits of a float64 result its shadow drops.
PERTURBED_BITS = 4
# Temporaries of this many elements stay in the cache.
_BLOCK = 1 << 14


class Value(NamedTuple):
    """Both arrays have the same shape, and any strides."""

    # The program's own values, as `dtype.storage`: bfloat16 is an array of uint16.
    actual: Array
    dtype: DType
    # float64 or complex128. An integer or boolean tensor has a shadow of its own dtype.
    shadow: Array


class Tracked(NamedTuple):
    value: Value
    node: int


class Unfollowed(NamedTuple):
    """Code that computes an input where no shadow follows it, as a data loader's worker does."""

    name: str
    place: Place
    # It is the same on two sides only if the code is. Empty if that cannot be told.
    digest: str
    # What is known of the input's past: the numbers of its rows, or the code's results for a few rows.
    nodes: tuple[int, ...] = ()


def widened(actual: Array, dtype: DType) -> Array:
    """A new shadow that equals the program's own values."""
    wide = {"float": np.float64, "complex": np.complex128}.get(dtype.kind, actual.dtype)
    with np.errstate(invalid="ignore"):  # a signalling NaN in memory that nothing has written
        return np.array(decode(actual, dtype), wide)


def is_float64(dtype: DType) -> bool:
    return dtype.component.name == "float64"


def perturb(shadow: Array) -> None:
    """Round the last bits away, in place. Do it to each input and computed result that the program has in float64.

    Such a program has no wider arithmetic, so its shadow is a slightly narrower one, and the distance between the two
    measures its noise. Unlike random noise, rounding keeps whole numbers whole and equal values equal.
    """
    if shadow.size > _BLOCK and (shadow.flags.c_contiguous or shadow.flags.f_contiguous):
        flat = shadow.ravel("K")
        for start in range(0, flat.size, _BLOCK):
            perturb(flat[start : start + _BLOCK])
        return
    for part in (shadow.real, shadow.imag) if shadow.dtype.kind == "c" else (shadow,):
        bits = part.view(np.uint64)
        # Ties go to even. Sums of rounded values often tie, so rounding those up would make the shadow drift.
        is_odd = (bits >> np.uint64(PERTURBED_BITS)) & np.uint64(1)
        rounded = (bits + is_odd + np.uint64((1 << PERTURBED_BITS - 1) - 1)) & ~np.uint64((1 << PERTURBED_BITS) - 1)
        # The largest finite value, which is a common mask, would round up to Inf.
        np.copyto(bits, rounded, where=np.abs(part) < 1e308)
