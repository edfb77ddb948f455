"""What is known of one run: when it took place, and which ids, versions and addresses were its own.

A printed value that looks like a time or an id is checked against these before it is left out.
"""

import datetime
import functools
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

# A sum over parallel workers is longer than the run itself.
_LONGEST_DURATION_IN_RUNS, _SHORTEST_RUN_SECONDS = 10, 1
_SECONDS = {"n": 1e-9, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "micro": 1e-6, "ms": 1e-3, "milli": 1e-3, "m": 60, "h": 3600}
_AMOUNT = re.compile(r"([\d,]*\.?\d+(?:e[-+]?\d+)?)\.? ?(micro|milli|ms|[nuµμmhs])")
_HEX = re.compile(r"(?<![0-9a-f])(?<!\d\.)[0-9a-f]{6,}(?:-[0-9a-f]{4}){0,3}(?:-[0-9a-f]{12})?(?![0-9a-f])")
_MAX_WORDS = 200


@dataclass
class RunFacts:
    started: float
    finished: float
    # The worker's process id, and the last that the system gave out before the run ended.
    pid: int = 0
    last_pid: int = 0
    # The files and folders that were made as `tempfile` makes them.
    temporary: Collection[str] = ()
    # What `uuid`, `secrets` and `tempfile` drew, and the random parts of folders' names.
    ids: Collection[str] = ()
    # The manifest's, with the settings.
    environment: Mapping[str, object] = field(default_factory=dict)
    # How far back the date may have been set for a line.
    seconds_earlier: Collection[int] = (0,)

    def is_now(self, seconds: float) -> bool:
        return any(self.started - 2 <= seconds + back <= self.finished + 2 for back in self.seconds_earlier)

    def minutes(self) -> list[datetime.datetime]:
        """Each minute of the run, in local time and in UTC."""
        spans = ((int(self.started - 2 - back), int(self.finished + 2 - back)) for back in self.seconds_earlier)
        moments = (at for first, last in spans for at in range(first // 60 * 60, last + 1, 60))
        return [datetime.datetime.fromtimestamp(at, zone) for at in moments for zone in (None, datetime.UTC)]

    def is_this_minute(self, hour: int, minute: int) -> bool:
        """Whether a clock of 12 or 24 hours showed this during the run."""
        return (hour, minute) in self._clock_faces

    def could_be_measured(self, duration: str) -> bool:
        """Whether the run lasted long enough to have measured `1.5 s` or `2h 5min`."""
        return seconds_in(duration) <= self._longest

    def could_be_clock(self, text: str) -> bool:
        """Whether `12:30:15` is a time of day during the run, or a duration that it could have measured."""
        *days, hour, minute, second = map(int, re.findall(r"\d+", re.sub(r"[.,]\d+$", "", text)))
        seconds = ((sum(days) * 24 + hour) * 60 + minute) * 60 + second
        return seconds <= self._longest or (not days and self.is_this_minute(hour, minute))

    def could_be_pid(self, text: str) -> bool:
        """Ids are given out in order, unless the counter has wrapped. A Python thread's id is an address."""
        return self.last_pid < self.pid or self.pid <= int(text) <= self.last_pid or len(text) > 9

    def is_thread_count(self, text: str) -> bool:
        return text in self._thread_counts

    def is_version(self, text: str) -> bool:
        """Whether it is that of a library that the run imported, or of the system."""
        return text.removeprefix("v").partition("+")[0] in self._versions

    def is_own_address(self, text: str) -> bool:
        return text in _own_addresses()

    def drawn_ids(self, text: str) -> Iterator[tuple[int, int]]:
        """Where the text holds an id that the run drew, or the start or the end of one."""
        if self.ids:
            words, parts = self._id_forms
            yield from (match.span() for match in _HEX.finditer(text) if match[0].replace("-", "") in parts)
            yield from (match.span() for match in words.finditer(text))

    @functools.cached_property
    def _longest(self) -> float:
        return _LONGEST_DURATION_IN_RUNS * max(self.finished - self.started, _SHORTEST_RUN_SECONDS)

    @functools.cached_property
    def _clock_faces(self) -> set[tuple[int, int]]:
        return {(hour, at.minute) for at in self.minutes() for hour in (at.hour, at.hour % 12 or 12)}

    @functools.cached_property
    def _thread_counts(self) -> set[str]:
        cpus = (os.cpu_count() or 1, os.process_cpu_count() or 1)
        named = (value for key, value in self.environment.items() if "threads" in key.lower() or key == "cpu.count")
        return set(map(str, (1, *cpus, *(count // 2 for count in cpus), *named)))

    @functools.cached_property
    def _versions(self) -> set[str]:
        texts = " ".join(map(str, (*self.environment.values(), os.uname().release)))
        return set(re.findall(r"\d+\.\d+\.\d[\w.-]*", texts))

    @functools.cached_property
    def _id_forms(self) -> tuple[re.Pattern[str], set[str]]:
        hexadecimal = {drawn for drawn in self.ids if _HEX.fullmatch(drawn)}
        # Among many ids, six digits would match some number by chance.
        shortest = 6 if len(hexadecimal) <= 20 else 8
        digits = [drawn.replace("-", "") for drawn in hexadecimal]
        lengths = range(shortest, 33)
        parts = {part for each in digits for length in lengths for part in (each, each[:length], each[-length:])}
        # A short word counts only as a part of a path.
        others = [(re.escape(drawn), len(drawn)) for drawn in self.ids if drawn not in hexadecimal]
        words = [
            word if length >= 6 else rf"(?<=[/_-]){word}(?![\w.])|(?<![\w.]){word}(?=/)" for word, length in others
        ]
        return re.compile("|".join(words[-_MAX_WORDS:]) or "(?!)"), parts


def seconds_in(duration: str) -> float:
    amounts = _AMOUNT.findall(duration.lower())
    return sum(float(amount.replace(",", "")) * _SECONDS.get(unit, 1) for amount, unit in amounts)


def last_pid() -> int:
    """The process id that the system gave out last, or 0 if it does not say."""
    with suppress(OSError, ValueError, IndexError):
        return int(Path("/proc/loadavg").read_text().split()[4])
    return 0


@functools.cache
def _own_addresses() -> set[str]:
    """This machine's IPv4 addresses, from the kernel's routing table."""
    with suppress(OSError):
        return set(re.findall(r"([\d.]+)\n\s*/32 host LOCAL", Path("/proc/net/fib_trie").read_text()))
    return set()
