"""Reads many ordinary decimal numbers at once, with how precisely each was written."""

import functools
import sys
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from repro_audit.storage.tensor import Array

_WIDEST = 40
# A significand of this many digits fits in uint64.
_MOST_DIGITS = 19
# Up to this power of ten, no step of `_residues` overflows or underflows.
_FURTHEST = 250


class Decimals(NamedTuple):
    values: Array
    # The power of ten of the last digit that counts, and the number of significant digits.
    places: Array
    digits: Array
    # Where the word has neither a point nor an exponent.
    whole: Array
    # How far the value is from the word, in units of `places`. Up to 15 digits, where that cannot matter, it is 0.
    errors: Array


def read_decimals(words: Sequence[str]) -> Decimals | None:
    """None unless every word, without the white space round it, is inf, nan, or a decimal of moderate size."""
    text = "".join(words)
    width = max(map(len, words))
    if not text.isascii() or "_" in text or width > _WIDEST:
        return None
    try:
        values = np.fromiter(map(float, words), np.float64, len(words))
    except ValueError:
        return None
    columns = np.array(words, f"S{width}").view(np.uint8).reshape(-1, width).T.copy()
    numerals = columns - np.uint8(ord("0"))
    in_exponent = _from_first((columns | 0x20) == ord("e"))
    in_fraction = _from_first(columns == ord("."))
    in_significand = (numerals < 10) & ~in_exponent
    nonzero = in_significand & (numerals > 0)
    exponent_digits = (numerals < 10) & in_exponent

    digits = _count(in_significand & _from_first(nonzero))
    decimals = in_significand & in_fraction
    padding = _count(decimals & ~_from_first(nonzero[::-1])[::-1])
    exponents = _integers(numerals, exponent_digits).astype(np.int16)
    exponents[(in_exponent & (columns == ord("-"))).any(axis=0)] *= -1
    last = exponents - _count(decimals)
    if digits.max() > _MOST_DIGITS or _count(exponent_digits).max() > 3 or np.abs(last).max() > _FURTHEST:
        return None

    errors = np.zeros(len(words))
    if (long := digits > sys.float_info.dig).any():
        significands = _integers(numerals, in_significand)[long]
        errors[long] = _residues(np.abs(values[long]), significands, last[long]) / 10.0 ** padding[long]
    return Decimals(values, last + padding, digits, ~(in_fraction[-1] | in_exponent[-1]) & np.isfinite(values), errors)


def _from_first(marks: Array) -> Array:
    """True from each word's first mark on."""
    seen = marks.copy()
    for column in range(1, len(seen)):
        seen[column] |= seen[column - 1]
    return seen


def _count(marks: Array) -> Array:
    return np.asarray(marks.view(np.uint8).sum(axis=0, dtype=np.uint8), np.int16)


def _integers(numerals: Array, marks: Array) -> Array:
    """The number that each word's marked digits spell."""
    totals = np.zeros(numerals.shape[1], np.uint64)
    for column in np.flatnonzero(marks.any(axis=1)):
        totals *= marks[column] * np.uint8(9) + np.uint8(1)
        totals += marks[column] * numerals[column]
    return totals


def _residues(values: Array, significands: Array, powers: Array) -> Array:
    """|value / 10**power - significand|, by Dekker's exact product, since float64 alone has too few digits."""
    scale, rest = _inverse_powers()[powers + _FURTHEST].T
    (value_high, value_low), (scale_high, scale_low) = _halves(values), _halves(scale)
    product = values * scale
    lost = value_high * scale_high - product + value_high * scale_low + value_low * scale_high + value_low * scale_low
    low_bits = significands & np.uint64(0x7FF)
    return np.asarray(np.abs(product - (significands - low_bits) - low_bits + lost + values * rest))


def _halves(values: Array) -> tuple[Array, Array]:
    spread = values * (2.0**27 + 1)
    high = spread - (spread - values)
    return high, values - high


@functools.cache
def _inverse_powers() -> Array:
    """Each as the sum of two floats."""
    exact = (Fraction(10) ** -power for power in range(-_FURTHEST, _FURTHEST + 1))
    return np.array([(float(value), float(value - Fraction(float(value)))) for value in exact])
