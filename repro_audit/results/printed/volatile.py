"""Finds the parts of a line that differ between two runs of the same calculation, by how they look.

A result can look the same. So where the run has a fact to check a look against, as with a process id, it is checked.
"""

import functools
import os
import re
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from repro_audit.results.run_facts import RunFacts
from repro_audit.results.selection import Reason


class Span(NamedTuple):
    start: int
    end: int
    # None marks a result that no later pattern may claim, such as a date from the data.
    reason: Reason | None
    # A result can look the same, as a simulated waiting time does. The script's source can then overrule the look.
    doubtful: bool = False
    # Whether a value in this place can be what it looks like. If one cannot, its whole series is a result.
    fits: Callable[[str], bool] | None = None


class _Look(NamedTuple):
    # Where it has a group, only the group is left out.
    pattern: str
    reason: Reason | None
    doubtful: bool = True
    # A method of RunFacts, for the span's `fits`.
    fits: Callable[[RunFacts, str], bool] | None = None
    # A method of RunFacts, without whose consent the match does not count.
    only_if: Callable[[RunFacts, str], bool] | None = None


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
_UUID = r"[0-9a-f]{8}-[0-9a-f]{4}-[147][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
# "best run" is chosen from the data.
_RUN = r"\b(?<!best[ _])(?<!worst[ _])(?<!top[ _])(?<!selected[ _])"
_RUN_ID = rf"{_RUN}(?:run|job|session|experiment)[ _-]?(?:uu)?id{_LINK}({_UUID}|[0-9a-f]{{6,32}})\b(?![.-]\w)"
_RUN_NAME = rf"{_RUN}(?:run|experiment)(?:s?/|{_LINK})({_UUID}|[0-9a-f]{{32}}|[0-9a-f]{{8}})\b(?![.-]\w| [a-z]+s\b)"
# Where Linux puts a process's heap and its mappings, on x86-64 and on Arm.
_POINTER = r"0x(?:0000)?[5-7af][0-9a-f]{11}\b"

