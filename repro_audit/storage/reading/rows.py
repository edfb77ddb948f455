"""Splits the lines of a CSV or TSV file into rows of cells, and knows the line on which each row starts."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from repro_audit.storage.reading.base import NotTensors
from repro_audit.storage.reading.lines import Line

_COMMENT_STARTS = "#", "sep=", "`"
# Among first cells that lie between nulls, one whose line may be blank or a comment.
_ODD_FIRST_CELL = re.compile(rf"\0\s*({'|'.join(_COMMENT_STARTS)}|\x1a|\0)")


class Row(NamedTuple):
    line: Line
    cells: list[str]


class RowReader:
    def __init__(
        self, file: TextIO, path: Path, dialect: dict[str, Any], skip: Callable[[Line], bool], keep_blank: bool = False
    ) -> None:
        """`skip` sees only the lines that start a row, not those that continue a quoted cell."""
        file.seek(0)
        self._file, self._path, self._dialect, self._skip, self._keep_blank = file, path, dialect, skip, keep_blank
        self._is_spaced = dialect["delimiter"] == " "
        self._lines_read = 0

    def rows(self) -> Iterator[Row]:
        for numbers, lines in self.batches(100):
            yield from self.rows_from(numbers, lines)

    def batches(self, size: int) -> Iterator[tuple[range, list[str]]]:
        """Lines, with their numbers. Each batch starts a row, if the one before was split into rows or columns."""
        while lines := list(itertools.islice(self._file, size)):
            self._lines_read += len(lines)
            yield range(self._lines_read - len(lines) + 1, self._lines_read + 1), lines

    def plain_columns(self, lines: list[str], width: int) -> list[Sequence[str]] | None:
        """The columns of a batch, with no Python code for each row. None unless each line is a full row."""
        try:
            rows = list(csv.reader(map(str.strip, lines) if self._is_spaced else lines, strict=True, **self._dialect))
        except csv.Error:
            return None
        if len(rows) != len(lines) or set(map(len, rows)) != {width} or "\0" in "".join(lines):
            return None
        columns: list[Sequence[str]] = list(zip(*rows, strict=True))
        return None if _ODD_FIRST_CELL.search("\0".join(("", *columns[0], ""))) else columns

    def rows_from(self, numbers: Iterable[int], lines: list[str]) -> Iterator[Row]:
        """The rows that start in a batch. It reads on if the batch ends inside a quoted cell."""
        start: Line | None = None

        def rest_of_row() -> Iterator[tuple[int, str]]:
            while start and (text := next(self._file, None)):
                self._lines_read += 1
                yield self._lines_read, text

        def texts() -> Iterator[str]:
            nonlocal start
            for number, text in itertools.chain(zip(numbers, lines, strict=True), rest_of_row()):
                if "\0" in text:
                    raise NotTensors(f"{self._path}, line {number:,}: it holds a null byte, so it is not text.")
                if start is None:
                    line = Line(number, text)
                    if text.lstrip().startswith(_COMMENT_STARTS) and self._skip(line):
                        continue
                    if not (self._keep_blank or text.strip(" \n\x1a")):
                        continue
                    start = line
                yield text.strip() if self._is_spaced else text

        try:
            for cells in csv.reader(texts(), **self._dialect):
                assert start is not None
                yield Row(start, cells or [""])
                start = None
        except csv.Error as error:
            raise NotTensors(f"{self._path}, {start}: {error}.") from None
