"""Finds the parts of a line that differ between two runs of the same calculation, by how they look."""

import datetime
import os
import re
import socket
import tempfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from repro_audit.results.selection import Reason


class Span(NamedTuple):
    start: int
    end: int
    # None marks a result that no later pattern may claim, such as a date from the data.
    reason: Reason | None
    # A result can look the same, as a simulated waiting time does. The script's source can then overrule the look.
    doubtful: bool = False


_START = r"(?<![A-Za-z0-9_.])"
_END = r"(?![A-Za-z0-9_])"
_NUMBER = r"(?:\d++(?:,\d{3})*+\.?\d*+|\.\d++)(?:e[-+]?\d++)?"
_FRACTION = r"(?:\d*+\.\d++(?:e[-+]?\d++)?|\d++e-\d++)"
_UNIT = r"(?:[nuµμm]?s|(?:nano|micro|milli)?seconds?|[nuµμm]?secs?|minutes?|mins?|hours?|hrs?|h)"
_CLOCK = r"(?:\d+ days?,? )?\d++:\d\d:\d\d(?:[.,]\d++)?"
_SPREAD = rf"(?:{_NUMBER} ?{_UNIT}? ?(?:±|\+/?-) ?)?"
_DURATION = rf"{_SPREAD}(?:{_NUMBER} ?(?:{_UNIT}|m(?= ?{_NUMBER} ?s))(?![A-Za-z_]) ?){{1,4}}(?<! )(?:/[a-z]+)?"
_TIME_OF_DAY = r"(?:(?:[T _,:/@-]{1,2}| at )?\d\d?[-:_.h]?\d\d(?:[-:_.m]?\d\d(?:[.,_-]\d{3,9})?)?(?: ?[AP]M)?)"
_ZONE = r"(?:Z|[-+]\d\d:?\d\d| (?:UTC|GMT|[A-Z]{1,2}[SDE]T))?"
# 01.03.2021 is a date.
_VERSION = r"(?!\d\d?\.\d\d?\.(?:19|20)\d\d\b)v?\d+\.\d+\.\d+(?:(?:[+.-]|rc|a|b)[a-z0-9]+)*"
# Items a second, and not a physical speed.
_PER_SECOND = rf"(?![kcm]?m/|rad/|deg/|ft/)[a-z]+(?:/| per )(?:s|sec|second){_END}(?![\^²/])"
_DAY_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y_%m_%d", "%Y.%m.%d", "%Y%m%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%m/%d/%y", "%d/%m/%y", "%y/%m/%d", "%y-%m-%d", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
    *("%d-%b-%Y", "%d-%b-%y", "%d/%b/%Y", "%b %d %Y"),
)
# These are too short to be recognised without a time of day after them.
_SHORT_DAY_FORMATS = ("%b %d", "%b %e", "%b %-d", "%b%d", "%m-%d", "%m/%d", "%m%d", "%y%m%d")

_TIME_WORD = r"(?:\w*_)?(?:(?:run|wall|cpu)?time|timings?|elapsed|durations?|latency|seconds|secs?|(?-i:ETA))"
_UNIT_SUFFIX = rf"(?:_{_UNIT}| ?[(\[](?:in )?{_UNIT}[)\]]| in {_UNIT})"
_QUALIFIER = r"(?:[ _](?:taken|spent|used|elapsed|left|remaining|cost|total)|[ _](?:per|for|to|of)(?:[ _]\w+){1,3})*"
_DURATION_NAME = rf"(?:{_TIME_WORD}{_QUALIFIER}{_UNIT_SUFFIX}?|\w+_(?:[num]s|sec)|[mu]?s(?:/|_per_)\w+)"
_RATE_NAME = r"(?:\w+(?:/|[ _]per[ _])(?:s|sec|second)|(?:\w*_)?(?:throughput|speed-?up|fps|[gt]flops|mfu))"
_MEMORY_NAME = r"(?:\w*_)?(?:(?:max)?rss|mem|memory|vram)(?:[ _](?:used|usage|allocated|reserved|peak|[kmg]i?b))*"
# What stands between a label and its value: `time: 1.5`, `'time': np.float64(1.5)`, `time was 1.5`.
_LINK = r"""['"]?(?: *[:=] *| +(?:is |was |of )?)(?:[\w.]+\()?[\['"]? *"""
_VALUES = rf"{_FRACTION}m?(?: *(?:,| |±|\+/-) *{_FRACTION}){{0,1000}}"
# Without such a label, hexadecimal digits may be a checksum of a result.
_RUN_ID = rf"\b(?:run|job|session|experiment)[ _-]?(?:uu)?id{_LINK}([0-9a-f]{{6,32}})\b(?![.-]\w)"
_RUN_NAME = rf"\b(?:run|experiment)(?:s?/|{_LINK})([0-9a-f]{{32}}|[0-9a-f]{{8}})\b(?![.-]\w| [a-z]+s\b)"

