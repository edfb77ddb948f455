"""Collects the lines of one stream or text file as series of numbers, lines of text, and one digest of all the text.

Working out a line's layout is slow, and a loop prints the same layout a million times. So a layout is kept under the
line with every digit made 0, and the lines after the first only have their numbers sliced out.

A number that looks like a timing or an id is a suspect, and is collected too. If one value of its series cannot be what
it looks like, such as an hour in a run of a second, the series is a result after all.
"""

import itertools
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from repro_audit.protocol.digests import new_hasher
from repro_audit.results.printed.line_fields import MAX_FIELDS, Column, Field, Layout, is_row, layout_of, timing_columns
from repro_audit.results.printed.lookalikes import Lookalikes
from repro_audit.results.printed.series import Series
from repro_audit.results.printed.source import Source
from repro_audit.results.printed.terminal import ZEROS, shown_lines
from repro_audit.results.printed.volatile import DECISIVE, Volatile, says_measured
from repro_audit.results.run_facts import seconds_in
from repro_audit.results.selection import Reason, Selection
from repro_audit.results.store import ResultStore

# For one stream or file, and for the whole run. Later kinds of line are still compared, but have no name of their own.
MAX_NAMES, MAX_NAMES_IN_ALL = 1000, 20_000
# Lines from several processes are sorted this many at a time.
MAX_SORTED = 100_000
_BATCH = 4096
_MAX_HEADING = 50
_CACHED_CHARACTERS = 1 << 20


@dataclass
class Reading:
    """What the transcripts of one run share."""

    store: ResultStore
    selection: Selection
    volatile: Volatile
    source: Source
    # Hides secrets, and makes paths the same on every machine.
    clean: Callable[..., str]
    scratch: Path
    lookalikes: Lookalikes
    names: int = 0
    # Whether anything was seen that could be a result.
    has_result: bool = False
    # The numbers of decimal places that were printed.
    decimals: set[int] = field(default_factory=set)
    # The same for numbers with an exponent: 1.25e-03 has 5.
    scientific_decimals: set[int] = field(default_factory=set)


class _Context(NamedTuple):
    """What the lines before say about a line of bare numbers."""

    # The name that it continues: an array's that was not closed, or a heading's.
    series: str = "{}"
    columns: tuple[Column, ...] = ()


class _Plan(NamedTuple):
    """How to read every line of one layout."""

    numbers: list[tuple[array[float], slice]]
    # The line without its numbers, for the digest.
    text: bytes
    # Its name, if it has words and no number that is a result.
    name: str
    # Numbers with more digits than a float64 may hold.
    long: list[slice]
    # Parts that would have been left out, but for --keep.
    verbatim: list[slice]
    then: _Context
    suspects: list[tuple[array[float], slice]]
    # For each suspect that this layout could clear: its name, its place, and whether a value there is what it seems.
    checks: list[tuple[str, slice, Callable[[str], bool]]]


