"""Renders a report as terminal text. It lays out lines itself: rich's tables cost more than a small diff does."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched, chain
from typing import TextIO, cast

import click

from repro_audit.report.columns import Paint, lay_out, width_of, wrap
from repro_audit.report.document import Bars, Block, Cell, Code, Document, Heading, Table, Text, Tone
from repro_audit.report.text import left_out, printable

DEFAULT_WIDTH = 120
BAR_WIDTH = 40
_ROWS_AT_ONCE = 8192
_COLOURS = {"good": "green", "bad": "red", "warn": "yellow"}


def show(document: Document, stream: TextIO | None = None) -> None:
    """Print the report, in colour on a terminal."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    lines = _report(document, _width(), _wants_colour(stream), "█" if "█".encode(encoding, "ignore") else "#")
    for some in batched(lines, _ROWS_AT_ONCE, strict=False):
        stream.write(("\n".join(some) + "\n").encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def render(document: Document, width: int = DEFAULT_WIDTH, *, colour: bool = False, bar: str = "#") -> str:
    """The report as text, which is plain unless `colour` is set."""
    return "\n".join(_report(document, width, colour, bar)) + "\n"


def _report(document: Document, width: int, colour: bool, bar: str) -> Iterator[str]:
    paint: Paint = _paint if colour else lambda text, tone: text

    def strong(text: str, tone: Tone) -> list[str]:
        lines = wrap(printable(text).rstrip(), width)
        return [click.style(line, fg=_COLOURS.get(tone), bold=True) for line in lines] if colour else lines

    yield from strong(document.verdict, document.tone)
    previous: Block = Text("")
    for block in document.blocks:
        body = iter(strong(block.text, "plain")) if isinstance(block, Heading) else _lines(block, width, paint, bar)
        if (first := next(body, None)) is not None:
            yield from [first] if _follows_closely(previous, block) else ["", first]
            yield from body
            previous = block


def _follows_closely(previous: Block, block: Block) -> bool:
    if isinstance(previous, Heading):
        return not isinstance(block, Heading)
    return isinstance(previous, Text) and isinstance(block, Text | Code)


def _lines(block: Block, width: int, paint: Paint, bar: str) -> Iterator[str]:
    match block:
        case Text(text, tone):
            indent = " " * (len(text) - len(text.lstrip(" ")) + 2)
            yield from (paint(line, tone) for line in wrap(printable(text).rstrip(), width, indent))
        case Code(text):
            yield from (f"  {printable(line.expandtabs(4))}".rstrip() for line in text.rstrip("\n").split("\n"))
        case Table() if block.rows:
            yield from _table(block, width, paint)
        case Bars() if block.counts:
            yield from _bars(block, width, paint, bar)


class _PackedColumn[Word: str]:
    """Printable strings, joined in blocks, so that a million of them take little more room than their characters."""

    def __init__(self) -> None:
        self._blocks: list[str] = []

    def extend(self, words: list[Word]) -> None:
        block = "\n".join(words)
        # Most blocks of tones are alike.
        self._blocks.append(self._blocks[-1] if self._blocks[-1:] == [block] else block)

    def __iter__(self) -> Iterator[Word]:
        return cast(Iterator[Word], chain.from_iterable(block.split("\n") for block in self._blocks))


def _table(table: Table, width: int, paint: Paint) -> Iterator[str]:
    shown = len(range(len(table.rows))[: table.limit])
    header = [[[Cell(title, "dim") for title in table.titles]]] if any(table.titles) else []
    blocks = (table.rows[start : min(start + _ROWS_AT_ONCE, shown)] for start in range(0, shown, _ROWS_AT_ONCE))
    texts, tones = [_PackedColumn[str]() for _ in table.columns], [_PackedColumn[Tone]() for _ in table.columns]
    for rows in chain(header, blocks):
        for at in range(len(table.columns)):
            cells = [row[at] if at < len(row) else "" for row in rows]
            texts[at].extend([printable(cell if isinstance(cell, str) else cell.text) for cell in cells])
            tones[at].extend(["plain" if isinstance(cell, str) else cell.tone for cell in cells])
    if header or shown:
        yield from lay_out(texts, tones, table.right_aligned, width, paint)
    if hidden := len(table.rows) - shown:
        yield from _lines(Text(left_out(hidden, table.more), "dim"), width, paint, "")


def _bars(bars: Bars, width: int, paint: Paint, bar: str) -> Iterator[str]:
    labels = [printable(label) for label, _ in bars.counts]
    largest = max(number for _, number in bars.counts)
    label_width, number_width = max(map(width_of, labels)), len(f"{largest:,}")
    room = max(1, min(BAR_WIDTH, width - label_width - number_width - 6))
    if bars.title:
        yield from _lines(Text(bars.title), width, paint, bar)
    for label, (_, number) in zip(labels, bars.counts, strict=True):
        length = number and max(1, round(room * number / largest))
        padding = " " * (label_width - width_of(label))
        yield f"  {padding}{label}  {number:>{number_width},}  {paint(bar * length, 'dim')}".rstrip()


def _paint(text: str, tone: Tone) -> str:
    if tone == "plain" or not text:
        return text
    return click.style(text, fg=_COLOURS.get(tone), dim=tone == "dim" or None)


def _wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (stream.isatty() and os.environ.get("TERM") != "dumb")


def _width() -> int:
    """COLUMNS, else the terminal's width. Behind a pager, only stderr is still on the terminal."""
    with suppress(ValueError):
        return max(20, int(os.environ.get("COLUMNS", "")))
    for descriptor in (1, 2):
        with suppress(OSError):
            return os.get_terminal_size(descriptor).columns or DEFAULT_WIDTH
    return DEFAULT_WIDTH
