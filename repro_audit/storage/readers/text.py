"""Numbers as text: one a line, or rows of equally many. A file with anything else in it goes to `table`."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from repro_audit.storage.reading.base import NotTensors, single
from repro_audit.storage.reading.lines import Line, SkippedLines, is_comment, open_text, ragged
from repro_audit.storage.reading.numbers import BATCH, Numbers
from repro_audit.storage.reading.text_tensor import INTEGER_PAIR, Matrix
from repro_audit.storage.tensor import Bundle

MAX_BYTES = 1 << 28


def read(path: Path) -> Bundle:
    skipped = SkippedLines()
    with open_text(path, MAX_BYTES) as file:
        try:
            bundle = single(path, _read_numbers(file, path, skipped))
        except NotTensors:
            from repro_audit.storage.readers import table

            if found := table.read_table(file, path):
                return found
            raise
    skipped.report_in(bundle)
    return bundle


def _read_numbers(file: Iterable[str], path: Path, skipped: SkippedLines) -> Matrix:
    first = next(_lines(file, 1, skipped), None)
    if first is None:
        raise NotTensors(f"{path} holds no numbers.")
    rows = _Rows(path, first)
    if not rows.add_ordinary([first.text]):
        rows.add(first)
    number = first.number + 1
    while batch := list(itertools.islice(file, 1 + BATCH // rows.width)):
        if not rows.add_ordinary(batch):
            for line in _lines(batch, number, skipped):
                rows.add(line)
        number += len(batch)
    return Matrix(rows.numbers, rows.width, str(path), first if rows.all_pairs else None)


def _lines(file: Iterable[str], start: int, skipped: SkippedLines) -> Iterator[Line]:
    """The lines that are neither blank nor comments, without the brackets of a printed array."""
    for number, text in enumerate(file, start):
        if is_comment(text):
            skipped.add(Line(number, text))
        elif text := text.strip(" \n\x1a").lstrip("[").rstrip("]").strip(" `"):
            yield Line(number, text)


class _Rows:
    """Collects rows that are as long as the first."""

    def __init__(self, path: Path, first: Line) -> None:
        self._path = path
        self._first = first
        # Between numbers, these marks can only be separators. Tabs go with the other white space.
        self._separator = next((mark for mark in ";|," if mark in first.text), None)
        self.width = len(self._cells(first))
        self.numbers = Numbers()
        # Whether every line so far is two integers round a comma, which could also be one number.
        self.all_pairs = self._separator == ","

    def add_ordinary(self, lines: list[str]) -> bool:
        """Add all of these lines at once, or none if they are not all rows of ordinary numbers."""
        words = lines
        if self.width > 1:
            rows = [line.split(self._separator) for line in lines]
            words = list(itertools.chain.from_iterable(rows)) if set(map(len, rows)) == {self.width} else []
        if self._has_empty_tab_cells("".join(lines)) or not self.numbers.add_ordinary(words):
            return False
        self.all_pairs = self.all_pairs and all(INTEGER_PAIR.fullmatch(line.strip()) for line in lines)
        return True

    def add(self, line: Line) -> None:
        cells = self._cells(line)
        if len(cells) != self.width or self._has_empty_tab_cells(line.text):
            raise ragged(self._path, line, len(cells), self._first, self.width)
        self.all_pairs = self.all_pairs and bool(INTEGER_PAIR.fullmatch(line.text))
        for column, cell in enumerate(cells, 1):
            if not self.numbers.add(cell, line):
                where = f"{self._path}, {line}" + (f", column {column}" if self.width > 1 else "")
                raise NotTensors(
                    f"{where}: {cell[:40]!r} is not a number.\nCorrect it, or start the line with # to skip it."
                )

    def _cells(self, line: Line) -> list[str]:
        return [cell.strip() for cell in line.text.removesuffix(self._separator or "").split(self._separator)] or [""]

    def _has_empty_tab_cells(self, text: str) -> bool:
        """Splitting at white space would lose these cells, and move their neighbours into other columns."""
        return self._separator is None and "\t" in text and bool(re.search(r"\t\t|\n\t", f"\n{text}"))
