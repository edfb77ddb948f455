"""Renders a report as one HTML file that needs nothing else."""

import base64
import hashlib
import math
from collections.abc import Iterator, Sequence
from importlib import resources

from repro_audit import __version__
from repro_audit.report import charts
from repro_audit.report.charts import escape
from repro_audit.report.document import Bars, Block, Cell, Code, Details, Document, Heading, HeatMap, Plot, Table, Text
from repro_audit.report.text import count, left_out

# What keeps the page quick to open: the rows of a table that has a limit, and the size of all folded sections.
MAX_ROWS = 2000
MAX_FOLDED_BYTES = 4 << 20

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{verdict}</title>
<style>{style}</style>
</head>
<body>
<header class="{tone}"><p>repro-audit {command}</p><h1>{verdict}</h1></header>
<main>
{body}
</main>
<footer>repro-audit {version}</footer>
<script>{script}</script>
</body>
</html>
"""


def render(document: Document) -> str:
    assets = resources.files("repro_audit.report") / "assets"
    style, script = ((assets / name).read_text("utf-8") for name in ("report.css", "report.js"))
    return _PAGE.format(
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_policy_hash(style)}; script-src {_policy_hash(script)}",
        verdict=escape(document.verdict),
        tone=document.tone,
        command=escape(document.command),
        body="\n".join(_blocks(document.blocks)),
        version=__version__,
    )


def _policy_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _blocks(blocks: Sequence[Block]) -> Iterator[str]:
    room, dropped = MAX_FOLDED_BYTES, 0
    for block in blocks:
        if not isinstance(block, Details):
            yield _block(block)
        elif room > 0:
            section = _block(block)
            room -= len(section)
            yield section
        else:
            dropped += 1
    if dropped:
        yield _block(Text(f"{count(dropped, 'more section')} left out to keep this page small: see --json.", "dim"))


def _block(block: Block) -> str:
    match block:
        case Heading(text):
            return f"<h2>{escape(text)}</h2>"
        case Text(text, tone):
            return f'<p class="{tone}">{escape(text)}</p>'
        case Code(text):
            return "<pre>" + "\n".join(escape(line.expandtabs(4)) for line in text.split("\n")) + "</pre>"
        case Table():
            return _table(block) if block.rows else ""
        case Bars():
            return charts.bars(block)
        case HeatMap():
            return charts.heat_map(block)
        case Plot():
            return charts.plot(block)
        case Details(summary, blocks):
            return f"<details><summary>{escape(summary)}</summary>{''.join(_blocks(blocks))}</details>"


def _table(table: Table) -> str:
    rows = table.cells(None if table.limit is None else max(table.limit, MAX_ROWS))
    right = table.right_aligned
    lines = ['<div class="table"><table>']
    if any(table.titles):
        titles = (
            f"<th{_classes('n' * numeric)}><button>{escape(title)}</button></th>" if title else "<th></th>"
            for title, numeric in zip(table.titles, right, strict=True)
        )
        lines.append(f"<thead><tr>{''.join(titles)}</tr></thead>")
    lines += [
        "<tbody>",
        *(f"<tr>{''.join(map(_cell, row, right, strict=False))}</tr>" for row in rows),
        "</tbody></table></div>",
    ]
    if hidden := len(table.rows) - len(rows):
        lines.append(_block(Text(left_out(hidden, table.more), "dim")))
    return "\n".join(lines)


def _cell(cell: Cell, numeric: bool) -> str:
    order = "" if cell.order is None or math.isnan(cell.order) else f' data-order="{cell.order}"'
    return f"<td{_classes('n' * numeric, '' if cell.tone == 'plain' else cell.tone)}{order}>{escape(cell.text)}</td>"


def _classes(*names: str) -> str:
    return f' class="{" ".join(names).strip()}"' if any(names) else ""
