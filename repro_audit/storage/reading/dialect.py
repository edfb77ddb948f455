"""Finds how a table separates and quotes its cells, with DuckDB's CSV sniffer."""

import functools
import re
import tempfile
from pathlib import Path
from typing import Any

from repro_audit.storage.reading.numbers import is_number

# The sniffer prefers the separator that gives the most columns, so it would split `1,5;2,5` at its decimal commas.
_DECIMAL_COMMA_ROW = re.compile(r"[-+\d,.eE ]*([;\t])[-+\d,.eE;\t ]*\n?")
# Plain titles over plain numbers leave nothing to detect, and the sniffer takes seconds over thousands of columns.
_PLAIN_TITLES, _PLAIN_NUMBERS = re.compile(r"[\w.,-]+\n"), re.compile(r"[-+\d.eE,]+\n?")
# Nor is there anything to detect where commas are the only possible separator.
_IN_DOUBT = re.compile(r'[;\t|"\\]|, ')
# Tried in turn: a table from the first line on, one below a title, and one whose rows differ in length.
_LAYOUTS = ("skip = 0", "strict_mode = true", "null_padding = true, strict_mode = false")


def sniff(lines: list[str], suffix: str) -> dict[str, Any]:
    """The arguments of `csv.reader` for a file that starts with these lines."""
    sample = "".join(lines)
    if all(rows := [_DECIMAL_COMMA_ROW.fullmatch(line) for line in lines]) and rows[0]:
        return {"delimiter": rows[0][1]}
    is_plain = _PLAIN_TITLES.fullmatch(lines[0]) and all(map(_PLAIN_NUMBERS.fullmatch, lines[1:]))
    is_plain = is_plain or ("," in lines[0] and not _IN_DOUBT.search(sample))
    if is_plain and len({line.count(",") for line in lines}) == 1:
        return {"delimiter": ","}
    import duckdb

    # A copy is sniffed, since DuckDB takes a path for a pattern or a URL, and needs UTF-8.
    with tempfile.TemporaryDirectory() as folder, _database().cursor() as database:
        (copy := Path(folder, "sample.csv")).write_text(sample, "utf-8")
        for layout in _LAYOUTS:
            query = f"SELECT Delimiter, Escape, len(Columns) FROM sniff_csv(?, comment = '', quote = '\"', {layout})"
            try:
                ((delimiter, escape, width),) = database.execute(query, [str(copy)]).fetchall()
            except duckdb.Error:
                continue
            if width > 1:
                return {
                    "delimiter": delimiter,
                    "escapechar": escape if escape == "\\" else None,
                    # Spaces belong to a cell, unless there is one after every separator, as in `a, b, c`.
                    "skipinitialspace": all(line.count(f"{delimiter} ") >= width - 1 for line in (lines[0], lines[-1])),
                }
    # The sniffer does not try spaces. In a .csv file they are more likely to be part of a cell.
    enough = all if suffix in (".csv", ".tsv") and '" "' not in lines[0] else any
    if len(lines[-1].split()) > 1 and any(enough(map(is_number, line.split())) for line in (lines[0], lines[-1])):
        return {"delimiter": " ", "skipinitialspace": True}
    return {"delimiter": "\t" if suffix == ".tsv" else ","}


@functools.cache
def _database() -> Any:
    """Starting it takes longer than sniffing does, and a run may write thousands of tables."""
    import duckdb

    return duckdb.connect(
        config={"threads": 1, "autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
