"""Finds the reads of outside state that make a workload disagree with itself.

Say that a script times itself, makes a run id with uuid4, and takes a seed from the clock. A watched run logs all
three. The likeliest reads are held first, and more are added until two runs agree. The result then depends on the held
values alone, so one run shows whether other values for half of the reads change it, and halving finds the seed. Last,
only the seed is held, as the advice would hold it, and `proof.py` shows that it matters by more than luck.
"""

import bisect
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import replace

from msgspec import Struct

from repro_audit.audit.explain.outside.draws import draws_that_matter
from repro_audit.audit.explain.outside.proof import Proofs
from repro_audit.audit.explain.outside.replays import Hold, ReplayTrials
from repro_audit.audit.explain.outside.suspects import Suspect, Suspects, remedy_of, without
from repro_audit.audit.explain.outside_reads import Source, of_changing_file, of_listing, of_read
from repro_audit.audit.explain.reduce import minimal
from repro_audit.audit.explain.remedies import QUICK_REPEATS, TooRare
from repro_audit.audit.variations import HASH_SEED
from repro_audit.execute.runs import Bits
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Manifest
from repro_audit.protocol.outside import TableRows

# A suspect is let go if this many runs without its hold give the bits of the runs with it.
SPARE_RUNS = 6

_HASH_SEED_SOURCE = Source(
    "hash-order",
    "",
    "the hash seed, through a set that no line of yours iterates over",
    "Start Python with PYTHONHASHSEED=0.",
    setting="seed",
)


class Findings(Struct):
    sources: list[Source] = []
    # The settings that are needed as well.
    settings: Settings = {}
    # The call that returned another data frame, where that is a source or no replay found one.
    first_table: TableRows | None = None
    notes: list[str] = []


