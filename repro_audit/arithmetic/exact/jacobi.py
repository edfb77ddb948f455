"""Singular values and symmetric eigenvalues by Jacobi rotations, as float64 operations in a fixed order, on the host.

Each rotation makes two rows of a matrix orthogonal. Once all pairs are, the lengths of the rows are the singular
values, and the same rotations have turned the identity into the singular vectors. A pair that is orthogonal already is
left as it is, so a matrix gives the same bits whatever else is in its batch.
"""

import math

import numpy as np

from repro_audit.arithmetic.exact import NoExactForm
from repro_audit.arithmetic.exact.arrays import Array

# The time grows with the cube of the shorter side.
SIDE_LIMIT = 512
_MOST_SWEEPS = 60
# In a matrix whose largest element is near 1, a row with a smaller squared length is rounding noise.
_NEGLIGIBLE = 2.0**-200


def singular(x: Array) -> tuple[Array, Array, Array]:
    """For float64 [batch, n, m] with n <= m: the singular values, largest first; the left vectors, as rows; and the
    right vectors, as rows that are not normalised."""
    if x.shape[1] > SIDE_LIMIT:
        raise NoExactForm(f"the shorter side of a matrix may be up to {SIDE_LIMIT}, and this one is {x.shape[1]:,}")
    exponent = np.frexp(abs(x).max((1, 2), initial=0))[1][:, None]
    rows, vectors = _orthogonalized(np.ldexp(x, -exponent[:, :, None]))
    lengths = np.sqrt(_dots(rows, rows))
    order = np.argsort(-lengths, kind="stable")
    vectors, rows = (np.take_along_axis(each, order[:, :, None], 1) + 0.0 for each in (vectors, rows))
    return np.ldexp(np.take_along_axis(lengths, order, 1), exponent), vectors, rows


def symmetric(x: Array) -> tuple[Array, Array]:
    """The eigenvalues, least first, and the eigenvectors as rows. A shift makes them the singular ones."""
    shift = np.ldexp(2.0, np.frexp(_dots(abs(x), 1.0).max(1, initial=0))[1])[:, None]
    vectors = singular(x + np.eye(x.shape[1]) * shift[:, :, None])[1]
    # Each vector's Rayleigh quotient, which the shift does not blur.
    values = np.zeros(x.shape[:2])
    for number in range(x.shape[1]):
        vector = vectors[:, number]
        values[:, number] = _dots(_dots(x, vector[:, None]), vector) / _dots(vector, vector)
    order = np.argsort(values, kind="stable")
    return np.take_along_axis(values, order, 1) + 0.0, np.take_along_axis(vectors, order[:, :, None], 1)


def _orthogonalized(x: Array) -> tuple[Array, Array]:
    batch, n, m = x.shape
    rows = np.concatenate([x, np.broadcast_to(np.eye(n), (batch, n, n))], 2)
    # As in a round-robin tournament, each round pairs off all the rows. With an odd number, one sits out.
    seats = np.arange(n + n % 2)
    for _ in range(_MOST_SWEEPS):
        is_done = True
        for _ in range(len(seats) - 1):
            pairs = np.stack([seats, seats[::-1]])[:, : len(seats) // 2]
            first, second = pairs[:, pairs.max(0) < n]
            is_done &= not _rotate(rows, first, second, m)
            seats[1:] = np.roll(seats[1:], 1)
        if is_done:
            break
    return rows[:, :, :m], rows[:, :, m:]


def _rotate(rows: Array, first: Array, second: Array, width: int) -> bool:
    """Make each row of `first` orthogonal to its partner over `width` columns. False if all of them were already."""
    a, b = rows[:, first], rows[:, second]
    aa, bb, ab = (_dots(x[:, :, :width], y[:, :, :width]) for x, y in ((a, a), (b, b), (a, b)))
    is_skew = (abs(ab) > np.sqrt(aa * bb) * (2.0**-52 * math.sqrt(width))) & (np.minimum(aa, bb) > _NEGLIGIBLE)
    if not is_skew.any():
        return False
    cotangent = (bb - aa) / np.where(is_skew, 2 * ab, 1.0)
    tangent = is_skew * np.where(cotangent < 0, -1.0, 1.0) / (abs(cotangent) + np.sqrt(1 + cotangent * cotangent))
    cosine = (1 / np.sqrt(1 + tangent * tangent))[:, :, None]
    sine = cosine * tangent[:, :, None]
    rows[:, first], rows[:, second] = a * cosine - b * sine, a * sine + b * cosine
    return True


def _dots(a: Array, b: Array) -> Array:
    """Along the last axis. A running sum has one order in every NumPy release."""
    terms = a * b
    return terms.cumsum(-1)[..., -1] if terms.shape[-1] else terms.sum(-1)
