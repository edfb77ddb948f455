"""Splits one printed line into its text and its numbers, and names the numbers.

`epoch 3 loss 0.25 (1.2 s)` has three fields. Each is named by the line's text, with `{}` in its own place and `#` in
the others'. So the loss is `epoch # loss {} (#)`. Numbers with only spaces, commas or brackets between them, such as a
printed array, are one field.
"""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from repro_audit.protocol.digests import short_hex
from repro_audit.results.printed.source import Origin, Slot, Source
from repro_audit.results.printed.volatile import SURELY_TIMED, Span, Volatile, reason_for_name
from repro_audit.results.selection import Reason

MAX_NAME = 120
# The patterns for volatile text are not tried on longer lines, which are dumps of data.
MAX_EXAMINED = 20_000
# A line with more fields than this is named as a whole.
MAX_FIELDS = 64

NUMBER = re.compile(
    r"(?<![A-Za-z0-9_])(?<![0-9]\.)[-+]?(?:(?:[0-9]++(?:\.[0-9]*+)?+|(?<!\.)\.[0-9]++)(?:[eE][-+]?[0-9]++)?+"
    r"(?![A-Za-z]++[0-9])|(?:nan|NaN|inf|Inf|Infinity)\b)"
)
_BETWEEN = re.compile(r"[\s,\[\]]*")
_ONLY_NUMBERS = re.compile(r"[-+\d\s.,\[\]()eE]*")
# The key before a value, in `'wait': np.float64(1.5)`, `wait=1.5` or a printed Series.
_KEY = re.compile(r"""(\w+)['"]?(?: *[:=] *|  +)(?:[\w.]+\()?\[? *$""")
_CELL = re.compile(r"[^\s,;|│┆┃]+")
_MEASURED = (Reason.DURATION, Reason.RATE, Reason.MEMORY)
_OF_MACHINE = (Reason.MACHINE, Reason.PROCESS, Reason.LOCATION)


class Field(NamedTuple):
    start: int
    end: int
    numbers: list[slice]
    # Why it is not a result.
    reason: Reason | None
    # As for a Span.
    fits: Callable[[str], bool] | None = None
    # Whether nothing but its look says that it is a duration or a rate.
    is_lookalike: bool = False


class Column(NamedTuple):
    """A column of a printed table whose heading says that it holds timings."""

    # Counted from the right, since a row may start with an index that has no heading.
    from_end: int
    cells: int
    reason: Reason
    # Where its title stands in the heading.
    start: int
    end: int
    # Whether nothing but its title says so.
    doubtful: bool


