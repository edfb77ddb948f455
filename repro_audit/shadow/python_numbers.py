"""Finds the shadow of a result that is a Python number, such as a loss that a script printed.

The worker lists every number that Python read from a tensor. A result is one of them, or a sum or a mean of those that
one line read in a row, as in `total += loss.item()`.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from repro_audit.storage.tensor import Array

# The node of a number that came from no tensor.
UNKNOWN = -2
# What summing in another order, or dividing, can do to a float64.
_EXACT = 1e-14
_CANDIDATES = 16
_LINES = 64
_LONGEST_EPOCH = 10_000


class Found(NamedTuple):
    actual: float
    shadow: float
    node: int


class Numbers:
    def __init__(self, numbers: Array) -> None:
        self._numbers = numbers
        self._order = np.argsort(numbers["actual"], kind="stable")
        self._sorted = numbers["actual"][self._order]
        self._lines = [numbers[numbers["line"] == line] for line in np.unique(numbers["line"])[:_LINES]]

    def find(self, values: Array, slack: Array) -> list[list[Found]] | None:
        """For each value of a series, what it may be, the likeliest first. It may be off by its `slack`."""
        slack = slack + _EXACT * np.abs(values)
        for sums, nodes in self._sums(len(values)):
            if (np.abs(sums[0] - values) <= slack).all():
                return [[Found(*each)] for each in zip(*sums.tolist(), nodes.tolist(), strict=True)]
        low, high = (
            np.searchsorted(self._sorted, values - slack),
            np.searchsorted(self._sorted, values + slack, "right"),
        )
        if 2 * np.count_nonzero(high > low) < len(values):
            return None
        found, after = [], -1
        for value, start, stop in zip(values.tolist(), low.tolist(), high.tolist(), strict=True):
            at = self._order[start : min(stop, start + 64 * _CANDIDATES)]
            # A series was most likely read in the order in which it was written.
            at = at[np.lexsort((at, at <= after))][:_CANDIDATES]
            after = int(at[0]) if at.size else after
            found.append([Found(*row[:3]) for row in self._numbers[at].tolist()] or [Found(value, value, UNKNOWN)])
        return found

    def _sums(self, count: int) -> Iterator[tuple[Array, Array]]:
        """The ways to make `count` numbers from all that one line read: by equal runs, or as running totals."""
        for line in self._lines:
            length, rest = divmod(len(line), count)
            if not rest:
                totals = np.stack([line[field].reshape(count, length).sum(1) for field in ("actual", "shadow")])
                running, seen = totals.cumsum(1), length * np.arange(1, count + 1)
                for form in (totals, totals / length, running, running / seen):
                    yield form, line["node"][length - 1 :: length]
        # One number may be the last epoch's.
        for line in self._lines if count == 1 else ():
            for length in (length for length in range(2, min(len(line), _LONGEST_EPOCH)) if len(line) % length == 0):
                total = np.array([[line[field][-length:].sum()] for field in ("actual", "shadow")])
                yield from ((form, line["node"][-1:]) for form in (total, total / length))


def printed_slack(values: Array, least_decimals: int) -> Array:
    """Half of the last digit of each number of a printed series, whose trailing zeros are gone."""
    written = [Decimal(repr(value)).normalize() for value in values.tolist() if np.isfinite(value)]
    decimals = max((-int(number.as_tuple().exponent) for number in written), default=0)
    if decimals <= 0:
        return np.zeros(len(values))
    digits = max(len(number.as_tuple().digits) for number in written)
    # A long series shows its own format, and a file's may be coarser than any that was printed.
    decimals = decimals if len(values) > _CANDIDATES else max(decimals, least_decimals)
    # A format keeps either a number of decimals or a number of digits.
    by_digits = np.nan_to_num(10.0 ** (np.floor(np.log10(np.abs(values))) + 1 - digits), posinf=0)
    step = np.maximum(10.0**-decimals, by_digits * (len(values) > 1))
    # NumPy and pandas write a float32 with as few digits as identify it, which is another number of them for each.
    narrow = values.astype(np.float32)
    if (narrow.astype(str).astype(np.float64) == values).mean() > 0.5:
        step = np.fmax(step, np.spacing(np.abs(narrow)))
    slack: Array = 0.5 * step
    return slack


def python_error(numbers: Array) -> float:
    """The largest relative error of a float that Python read from a tensor."""
    floats = numbers[numbers["is_float"] & (numbers["shadow"] != 0)]
    errors = np.abs(floats["actual"] / floats["shadow"] - 1)
    return float(errors[errors < 1].max(initial=0))
