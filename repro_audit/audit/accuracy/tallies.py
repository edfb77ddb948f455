"""Sums up the errors of an elementwise op, in memory that does not grow with the number of inputs."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from repro_audit.audit.accuracy.classify import NO_ERROR, Block
from repro_audit.audit.accuracy.mpfr import error_of, exact_value
from repro_audit.audit.accuracy.references import Reference
from repro_audit.audit.accuracy.results import Tally
from repro_audit.errors import AuditError
from repro_audit.floats.convert import decode
from repro_audit.floats.formats import DType
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.storage.tensor import Array

# Small enough for the temporaries to stay in cache, and large enough for threads not to queue for the GIL.
BLOCK = 1 << 17
POINTS = 600


def tally_of(reference: Reference, inputs: Sequence[Array], given: DType, outputs: Array, dtype: DType) -> Tally:
    """The inputs are storage arrays of `given`, and the outputs of `dtype`. Sorted inputs make the best plot."""
    total, peaks = Tally(), [np.empty((2, 0))]
    stretch = min(BLOCK, 1 << (outputs.size // (4 * POINTS)).bit_length())
    with keep_subnormals(), np.errstate(all="ignore"):
        for start in range(0, outputs.size, BLOCK):
            part = slice(start, start + BLOCK)
            wide = [decode(x[part], given).astype(np.float64) for x in inputs]
            if _outside_domain(reference, wide[0]) and np.isnan(decode(outputs[part], dtype)).all():
                total.inputs += wide[0].size
                continue
            block = Block(reference, wide, given, outputs[part], dtype)
            _add(total, block.tally)
            if block.tally.measured:
                peaks.append(_peaks(wide[0], block.errors, stretch))
    total.points = _thinned(np.concatenate(peaks, axis=1))
    return total


def merged(tallies: Iterable[Tally]) -> Tally:
    total = Tally()
    for tally in tallies:
        _add(total, tally)
        if len(total.points) > 8 * POINTS:
            total.points = _thinned(np.array(total.points).T)
    total.points = _thinned(np.array(total.points).reshape(-1, 2).T)
    return total


def confirmed(tally: Tally, reference: Reference, dtype: DType) -> Tally:
    """`tally`, with its largest error taken from MPFR."""
    if tally.worst and tally.max_error is not None:
        with keep_subnormals():
            error = error_of(tally.worst.output, exact_value(reference, tally.worst.inputs), dtype)
        if not math.isclose(error, tally.max_error, rel_tol=1e-5, abs_tol=1e-5):
            raise AuditError(
                f"float64 and MPFR disagree on {reference.name}{tally.worst.inputs}: an error of {tally.max_error} "
                f"against {error} ULP.\nThe float64 functions of this NumPy cannot serve as a reference: upgrade it."
            )
        tally.max_error = error
    return tally


def positions(x: Array) -> Array:
    """Places on an axis that is logarithmic on each side of zero, and gives no room to binades that `x` lacks."""
    logs = np.log2(np.abs(x), where=x != 0, out=np.full(x.shape, np.inf))
    return np.asarray(np.where(x == 0, 0, np.copysign(logs - logs.min(where=x != 0, initial=1024) + 1, x)))


def _add(total: Tally, part: Tally) -> None:
    total.inputs += part.inputs
    total.measured += part.measured
    total.misrounded += part.misrounded
    total.flushed += part.flushed
    total.special += part.special
    total.first_flushed = total.first_flushed or part.first_flushed
    total.first_special = total.first_special or part.first_special
    total.points += part.points
    if part.max_error is not None and (total.max_error is None or part.max_error > total.max_error):
        total.max_error, total.worst = part.max_error, part.worst


def _outside_domain(reference: Reference, x: Array) -> bool:
    if not reference.domain:
        return False
    low, high = reference.domain
    return not low <= x[0] <= high and bool(x.max() < low or x.min() > high)


def _peaks(x: Array, errors: Array, stretch: int) -> Array:
    """The input and error of the worst element of each stretch."""
    whole = errors.size - errors.size % stretch
    places = errors[:whole].reshape(-1, stretch).argmax(1) + np.arange(0, whole, stretch)
    if whole < errors.size:
        places = np.append(places, whole + errors[whole:].argmax())
    return np.array([x[places], errors[places]])


def _thinned(points: Array) -> list[tuple[float, float]]:
    x, errors = points[:, np.isfinite(points).all(0) & (points[1] != NO_ERROR)]
    if x.size > POINTS:
        along = positions(x)
        bins = np.searchsorted(np.linspace(along.min(), along.max(), POINTS), along)
        order = np.lexsort((-errors, bins))
        kept = order[np.unique(bins[order], return_index=True)[1]]
        x, errors = x[kept], errors[kept]
    return list(zip(x.tolist(), errors.tolist(), strict=True))
