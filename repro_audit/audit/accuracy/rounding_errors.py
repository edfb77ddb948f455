"""The correctly rounded result and the error of every element of a block."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from repro_audit.audit.accuracy.mpfr import error_of, exact_value, odd_float
from repro_audit.audit.accuracy.references import Reference
from repro_audit.floats.convert import decode, encode
from repro_audit.floats.formats import DType
from repro_audit.floats.tables import spacing
from repro_audit.storage.tensor import Array

# The relative error allowed to a float64 reference: 256 of its ULPs at the least, and libraries keep within 4.
MARGIN = 2.0**-44
_NEAR_STEPS = 8
_MANTISSA = np.int64(2**52 - 1)
_EXPONENT = np.int64(0x7FF << 52)


class Judged(NamedTuple):
    # A float64 that is zero only where the exact result is, for the outputs that are not `correct`.
    exact: Array
    # A storage array.
    correct: Array
    # Meaningless where the output or the correct result is not finite.
    errors: Array


def judge(reference: Reference, inputs: Sequence[Array], outputs: Array, dtype: DType) -> Judged:
    """`inputs` are float64, and `outputs` is a storage array of `dtype`."""
    if dtype.name == "float64":
        return _judge_precisely(reference, inputs, outputs, dtype)
    exact = reference.wide(*inputs)
    correct = encode(exact * (1 + MARGIN), dtype)
    if (doubtful := differ(correct, encode(exact * (1 - MARGIN), dtype))).any():
        exact[doubtful] = _refined(reference, inputs, np.flatnonzero(doubtful))
        correct[doubtful] = encode(exact[doubtful], dtype)
    if (wrong := differ(correct, outputs)).any():
        wrong &= np.isfinite(exact)
        # A reference that is a few of its own steps off may be on the other side of a power of two.
        raised = exact.view(np.int64) + _NEAR_STEPS
        wrong &= raised & _MANTISSA <= 2 * _NEAR_STEPS
        exact[wrong] = (raised[wrong] & ~_MANTISSA).view(np.float64)
        _settle_binades(reference, inputs, exact, np.flatnonzero(wrong))
    errors = decode(outputs, dtype).astype(np.float64)
    errors -= exact
    np.abs(errors, out=errors)
    errors /= _ulps(exact, dtype)
    return Judged(exact, correct, errors)


def differ(a: Array, b: Array) -> Array:
    bits = f"u{a.itemsize}"
    return np.asarray(a.view(bits) != b.view(bits))


def _judge_precisely(reference: Reference, inputs: Sequence[Array], outputs: Array, dtype: DType) -> Judged:
    values = [exact_value(reference, row) for row in zip(*(x.tolist() for x in inputs), strict=True)]
    errors = [error_of(output, value, dtype) for output, value in zip(outputs.tolist(), values, strict=True)]
    return Judged(np.array([*map(odd_float, values)]), np.array([*map(float, values)]), np.array(errors))


def _refined(reference: Reference, inputs: Sequence[Array], places: Array) -> Array:
    rows = zip(*(x[places].tolist() for x in inputs), strict=True)
    return np.array([odd_float(exact_value(reference, row)) for row in rows])


def _settle_binades(reference: Reference, inputs: Sequence[Array], exact: Array, places: Array) -> None:
    """Where float64 gave about a power of two, the exact result may lie just under it, and its ULP be half as large.

    A function stays that close to one value over a billion inputs (tanh to 1, say), and always on one side of it.
    So MPFR is asked only about the two ends of each such run.
    """
    if reference.arity > 1:
        exact[places] = _refined(reference, inputs, places)
        return
    x = inputs[0]
    while places.size:
        value = exact[places[0]]
        alike = (exact[places] == value) & (np.signbit(x[places]) == np.signbit(x[places[0]]))
        run, places = places[alike], places[~alike]
        first, last = _refined(reference, inputs, run[[x[run].argmin(), x[run].argmax()]])
        one_side = np.sign(first - value) == np.sign(last - value)
        exact[run] = first if one_side else _refined(reference, inputs, run)


def _ulps(exact: Array, dtype: DType) -> Array:
    binades: Array = exact.view(np.int64) & _EXPONENT
    if dtype.encoding == "tapered":
        return np.asarray(_spacings(dtype).take(binades >> 52))
    binades -= dtype.mantissa_bits << 52
    # Positive floats order as their bits do, and an integer maximum has no NaN to look for.
    return np.asarray(np.maximum(binades, np.float64(spacing(0, dtype)).view(np.int64), out=binades).view(np.float64))


@functools.cache
def _spacings(dtype: DType) -> Array:
    """The ULP for each exponent field of a float64. Past a format's range it only has to be finite."""
    return np.array([spacing(2.0 ** min(field - 1023, 31), dtype) for field in range(2048)])
