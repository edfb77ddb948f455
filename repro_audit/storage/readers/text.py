"""Numbers as text: one a line, or a table with commas, semicolons, tabs, bars or spaces between its columns."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from repro_audit.protocol.digests import new_hasher
from repro_audit.storage.reading.base import Inferred, NotTensors, put
from repro_audit.storage.reading.numbers import BATCH, Numbers, is_number
from repro_audit.storage.reading.options import ReadOptions
from repro_audit.storage.reading.text_tensor import TextTensor, open_text
from repro_audit.storage.tensor import Bundle, Tensor
from repro_audit.storage.values import BARE_NAME

MAX_BYTES = 1 << 28
MAX_SKIPPED = 100_000
# The first of these in the first row of numbers separates the columns; without any, white space does.
DELIMITERS = ";\t|,"

# A word like these is a mistyped number, and must not be skipped as a title or kept as a label. Dates are labels.
_NUMBER_LIKE = re.compile(r"(?!\d{4}-\d\d-\d\d)[^\w#]*\d|(?:NA|N/A|#N/A|NULL|null|None|\.\.\.)$")
# Nor is a line with one of these a title.
_HOLDS_A_VALUE = re.compile(r"\d\.\d|[=:]\s*[+-]?(\d+(e[+-]?\d+)?|nan|inf)$|^tensor\(", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[+-]?[\d.]+,\d+([eE][+-]?\d+)?")
_PAIR = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")


class _Line(NamedTuple):
    number: int
    text: str

    def __str__(self) -> str:
        return f"line {self.number:,}"


def read(path: Path) -> Bundle:
    bundle = Bundle(str(path), {})
    skipped: list[_Line] = []
    with open_text(path, MAX_BYTES) as file:
        first, titles = _skip_titles(_lines(file, 1, skipped, path), skipped, path)
        table = _Table(path, first, titles)
        if not table.add_ordinary([first.text]):
            table.add(first)
        number = first.number + 1
        while batch := list(itertools.islice(file, 1 + BATCH // table.width)):
            if not table.add_ordinary(batch):
                for line in _lines(batch, number, skipped, path):
                    table.add(line)
            number += len(batch)
    table.finish(bundle)
    if skipped:
        more = f", and {len(skipped) - 1:,} more" * (len(skipped) > 1)
        bundle.notes.append(f"{path}: headers and comments are not compared: {skipped[0]}, {skipped[0].text!r}{more}.")
    return bundle


def _lines(file: Iterable[str], start: int, skipped: list[_Line], path: Path) -> Iterator[_Line]:
    """The lines that are not blank, empty cells alone, or comments."""
    for number, line in enumerate(file, start):
        text = line.strip()
        if len(skipped) > MAX_SKIPPED:
            raise NotTensors(f"{path} has more than {MAX_SKIPPED:,} header and comment lines, which is the limit.")
        if text.startswith("#") and not re.match(r"#[A-Z/0]+[!?A](\W|$)", text):  # a spreadsheet's #N/A is a value
            skipped.append(_Line(number, text[:40]))
        elif text == '""':  # how pandas and the csv module write a missing value in a lone column
            raise NotTensors(f"{path}, {_Line(number, text)}: the cell is empty.\nWrite nan for a missing value.")
        elif text.strip(DELIMITERS + ' "[]`\x1a'):
            yield _Line(number, line.strip(" \n\x1a").lstrip("[").rstrip("]"))


def _skip_titles(lines: Iterator[_Line], skipped: list[_Line], path: Path) -> tuple[_Line, list[str]]:
    """The first line with a number in it, and the cells of the line above."""
    titles: list[str] = []
    for line in lines:
        cells = _cells(line, _delimiter(line), path)
        if any(is_number(cell) or _NUMBER_LIKE.match(cell) or _HOLDS_A_VALUE.search(cell) for cell in cells):
            return line, titles
        titles = cells
        skipped.append(_Line(line.number, line.text[:40]))
    raise NotTensors(f"{path} holds no numbers.")


def _delimiter(line: _Line) -> str | None:
    bare = re.sub(r'"[^"]*"', "x", line.text).strip()
    found = next((mark for mark in DELIMITERS if mark in bare), None)
    # A tab beside a comma only pads it.
    return "," if found == "\t" and ",\t" in bare else found


def _cells(line: _Line, delimiter: str | None, path: Path) -> list[str]:
    if '"' not in line.text:
        cells = line.text.split(delimiter)
    else:
        try:
            cells = next(csv.reader([line.text], delimiter=delimiter or " ", skipinitialspace=True))
        except csv.Error as error:
            raise NotTensors(f"{path}, {line}: {error}.") from None
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


class _Columns(TextTensor):
    """A table's numbers, with what only the options or the other side can tell about its layout."""

    titles: Sequence[str] = ()
    # The first line, if all are like `1,5`: two columns only if something else says so.
    doubtful: _Line | None = None

    def infer(self, options: ReadOptions, like: Tensor | None) -> Inferred:
        other = like if isinstance(like, _Columns) else None
        if other and other.titles != self.titles and sorted(other.titles) == sorted(self.titles):
            raise NotTensors(f"{self} and {other} have the same columns in different orders.\nSave them in one order.")
        agrees = like and like.size == self.size and not (other and other.doubtful)
        if self.doubtful and not (agrees or options.shape or (options.dtype and not options.dtype.inexact)):
            raise NotTensors(
                f"{self}, {self.doubtful}: {self.doubtful.text[:40]!r} is either two columns or one number with a "
                "decimal comma.\nFor two columns, add a header or pass --shape -1,2. Write decimals with a point."
            )
        return super().infer(options, like)