# The first that claims a part of the line wins.
_LOOKS = (
    _Look(r"(?<!\d)\d{4}([-/])\d\d\1\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?", None, doubtful=False),
    _Look(_RUN_ID, Reason.PROCESS),
    _Look(_RUN_NAME, Reason.PROCESS),
    _Look(r"(?<= at )0x[0-9a-f]{6,16}(?=>|[,; ][^<>]{0,200}>)", Reason.ADDRESS, doubtful=False),
    _Look(rf"(?:\b(?:at|addr(?:ess)?|\w*ptr|pointer|handle){_LINK}|@ ?)({_POINTER})", Reason.ADDRESS, doubtful=False),
    _Look(r"(?:\.py|\bline(?:no)?)(?::|\[line:|\", line )(\d+)\b", Reason.LOCATION),
    _Look(rf"\bppid{_LINK}(\d+)\b(?!\.\d)", Reason.PROCESS),
    _Look(
        rf"\b(?:pid|tid|(?:process|thread)[ _]?id(?:ent)?){_LINK}(\d{{1,20}})\b(?!\.\d)",
        Reason.PROCESS, fits=RunFacts.could_be_pid,
    ),
    _Look(r"\b(?:process|thread) \(?(\d{3,20})\b(?!\.\d| [a-z]+s\b)", Reason.PROCESS, fits=RunFacts.could_be_pid),
    _Look(r"(?-i:(?:PoolWorker|Process|Thread|PoolExecutor)-([\d_:]*\d))", Reason.PROCESS, doubtful=False),
    _Look(r"(?:\b(?:127\.0\.0\.1|localhost):)(\d{4,5})\b", Reason.PROCESS, doubtful=False),
    _Look(rf"{_START}\d+(?:\.\d+){{3}}(?!\.?\w)", Reason.MACHINE, only_if=RunFacts.is_own_address),
    _Look(rf"{_START}{_VERSION}(?!\.?\w)", Reason.MACHINE, only_if=RunFacts.is_version),
    _Look(rf"(?:version{_LINK}|{_START}(?=v))({_VERSION})(?!\.?\w)", Reason.MACHINE),
    _Look(
        rf"\b(?:(?:\w*_)?threads|cpu[ _]count|(?:\w*_)?cpus){_LINK}(\d+)\b(?!\.\d)",
        Reason.MACHINE, fits=RunFacts.is_thread_count,
    ),
    _Look(rf"{_START}{_NUMBER} ?[kmgt]?(?:i?b|bytes)/s(?:ec)?{_END}", Reason.RATE),
    _Look(rf"{_START}{_NUMBER} ?{_PER_SECOND}", Reason.RATE),
    _Look(rf"{_START}{_NUMBER} ?(?:fps|[mgt]flops|[x\xd7] (?:faster|slower|speed-?up)){_END}", Reason.RATE),
    _Look(rf"{_START}{_CLOCK}{_END}", Reason.DURATION, fits=RunFacts.could_be_clock),
    _Look(rf"{_START}{_DURATION}{_END}", Reason.DURATION, fits=RunFacts.could_be_measured),
    _Look(rf"{_START}(?-i:{_NUMBER} ?[KkMGT]i?B){_END}", Reason.MEMORY),
    _Look(rf"\b(?:{_DURATION_NAME}|took){_LINK}(\d+:\d\d(?:\.\d+)?(?!:\d)|{_VALUES}){_END}", Reason.DURATION),
    _Look(rf"\b(?:\w*(?:time|elapsed|duration|latency){_UNIT_SUFFIX}|elapsed){_LINK}(\d+){_END}", Reason.DURATION),
    # Solvers integrate their gap over the time that they took.
    _Look(rf"\b(?:p-d|primal.dual) integral *:? *({_NUMBER})", Reason.DURATION),
    _Look(rf"\b{_RATE_NAME}{_LINK}({_NUMBER})", Reason.RATE),
    _Look(rf"\b{_MEMORY_NAME}{_LINK}({_NUMBER})", Reason.MEMORY),
)  # fmt: skip
_RUN_FOLDER = re.compile(rf"{_RUN_NAME}|({_UUID})(?=[^/]*/)")
_EPOCH = re.compile(r"(?<![\d])(?<!\d\.)(\d{10})(?:\d{3}){0,3}(?:\.\d+)?(?!\d)")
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
# Digits whose values decide how a line is read, and not only its layout: dates, versions, seconds since 1970.
DECISIVE = re.compile(r"(?<!\d)(?:\d{2,4}[-/._]\d\d[-/._]\d{2,4}(?!\d)|\d++(?:\.\d++){2,}|(?<!\.)\d{5}(?=\d{3}))")
# Labels of times that belong to what a program models, unless the label also says that they were measured.
_MODELLED = re.compile(
    r"(?<![a-z])(?:simulated|time[ _]constant|tau|half.?life|period|lifetime|makespan|r?mse|mae|"
    r"(?:survival|travel|arrival|sojourn|service|dwell|reaction|rise|settling|relaxation|decay|doubling|residence|lap|"
    r"flight)[ _]time|(?:mean|average|avg|median)[ _](?:wait|waiting|delay))(?![a-z])",
    re.IGNORECASE,
)
_MEASURED = re.compile(r"took|elapsed|wall|cpu|\b(?:in|after)\W*$", re.IGNORECASE)
# Labels of times that may be far longer than the run.
_NOT_ELAPSED = re.compile(
    r"\beta\b|remain|left|estimat|project|expect|cpu|user|\bsys|up ?time|time.?out|limit|budget|retry|every|\bago\b",
    re.IGNORECASE,
)
# Looser than _NAMES: `train_s`, `Fit [ms]`, `t_load`, `time_fit`, `wall_clock`.
_MAY_BE_TIMED = re.compile(
    rf"time|wall|elapsed|(?<![a-z])(?:dur|secs?|took)(?![a-z])|^d?t(?:_|$)|(?<!_m){_UNIT_SUFFIX}$", re.IGNORECASE
)


