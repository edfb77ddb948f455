"""Finds the shadow of a result that is a Python number, such as a loss that a script printed.

The worker lists every number that Python read from a tensor. A result is one of them, or a sum or a mean of those that
one line read in a row, as in `total += loss.item()`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from repro_audit.storage.tensor import Array

# A sum is looked for in runs of up to this many numbers.
LONGEST_RUN = 4096
# What summing in another order, or dividing, can do to a float64.
_EXACT = 1e-14


class Found(NamedTuple):
    actual: float
    shadow: float
    node: int


class Numbers:
    def __init__(self, numbers: Array) -> None:
        self._numbers = numbers
        self._order = np.argsort(numbers["actual"], kind="stable")
        self._sorted = numbers["actual"][self._order]
        self._lines = [numbers[numbers["line"] == line] for line in np.unique(numbers["line"])[:64]]

    def find(self, values: list[float], slack: list[float]) -> list[list[Found]]:
        """For each value of a series, what it may be, the likeliest first. `slack` is half of its last printed digit."""
        found, after = [], -1
        for value, half in zip(values, slack, strict=True):
            half += _EXACT * abs(value)
            at = self._order[
                np.searchsorted(self._sorted, value - half) : np.searchsorted(self._sorted, value + half, "right")
            ]
            # A series was most likely read in the order in which it was written.
            at = at[np.lexsort((at, at <= after))][:16]
            after = int(at[0]) if at.size else after
            found.append([Found(*row[:3]) for row in self._numbers[at].tolist()])
        if not all(found):
            for sums in self._sums(len(values)):
                if all(
                    abs(x.actual - value) <= half + _EXACT * abs(value)
                    for x, value, half in zip(sums, values, slack, strict=True)
                ):
                    return [[each] for each in sums]
        return found

    def _sums(self, count: int) -> Iterator[list[Found]]:
        """The ways to make `count` numbers from all that one line read: by equal runs, or as running totals."""
        for line in self._lines:
            length, rest = divmod(len(line), count)
            if rest:
                continue
            nodes = line["node"][length - 1 :: length].tolist()
            totals = np.stack([line[field].reshape(count, length).sum(1) for field in ("actual", "shadow")])
            running, seen = totals.cumsum(1), length * np.arange(1, count + 1)
            for form in (totals, totals / length, running, running / seen):
                yield [Found(*each) for each in zip(*form.tolist(), nodes, strict=True)]