# Each has its reason, and whether it is doubtful. The first that claims a part of the line wins.
# Where a pattern has a group, only the group is left out.
_PATTERNS = [
    (re.compile(pattern, re.IGNORECASE), reason, doubtful)
    for pattern, reason, doubtful in (
        (r"(?<!\d)\d{4}([-/])\d\d\1\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?", None, False),
        (r"\b[0-9a-f]{8}-[0-9a-f]{4}-[147][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}\b", Reason.PROCESS, False),
        (_RUN_ID, Reason.PROCESS, False),
        (_RUN_NAME, Reason.PROCESS, False),
        (r"(?<= at )0x[0-9a-f]{6,16}\b|\b0x(?:0000)?[57f][0-9a-f]{11}\b", Reason.ADDRESS, False),
        (r"(?:\.py|\bline(?:no)?)(?::|\[line:|\", line )(\d+)\b", Reason.LOCATION, False),
        (rf"\b(?:p?pid|tid|(?:process|thread)[ _]?id(?:ent)?){_LINK}(\d+)\b(?!\.\d)", Reason.PROCESS, True),
        (r"\b(?:process|thread) \(?(\d{3,})\b(?!\.\d| [a-z]+s\b)", Reason.PROCESS, True),
        (r"(?-i:(?:PoolWorker|Process|Thread|PoolExecutor)-([\d_:]*\d))", Reason.PROCESS, False),
        (r"(?:\b(?:127\.0\.0\.1|localhost):)(\d{4,5})\b", Reason.PROCESS, False),
        (rf"{_START}{_VERSION}(?![\w.])", Reason.MACHINE, True),
        (rf"\b(?:(?:\w*_)?threads|cpu[ _]count|(?:\w*_)?cpus){_LINK}(\d+)\b(?!\.\d)", Reason.MACHINE, False),
        (rf"{_START}{_NUMBER} ?[kmgt]?(?:i?b|bytes)/s(?:ec)?{_END}", Reason.RATE, True),
        (rf"{_START}{_NUMBER} ?{_PER_SECOND}", Reason.RATE, True),
        (rf"{_START}{_NUMBER} ?(?:fps|[mgt]flops|[x\xd7] (?:faster|slower|speed-?up)){_END}", Reason.RATE, True),
        (rf"{_START}{_CLOCK}{_END}", Reason.DURATION, True),
        (rf"{_START}{_DURATION}{_END}", Reason.DURATION, True),
        (rf"{_START}(?-i:{_NUMBER} ?[KkMGT]i?B){_END}", Reason.MEMORY, True),
        (rf"\b(?:{_DURATION_NAME}|took){_LINK}(\d+:\d\d(?:\.\d+)?|{_VALUES}){_END}", Reason.DURATION, True),
        (rf"\b(?:\w*(?:time|elapsed|duration|latency){_UNIT_SUFFIX}|elapsed){_LINK}(\d+){_END}", Reason.DURATION, True),
        (rf"\b{_RATE_NAME}{_LINK}({_NUMBER})", Reason.RATE, True),
        (rf"\b{_MEMORY_NAME}{_LINK}({_NUMBER})", Reason.MEMORY, True),
    )
]  # fmt: skip
_NAMES = [
    (re.compile(rf"(?<![A-Za-z0-9]){pattern}(?:\.\d+)*$", re.IGNORECASE), reason)
    for pattern, reason in (
        (_RATE_NAME, Reason.RATE),
        (_DURATION_NAME, Reason.DURATION),
        (r"(?:timestamp|datetime|date|(?:created|started|finished|saved|updated)(?:_at)?)", Reason.TIMESTAMP),
        (_MEMORY_NAME, Reason.MEMORY),
        (r"(?:pid|hostname)", Reason.PROCESS),
    )
]
# Names that libraries give to their own timings. No result is called so.
SURELY_TIMED = re.compile(
    r"(?:^|[\W_])(?:(?:re)?fit|score|solve|wall|cpu|exec|execution|compile|preparation)_time|\w_runtime|"
    r"(?:samples|steps|tokens)_per_sec|^(?:pid|hostname)$"
)
# Digits whose values decide how a line is read, and not only its layout: dates, and seconds since 1970.
DECISIVE = re.compile(r"(?<!\d)(?:\d{2,4}[-/._]\d\d[-/._]\d{2,4}(?!\d)|(?<!\.)\d{5}(?=\d{3}))")


