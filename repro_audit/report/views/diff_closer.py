"""The part of `diff` that says which of two suite captures is closer to the exact results."""

from collections import Counter
from collections.abc import Sequence

from repro_audit.audit.accuracy.results import Closeness, Closer
from repro_audit.report.document import Block, Cell, Heading, Table, Text
from repro_audit.report.text import count

ROWS = 10


def closer_blocks(verdicts: Sequence[Closer], everything: bool) -> list[Block]:
    sides = Counter(verdict.side for verdict in verdicts)
    summary = (
        f"Of {count(len(verdicts), 'differing tensor')} with a reference: A in {sides['a']:,}, B in {sides['b']:,}"
    )
    rows: list[list[str | Cell]] = [
        [
            each.name,
            each.side.upper() if each.side != "neither" else "neither",
            *_cells(each.a),
            *_cells(each.b),
            each.unit,
        ]
        for each in verdicts
    ]
    columns = ["tensor", "closer", ">A max error", ">A misrounded", ">B max error", ">B misrounded", "unit"]
    return [
        Heading("Which side is closer to the exact result"),
        Text(summary + (f", neither in {sides['neither']:,}." if sides["neither"] else ".")),
        Table(columns, rows, None if everything else ROWS),
    ]


def _cells(side: Closeness) -> list[Cell]:
    error = "-" if side.max_error is None else f"{side.max_error:#.4g}"
    lost = f" and {side.lost:,} flushed or special" if side.lost else ""
    return [Cell(error, order=side.max_error or 0), Cell(f"{side.misrounded:,}{lost}", order=side.misrounded)]
