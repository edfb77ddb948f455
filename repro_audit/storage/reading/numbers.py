"""Parses numbers written as text, and keeps how precisely each was written.

A format is said to hold a written number if its nearest value would be printed with the same digits. float32 holds
0.1 and 0.100000001, but not 1.00000001.
"""

import math
import re
import sys
from array import array
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from repro_audit.storage.reading.decimals import Decimals, read_decimals
from repro_audit.storage.tensor import Array

# How far a value may be from its written number, in units of the last digit. Rounding gives up to 1/2, and the
# shortest spelling of a power of two can be 2/3 away.
SLACK = 0.7
# The exact expansion of a float64 is shorter than this.
MAX_LENGTH = 1100
# How many words to give `add_ordinary` at a time.
BATCH = 1 << 14
_SMALLEST_BATCH = 100

_DECIMAL = re.compile(r"[+-]?(?=\.?[0-9])([0-9]*)(\.[0-9]*)?(?:[eEdD]([+-]?[0-9]{1,6}))?")
_HEX = re.compile(r"[+-]?0x(?=\.?[0-9a-f])([0-9a-f]*)(\.[0-9a-f]*)?(?:p([+-]?[0-9]{1,6}))?")
_SPECIAL = re.compile(r"[+-]?(?:inf(?:inity)?|nan)(?=(?:\(\w*\))?$)")
_BOOLEANS = {"false": 0, "true": 1}
# The place of the last digit of a number that was written exactly.
_EXACT = -400


def is_number(word: str) -> bool:
    word = _normal(word)
    return bool(_DECIMAL.fullmatch(word) or _HEX.fullmatch(word) or _SPECIAL.match(word) or word in _BOOLEANS)


def _normal(word: str) -> str:
    return word.lower().replace("\N{MINUS SIGN}", "-")


def _ordinary(words: Sequence[str]) -> Decimals | None:
    read = read_decimals(words) if len(words) >= _SMALLEST_BATCH else None
    if read is None or read.errors.max() > SLACK or (np.abs(read.values[read.whole]) >= 2**53).any():
        return None
    return read


class Numbers:
    """Collects the words of one tensor."""

    def __init__(self) -> None:
        self.values = array("d")
        # For each value, the power of ten of its last digit that counts, and how many significant digits it has.
        self.places = array("h")
        self.digits = array("H")
        # The values modulo 2**64, while all are integers.
        self.integers: array[int] | None = array("Q")
        self.booleans = 0
        # The first word that float64 does not hold, and where it is.
        self.too_precise: tuple[str, object] | None = None

    @staticmethod
    def side_by_side(columns: Sequence[Numbers]) -> Numbers:
        """The numbers of equally long columns, row by row."""
        joined = Numbers()
        if any(column.integers is None for column in columns):
            joined.integers = None
        for field in ("values", "places", "digits", "integers"):
            if (target := getattr(joined, field)) is not None:
                target.frombytes(np.column_stack([getattr(column, field) for column in columns]).tobytes())
        joined.booleans = sum(column.booleans for column in columns)
        joined.too_precise = next((column.too_precise for column in columns if column.too_precise), None)
        return joined

    @staticmethod
    def of_columns(words: Sequence[str], count: int) -> list[Numbers] | None:
        """`words` holds this many equally long columns, one after another. None if any word is unusual."""
        if (read := _ordinary(words)) is None:
            return None
        columns = [Numbers() for _ in range(count)]
        for column, *fields in zip(columns, *(field.reshape(count, -1) for field in read), strict=True):
            column._extend(Decimals(*fields))
        return columns

    def add(self, word: str, position: object) -> bool:
        """False if `word` is not a number."""
        if len(word) > MAX_LENGTH:
            return False
        if match := _DECIMAL.fullmatch(word):
            held = self._add_decimal(word, *match.groups())
        elif (normal := _normal(word)) != word:
            return self.add(normal, position)
        elif match := _HEX.fullmatch(word):
            held = self._add_hex(word, *match.groups())
        elif word in _BOOLEANS:
            self.booleans += 1
            return self.add(str(_BOOLEANS[word]), position)
        elif match := _SPECIAL.match(word):
            held = True
            self._append(float(match[0]), None)
        else:
            return False
        if not held and not self.too_precise:
            self.too_precise = word, position
        return True

    def add_ordinary(self, words: Sequence[str]) -> bool:
        """Add all the words at once. If any is unusual or too precise, add none and return False: use `add` then."""
        if read := _ordinary(words):
            self._extend(read)
        return read is not None

    def _extend(self, read: Decimals) -> None:
        self.values.frombytes(read.values.tobytes())
        self.places.frombytes(read.places.tobytes())
        self.digits.frombytes(read.digits.tobytes())
        if not read.whole.all() or np.signbit(read.values[read.values == 0]).any():
            self.integers = None
        elif self.integers is not None:
            self.integers.frombytes(read.values.astype(np.int64).tobytes())

    def _add_decimal(self, word: str, whole: str, fraction: str | None, exponent: str | None) -> bool:
        if fraction is None and exponent is None:
            integer, value = int(word), float(word)
            self._append(value, None if not integer and word[0] == "-" else integer, 0, len(whole.lstrip("0")))
            return value == integer
        if exponent:
            word = word.replace("d", "e").replace("D", "e")
        value, decimals = float(word), fraction[1:] if fraction else ""
        digits = len((whole + decimals).lstrip("0"))
        place = int(exponent or 0) - len(decimals.rstrip("0"))
        self._append(value, None, max(_EXACT, min(place, 300)), digits)
        if not digits or (digits <= sys.float_info.dig and sys.float_info.min <= abs(value) < math.inf):
            return True
        return bool(value) and float(abs(Decimal(word) - Decimal(value)).scaleb(min(-place, 2000))) <= SLACK

    def _add_hex(self, word: str, whole: str, fraction: str | None, exponent: str | None) -> bool:
        if fraction is None and exponent is None:
            integer = str(int(word, 16))
            return self._add_decimal(integer, integer, None, None)
        try:
            value = float.fromhex(word)
        except OverflowError:
            value = math.inf
        self._append(value, None)
        written = f"{int(whole + (fraction or '.')[1:], 16):b}".rstrip("0")
        return math.isfinite(value) and written == f"{abs(value).as_integer_ratio()[0]:b}".rstrip("0")

    def _append(self, value: float, integer: int | None, place: int = _EXACT, digits: int = 0) -> None:
        self.values.append(value)
        self.places.append(place)
        self.digits.append(digits)
        if integer is None or not -(2**63) <= integer < 2**64:
            self.integers = None
        elif self.integers is not None:
            self.integers.append(integer % 2**64)

    def widest(self) -> Array:
        """The values as bool, int64 or uint64 if that is what they all are, and else as float64."""
        floats = np.frombuffer(self.values)
        if self.integers is None or not self.integers:
            return floats
        bits = np.frombuffer(self.integers, np.uint64)
        if self.booleans == len(bits):
            return bits.astype(bool)
        signed = bits.view(np.int64)
        if np.array_equal(signed < 0, floats < 0):
            return signed
        return bits if floats.min() >= 0 else floats