def reason_for_name(name: str) -> Reason | None:
    """Why a column or a key of this name may not be a result."""
    return next((reason for pattern, reason in _NAMES if pattern.search(name[-80:])), None)


class Volatile:
    """Knows when and where one run took place."""

    def __init__(self, started: float, finished: float, pid: int = 0, temporary: Iterable[str] = ()) -> None:
        moments = [started, *range(int(started), int(finished), 12 * 3600), finished]
        days = {datetime.datetime.fromtimestamp(at, zone).date() for at in moments for zone in (None, datetime.UTC)}
        full, short = (
            "|".join({re.escape(day.strftime(form)) for day in days for form in forms})
            for forms in (_DAY_FORMATS, _SHORT_DAY_FORMATS)
        )
        weekday = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
        self._date = re.compile(
            rf"{weekday}(?<!\d)(?<!\d\.)(?:(?:{full}){_TIME_OF_DAY}?{_ZONE}|"
            rf"(?:{short})[ _T-](?=\d\d[-:]\d\d|\d{{6}}){_TIME_OF_DAY}{_ZONE}(?: 2\d{{3}}| +\d+(?= \S+:\d+\]))?)(?!\d)"
        )
        self._window = started - 2, finished + 2
        self._pid = re.compile(rf"(?<![\w.]){pid}(?![\w.])")
        folders = "|".join({re.escape(tempfile.gettempdir()), "/tmp"})
        made = [re.escape(os.path.basename(path)) for path in list(temporary)[:200]]
        self._temporary = re.compile("|".join([rf"(?:{folders})/(?:{'|'.join([*made, r'tmp\w{8}'])})", *made]))
        host = socket.gethostname()
        # A short name such as "gpu" or "node" could be an ordinary word.
        self._host = re.compile(rf"\b{re.escape(host)}\b" if len(host) > 5 and not host.isalpha() else r"(?!)")

    def spans(self, line: str) -> list[Span]:
        """In order, and without overlaps."""
        claimed, spans = bytearray(len(line)), []
        for span in self._candidates(line):
            if claimed.find(1, span.start, span.end) < 0:
                claimed[span.start : span.end] = b"\1" * (span.end - span.start)
                spans.append(span)
        return sorted(spans, key=lambda span: span.start)

    def timestamps(self, text: str) -> Iterator[Span]:
        """Only the time of this run is a timestamp. Any other date comes from the data."""
        yield from (Span(*match.span(), Reason.TIMESTAMP) for match in self._date.finditer(text))
        for match in re.finditer(r"(?<![\d])(?<!\d\.)(\d{10})(?:\d{3}){0,3}(?:\.\d+)?(?!\d)", text):
            if self.is_now(int(match[1])):
                yield Span(*match.span(), Reason.TIMESTAMP)

    def is_now(self, seconds: float) -> bool:
        return self._window[0] <= seconds <= self._window[1]

    def masked(self, text: str, *, surely: bool = False) -> str:
        """`text` with a placeholder for each volatile part. With `surely`, the doubtful parts stay."""
        parts, done = [], 0
        for span in self.spans(text):
            if span.reason and not (surely and (span.doubtful or span.reason is Reason.MACHINE)):
                parts += [text[done : span.start], f"<{span.reason.name.lower()}>"]
                done = span.end
        return "".join([*parts, text[done:]])

    def _candidates(self, line: str) -> Iterator[Span]:
        yield from (Span(*match.span(), Reason.TEMPORARY) for match in self._temporary.finditer(line))
        yield from (Span(*match.span(), Reason.PROCESS) for match in self._host.finditer(line))
        if not re.search(r"\d", line):
            return
        stamps = list(self.timestamps(line))
        yield from stamps
        if stamps or re.search(r"\b(?:DEBUG|INFO|WARNING|ERROR)\b", line):
            # A log line's prefix may hold the process id with no label.
            yield from (Span(*match.span(), Reason.PROCESS) for match in self._pid.finditer(line, 0, 60))
        for pattern, reason, doubtful in _PATTERNS:
            for match in pattern.finditer(line):
                yield Span(*match.span(match.lastindex or 0 if reason else 0), reason, doubtful)