class Transcript:
    def __init__(self, label: str, reading: Reading, text_is_result: bool = True) -> None:
        """Without `text_is_result`, as on stderr, words alone do not show that the workload has a result."""
        self._label, self._reading, self._text_is_result = label, reading, text_is_result
        self._series, self._suspects = Series(reading.scratch / "series"), Series(reading.scratch / "suspects")
        self._suspected: dict[str, Reason] = {}
        self._cleared: set[str] = set()
        # For each lookalike: the longest time that it has given, and whether its label says that it was measured.
        self._lookalikes: dict[str, tuple[float, bool]] = {}
        self._lines: Counter[str] = Counter()
        self._hasher, self._has_text = new_hasher(), False
        self._context = _Context()
        self._getters: dict[str, Callable[[str], Any]] = {}
        self._plans: dict[tuple[Any, ...], _Plan] = {}
        self._cached = 0

    def expect_table(self, heading: str) -> None:
        self._context = _Context(columns=timing_columns(heading, self._reading.source))

    def read(self, blocks: Iterable[str], *, ordered: bool = True) -> None:
        """Lines that several processes printed at once are in no particular order, so they are sorted."""
        lines = filter(str.strip, shown_lines(map(self._reading.clean, blocks), self._accepts, self._reading.source))
        for batch in itertools.batched(lines, _BATCH if ordered else MAX_SORTED, strict=False):
            rows = ((line, self._plan(line, ordered)) for line in batch)
            self._add(rows if ordered else sorted(rows, key=_natural_order))
            self._series.spill()
            self._suspects.spill()

    def close(self) -> None:
        store = self._reading.store
        for name in self._series.values:
            store.add_tensor(name, self._series.tensor(name))
        for name, reason in self._suspected.items():
            values, evidence = self._suspects.tensor(name), self._lookalikes.get(name)
            if name in self._cleared:
                store.add_tensor(name, values)
            if name in self._cleared or (evidence and self._reading.lookalikes.add(name, values, *evidence)):
                self._reading.has_result = True
            else:
                self._reading.selection.accepts(name, reason, self._label[:-1])
        self._series.remove_files()
        self._suspects.remove_files()
        for name, count in self._lines.items():
            store.add_text(name, "printed" if count == 1 else f"printed {count:,} times")
        if self._has_text:
            store.add_digest(f"{self._label} text", self._hasher.hexdigest())

    def _add(self, rows: Iterable[tuple[str, _Plan]]) -> None:
        texts = []
        for line, (numbers, text, name, long, verbatim, _, suspects, checks) in rows:
            for values, place in numbers + suspects if suspects else numbers:
                values.append(float(line[place]))
            for suspect, place, fits in checks:
                if suspect not in self._cleared and not fits(line[place]):
                    self._cleared.add(suspect)
            texts.append(text)
            if name:
                self._lines[name] += 1
            if long or verbatim:
                texts += [line[place].encode() for place in long if not _fits_float(line[place])]
                texts += [line[place].translate(ZEROS).replace("0", "").encode() for place in verbatim]
        self._has_text |= any(texts)
        self._hasher.update(b"".join(texts))

    def _plan(self, line: str, ordered: bool) -> _Plan:
        shape, context = line.translate(ZEROS), self._context if ordered else _Context()
        getter = self._getters.get(shape)
        plan = self._plans.get((shape, context, getter, getter(line))) if getter else None
        if plan is None:
            layout = layout_of(line, self._reading.volatile, self._reading.source, context.columns)
            plan = self._planned(line, layout, context)
            self._cached += len(line) + 100
            if self._cached > _CACHED_CHARACTERS:
                self._getters, self._plans, self._cached = {}, {}, 0
            places = _decisive_digits(line, layout)
            known = getter and repr(getter) == repr(itemgetter(*places))
            getter = self._getters[shape] = getter if getter and known else itemgetter(*places)
            self._plans[shape, context, getter, getter(line)] = plan
        self._context = plan.then
        return plan

    def _planned(self, line: str, layout: Layout, context: _Context) -> _Plan:
        selection, has_words = self._reading.selection, layout.has_words
        whole = f"{self._label} {layout.name()}"
        numbers: list[tuple[array[float], slice]] = []
        suspects: list[tuple[array[float], slice]] = []
        verbatim, counts, checks, last = [], [], [], ""
        for index, part in enumerate(layout.fields):
            if len(layout.fields) > MAX_FIELDS:
                name = whole
            else:
                own = layout.name(index)
                if not has_words:
                    own = f"{context.series.removesuffix('{}')}{own}" if part.reason else context.series
                name = f"{self._label} {own}"
            if part.reason and (part.fits or part.is_lookalike) and self._is_suspect(name, part.reason):
                suspects += [(self._suspects.values.setdefault(name, array("d")), place) for place in part.numbers]
                checks += self._checks(name, line, part)
            elif selection.accepts(name, part.reason, self._label[:-1]):
                values, last = self._values(name), name.removeprefix(f"{self._label} ")
                numbers += [(values, place) for place in part.numbers]
                verbatim += [slice(part.start, part.end)] * bool(part.reason)
                counts.append(len(part.numbers))
        # The words of a line count even if its numbers do not, unless the user left the line out.
        wanted = bool(numbers) or (has_words and selection.accepts(whole, None, self._label[:-1]))
        wanted = wanted or (not layout.fields and selection.accepts(whole, None, self._label[:-1]))
        name = whole if wanted and not numbers and has_words and self._has_room(whole, self._lines) else ""
        if wanted:
            self._note_result(line, layout, [place for _, place in numbers], whole)
        brackets = re.findall(r"[\[\]]", line) if numbers else ""
        text = f"{' '.join('#'.join(layout.pieces).split())}{counts}{''.join(brackets)}\n".encode() if wanted else b""
        long = [place for _, place in numbers if _may_overflow(line[place])]
        return _Plan(
            numbers, text, name, long, verbatim, self._next_context(line, layout, context, last), suspects, checks
        )

    def _checks(self, name: str, line: str, part: Field) -> list[tuple[str, slice, Callable[[str], bool]]]:
        """What to test in each later line of this layout, to see whether the suspect can be what it looks like."""
        text = line[part.start : part.end]
        if part.is_lookalike:
            measured = says_measured(line, part.start)
            seconds = seconds_in(text) if part.fits and not measured else 0
            self._lookalikes[name] = max(self._lookalikes.get(name, (0, measured)), (seconds, measured))
        longest = re.sub(r"\d", "9", text)
        if part.fits and (part.reason is not Reason.DURATION or re.search(":|e-", text) or not part.fits(longest)):
            return [(name, slice(part.start, part.end), part.fits)]
        return []

    def _is_suspect(self, name: str, reason: Reason) -> bool:
        """Not if the user has decided, either way."""
        if self._reading.selection.is_undecided(name, reason, self._label[:-1]) and len(self._suspected) < MAX_NAMES:
            self._suspected.setdefault(name, reason)
        return name in self._suspected

    def _next_context(self, line: str, layout: Layout, context: _Context, last_field: str) -> _Context:
        if not layout.has_words:
            return context._replace(columns=()) if line.startswith("└") else context
        if not layout.fields:
            # "Predicted cat" is a result, and what follows it must keep its name when it changes.
            is_heading = not layout.computed or line.rstrip().endswith(":")
            series = f"{layout.name()[:_MAX_HEADING]} {{}}" if is_heading else "{}"
            # A boxed table may give its columns' types in a row below their titles.
            inherited = context.columns if line.startswith("│") else ()
            return _Context(series, timing_columns(line, self._reading.source) or inherited)
        # A row whose label has a space in it is longer than the others, and does not end the table.
        goes_on = is_row(context.columns, line) or bool(re.search(r"\S  +[-+.\d]", line))
        series = last_field if last_field and line.count("[") > line.count("]") else "{}"
        return _Context(series, context.columns if goes_on else ())

    def _note_result(self, line: str, layout: Layout, numbers: list[slice], name: str) -> None:
        reading = self._reading
        plausible = bool(numbers) or (self._text_is_result and layout.has_words and not layout.fields)
        reading.has_result |= (plausible if layout.computed is None else layout.computed) or reading.selection.is_kept(
            name
        )
        for place in numbers[:MAX_FIELDS]:
            if match := re.fullmatch(r"[-+]?\d*\.(\d+)(?:[eE]([-+]?\d{1,3}))?", line[place]):
                (reading.scientific_decimals if match[2] else reading.decimals).add(len(match[1]) - int(match[2] or 0))

    def _values(self, name: str) -> array[float]:
        if not self._has_room(name, self._series.values):
            name = f"{self._label} further numbers"
        return self._series.values.setdefault(name, array("d"))

    def _has_room(self, name: str, names: dict[str, Any]) -> bool:
        if name in names:
            return True
        self._reading.names += 1 if len(names) < MAX_NAMES else 0
        return len(names) < MAX_NAMES and self._reading.names <= MAX_NAMES_IN_ALL

    def _accepts(self, text: str, reason: Reason) -> bool:
        name = " ".join(re.sub(r"\d[\d.:]*", "#", text[:100]).split())
        return self._reading.selection.accepts(f"{self._label} {name}", reason, self._label[:-1])


def _decisive_digits(line: str, layout: Layout) -> list[slice]:
    """The digits that have to be the same in another line for it to have this layout: those of `fc1` or of a date."""
    edges = [0, *(edge for part in layout.fields for edge in part[:2]), len(line)]
    digits = re.compile(r"[0-9]+")
    in_text = (match for pair in zip(edges[::2], edges[1::2], strict=True) for match in digits.finditer(line, *pair))
    return [slice(0, 0), *(slice(*match.span()) for match in (*in_text, *DECISIVE.finditer(line)))]


def _natural_order(row: tuple[str, _Plan]) -> tuple[bytes, list[tuple[int, str]]]:
    line, plan = row
    return plan.text, [(len(line[place].partition(".")[0]), line[place]) for _, place in plan.numbers + plan.suspects]


def _may_overflow(number: str) -> bool:
    return len(number) > (18 if "." in number else 15)


def _fits_float(number: str) -> bool:
    """Whether the number is what printing some float64 would give."""
    value = float(number)
    if number == repr(value):
        return True
    exact = Decimal(number)
    return exact == Decimal(f"{value:.{len(exact.as_tuple().digits) - 1}e}")
