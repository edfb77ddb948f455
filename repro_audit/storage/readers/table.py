"""CSV and TSV files with a header, text or missing values, as pandas, R and Excel write them.

With a header, each column is an entry under its title. Without one, the columns of numbers form one tensor.
"""

import csv
import itertools
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from repro_audit.storage.data_frames import INDEX_NAME
from repro_audit.storage.reading import cells as parse
from repro_audit.storage.reading.base import NotTensors, brief, put, put_texts
from repro_audit.storage.reading.columns import LOOKS_LIKE_A_RESULT, TextColumn
from repro_audit.storage.reading.comments import HOLDS_A_VALUE
from repro_audit.storage.reading.dialect import sniff
from repro_audit.storage.reading.lines import Line, SkippedLines, is_comment, ragged
from repro_audit.storage.reading.numbers import BATCH, Numbers
from repro_audit.storage.reading.rows import Row, RowReader
from repro_audit.storage.reading.text_tensor import INTEGER_PAIR, Matrix
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.values import BARE_NAME

# How many rows decide the separator and the header. A wide table gives fewer.
SAMPLE_ROWS = 200
MIN_SAMPLE_ROWS = 12
SAMPLE_CHARACTERS = 1 << 17
MAX_CELL_CHARACTERS = 1 << 24

# Larger batches are twice as slow, since Python hands their memory back to the system and asks for it again.
_CELLS_AT_ONCE = 1 << 11
_COMMA_OR_TWO_POINTS = re.compile(r",|\.\d{3}\.")


class _Layout(NamedTuple):
    width: int
    # The rows above the table, and those of its header. pandas writes one for each level of its columns.
    above: list[Row]
    header: list[Row]
    body: list[Row]


def read_table(file: TextIO, path: Path) -> Bundle | None:
    """None if the file is prose or a damaged list of numbers, not a table."""
    file.seek(0)
    lines = (text for text in file if text.strip() and not is_comment(text))
    sample = list(itertools.islice(lines, MIN_SAMPLE_ROWS))
    while sum(map(len, sample)) < SAMPLE_CHARACTERS and len(sample) < SAMPLE_ROWS and (text := next(lines, None)):
        sample.append(text)
    if not sample:
        return None
    dialect = sniff(sample, path.suffix.lower())
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    rows = RowReader(file, path, dialect, lambda line: is_comment(line.text)).rows()
    first_rows = list(itertools.islice(rows, len(sample)))
    if not first_rows:
        return None
    layout = _find_layout(first_rows)
    if layout.width == 1 and any(LOOKS_LIKE_A_RESULT.search(row.line.text) for row in layout.header):
        return None
    table = _Table(path, dialect, layout)
    table.read_rows(file)
    if not table.line_numbers and not any(re.search(r"\d", row.line.text) for row in first_rows):
        raise NotTensors(f"{path} holds no numbers.")
    return table.finish()


def _find_layout(rows: list[Row]) -> _Layout:
    counts = Counter(len(row.cells) for row in rows)
    width = max(counts, key=lambda length: (counts[length], length))
    full = next(index for index, row in enumerate(rows) if len(row.cells) >= width)
    if full and len((short := rows[full - 1]).cells) == width - 1 and _is_header(short, []):
        if not any(row.cells[-1] for row in rows[full:]):  # each row but the header ends with a separator
            rows[full := full - 1] = Row(short.line, [*short.cells, ""])
        elif not _is_header(rows[full], rows[full + 1 :]) and (width > 2 or short.line.text.startswith('"')):
            rows[full := full - 1] = Row(short.line, ["", *short.cells])  # R gives its row names no title
    # A spreadsheet pads a title, and the empty row below it, to the width of the table.
    wide = next((index for index, row in enumerate(rows) if index >= full and any(row.cells[1:])), full)
    padded = not any(parse.is_value(row.cells[0]) for row in rows[full:wide])
    start = wide if padded and _is_header(rows[wide], rows[wide + 1 :]) else full
    end = start + _is_header(rows[start], rows[start + 1 :])
    while start < end < len(rows) - 1 and _continues_header(rows[end], rows[end + 1 :]):
        end += 1
    start = max(start, end - 1) if width == 1 else start
    return _Layout(width, rows[:start], rows[start:end], rows[end:])


