"""Finds the reads of outside state that make a workload disagree with itself.

Say that a script reads the clock for a progress line, makes a run id with uuid4, and calls default_rng() with no seed.
A watched run logs all three. Holding the reads of the first stage, which is only the generator, makes the runs agree,
so the other two are never touched. Had that failed, the next stage would have been added, and so on. The set that
works is reduced, and each member is replaced by the change that would be advised for it. Further runs then show that
each of those changes is needed, by more than luck.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import replace
from typing import NamedTuple

from msgspec import Struct

from repro_audit.audit.explain.chance import LIMIT
from repro_audit.audit.explain.outside.draws import draws_that_matter
from repro_audit.audit.explain.outside.replays import Hold, ReplayTrials, holding
from repro_audit.audit.explain.outside.suspects import Suspect, Suspects, remedy_of
from repro_audit.audit.explain.outside_reads import Source, of_changing_file, of_listing, of_read
from repro_audit.audit.explain.reduce import minimal
from repro_audit.audit.explain.remedies import TooRare
from repro_audit.audit.variations import HASH_SEED
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Manifest
from repro_audit.protocol.outside import TableRows

# Whether holding these suspects makes the runs agree.
type _Test = Callable[[list[Suspect]], bool]

_HASH_SEED_SOURCE = Source(
    "hash-order",
    "",
    "the hash seed, through a set that no line of yours iterates over",
    "Start Python with PYTHONHASHSEED=0.",
)


class Findings(Struct):
    sources: list[Source] = []
    # The settings that are needed as well.
    settings: Settings = {}
    # The call that returned another data frame, where that is a source or no replay found one.
    first_table: TableRows | None = None
    notes: list[str] = []


class _Change(NamedTuple):
    """One change to advise, for a suspect that has to be held."""

    suspect: Suspect
    # What gives a run the effect of the change.
    effect: Suspect
    sources: Sequence[Source] = ()
    # False if `effect` is more than the user can do.
    verifiable: bool = True
    note: str = ""


class Search:
    def __init__(self, trials: ReplayTrials, disagreeing: Sequence[Manifest]) -> None:
        self._trials = trials
        self._suspects = Suspects(trials, disagreeing)

    def run(self, remedies: Settings, only_workers: bool) -> Findings:
        """`remedies` are the settings to try last. With `only_workers`, a setting has shown the cause to be a race."""
        if not (logged := self._trials.manifest(holding([Hold.HELD.key()]))):
            return Findings(
                notes=["The workload failed while its reads of outside state were logged, so none is named."]
            )
        with suppress(TooRare):
            for pool in self._suspects.pools(logged, remedies, only_workers):
                if findings := self._examine(pool):
                    return findings
        notes = [f"{file.path} changed between the runs that read it." for file in self._suspects.files.values()]
        return Findings(first_table=self._suspects.other_rows, notes=notes)

    def _examine(self, pool: list[Suspect]) -> Findings | None:
        """None if holding all of `pool` does not make the runs agree."""
        if not self._seems_enough(pool):
            return None
        found = self._reduced(pool, self._seems_enough)
        changes = self._changes(found, self._seems_enough)
        effects = [change.effect for change in changes]
        if self._is_enough(effects) and all(self._is_needed(effect, effects) for effect in effects):
            return self._findings(changes, self._trials.runs_with(remedy_of(effects)))
        # Some runs agreed by luck, or the advice does less than the replay. So every step gets the full test.
        if not self._is_enough(found) and not self._is_enough(found := pool):
            return None
        found = self._reduced(found, self._is_enough)
        changes = self._changes(found, self._is_enough)
        remedy, runs = remedy_of([change.effect for change in changes]), 0
        with suppress(TooRare):
            runs = self._trials.runs_with(remedy) if self._trials.steady(remedy, limit=LIMIT) else 0
        return self._findings([change for change in changes if self._is_needed(change.suspect, found)], runs)

    def _seems_enough(self, some: list[Suspect]) -> bool:
        return self._trials.seems_steady(remedy_of(some))

    def _is_enough(self, some: list[Suspect]) -> bool:
        return self._trials.steady(remedy_of(some))

    def _is_needed(self, suspect: Suspect, found: list[Suspect]) -> bool:
        """Whether the runs differ without it too often for a rare race to be the reason."""
        with suppress(TooRare):
            return len(found) == 1 or self._trials.steady(remedy_of(found), remedy_of(_without(found, suspect)), LIMIT)
        return False

    def _reduced(self, pool: list[Suspect], enough: _Test) -> list[Suspect]:
        """The fewest of `pool` that are enough.

        A random pause decides which task finishes first, so holding its generator hides a race. Where putting the
        tasks in order does as well as holding a read, its values reach no result, and the race is blamed.
        """
        found, orders = minimal(pool, enough), self._suspects.of_task_order()
        for suspect in [each for each in found if orders and self._trials.gives_values(each.key)]:
            if suspect in found and enough(instead := list(dict.fromkeys([*orders, *_without(found, suspect)]))):
                found = minimal(instead, enough)
        return found

    def _changes(self, found: list[Suspect], enough: _Test) -> list[_Change]:
        return [change for suspect in found for change in self._changes_for(suspect, found, enough)]

    def _changes_for(self, suspect: Suspect, found: list[Suspect], enough: _Test) -> list[_Change]:
        reads, (family, _, name) = self._trials.reads, suspect.key.partition(".")
        if suspect.key == HASH_SEED:
            sets = self._sets(_without(found, suspect), enough)
            changes = [_Change(suspect, each, [of_read(reads[each.key.partition(".")[2]])]) for each in sets]
            return changes or [_Change(suspect, suspect, [_HASH_SEED_SOURCE])]
        if listing := self._suspects.listings.get(suspect.key):
            return [_Change(suspect, suspect, [of_listing(listing)], not listing.inner_source)]
        if file := self._suspects.files.get(suspect.key):
            return [_Change(suspect, suspect, [of_changing_file(file)])]
        if family not in Hold:
            return [_Change(suspect, suspect)]
        if name in reads:
            return [_Change(suspect, suspect, [of_read(reads[name])], reads[name].verifiable)]
        draws, more = draws_that_matter(self._trials, name, remedy_of(found))
        sources = [*map(of_read, draws)]
        if not draws:
            first = next(read for read in reads.values() if read.generator == name)
            sources = [Source(first.kind, "", f"{name}, which is not seeded", first.advice)]
        effect = suspect if any(read.in_worker for read in draws) else Suspect(Hold.SEEDED.key(name))
        note = f"Later lines draw from {name} too, and were not tested one by one." * more
        return [_Change(suspect, effect, sources, note=note)]

    def _sets(self, others: list[Suspect], enough: _Test) -> list[Suspect]:
        """The sets to sort, and calls of `hash` to replace, for the hash seed to stop mattering."""

        def suffice(some: list[Suspect]) -> bool:
            return enough([*others, *some])

        with suppress(TooRare):
            if (pool := self._suspects.of_sets(others)) and suffice(pool):
                return minimal(pool, suffice)
        return []

    def _findings(self, changes: list[_Change], runs: int) -> Findings:
        """`runs` is the number that had the effect of all the changes and agreed."""
        tables = (self._suspects.tables.get(change.suspect.key) for change in changes)
        return Findings(
            [replace(source, verified_by=runs * change.verifiable) for change in changes for source in change.sources],
            remedy_of([change.suspect for change in changes if not change.sources]),
            next(filter(None, tables), None),
            [change.note for change in changes if change.note],
        )


def _without(suspects: list[Suspect], one: Suspect) -> list[Suspect]:
    return [each for each in suspects if each != one]
