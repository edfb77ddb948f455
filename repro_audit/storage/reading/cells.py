"""Reads the cells of a table's column as numbers, in the spellings of pandas, R and spreadsheets."""

import itertools
import re
from collections.abc import Iterable, Sequence

from repro_audit.storage.reading.lines import Line
from repro_audit.storage.reading.numbers import BATCH, Numbers, is_number

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None"})

_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_COMMA_DECIMAL = re.compile(rf"[+\-\N{{MINUS SIGN}}]?(\d+|[1-9]\d{{0,2}}([.{_SPACES}]\d{{3}})+)(,\d+)?([eE][+-]?\d+)?")
_GROUPED = re.compile(rf"[+\-\N{{MINUS SIGN}}]?[1-9]\d{{0,2}}([,{_SPACES}]\d{{3}})+(\.\d*)?")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")
# An identifier such as a postal code, which is not the same as the number without its zeros.
_ZERO_PADDED = re.compile(r"\x000\d+\x00")
_FROM_COMMA_DECIMAL = str.maketrans(",", ".", f".{_SPACES}")
_FROM_GROUPED = str.maketrans("", "", f",{_SPACES}")


def is_value(cell: str) -> bool:
    """Whether the cell is a number, with either decimal mark."""
    cell = cell.strip()
    return is_number(cell) or bool(_COMMA_DECIMAL.fullmatch(cell) or _GROUPED.fullmatch(cell))


def is_word(cell: str) -> bool:
    return cell.strip() not in MISSING and not is_value(cell)


def are_categories(cells: list[str]) -> bool:
    """Whether a column with no number in it means something by its words, as `None` or North America's `NA` can.

    A program spells a missing value in one way, and no writer of tables spells it `None`.
    """
    if not all(cell.strip() in MISSING for cell in cells):
        return False
    words = set(map(str.strip, cells))
    return len(words) > 1 or "None" in words


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that these cells show, if they show one and agree. `1,234` and `1.234` show none."""
    marks = set()
    for word in map(str.strip, cells):
        if ("," in word or "." in word) and not _AMBIGUOUS.fullmatch(word):
            if _COMMA_DECIMAL.fullmatch(word):
                marks.add(",")
            elif is_number(word) or _GROUPED.fullmatch(word):
                marks.add(".")
    return marks.pop() if len(marks) == 1 else None


def why_not_a_number(cell: str) -> str:
    """A phrase to follow a cell that `parse_column` stopped at."""
    return "has a comma that may mark decimals or thousands" if is_value(cell) else "is not a number"


def parse_column(cells: list[str], line_numbers: Sequence[int], table_mark: str | None) -> Numbers | int | None:
    """The column's numbers, with NaN where one is missing, or None for a column of text.

    For a column that is mostly numbers, it is the index of the first cell that is not one. `table_mark` is
    the decimal mark of the whole table, for a column that does not show its own.
    """
    if is_word(cells[0]) and not _is_mostly_numbers(cells):
        return None
    words = list(map(str.strip, cells))
    if not MISSING.isdisjoint(words):
        words = ["nan" if word in MISSING else word for word in words]
    joined = "\0" + "\0".join(words) + "\0"
    if _ZERO_PADDED.search(joined):
        return None
    if table_mark == "," or any(mark in joined for mark in f",{_SPACES}"):
        words = _with_decimal_points(words, table_mark)
    numbers = Numbers()
    for start, batch in zip(itertools.count(0, BATCH), itertools.batched(words, BATCH, strict=False)):
        if not numbers.add_ordinary(batch):
            for index, word in enumerate(batch, start):
                if not numbers.add(word, Line(line_numbers[index], "")):
                    return index if _is_mostly_numbers(cells) else None
    # Long identifiers that no integer type holds, or that a missing value would turn into rounded floats.
    if numbers.too_precise and numbers.integers is None and "." not in joined:
        return None
    return numbers


def _is_mostly_numbers(cells: list[str]) -> bool:
    return 2 * sum(map(is_value, cells[:BATCH])) >= len(cells[:BATCH])


def parse_plain(columns: list[list[str]]) -> list[Numbers] | None:
    """What `parse_column` gives for each, if every cell is an ordinary number or is missing. Otherwise None."""
    words = ["nan" if word in MISSING else word for cells in columns for word in map(str.strip, cells)]
    return None if _ZERO_PADDED.search("\0" + "\0".join(words) + "\0") else Numbers.of_columns(words, len(columns))


def _with_decimal_points(words: list[str], table_mark: str | None) -> list[str]:
    """`1.234,5` and `1,234.5` become `1234.5`. `1,234` stays as it is, unless another cell says which it is."""
    mark = decimal_mark(words) or table_mark
    if mark == ",":
        return [word.translate(_FROM_COMMA_DECIMAL) if _COMMA_DECIMAL.fullmatch(word) else word for word in words]
    grouped = (_GROUPED.fullmatch(word) and (mark or not _AMBIGUOUS.fullmatch(word)) for word in words)
    return [
        word.translate(_FROM_GROUPED) if is_grouped else word for word, is_grouped in zip(words, grouped, strict=True)
    ]
