"""Shows that a read of outside state decides the result, by more than luck.

A read that can be given other fixed values needs few runs, because the result has to follow those values. Say that
its first values give the result X. Where no two ordinary runs agree, ten runs have to come out like this:

    first values: X X X     second values: Y Y     third values: Z Z     not held: P Q R

Where the workload has few results, other values are tried until some give a result Y. Then both are replayed, and six
more runs have to give X and six Y. A race between workers has no values, so it gets the longer test of a setting.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from repro_audit.audit.explain.chance import LIMIT, luck_of_groups, runs_needed
from repro_audit.audit.explain.outside.replays import ReplayTrials
from repro_audit.audit.explain.outside.suspects import Suspect, remedy_of, without
from repro_audit.audit.explain.remedies import TooRare
from repro_audit.execute.run_cache import key_of
from repro_audit.execute.runs import Bits
from repro_audit.profiles.settings import Settings

# How many other fixed values are tried. A read that changes one result in four shows in all but 1 of 100 searches.
VARIANTS = 16


class Proofs:
    def __init__(self, trials: ReplayTrials) -> None:
        self._trials = trials
        # Each attempt that failed gave luck a try.
        self.failures = 0
        # The numbers of the variants that have changed a result, which are the first to try again.
        self._witnesses: list[int] = []

    def witness(self, remedy: Settings, some: Sequence[Suspect]) -> int | None:
        """The number of a variant that changes the result of `remedy` when all of `some` get it."""
        for number in dict.fromkeys([*reversed(self._witnesses), *range(1, VARIANTS + 1)]):
            if self.changes_result(remedy, some, number):
                self._witnesses.append(number)
                return number
        return None

    def changes_result(self, remedy: Settings, some: Sequence[Suspect], number: int) -> bool:
        return self._trials.outcome(_varied(remedy, some, number), 0) not in (self._trials.outcome(remedy, 0), None)

    def shows(self, suspect: Suspect, found: list[Suspect]) -> bool:
        """Whether `suspect` is a source while the rest of `found` is held."""
        if suspect.has_values:
            verdict = self._falls_into_groups(suspect, found)
            if self._follows_replays(suspect, remedy_of(found)) if verdict is None else verdict:
                return True
            self.failures += 1
            # The start of a timed loop cannot be given other values alone, since the loop then outruns its tape.
            if not suspect.is_clock:
                return False
        with suppress(TooRare):
            if self._trials.steady(remedy_of(found), remedy_of(without(found, suspect)), 2 * self._limit()):
                return True
        self.failures += 1
        return False

    def _limit(self) -> float:
        """For each of the two tests of values. All the attempts together get 2/3 + 2/9 + ... of LIMIT."""
        return LIMIT / 3.0 ** (1 + self.failures + self._trials.forks_dropped)

    def _falls_into_groups(self, suspect: Suspect, found: list[Suspect]) -> bool | None:
        """None if results coincide that this test needs to differ."""
        trials, remedy, others = self._trials, remedy_of(found), remedy_of(without(found, suspect))
        if not trials.always_differs():
            return None
        # Several sources share the runs with their first values, so more of those save runs in all.
        groups = [(remedy, 2 + len(found)), *((_varied(remedy, [suspect], number), 2) for number in (1, 2))]
        seen: list[Bits | None] = [None]
        for held, size in groups:
            if (bits := trials.outcome(held, 0)) in seen:
                return None
            if any(trials.outcome(held, number) != bits for number in range(size)):
                return False
            seen.append(bits)
        sizes = [size for _, size in groups]
        for number in itertools.count():
            if luck_of_groups([*sizes, *[1] * number]) <= self._limit():
                break
            if (bits := trials.outcome(others, number) if others else trials.unaided(number)) in seen:
                return None
            seen.append(bits)
        return True

    def _follows_replays(self, suspect: Suspect, remedy: Settings) -> bool:
        trials = self._trials
        if (number := self.witness(remedy, [suspect])) is None:
            return False
        arms = key_of(remedy), key_of(_varied(remedy, [suspect], number))
        # The first run of each only says which bits to expect.
        done = Counter({arm: trials.runs_with(dict(arm)) - 1 for arm in arms})
        for held in map(dict, runs_needed([[arms]], done, self._limit())):
            trials.outcome(held, trials.runs_with(held))
            if not trials.all_agree(held):
                return False
        return all(trials.all_agree(dict(arm)) for arm in arms)


def _varied(remedy: Settings, some: Sequence[Suspect], number: int) -> Settings:
    return remedy | dict(suspect.variant(number) for suspect in some)