class Search:
    def __init__(self, trials: ReplayTrials, disagreeing: Sequence[Manifest]) -> None:
        self._trials, self._proofs = trials, Proofs(trials)
        self._logged = trials.log()
        # If only the first run was different, whatever is held would seem to be the cure.
        self._varies = trials.has_repeated or trials.unaided(1) != trials.unaided(2) or trials.still_varies()
        self._suspects = Suspects(trials, disagreeing, self._logged)
        # Those whose values were varied and changed nothing.
        self._cleared: set[Suspect] = set()
        # Suspects that make the runs agree, of which only some could be confirmed, and those that were.
        self._partial: tuple[list[Suspect], list[Suspect]] | None = None

    def run(self) -> Findings:
        if not self._logged:
            failed = "The workload failed while its reads of outside state were logged, so none is named."
            return Findings(notes=[failed])
        return self._search(self._suspects.pools()) if self._varies else Findings()

    def run_with(self, remedies: Settings) -> Findings | None:
        """After `run`, for a workload that reads outside state and also has a race that one of `remedies` stops."""
        pool, settings = self._suspects.pool, [Suspect(key, value) for key, value in remedies.items()]
        return self._search([(pool, settings)]) if pool and settings else None

    def _search(self, pools: Iterable[tuple[list[Suspect], list[Suspect]]]) -> Findings:
        with suppress(TooRare):
            for earlier, new in pools:
                if found := self._examine(earlier, new):
                    return self._findings(found, found)
        if self._partial:
            return self._findings(*self._partial)
        notes = [f"{file.path} changed between the runs that read it." for file in self._suspects.files.values()]
        return Findings(first_table=self._suspects.other_rows, notes=notes)

    def _examine(self, earlier: list[Suspect], new: list[Suspect]) -> list[Suspect] | None:
        """The confirmed sources among these. The runs did not agree while only `earlier` was held."""
        if not self._seem_enough(pool := [*earlier, *new]):
            self._proofs.failures += 1
            return None
        new_alone = earlier and self._bits(new) == self._bits(pool) and self._seem_enough(new)
        if new_alone and (found := self._examine([], new)):
            return found
        values = [suspect for suspect in pool if suspect.has_values]
        orders = [suspect for suspect in pool if not suspect.has_values]
        # Runs can agree by luck. If what a few of them picked is not confirmed, each step gets the full test.
        for enough in (self._seem_enough, self._are_enough):
            needed = _fewest(orders, values, enough)
            if found := self._add_values(needed, values):
                return found
            if needed == orders or not self._are_enough(pool):
                break
        return None

    def _add_values(self, orders: list[Suspect], values: list[Suspect]) -> list[Suspect] | None:
        """Find the reads whose values matter, one at a time, until holding those alone gives the same bits."""
        pool, found = [*values, *orders], orders
        while True:
            if same := bool(found) and self._bits(found) == self._bits(pool):
                if confirmed := self._confirmed(found, pool):
                    return confirmed
                if not self._agree_again(pool):
                    return None
            rest = [suspect for suspect in values if suspect not in found and suspect not in self._cleared]
            if not (culprit := self._culprit(pool, rest)):
                break
            found = [*found, culprit]
        if rest and not found and not self._trials.always_differs():
            raise TooRare(0, self._trials.runs_with(remedy_of(pool)))
        # A hold can move the bits whatever its values are, as a sorted list does in the place of a set.
        return self._confirmed(found, pool) if found and not same else None

    def _culprit(self, pool: list[Suspect], rest: list[Suspect]) -> Suspect | None:
        """One of `rest` whose values change the result, while all of `pool` is held."""
        if not rest:
            return None
        proofs, remedy = self._proofs, remedy_of(pool)
        with self._trials.forked(remedy, self._suspects.suit_forks(pool)):
            if (variant := proofs.witness(remedy, rest)) is None:
                self._cleared.update(rest)
                return None
            sizes = range(1, len(rest))
            return rest[bisect.bisect(sizes, False, key=lambda n: proofs.changes_result(remedy, rest[:n], variant))]

    def _confirmed(self, found: list[Suspect], pool: list[Suspect]) -> list[Suspect] | None:
        """`found` less any that it can spare, if each of the others beats luck."""
        found = self._without_spares(found)
        for attempt in self._with_races_first(found):
            # These runs are the ones that verify the advice, so they are fresh processes.
            if not self._seem_enough(attempt, at_most=1):
                self._proofs.failures += 1
                continue
            with self._trials.forked(remedy_of(pool), self._suspects.suit_forks([*pool, *attempt])):
                steady = (suspect for suspect in attempt if self._trials.all_agree(remedy_of(attempt)))
                shown = [suspect for suspect in steady if self._proofs.shows(suspect, attempt)]
            if shown == attempt:
                return attempt
            if shown and self._trials.all_agree(remedy_of(attempt)):
                self._partial = attempt, shown
        return None

    def _without_spares(self, found: list[Suspect]) -> list[Suspect]:
        """Other values for one end of a time limit change the result, even if the real clock never comes near it."""
        wanted = self._bits(found)
        for suspect in found:
            others = without(found, suspect)
            if others and all(self._bits(others, number) == wanted for number in range(SPARE_RUNS)):
                return self._without_spares(others)
        return found

    def _with_races_first(self, found: list[Suspect]) -> list[list[Suspect]]:
        """A random pause decides which task finishes first, so holding its generator hides a race.

        Where putting the tasks in order does as well as holding a read, the race is the one to blame.
        """
        swapped, orders = found, self._suspects.of_task_order()
        for suspect in [each for each in found if orders and each.has_values]:
            others = [each for each in without(swapped, suspect) if each not in orders]
            if self._seem_enough([*others, *orders]):
                swapped = [*others, *_fewest(orders, others, self._seem_enough)]
        return [found] if swapped == found else [swapped, found]

    def _bits(self, some: list[Suspect], number: int = 0) -> Bits | None:
        return self._trials.outcome(remedy_of(some), number)

    def _seem_enough(self, some: list[Suspect], at_most: int = QUICK_REPEATS) -> bool:
        return self._trials.seems_steady(remedy_of(some), at_most)

    def _are_enough(self, some: list[Suspect]) -> bool:
        return self._trials.steady(remedy_of(some))

    def _agree_again(self, pool: list[Suspect]) -> bool:
        made = self._trials.runs_with(remedy_of(pool))
        return all(self._bits(pool, number) == self._bits(pool) for number in range(made + QUICK_REPEATS))

    def _findings(self, held: list[Suspect], shown: list[Suspect]) -> Findings:
        """The runs agree while all of `held` is. The advice is verified only if that is no more than it says."""
        findings = Findings()
        runs = self._trials.runs_with(remedy_of(held)) * (held == shown)
        for suspect in shown:
            sources, verifiable = self._sources(suspect, held, findings.notes)
            findings.sources += (replace(source, verified_by=runs * verifiable) for source in sources)
            findings.settings |= remedy_of([] if sources else [suspect])
            findings.first_table = findings.first_table or self._suspects.tables.get(suspect.key)
        return findings

    def _sources(self, suspect: Suspect, held: list[Suspect], notes: list[str]) -> tuple[list[Source], bool]:
        """Its lines, which a setting does not have, and whether the user can do what holding it does."""
        reads, (family, _, name) = self._trials.reads, suspect.key.partition(".")
        if suspect.key == HASH_SEED:
            return [_HASH_SEED_SOURCE], True
        if listing := self._suspects.listings.get(suspect.key):
            return [of_listing(listing)], not listing.inner_source
        if file := self._suspects.files.get(suspect.key):
            return [of_changing_file(file)], True
        if family not in Hold:
            return [], True
        if name in reads:
            return [of_read(reads[name])], reads[name].verifiable
        others = remedy_of(without(held, suspect))
        draws, more = draws_that_matter(self._trials, name, others, self._suspects.suit_forks(held))
        if more:
            notes.append(f"Later lines draw from {name} too, and were not tested one by one.")
        first = next(read for read in reads.values() if read.generator == name)
        unplaced = Source(first.kind, "", f"{name}, which is not seeded", first.advice)
        return [*map(of_read, draws)] or [unplaced], True


def _fewest(some: list[Suspect], given: list[Suspect], enough: Callable[[list[Suspect]], bool]) -> list[Suspect]:
    """The fewest of `some` that are enough, together with `given`."""
    if not some or (given and enough(given)):
        return []
    return minimal(some, lambda fewer: enough([*given, *fewer]))
