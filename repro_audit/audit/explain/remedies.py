"""Tests whether a change makes the runs of a nondeterministic workload agree, by more than luck would."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from repro_audit.audit.explain.chance import LIMIT, LIMIT_IN_DOUBT, luck_of_remedy
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import Key, RunCache, key_of
from repro_audit.execute.runs import POISONS, Bits, bits_of, discard
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Manifest
from repro_audit.storage.tensor import Bundle

# If this many runs agree after the first two did not, the disagreement has passed.
CALM_RUNS = 8
# The most runs to make with one remedy, and without any.
MOST_RUNS = 60
# The repeats of a quick test, for a workload whose runs sometimes agree unaided.
QUICK_REPEATS = 3
# What fresh memory holds in successive runs. 0 leaves it as it comes.
_FILLS = (POISONS[0], POISONS[1], POISONS[0], 0)


class TooRare(Exception):
    """Runs differ so seldom that MOST_RUNS could not tell a remedy from luck."""

    def __init__(self, differing: int, total: int) -> None:
        self.differing = differing
        self.total = total


class _Run(NamedTuple):
    fill: int
    # None if it failed.
    bits: Bits | None = None
    manifest: Manifest | None = None


class RemedyTrials:
    def __init__(self, cache: RunCache, choices: Settings, earlier: RemedyTrials | None = None) -> None:
        """The runs that `earlier` made count here too."""
        self.cache = cache
        self.choices = choices
        # The runs of each remedy. The empty key is no remedy.
        self._runs: defaultdict[Key, list[_Run]] = earlier._runs if earlier else defaultdict(list)
        self._verdicts: dict[tuple[Key, Key], bool] = {}
        # The bits on which the runs of some remedy have agreed.
        self._agreed: set[Bits] = set()

    def still_varies(self) -> bool:
        """If only the first run was different, any setting would seem to be the cure."""
        seen = set()
        for number in range(CALM_RUNS):
            seen.add(self.outcome({}, number))
            if len(seen - {None}) > 1:
                return True
        return False

    def follows_fresh_memory(self) -> bool:
        """Whether runs agree when fresh memory holds the same bytes, and differ when it holds others."""
        first, second = ([poison] for poison in POISONS)
        bits = self.outcome({}, 0, first)
        # Code that only asks whether the memory is zero gives one result under both poisons.
        others = second if self.outcome({}, 0, second) != bits else [0]
        try:
            return _agree(lambda n: self.outcome({}, n, first), lambda n: self.outcome({}, n, others), LIMIT_IN_DOUBT)
        except TooRare:
            return False

    def steady(self, remedy: Settings, without: Settings | None = None, limit: float | None = None) -> bool:
        """Whether runs agree under `remedy`, and differ under `without`, which is no remedy at all unless given."""
        baseline = without or {}
        key = key_of(remedy), key_of(baseline)
        if key not in self._verdicts:
            # There is doubt once two runs have agreed unaided, or a first guess has failed.
            limit = limit or (LIMIT if self.always_differs() and not self._verdicts else LIMIT_IN_DOUBT)
            self._verdicts[key] = self.beats_luck(remedy, baseline, limit)
        return self._verdicts[key]

    def beats_luck(self, remedy: Settings, baseline: Settings, limit: float) -> bool:
        return _agree(lambda n: self.outcome(remedy, n), lambda n: self.outcome(baseline, n), limit)

    def seems_steady(self, remedy: Settings) -> bool:
        """A guess at `steady` from a few runs, to steer a search. False is certain, since two runs differed."""
        if (bits := self.outcome(remedy, 0)) is None:
            return False
        # A run of another remedy that gave these bits is as good a hint as a repeat.
        repeats = self.quick_repeats() - (bits in self._agreed)
        if agreed := all(self.outcome(remedy, number + 1) == bits for number in range(repeats)):
            self._agreed.add(bits)
        return agreed

    def quick_repeats(self) -> int:
        """How many runs have to give certain bits for that to be unlikely luck."""
        return 1 if self.always_differs() else QUICK_REPEATS

    def runs_with(self, remedy: Settings) -> int:
        return len(self._runs[key_of(remedy)])

    def outcome(self, remedy: Settings, number: int, fills: Sequence[int] = _FILLS) -> Bits | None:
        """The bits of run `number`, from 0, among those that have this remedy and one of `fills`. It is made once."""
        return self._run(remedy, number, fills).bits

    def manifest(self, remedy: Settings, number: int = 0) -> Manifest | None:
        return self._run(remedy, number, _FILLS).manifest

    def manifests(self, remedy: Settings) -> list[Manifest]:
        """Those of the runs that have been made so far."""
        return [run.manifest for run in self._runs[key_of(remedy)] if run.manifest]

    def capture(self, remedy: Settings, fill: int) -> Bundle:
        return self.cache.run(self.choices | remedy, f"repeating with {self.cache.describe(remedy)}", fill)

    def always_differs(self) -> bool:
        unaided = [run.bits for run in self._runs[()]]
        return len(set(unaided)) == len(unaided) > 2

    def _run(self, remedy: Settings, number: int, fills: Sequence[int]) -> _Run:
        runs = self._runs[key_of(remedy)]
        while len(made := [run for run in runs if run.fill in fills]) <= number:
            fill = fills[len(made) % len(fills)]
            try:
                capture = self.capture(remedy, fill)
            except AuditError:
                runs.append(_Run(fill))
            else:
                runs.append(_Run(fill, bits_of(capture), capture.manifest))
                discard(capture)
        return made[number]


def _agree(remedied: Callable[[int], Bits | None], baseline: Callable[[int], Bits | None], limit: float) -> bool:
    """Add runs with and without the remedy, until one with it differs or luck is no explanation."""
    bits = remedied(0)
    for repeats in itertools.count(1):
        if bits is None or remedied(repeats) != bits:
            break
        # A run that failed is no evidence that the outputs vary.
        misses = sum(baseline(number) not in (bits, None) for number in range(repeats))
        if luck_of_remedy(repeats, repeats - misses, misses) <= limit:
            return True
        # The hope is that further runs miss somewhat more often than those so far.
        hoped = min(MOST_RUNS, round(MOST_RUNS * (misses + 1.5) / repeats))
        if repeats == MOST_RUNS or luck_of_remedy(MOST_RUNS, MOST_RUNS - hoped, hoped) > limit:
            raise TooRare(misses, repeats)
    return False