def _numeric_columns(rows: list[Row]) -> list[int]:
    columns = zip(*(row.cells for row in rows), strict=False)
    return [
        index
        for index, column in enumerate(columns)
        if any(map(parse.is_value, column)) and not any(map(parse.is_word, column))
    ]


def _is_header(row: Row, below: list[Row]) -> bool:
    """It has words and no numbers, or a word above a column of numbers, or is pandas' default: `,0,1,2`."""
    if not any(map(parse.is_value, row.cells)):
        return any(map(parse.is_word, row.cells))
    if row.cells == ["", *map(str, range(len(row.cells) - 1))]:
        return True
    return any(parse.is_word(row.cells[index]) for index in _numeric_columns(below) if index < len(row.cells))


def _continues_header(row: Row, below: list[Row]) -> bool:
    """It has no numbers, and a word above each column of numbers, apart from the index."""
    if any(map(parse.is_value, row.cells)):
        return False
    cells = [row.cells[index] for index in _numeric_columns(below) if index < len(row.cells)]
    return any(map(parse.is_word, cells)) and all(map(parse.is_word, cells[1:]))


class _Table:
    def __init__(self, path: Path, dialect: dict[str, Any], layout: _Layout) -> None:
        self._path = path
        self._dialect = dialect
        self._layout = layout
        self._bundle = Bundle(str(path), {})
        self._skipped = SkippedLines()
        self._above = [*layout.above, *layout.header][-1].line.number if layout.above or layout.header else 0
        self._starts_with_text = not layout.body or any(parse.is_word(row.cells[0]) for row in layout.body)
        # Each column's cells, joined by nulls a batch at a time, which takes a tenth of the memory of a list.
        self._columns: list[list[str]] = [[] for _ in range(layout.width)]
        self.line_numbers = array("I")
        self._empty_row: Line | None = None

    def read_rows(self, file: TextIO) -> None:
        # In a table of one column, Polars and Excel write a missing value as a blank line.
        lone = self._layout.width == 1 and bool(self._layout.header) and self._path.suffix.lower() != ".txt"
        reader = RowReader(file, self._path, self._dialect, self._skip, keep_blank=lone)
        size = max(100, _CELLS_AT_ONCE // self._layout.width)
        if lone:
            rows = _without_last_blanks(row for row in reader.rows() if row.line.number > self._above)
            for batch in itertools.batched(rows, size, strict=False):
                self._add_rows(batch)
            return
        for numbers, lines in reader.batches(size):
            if numbers[0] > self._above and (columns := reader.plain_columns(lines, self._layout.width)):
                self._add_columns(numbers, columns)
            elif below := [row for row in reader.rows_from(numbers, lines) if row.line.number > self._above]:
                self._add_rows(below)

    def _add_rows(self, rows: Sequence[Row]) -> None:
        self._add_columns((row.line.number for row in rows), zip(*map(self._fitted, rows), strict=True))

    def _add_columns(self, line_numbers: Iterable[int], columns: Iterable[Sequence[str]]) -> None:
        self.line_numbers.extend(line_numbers)
        for column, cells in zip(self._columns, columns, strict=True):
            column.append("\0".join(cells))

    def _skip(self, line: Line) -> bool:
        """Below the header of a table whose first column is text, a line that starts with # and fits is a row."""
        if not is_comment(line.text):
            return False
        width = len(next(csv.reader([line.text], **self._dialect)))
        inside = line.number > (self._above or self._layout.body[0].line.number)
        if inside and self._starts_with_text and width == self._layout.width:
            return False
        self._skipped.add(line)
        return True

    def _fitted(self, row: Row) -> list[str]:
        width = self._layout.width
        if not any(row.cells):
            self._empty_row = self._empty_row or row.line
            return [""] * width
        if len(row.cells) == width:
            return row.cells
        if len(row.cells) < width or any(row.cells[width:]):
            sampled = *self._layout.header, *self._layout.body, *self._layout.above
            model = next(other for other in sampled if len(other.cells) == width)
            raise ragged(self._path, row.line, len(row.cells), model.line, width)
        return row.cells[:width]

    def finish(self) -> Bundle | None:
        if not self.line_numbers:
            return None
        bundle, header = self._bundle, self._layout.header
        numeric: dict[str, Numbers] = {}
        has_none = any("None" in batch for batches in self._columns for batch in batches)
        for name, cells, numbers in self._parsed_columns():
            if (not header or self._dialect["delimiter"] == " ") and "..." in map(str.strip, cells):
                raise NotTensors(f"{self._path}: '...' stands for values that were not printed.\nSave them all.")
            if isinstance(numbers, Numbers):
                if parse.are_categories(cells):
                    put_texts(bundle, name, cells)
                    continue
                numeric[name] = numbers
                if has_none and (rows := [row for row, cell in enumerate(cells) if cell.strip() == "None"]):
                    put(bundle, f"{name}.(None)", brief(f"in the rows {rows}"))
                continue
            put_texts(bundle, name, cells)
            if numbers is not None:
                line = Line(self.line_numbers[numbers], cells[numbers])
                bundle.notes.append(
                    f"{self._path}: {name} is compared as text, with no tolerance, since {line.quoted} on {line} "
                    f"{parse.why_not_a_number(line.text)}."
                )
        if not (numeric or (header and self._path.suffix.lower() in (".csv", ".tsv"))):
            return None
        self._add_rows_above()
        if header:
            columns: list[TextColumn] = []
            for name, values in numeric.items():
                columns.append(TextColumn(values, str(self._path), name, columns))
                put(bundle, name, columns[-1])
        else:
            body = self._layout.body
            doubt = body[0].line if all(INTEGER_PAIR.fullmatch(row.line.text.strip()) for row in body) else None
            values = Numbers.side_by_side(list(numeric.values()))
            put(bundle, BARE_NAME, Matrix(values, len(numeric), str(self._path), doubt))
            bundle.bare = True
        if self._empty_row:
            bundle.notes.append(f"{self._path}: {self._empty_row} is empty, and counts as a row of missing values.")
        self._skipped.report_in(bundle)
        return bundle

    def _parsed_columns(self) -> Iterator[tuple[str, list[str], Numbers | int | None]]:
        """Short columns are parsed many at a time, since a table may have thousands."""
        in_doubt = any(_COMMA_OR_TWO_POINTS.search(batch) for batches in self._columns for batch in batches)
        mark = parse.decimal_mark(cell for row in self._layout.body for cell in row.cells) if in_doubt else None
        for group in itertools.batched(self._named_columns(), max(1, BATCH // len(self.line_numbers)), strict=False):
            together = None if mark == "," or len(group) == 1 else parse.parse_plain([cells for _, cells in group])
            for index, (name, cells) in enumerate(group):
                yield name, cells, together[index] if together else parse.parse_column(cells, self.line_numbers, mark)

    def _named_columns(self) -> Iterator[tuple[str, list[str]]]:
        """A repeated title is numbered as pandas does: `x`, `x.1`."""
        header, seen = [self._fitted(row) for row in self._layout.header], Counter[str]()
        taken: set[str] = set()
        for index, batches in enumerate(self._columns):
            cells = "\0".join(batches).split("\0")
            title = ".".join(filter(None, (row[index].strip() for row in header)))
            if not title and not any(cells) and (header or index == len(self._columns) - 1 > 0):
                continue  # a separator at the end of each row, or a spreadsheet's unused column
            if not title and header and index == 0:
                if all(cell == str(row) for row, cell in enumerate(cells)):
                    continue  # pandas' default index says nothing that the order of the rows does not
                title = INDEX_NAME
            title = title or f"column {index + 1}"
            name = title
            while name in taken:
                seen[title] += 1
                name = f"{title}.{seen[title]}"
            taken.add(name)
            yield name, cells

    def _add_rows_above(self) -> None:
        """A title counts as a comment. A line that has several cells or a value in it is always compared."""
        compared = []
        for row in self._layout.above:
            filled = list(filter(None, row.cells))
            if filled and all(map(parse.is_value, filled)):
                self._fitted(row)
            if len(filled) > 1 or any(map(HOLDS_A_VALUE.search, filled)):
                compared.append(row.line.text.strip())
            elif filled:
                self._skipped.add(row.line)
        if compared:
            put(self._bundle, "(above the table)", brief(repr(compared)))


def _without_last_blanks(rows: Iterator[Row]) -> Iterator[Row]:
    blanks: list[Row] = []
    for row in rows:
        if row.line.text.strip():
            yield from blanks
            blanks.clear()
            yield row
        else:
            blanks.append(row)
