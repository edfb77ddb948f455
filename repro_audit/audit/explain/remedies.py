"""Tests whether a change makes the runs of a nondeterministic workload agree, by more than luck would."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence

from repro_audit.audit.explain.chance import LIMIT, LIMIT_IN_DOUBT, luck_of_remedy
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import Key, RunCache, key_of
from repro_audit.execute.runs import POISONS, Bits, bits_of, discard
from repro_audit.profiles.settings import Settings

# If this many runs agree after the first two did not, the disagreement has passed.
CALM_RUNS = 8
# The most runs to make with one remedy, and without any.
MOST_RUNS = 60
# What fresh memory holds in successive runs. 0 leaves it as it comes.
_FILLS = (POISONS[0], POISONS[1], POISONS[0], 0)


class TooRare(Exception):
    """Runs differ so seldom that MOST_RUNS could not tell a remedy from luck."""

    def __init__(self, differing: int, total: int) -> None:
        self.differing = differing
        self.total = total


class RemedyTrials:
    def __init__(self, cache: RunCache, choices: Settings) -> None:
        self._cache = cache
        self._choices = choices
        # For each remedy, every run's fill and its bits, which are None if it failed. The empty key is no remedy.
        self._runs: defaultdict[Key, list[tuple[int, Bits | None]]] = defaultdict(list)
        self._verdicts: dict[Key, bool] = {}

    def still_varies(self) -> bool:
        """If only the first run was different, any setting would seem to be the cure."""
        seen = set()
        for number in range(CALM_RUNS):
            seen.add(self._outcome({}, _FILLS, number))
            if len(seen - {None}) > 1:
                return True
        return False

    def follows_fresh_memory(self) -> bool:
        """Whether runs agree when fresh memory holds the same bytes, and differ when it holds others."""
        first, second = ([poison] for poison in POISONS)
        bits = self._outcome({}, first, 0)
        # Code that only asks whether the memory is zero gives one result under both poisons.
        others = second if self._outcome({}, second, 0) != bits else [0]
        try:
            return self._agree(lambda number: self._outcome({}, first, number), others, LIMIT_IN_DOUBT)
        except TooRare:
            return False

    def steady(self, remedy: Settings) -> bool:
        """Whether runs agree under `remedy`, and differ without it."""
        key = key_of(remedy)
        if key not in self._verdicts:
            unaided = [bits for _, bits in self._runs[()]]
            # There is doubt once two runs have agreed unaided, or a first guess has failed.
            clear = len(set(unaided)) == len(unaided) > 2 and not self._verdicts
            limit = LIMIT if clear else LIMIT_IN_DOUBT
            self._verdicts[key] = self._agree(lambda number: self._outcome(remedy, _FILLS, number), _FILLS, limit)
        return self._verdicts[key]

    def runs_with(self, remedy: Settings) -> int:
        return len(self._runs[key_of(remedy)])

    def _agree(self, remedied: Callable[[int], Bits | None], unaided_fills: Sequence[int], limit: float) -> bool:
        """Add runs with and without the remedy, until one with it differs or luck is no explanation."""
        bits = remedied(0)
        for repeats in itertools.count(1):
            if bits is None or remedied(repeats) != bits:
                break
            unaided = [self._outcome({}, unaided_fills, number) for number in range(repeats)]
            # A run that failed is no evidence that the outputs vary.
            misses = sum(each not in (bits, None) for each in unaided)
            if luck_of_remedy(repeats, repeats - misses, misses) <= limit:
                return True
            # The hope is that further runs miss somewhat more often than those so far.
            hoped = min(MOST_RUNS, round(MOST_RUNS * (misses + 1.5) / repeats))
            if repeats == MOST_RUNS or luck_of_remedy(MOST_RUNS, MOST_RUNS - hoped, hoped) > limit:
                raise TooRare(misses, repeats)
        return False

    def _outcome(self, remedy: Settings, fills: Sequence[int], number: int) -> Bits | None:
        """The bits of run `number`, from 0, among those that have this remedy and one of `fills`. It is made once."""
        runs = self._runs[key_of(remedy)]
        while len(made := [bits for fill, bits in runs if fill in fills]) <= number:
            fill = fills[len(made) % len(fills)]
            try:
                capture = self._cache.run(
                    self._choices | remedy, f"repeating with {self._cache.describe(remedy)}", fill
                )
            except AuditError:
                runs.append((fill, None))
            else:
                runs.append((fill, bits_of(capture)))
                discard(capture)
        return made[number]
