"""Sums, dot products and matrix products against their exact values, in scale ULPs."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from repro_audit.audit.accuracy.mpfr import odd_float
from repro_audit.audit.accuracy.results import Sample, Tally
from repro_audit.errors import AuditError
from repro_audit.floats.convert import decode, encode
from repro_audit.floats.formats import DType
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.floats.tables import spacing
from repro_audit.storage.tensor import Array


class ExactSums(NamedTuple):
    """Each output, flat, is `high + low` to 106 bits."""

    high: Array
    low: Array


class Sum(NamedTuple):
    # From float64 operands to one array for each output, whose elements add up to it exactly.
    terms: Callable[..., Iterable[Array]]
    arity: int = 1


def _product_terms(a: Array, b: Array) -> Iterator[Array]:
    left, right = np.atleast_2d(a), b.swapaxes(-1, -2) if b.ndim > 1 else np.atleast_2d(b)
    if left.shape[-1] != right.shape[-1] or (right.ndim > 2 and left.shape[:-2] != right.shape[:-2]):
        raise AuditError(
            f"operands of shapes {list(a.shape)} and {list(b.shape)} have no product.\n"
            "A headerless file has no shape: store matrices as .npy."
        )
    rows, columns = _halves(left), _halves(right)
    for row in np.ndindex(left.shape[:-1]):
        for column in columns[row[:-1] if right.ndim > 2 else ()]:
            yield rows[row][:, None] * column


def _halves(x: Array) -> Array:
    """Parts of at most 26 bits that add up to `x` (Veltkamp's split), so that their products are exact."""
    scaled = x * (2**27 + 1)
    high = scaled - (scaled - x)
    return np.stack([high, x - high] if (high != x).any() else [x], -2)


SUMS = {
    "sum": Sum(lambda x: [x]),
    "sum_rows": Sum(lambda x: x),
    "sum_columns": Sum(lambda x: x.T),
    "dot": Sum(_product_terms, 2),
    "matmul": Sum(_product_terms, 2),
}


def exact_sums(name: str, operands: Sequence[Array], dtype: DType) -> ExactSums:
    """The operands are storage arrays."""
    with keep_subnormals():
        wide = [decode(x, dtype).astype(np.float64) for x in operands]
        if not all((np.abs(x) < 2.0**480).all() for x in wide):
            raise AuditError(f"an exact {name} needs finite operands, each below 2^480.")
        high, low = [], []
        for terms in SUMS[name].terms(*wide):
            parts = _partial_sums(terms)
            high.append(math.fsum(parts))
            parts.append(-high[-1])
            low.append(math.fsum(parts))
    return ExactSums(np.array(high), np.array(low))


def _partial_sums(terms: Array) -> list[float]:
    """A few floats with exactly the sum of `terms` (the extraction of Rump, Ogita and Oishi)."""
    partials = []
    while largest := np.abs(terms).max():
        # Adding this leaves so few of each term's leading bits that their sum, in any order, is exact.
        shift = math.ldexp(1, math.frexp(largest)[1] + (terms.size + 1).bit_length())
        leading = (shift + terms) - shift
        partials.append(float(leading.sum()))
        terms = terms - leading
    return partials


def tally_of_sums(exact: ExactSums, outputs: Array, dtype: DType) -> Tally:
    """Errors are in ULPs of the largest exact output, since one that cancels to near zero says nothing."""
    output = decode(outputs, dtype).astype(np.float64).ravel()
    odd = np.array([_odd(high, low) for high, low in zip(exact.high.tolist(), exact.low.tolist(), strict=True)])
    correct = decode(encode(exact.high if dtype.name == "float64" else odd, dtype), dtype)
    finite = np.isfinite(output) & np.isfinite(correct)
    wrong = output != correct
    scale = np.abs(odd).max(where=np.isfinite(correct), initial=0)
    errors = np.where(finite, np.abs(output - exact.high - exact.low) / spacing(scale, dtype), -1)

    def sample(index: int) -> Sample:
        return Sample((), float(output[index]), float(correct[index]), index)

    tally = Tally(output.size, int(finite.sum()), int((wrong & finite).sum()), special=int((wrong & ~finite).sum()))
    if tally.special:
        tally.first_special = sample(int((wrong & ~finite).argmax()))
    if tally.measured:
        tally.max_error, tally.worst = float(errors.max()), sample(int(errors.argmax()))
    return tally


def _odd(high: float, low: float) -> float:
    return odd_float(Fraction(high) + Fraction(low))