@functools.cache
def compiled_looks() -> list[tuple[re.Pattern[str], _Look]]:
    return [(re.compile(look.pattern, re.IGNORECASE), look) for look in _LOOKS]


def reason_for_name(name: str, *, loosely: bool = False) -> Reason | None:
    """Why a column or a key of this name may not be a result. Use `loosely` where a clock is known to reach it."""
    name = name[-80:].rstrip("_")
    if _is_modelled(name):
        return None
    fallback = Reason.DURATION if loosely and _MAY_BE_TIMED.search(name.rpartition(".")[2]) else None
    return next((reason for pattern, reason in _NAMES if pattern.search(name)), fallback)


def says_measured(line: str, start: int) -> bool:
    """Whether the label before this place calls it a measurement, as `took` and `done in` do."""
    return bool(_MEASURED.search(_label_before(line, start)))


def _label_before(line: str, start: int) -> str:
    return re.split(r"[|;,\d]", line[max(0, start - 80) : start])[-1]


def _is_distinctive(form: str) -> bool:
    """Whether a time in this format is unlikely to be in the data by chance, as `%H:%M` or `%Y` could be."""
    fields = re.findall(r"%-?[a-zA-Z]", form)
    return len(fields) >= 3 and form.isprintable() and ("%d" in fields or ":" not in form)


def _is_modelled(label: str) -> bool:
    return bool(_MODELLED.search(label)) and not _MEASURED.search(label)


