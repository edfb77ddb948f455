"""Numbers that look like timings where no source says what they are, as in a native program's `latency 0.5 s`.

One run gives what evidence it can here. `execute/lookalikes.py` adds that of the repeats.
"""

import os
from collections.abc import Mapping

from repro_audit.protocol.manifest import Lookalike
from repro_audit.results.store import ResultStore
from repro_audit.storage.tensor import Tensor

# A sum over workers that wait is longer than the run, whatever the number of cores.
_WAITING_WORKERS = 10
_VALUES_EXAMINED, _VALUES_SHOWN = 100, 3
# Timing noise leaves about this many leading digits of a timing alone.
_STEADY_DIGITS = 2


class Lookalikes:
    def __init__(self, store: ResultStore, seconds: float, decided: Mapping[str, bool] | None, no_clock: bool) -> None:
        """The workload ran for `seconds`. `decided` is as in `RunSpec.lookalikes`."""
        self.found: dict[str, Lookalike] = {}
        self._store, self._decided, self._no_clock = store, decided, no_clock
        self._longest = seconds * (os.process_cpu_count() or 1)
        self._longest_sum = max(self._longest, seconds * _WAITING_WORKERS)

    def add(self, name: str, values: Tensor, seconds: float = 0, says_measured: bool = False) -> bool:
        """Whether it is a result. `seconds` is the longest time that it gives, or 0 for a rate or an estimate."""
        first = values.read(0, min(values.size, _VALUES_EXAMINED))
        digits = sum(max(0, _telling_digits(text) - _STEADY_DIGITS) for text in {f"{value:.5e}" for value in first})
        is_far_too_long = self._decided is not None and seconds > self._longest_sum
        if (self._decided or {}).get(name, self._no_clock or is_far_too_long):
            self._store.add_tensor(name, values)
            self.found[name] = Lookalike()
            return True
        if digits or not says_measured:
            text = ", ".join(f"{value:g}" for value in first[:_VALUES_SHOWN]) + ", ..." * (values.size > _VALUES_SHOWN)
            self.found[name] = Lookalike(self._store.set_aside(name, values), text, digits, seconds > self._longest)
        return False


def _telling_digits(number: str) -> int:
    """Zeros do not count, since the timing of a `sleep` is a round number with a little added."""
    return sum(digit in "123456789" for digit in number.partition("e")[0])
