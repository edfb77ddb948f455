"""Lists the floats that a library has, and may compare where no shadow follows. `shadow/python_ties.py` reads them."""

from collections.abc import Iterable
from pathlib import Path

from repro_audit.protocol import shadow as records
from repro_audit.protocol.shadow import Comparisons, Place

_MOST_NUMBERS = 200_000
_MOST_LIMITS = 32


class ComparedNumbers:
    def __init__(self, folder: Path) -> None:
        self.file = (folder / records.COMPARED).open("wb")
        self._lines: dict[tuple[str, str], int] = {}
        self._limits: set[float] = set()
        self._count = 0
        self._latest: tuple[float, float] | None = None
        self.has_watcher = False

    def add(self, actual: float, shadow: float, time: int, step: int, place: Place) -> None:
        # An optimiser reads its count of steps for each parameter.
        is_repeat = self._latest == (actual, shadow) and actual == shadow
        self._latest = actual, shadow
        if self._count < _MOST_NUMBERS and not is_repeat:
            self._count += 1
            line = self._lines.setdefault((place.source, place.inner_source), len(self._lines))
            self.file.write(records.COMPARED_NUMBER.pack(actual, shadow, time, step, line))

    def add_limits(self, limits: Iterable[float], of_watcher: bool = False) -> None:
        """A library that is no watcher may also compare two numbers as they are."""
        self.has_watcher |= of_watcher
        if of_watcher or len(self._limits) < _MOST_LIMITS:
            self._limits.update(limits, () if of_watcher else [0.0])

    def described(self) -> Comparisons:
        return Comparisons([list(line) for line in self._lines], sorted(self._limits), self.has_watcher)