class Volatile:
    """Finds them in what one run printed and wrote."""

    def __init__(self, facts: RunFacts, time_formats: Iterable[str] = (), takes_addresses: bool = False) -> None:
        """The script writes the present time in `time_formats`. With `takes_addresses`, it may print one unlabelled."""
        self.facts, minutes = facts, facts.minutes()
        days = {minute.date() for minute in minutes}
        full, short = (
            "|".join({re.escape(day.strftime(form)) for day in days for form in forms})
            for forms in (_DAY_FORMATS, _SHORT_DAY_FORMATS)
        )
        weekday = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
        self._date = re.compile(
            rf"{weekday}(?<!\d)(?<!\d\.)(?:(?:{full})(?P<time>{_TIME_OF_DAY})?{_ZONE}|"
            rf"(?:{short})[ _T-](?=\d\d[-:]\d\d|\d{{6}}){_TIME_OF_DAY}{_ZONE}(?: 2\d{{3}}| +\d+(?= \S+:\d+\]))?)(?!\d)"
        )
        forms = [form.replace("%S", "\1").replace("%f", "\2") for form in time_formats if _is_distinctive(form)]
        written = sorted({re.escape(at.strftime(form)) for form in forms for at in minutes}, key=len, reverse=True)
        either = "|".join(written).replace("\1", r"\d\d").replace("\2", r"(?:\d{1,6})") or "(?!)"
        self._own_format = re.compile(rf"(?<!\d)(?<!\d\.)(?:{either})(?!\d)")
        # After a word, as in `step 4242`, the number has a meaning of its own.
        self._pid = re.compile(rf"(?<![\w.])(?<![a-z][ =:])(?<![a-z]: ){facts.pid}(?![\w.])")
        self._pointer = re.compile(rf"\b{_POINTER}" if takes_addresses else "(?!)")
        folders = "|".join({re.escape(tempfile.gettempdir()), "/tmp"})
        made = [re.escape(os.path.basename(path)) for path in list(facts.temporary)[:200]]
        self._temporary = re.compile("|".join([rf"(?:{folders})/(?:{'|'.join([*made, r'tmp\w{8}'])})", *made]))
        host = socket.gethostname()
        # A short name such as "gpu" or "node" could be an ordinary word.
        self._host = re.compile(rf"\b{re.escape(host)}\b" if len(host) > 5 and not host.isalpha() else r"(?!)")

    def spans(self, line: str, is_result: Callable[[Span], bool] = lambda span: False) -> list[Span]:
        """In order, and without overlaps. `is_result` can overrule each doubtful one."""
        return _disjoint(line, (span for span in self._candidates(line) if not (span.doubtful and is_result(span))))

    def of_this_run(self, text: str) -> Iterator[Span]:
        """Its time, its temporary paths, its host and its random ids. Any other date or id comes from the data."""
        yield from (Span(*match.span(), Reason.TEMPORARY) for match in self._temporary.finditer(text))
        yield from (Span(*match.span(), Reason.PROCESS) for match in self._host.finditer(text))
        yield from (Span(*place, Reason.PROCESS) for place in self.facts.drawn_ids(text))
        for match in self._date.finditer(text):
            # Today's date with another time of day, or with none, may be in the data too.
            clock = re.search(r"(\d\d?)[-:_.h]?(\d\d)", match["time"] or "")
            is_now = clock and self.facts.is_this_minute(int(clock[1]), int(clock[2]))
            yield Span(*match.span(), Reason.TIMESTAMP, doubtful=not is_now)
        yield from (Span(*match.span(), Reason.TIMESTAMP) for match in self._own_format.finditer(text))
        for match in _EPOCH.finditer(text):
            if self.facts.is_now(int(match[1])):
                yield Span(*match.span(), Reason.TIMESTAMP)

    def masked(self, text: str) -> str:
        """A stored text, with a placeholder for each part that is surely volatile."""
        spans = self.spans(text)
        return _masked(text, [span for span in spans if not span.doubtful or span.reason is Reason.TIMESTAMP])

    def masked_path(self, path: str) -> str:
        folders = (Span(*match.span(match.lastindex or 0), Reason.PROCESS) for match in _RUN_FOLDER.finditer(path))
        # The script's own format goes first, since it may hold more than a date's pattern would take.
        own = (Span(*match.span(), Reason.TIMESTAMP) for match in self._own_format.finditer(path))
        spans = [*own, *self.of_this_run(path), *folders]
        return _masked(path, _disjoint(path, spans)) if spans else path

    def _candidates(self, line: str) -> Iterator[Span]:
        own = list(self.of_this_run(line))
        yield from own
        if not re.search(r"\d", line):
            return
        if own or re.search(r"\b(?:DEBUG|INFO|WARNING|ERROR)\b", line):
            # A log line's prefix may hold the process id with no label.
            yield from (Span(*match.span(), Reason.PROCESS) for match in self._pid.finditer(line, 0, 60))
        yield from (Span(*match.span(), Reason.ADDRESS) for match in self._pointer.finditer(line))
        for pattern, look in compiled_looks():
            for match in pattern.finditer(line):
                start, end = match.span(match.lastindex or 0 if look.reason else 0)
                fits = functools.partial(look.fits, self.facts) if look.fits else None
                if look.reason is Reason.DURATION:
                    label = _label_before(line, start)
                    if _is_modelled(label):
                        continue
                    fits = None if _NOT_ELAPSED.search(label + line[end : end + 12]) else fits
                if not look.only_if or look.only_if(self.facts, line[start:end]):
                    yield Span(start, end, look.reason, look.doubtful, fits)


def _disjoint(line: str, candidates: Iterable[Span]) -> list[Span]:
    claimed, spans = bytearray(len(line)), []
    for span in candidates:
        if claimed.find(1, span.start, span.end) < 0:
            claimed[span.start : span.end] = b"\1" * (span.end - span.start)
            spans.append(span)
    return sorted(spans, key=lambda span: span.start)


def _masked(text: str, spans: list[Span]) -> str:
    parts, done = [], 0
    for span in spans:
        if span.reason:
            parts += [text[done : span.start], f"<{span.reason.name.lower()}>"]
            done = span.end
    return "".join([*parts, text[done:]])
