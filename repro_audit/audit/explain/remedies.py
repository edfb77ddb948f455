"""Tests whether a change makes the runs of a nondeterministic workload agree, by more than luck would."""

import itertools
from collections import Counter, defaultdict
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
        self._verdicts: dict[tuple[Key, Key, float | None], bool] = {}
        # The bits on which the runs of some remedy have agreed.
        self._agreed: set[Bits] = set()
        # Whether runs without a remedy had agreed before any was made here.
        self.has_repeated: bool = earlier.has_repeated if earlier else False
        # How many runs at the start may have been special, by filling a cache for example.
        self._first_runs: int = earlier._first_runs if earlier else 0

    def start_from(self, first: Bundle, second: Bundle) -> None:
        """Count the workload's very first two runs, which differ."""
        self.add({}, 0, first)
        self.add({}, POISONS[1], second)
        self._first_runs = 1

    def add(self, remedy: Settings, fill: int, capture: Bundle) -> None:
        self._runs[key_of(remedy)].append(_Run(fill, bits_of(capture), capture.manifest))

    def still_varies(self) -> bool:
        """If only the first run was different, any setting would seem to be the cure."""
        seen = set()
        for number in range(CALM_RUNS):
            seen.add(self.outcome({}, self._first_runs + number))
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
            return _agree(
                lambda n: self.outcome({}, n, first), lambda n: self.outcome({}, n, others), LIMIT_IN_DOUBT, False
            )
        except TooRare:
            return False

    def steady(self, remedy: Settings, without: Settings | None = None, limit: float | None = None) -> bool:
        """Whether runs agree under `remedy`, and differ under `without`, which is no remedy at all unless given."""
        baseline = without or {}
        key = key_of(remedy), key_of(baseline), limit
        if key not in self._verdicts:
            # There is doubt once two runs have agreed unaided, or a first guess has failed.
            limit = limit or (LIMIT if self.always_differs() and not self._verdicts else LIMIT_IN_DOUBT)
            self._verdicts[key] = _agree(lambda n: self.outcome(remedy, n), lambda n: self.outcome(baseline, n), limit)
        return self._verdicts[key]

    def seems_steady(self, remedy: Settings, at_most: int = QUICK_REPEATS) -> bool:
        """A guess at `steady` from a few runs, to steer a search. False is certain, since two runs differed."""
        if (bits := self.outcome(remedy, 0)) is None:
            return False
        # A run of another remedy that gave these bits is as good a hint as a repeat.
        repeats = min(at_most, self.quick_repeats() - (bits in self._agreed))
        if agreed := all(self.outcome(remedy, number + 1) == bits for number in range(repeats)):
            self._agreed.add(bits)
        return agreed

    def repeats(self, remedy: Settings) -> bool:
        """Whether a few more runs give the bits of the first."""
        bits = self.outcome(remedy, 0)
        return bits is not None and all(self.outcome(remedy, n + 1) == bits for n in range(self.quick_repeats()))

    def all_agree(self, remedy: Settings) -> bool:
        """Whether the runs that have been made so far gave the same bits."""
        results = {run.bits for run in self._runs[key_of(remedy)]}
        return len(results) == 1 and None not in results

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
                self.add(remedy, fill, capture)
                discard(capture)
        return made[number]


def _agree(
    remedied: Callable[[int], Bits | None], baseline: Callable[[int], Bits | None], limit: float, must_vary: bool = True
) -> bool:
    """Add runs with and without the remedy, until one with it differs or luck is no explanation.

    A remedy may move the bits and still leave a rare race as it is. So with `must_vary`, runs without it count for it
    only as far as they differ from each other too.
    """
    bits = remedied(0)
    for repeats in itertools.count(1):
        if bits is None or remedied(repeats) != bits:
            break
        # A run that failed is no evidence that the outputs vary.
        counts = Counter(filter(None, map(baseline, range(repeats))))
        repeated = max((count for count in counts.values() if count > 1 and must_vary), default=0)
        misses = counts.total() - max(counts[bits], repeated)
        if luck_of_remedy(repeats, repeats - misses, misses) <= limit:
            return True
        # The hope is that further runs miss somewhat more often than those so far.
        hoped = min(MOST_RUNS, round(MOST_RUNS * (misses + 1.5) / repeats))
        if repeats == MOST_RUNS or luck_of_remedy(MOST_RUNS, MOST_RUNS - hoped, hoped) > limit:
            raise TooRare(misses, repeats)
    return False