class Layout(NamedTuple):
    fields: list[Field]
    # The text before, between and after them.
    pieces: list[str]
    # Whether any of it was computed, as opposed to being written out in the script. None where the source cannot say.
    computed: bool | None

    def name(self, index: int | None = None) -> str:
        """The name of one field, or of the whole line."""
        marks = ["{}" if place == index else "#" for place in range(len(self.fields))]
        text = "".join(piece + mark for piece, mark in zip(self.pieces, [*marks, ""], strict=True))
        text = " ".join(text.split())
        if len(text) <= MAX_NAME:
            return text
        start = max(0, text.find("{}") - MAX_NAME // 2) if index is not None else 0
        return f"{'...' * bool(start)}{text[start : start + MAX_NAME - 20]}... {short_hex(text.encode())[:12]}"

    @property
    def has_words(self) -> bool:
        return any(character.isalpha() for piece in self.pieces for character in piece)


def layout_of(line: str, volatile: Volatile, source: Source, columns: tuple[Column, ...] = ()) -> Layout:
    slots = source.slots(line) if len(line) <= MAX_EXAMINED else None
    # A statement that prints the very number says more than a format string that may have made it.
    places = {slot[:2] for slot in slots or ()}
    phrased = [slot for slot in source.slots_in_phrases(line[:MAX_EXAMINED]) if slot[:2] not in places]

    in_doubt = any(slot.origin in (Origin.CLOCK, Origin.UNKNOWN) for slot in (*(slots or ()), *phrased))

    def is_result(span: Span) -> bool:
        if (
            source.flow.labels_all
            and span.reason in _MEASURED
            and not (in_doubt or _may_be_measured(span, line, source))
        ):
            return True
        computed = _is_computed(span, phrased, line) or _is_computed(span, slots or [], line)
        return computed or _has_computed_key(span, line, source)

    spans = volatile.spans(line, is_result) if len(line) <= MAX_EXAMINED and not _ONLY_NUMBERS.fullmatch(line) else []
    spans = [
        span._replace(fits=None, doubtful=False)
        if span.doubtful and _needs_no_check(span, [*(slots or ()), *phrased], line, source)
        else span
        for span in spans
    ]
    timed = [
        Span(slot.start, slot.end, Reason.DURATION) for slot in (*(slots or ()), *phrased) if _is_timing(slot, line)
    ]
    in_columns = [span for span in _cells_in(columns, line) if not _is_computed(span, slots or [], line)]
    for extra in (
        *timed,
        *(Span(start, end, why) for start, end, why in source.log_prefix(line[:300])),
        *in_columns,
        *_under_timed_keys(line, [*(slots or ()), *phrased], source),
    ):
        if not any(span.start < extra.end and extra.start < span.end for span in spans):
            spans.append(extra)
    fields, done = [], 0
    for span in (*sorted(spans, key=lambda span: span.start), None):
        fields += _number_fields(line, done, span.start if span else len(line))
        if span:
            digits = re.compile(r"[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?").finditer(line, span.start, span.end)
            numbers = [slice(*match.span()) for match in digits]
            is_lookalike = span.doubtful and span.reason in (Reason.DURATION, Reason.RATE)
            fields.append(Field(span.start, span.end, numbers, span.reason, span.fits, is_lookalike))
            done = span.end
    edges = [0, *(edge for field in fields for edge in field[:2]), len(line)]
    pieces = [line[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    # Libraries pad numbers to a common width, which is not part of the text.
    pieces = [re.sub(r"(?<=[\[(=]) +$|^ +(?=[\]),])|(?<=\.\.\.)\.+", "", piece) for piece in pieces]
    pieces = [piece + " " * piece.endswith((":", " =")) for piece in pieces]
    return Layout(fields, pieces, None if slots is None else any(_holds_more(slot, spans, line) for slot in slots))


def timing_columns(heading: str, source: Source) -> tuple[Column, ...]:
    """The columns of the table that this line may be the heading of."""
    titles = sorted((title for title in source.flow.titles() if title in heading), key=len, reverse=True)
    cells = list(re.finditer("|".join([*map(re.escape, titles), _CELL.pattern]), heading))
    is_table = len(cells) > 1 and (titles or re.search(r"\S(?:  +|\t| ?[,;|│┆┃] ?)\S", heading))
    columns = []
    for index, cell in enumerate(cells if is_table else ()):
        reason = Reason.DURATION if source.flow.key_is_clock(cell[0]) else reason_for_name(cell[0])
        doubtful = not (SURELY_TIMED.search(cell[0]) or source.flow.key_is_clock(cell[0]))
        if reason and (SURELY_TIMED.search(cell[0]) or source.flow.key_may_be_clock(cell[0])):
            columns.append(Column(len(cells) - index, len(cells), reason, *cell.span(), doubtful))
    return tuple(columns)


def is_row(columns: tuple[Column, ...], line: str) -> bool:
    """Whether the line can be a row of the table. The first line with words that cannot, such as `R2: 0.9`, ends it."""
    return bool(_row_cells(columns, line))


def _row_cells(columns: tuple[Column, ...], line: str) -> list[re.Match[str]]:
    """The line's cell in each column. An aligned table's are found by place, since a cell may hold spaces."""
    cells = list(_CELL.finditer(line)) if columns else []
    if len(cells) < (columns[0].cells if columns else 1):
        return []
    if re.search(r"  |[│|] ", line):
        by_end, by_start = {cell.end(): cell for cell in cells}, {cell.start(): cell for cell in cells}
        aligned = [by_end.get(column.end) or by_start.get(column.start) for column in columns]
        if all(aligned):
            return list(filter(None, aligned))
    fits = len(cells) - columns[0].cells <= 1 and not re.search(r"\w(?::| =) +[-+.\d]", line)
    return [cells[-column.from_end] for column in columns if fits]


def _cells_in(columns: tuple[Column, ...], line: str) -> list[Span]:
    pairs = zip(_row_cells(columns, line), columns, strict=False)
    return [Span(*cell.span(), column.reason, column.doubtful) for cell, column in pairs if NUMBER.fullmatch(cell[0])]


def _number_fields(line: str, start: int, end: int) -> list[Field]:
    fields: list[Field] = []
    for match in NUMBER.finditer(line, start, end):
        if fields and _BETWEEN.fullmatch(line, fields[-1].end, match.start()):
            fields[-1].numbers.append(slice(*match.span()))
            fields[-1] = Field(fields[-1].start, match.end(), fields[-1].numbers, None)
        else:
            fields.append(Field(*match.span(), [slice(*match.span())], None))
    return fields


def _is_computed(span: Span, slots: list[Slot], line: str) -> bool:
    """Whether the script printed this from a value that cannot be what the span looks like."""
    inside = [slot for slot in slots if slot.start < span.end and span.start < slot.end]
    origins = (Origin.COMPUTED,) if span.reason in _OF_MACHINE else (Origin.COMPUTED, Origin.MACHINE)
    return (
        bool(inside)
        and all(
            slot.origin in origins
            # The text of a whole object, such as an optimiser's result, may hold a library's own timings.
            and (
                re.fullmatch(r"[-+\d\s.:,\[\]e]+", line[slot.start : slot.end])
                or span.start <= slot.start < slot.end <= span.end
            )
            for slot in inside
        )
    )


def _may_be_measured(span: Span, line: str, source: Source) -> bool:
    """In a script that labels all its timings: whether this may be one of them, or a library's or a log's own."""
    is_logged = ":" in line[span.start : span.end] and re.search(r"%[HITX]", source.fixed_text)
    return bool(is_logged) or _has_timings_label(line, source)


@functools.lru_cache(maxsize=1)
def _has_timings_label(line: str, source: Source) -> bool:
    """It is asked for each span of a line."""
    return bool(SURELY_TIMED.search(line)) or any(label in line for label in source.flow.labels)


def _needs_no_check(span: Span, slots: list[Slot], line: str, source: Source) -> bool:
    """Whether the source says what it is: a reading of the clock or the machine, or fixed text such as `for 60 s`."""
    read = (Origin.CLOCK, Origin.MACHINE) if span.reason in _OF_MACHINE else (Origin.CLOCK,)
    origins = [slot.origin for slot in slots if slot.start < span.end and span.start < slot.end]
    if origins:
        return all(origin in read for origin in origins)
    return span.reason is Reason.DURATION and line[span.start : span.end] in source.fixed_text


def _own_key(line: str, start: int, source: Source) -> str:
    """The key that the value at `start` is printed under, if the script fills a dictionary's key of that name."""
    match = _KEY.search(line, max(0, start - 80), start)
    return match[1] if match and source.flow.has_key(match[1]) else ""


def _has_computed_key(span: Span, line: str, source: Source) -> bool:
    key = _own_key(line, span.start, source) if _ONLY_NUMBERS.fullmatch(line, span.start, span.end) else ""
    is_read = span.reason in _OF_MACHINE and key in source.habits.machine.names
    return bool(key) and not (is_read or source.flow.key_may_be_clock(key) or SURELY_TIMED.search(key))


def _under_timed_keys(line: str, slots: list[Slot], source: Source) -> Iterator[Span]:
    """The timings in a printed dictionary, as in `{'fit': 0.31}`."""
    computed = [slot for slot in slots if slot.origin in (Origin.COMPUTED, Origin.MACHINE)]
    for number in NUMBER.finditer(line) if source.flow.reads_clock and len(line) <= MAX_EXAMINED else ():
        key = _own_key(line, number.start(), source)
        is_timed = key and source.flow.key_is_clock(key) and "[" not in line[number.start() - 1]
        if is_timed and not any(slot.start <= number.start() < slot.end for slot in computed):
            yield Span(*number.span(), Reason.DURATION)


def _is_timing(slot: Slot, line: str) -> bool:
    is_time = _ONLY_NUMBERS.fullmatch(line[slot.start : slot.end].replace(":", ""))
    return slot.origin is Origin.CLOCK and bool(is_time)


def _holds_more(slot: Slot, spans: list[Span], line: str) -> bool:
    """Whether the slot has letters or digits outside what is left out."""
    left_out = [span for span in spans if span.reason]
    return any(
        line[index].isalnum() and not any(span.start <= index < span.end for span in left_out)
        for index in range(slot.start, slot.end)
    )
