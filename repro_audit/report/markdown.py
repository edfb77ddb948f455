"""Renders a report as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable

from repro_audit.report.document import Bars, Block, Code, Document, Heading, Table, Text
from repro_audit.report.text import left_out, printable

GITHUB_SUMMARY_BYTES = 1 << 20
BAR_WIDTH = 24

# An underscore inside a word is never emphasis, and most tensor names have one.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.", re.IGNORECASE)
_BLOCK_START = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+=])")
_CUT = "\n\n*The report was cut here to fit its size limit. `--html` and `--json` hold the rest.*\n"


def render(document: Document, max_bytes: int | None = None) -> str:
    """With `max_bytes`, the report ends at the last whole line that fits, and says so."""
    parts = [f"## {_escape(document.verdict)}", *filter(None, map(_block, document.blocks))]
    text = "\n\n".join(parts) + "\n"
    if max_bytes is None or len(text.encode()) <= max_bytes:
        return text
    return _cut(parts, max_bytes - len(_CUT)) + _CUT


def _cut(parts: list[str], room: int) -> str:
    kept: list[str] = []
    for part in parts:
        if (size := len(part.encode()) + 2) > room:
            head = part.encode()[: max(room, 0)].decode(errors="ignore")
            # Half a code block would swallow the notice.
            if not part.startswith("```"):
                kept.append(head.rpartition("\n")[0] if kept else head)
            break
        kept.append(part)
        room -= size
    return "\n\n".join(kept).rstrip()


def _block(block: Block) -> str:
    match block:
        case Heading(text):
            return f"### {_escape(text)}"
        case Text(text):
            return _paragraph(text)
        case Code(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return "\n".join([fence, *(printable(line.expandtabs(4)) for line in text.rstrip("\n").split("\n")), fence])
        case Table() if block.rows:
            return _table(block)
        case Bars(title, counts) if counts:
            largest = max(number for _, number in counts)
            rows = [(label, f"{n:,}", "█" * (n and max(1, round(BAR_WIDTH * n / largest)))) for label, n in counts]
            return _table(Table([f">{title}", ">count", ""], rows))
    return ""


def _table(table: Table) -> str:
    rows = table.cells(table.limit)
    lines = [
        _row(map(_escape, table.titles)),
        _row("--:" if right else ":--" for right in table.right_aligned),
        *(_row(_escape(cell.text) for cell in row) for row in rows),
    ]
    if hidden := len(table.rows) - len(rows):
        lines += ["", _paragraph(left_out(hidden, table.more))]
    return "\n".join(lines)


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _paragraph(text: str) -> str:
    return _BLOCK_START.sub(r"\1\\\2", _escape(text))


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip())
