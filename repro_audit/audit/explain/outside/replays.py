"""Runs in which some reads of outside state are held, so that they give the same values each time."""

import itertools
import time
from collections.abc import Iterable
from copy import replace
from enum import StrEnum

from repro_audit.audit.explain.chance import luck_of_groups
from repro_audit.audit.explain.remedies import RemedyTrials
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import manifest_of
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.settings import Settings, named
from repro_audit.protocol.outside import SORTED, Read, Watch
from repro_audit.storage.tensor import Bundle

# Holding a clock or a pool can make a program wait for ever. A replay gets this much longer than the first watched run.
SLOWDOWN, GRACE_SECONDS = 10, 20.0

# The runs with a hold that have to agree. A second source that flips a coin would show in all but 1 of 32 such tests.
HELD_RUNS = 5
# The fewest runs without the hold to set against them, and the most variants of the held values to try.
UNHELD_RUNS, VARIANTS = 3, 3

_tape_numbers = itertools.count(1)


class Hold(StrEnum):
    """What a replay does with one read. `FAMILY.ID` is a key that goes among the settings of a trial."""

    HELD = "held"
    RELEASED = "released"
    SEEDED = "seeded"
    # As HELD, in code that has been rewritten.
    SET = "set"
    TABLE = "table"
    SORTED = "sorted"
    # Its value is a number, which chooses other fixed values for a read that is held or seeded.
    VARIANT = "variant"

    def key(self, name: str = "") -> str:
        """With no name it holds nothing, but the run is watched, and its code is rewritten as the family needs."""
        return f"{self}.{name}"


def holding(keys: Iterable[str]) -> Settings:
    return dict.fromkeys(keys, True)


def replay_spec(cache: RunCache, choices: Settings, tape: str = "") -> RunSpec:
    """`choices` may have the keys of `Hold` among them."""
    names = {family: frozenset(named(choices, family)) for family in Hold}
    spec = cache.spec({key: value for key, value in choices.items() if key.partition(".")[0] not in Hold})
    held = names[Hold.HELD] | names[Hold.SET] | names[Hold.TABLE]
    watch = Watch(
        held,
        released=names[Hold.RELEASED],
        seeded=names[Hold.SEEDED],
        tape=tape,
        sets=bool(names[Hold.SET]),
        tables=bool(names[Hold.TABLE]),
        variants={name: int(number) for name, number in named(choices, Hold.VARIANT).items()},
    )
    orders = spec.listing_orders | dict.fromkeys(names[Hold.SORTED], SORTED)
    return replace(spec, watch=watch if held or watch.seeded else None, listing_orders=orders)


class ReplayTrials(RemedyTrials):
    """Trials whose remedies may hold reads. They share the runs that `earlier` has made."""

    def __init__(self, earlier: RemedyTrials) -> None:
        super().__init__(earlier.cache, earlier.choices, earlier)
        # Every read that any watched run made, in the order in which they were first seen.
        self.reads: dict[str, Read] = {}
        self._timeout: float | None = None
        self._tape = self.cache.runs.folder.absolute() / f"tape-{next(_tape_numbers)}"
        self._tape.mkdir()

    def gives_values(self, key: str) -> bool:
        """Whether this key gives a read fixed values, for which others could be chosen."""
        family, _, name = key.partition(".")
        reads = (read for read in self.reads.values() if name in (read.id, read.generator))
        return family in (Hold.HELD, Hold.SEEDED, Hold.SET) and any(read.kind != "workers" for read in reads)

    def beats_luck(self, remedy: Settings, baseline: Settings, limit: float) -> bool:
        key = next((key for key in remedy if key not in baseline and self.gives_values(key)), None)
        if key is None:
            return super().beats_luck(remedy, baseline, limit)
        # Either test could pass by luck, so they share the limit.
        verdict = self._follows_values(remedy, baseline, key, limit / 2)
        return super().beats_luck(remedy, baseline, limit / 2) if verdict is None else verdict

    def _follows_values(self, remedy: Settings, baseline: Settings, key: str, limit: float) -> bool | None:
        """A shorter test, for a read that gives a new result in each run. None if it does not apply.

        Runs with the held values all give one result, and two with other fixed values both give another. That is far
        less likely to be luck than agreement alone.
        """
        count = max(UNHELD_RUNS, self.runs_with(baseline))
        seen = [self.outcome(remedy, 0), *(self.outcome(baseline, number) for number in range(count))]
        if None in seen or len(set(seen)) < len(seen):
            return None
        variants = [remedy | {Hold.VARIANT.key(key.partition(".")[2]): number + 1} for number in range(VARIANTS)]
        sizes = [HELD_RUNS, *[1] * count]
        for variant in variants:
            if (bits := self.outcome(variant, 0)) in (None, *seen) or self.outcome(variant, 1) != bits:
                break
            seen.append(bits)
            if luck_of_groups(sizes := [*sizes, 2]) <= limit:
                return all(self.outcome(remedy, number) == seen[0] for number in range(HELD_RUNS))
        # If its values make no difference, holding it alone helps only by slowing a thread down, which hides a race.
        alone = remedy.keys() - baseline.keys() == {key}
        return False if alone and all(self.outcome(variant, 0) == seen[0] for variant in variants) else None

    def capture(self, remedy: Settings, fill: int) -> Bundle:
        spec = replay_spec(self.cache, self.choices | remedy, str(self._tape))
        if spec.watch and self._timeout:
            spec = replace(spec, timeout=min(self._timeout, spec.timeout or self._timeout))
        started = time.monotonic()
        capture = self.cache.runs.run(replace(spec, poison=fill), "replaying outside state" if remedy else "repeating")
        self._timeout = self._timeout or (time.monotonic() - started) * SLOWDOWN + GRACE_SECONDS
        for read in manifest_of(capture).reads:
            self.reads.setdefault(read.id, read)
        return capture
