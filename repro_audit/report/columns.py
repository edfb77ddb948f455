"""Lays a table out in a fixed number of terminal columns. Nothing is cut, and lines break only at spaces."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat

from repro_audit.report.document import Tone

GAP = 2
# Neither prose nor a column of names is squeezed below this.
NARROWEST = 16

Paint = Callable[[str, Tone], str]
Row = Sequence[tuple[str, Tone]]


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def wrap(text: str, width: int, indent: str = "") -> list[str]:
    if len(text) <= width:
        return [text]
    lines = textwrap.wrap(text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    return lines or [""]


def lay_out(
    texts: Sequence[Iterable[str]], tones: Sequence[Iterable[Tone]], right: Sequence[bool], width: int, paint: Paint
) -> Iterator[str]:
    """A table too wide even with its text wrapped continues below, under its first column again.

    It takes columns, and goes through each more than once.
    """
    natural = [max(map(width_of, column)) for column in texts]
    least = natural
    if _total(natural) > width:
        least = [
            size if numeric else _least(column) for column, size, numeric in zip(texts, natural, right, strict=True)
        ]
        if not right[0] and _total(least) > width:
            least[0] = min(least[0], max(NARROWEST, width - _total(least[1:]) - GAP))
    for number, part in enumerate(_parts(least, width)):
        if number:
            yield ""
        widths = _share([least[column] for column in part], [natural[column] for column in part], width)
        aligns = [right[column] for column in part]
        if widths == [natural[column] for column in part]:
            # Nothing wraps, so a long table can be padded a column at a time.
            padded = (
                map(_pad, texts[column], tones[column], repeat(natural[column]), repeat(right[column]), repeat(paint))
                for column in part
            )
            yield from filter(None, map(_join, zip(*padded, strict=True)))
            continue
        for row in zip(*(zip(texts[column], tones[column], strict=True) for column in part), strict=True):
            yield from _row(row, widths, aligns, paint)


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + GAP * (len(widths) - 1)


def _least(column: Iterable[str]) -> int:
    """The narrowest that a column can be with no word sticking out."""
    longest_word = max((width_of(word) for text in column for word in text.split()), default=0)
    return max(longest_word, min(NARROWEST, max(map(width_of, column))))


def _parts(least: Sequence[int], width: int) -> list[list[int]]:
    parts = [[0]]
    for column in range(1, len(least)):
        if len(parts[-1]) > 1 and _total([least[index] for index in (*parts[-1], column)]) > width:
            parts.append([0])
        parts[-1].append(column)
    return parts


def _share(least: Sequence[int], natural: Sequence[int], width: int) -> list[int]:
    """Hand out the spare room, first to the columns that need least of it."""
    widths = list(least)
    needy = sorted(range(len(least)), key=lambda column: natural[column] - least[column])
    for served, column in enumerate(needy):
        spare = max(0, width - _total(widths)) // (len(needy) - served)
        widths[column] = min(natural[column], least[column] + spare)
    return widths


def _row(row: Row, widths: Sequence[int], right: Sequence[bool], paint: Paint) -> Iterator[str]:
    cells = [wrap(text, max(size, 1)) for (text, _), size in zip(row, widths, strict=True)]
    if len(cells) > 1 and max(map(width_of, cells[0])) > widths[0]:
        # A long name gets a line of its own, so that it can still be copied and searched for.
        yield paint(*row[0])
        cells[0] = [""]
    for line in range(max(map(len, cells))):
        texts = (lines[line] if line < len(lines) else "" for lines in cells)
        columns = zip(texts, row, widths, right, strict=True)
        if joined := _join([_pad(text, tone, size, numeric, paint) for text, (_, tone), size, numeric in columns]):
            yield joined


def _pad(text: str, tone: Tone, width: int, right: bool, paint: Paint) -> str:
    padding = " " * (width - width_of(text))
    return padding + paint(text, tone) if right else paint(text, tone) + padding


def _join(cells: Sequence[str]) -> str:
    return (" " * GAP).join(cells).rstrip()