class _Table:
    """The first row decides which columns hold numbers. The others are labels, and are compared by digest."""

    def __init__(self, path: Path, first: _Line, titles: list[str]) -> None:
        self._path = path
        self._first = first
        self._delimiter = _delimiter(first)
        cells = _cells(first, self._delimiter, path)
        self.width = len(cells)
        self._titles = titles if len(titles) == len(cells) else []
        labels = [column for column, cell in enumerate(cells) if not (is_number(cell) or _NUMBER_LIKE.match(cell))]
        self._labels = {column: new_hasher() for column in labels if len(labels) < len(cells)}
        self._filled: set[int] = set()
        self._numbers = Numbers()
        self._rows = 0
        # Whether every line so far is two integers round a comma, which may as well be one number.
        self._pairs = self._delimiter == "," and not self._titles

    def add_ordinary(self, lines: list[str]) -> bool:
        """Add all of these lines at once, or none if they are not all rows of ordinary numbers."""
        words = lines
        if self.width > 1:
            rows = [line.split(self._delimiter) for line in lines]
            words = list(itertools.chain.from_iterable(rows)) if set(map(len, rows)) == {self.width} else []
        if self._labels or not self._numbers.add_ordinary(words):
            return False
        self._pairs = self._pairs and all(_PAIR.fullmatch(line.strip(" \n")) for line in lines)
        self._rows += len(lines)
        return True

    def add(self, line: _Line) -> None:
        cells = _cells(line, self._delimiter, self._path)
        if len(cells) != self.width:
            raise self._ragged(line, len(cells))
        self._pairs = self._pairs and bool(_PAIR.fullmatch(line.text))
        for column, cell in enumerate(cells):
            if column not in self._labels:
                if not self._numbers.add(cell, line):
                    raise self._not_a_number(line, column, cell)
            elif is_number(cell):
                raise self._not_a_number(self._first, column, _cells(self._first, self._delimiter, self._path)[column])
            else:
                self._labels[column].update(f"{cell}\n".encode())
                self._filled.update([column] * bool(cell))
        self._rows += 1

    def finish(self, bundle: Bundle) -> None:
        columns = self.width - len(self._labels)
        shape = (self._rows, columns) if min(self._rows, columns) > 1 else (self._rows * columns,)
        tensor = _Columns(self._numbers, shape, str(self._path))
        tensor.titles, tensor.doubtful = self._titles, self._first if self._pairs else None
        put(bundle, BARE_NAME, tensor)
        bundle.bare = True
        for column in sorted(self._filled):
            put(bundle, f"column {column + 1}", f"{self._rows:,} labels, digest {self._labels[column].hexdigest()}")

    def _ragged(self, line: _Line, width: int) -> NotTensors:
        return NotTensors(
            f"{self._path}, {line}: {line.text[:40]!r} has {width} {'column' if width == 1 else 'columns'}, "
            f"but {self._first} has {self.width}.\n"
            "Make the rows equally long, write decimals with points, and start other lines with #."
        )

    def _not_a_number(self, line: _Line, column: int, cell: str) -> NotTensors:
        where = f"{self._path}, {line}" + (f", column {column + 1}" if self.width > 1 else "")
        if not cell:
            return NotTensors(f"{where}: the cell is empty.\nWrite nan for a missing value.")
        if _DECIMAL_COMMA.fullmatch(cell) or re.fullmatch(r"[+-]?\d+(,\d{3})+\.\d*", cell):
            return NotTensors(
                f"{where}: the comma in {cell[:40]!r} may mark decimals or thousands.\n"
                "Write the numbers with a decimal point and no separators."
            )
        if "..." in cell:
            return NotTensors(f"{where}: '...' stands for values that were not printed.\nSave them with np.savetxt.")
        return NotTensors(f"{where}: {cell[:40]!r} is not a number.\nCorrect it, or start the line with # to skip it.")
