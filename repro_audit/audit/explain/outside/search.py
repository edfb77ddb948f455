"""Finds the reads of outside state that make a workload disagree with itself.

Say that a script reads the clock for a progress line, makes a run id with uuid4, and calls default_rng() with no seed.
A watched run logs all three. Holding the reads of the first stage, which is only the generator, makes the runs agree,
so the other two are never touched. Had that failed, the next stage would have been added, and so on. The set that
works is then reduced, and further runs show that each member that is left is needed, by more than luck.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import replace

from msgspec import Struct

from repro_audit.audit.explain.chance import LIMIT
from repro_audit.audit.explain.outside.replays import Hold, ReplayTrials, holding
from repro_audit.audit.explain.reduce import minimal
from repro_audit.audit.explain.remedies import TooRare
from repro_audit.audit.explain.sources import Source, of_changing_file, of_listing, of_read
from repro_audit.audit.variations import HASH_SEED
from repro_audit.compare.outside import differing_files, differing_listings
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Manifest, Value
from repro_audit.protocol.outside import Stage, TableRows, file_id

# How often to try again after a replay has failed, or has reached reads that no earlier run did.
RETRIES = 4

_HASH_SEED_SOURCE = Source(
    "hash-order",
    "",
    "the hash seed, through a set that no line of yours iterates over",
    "Start Python with PYTHONHASHSEED=0.",
)


class Suspect(Struct, frozen=True):
    """One key of a trial: a read to hold, all the draws from one global generator, or a setting."""

    key: str
    value: Value = True


class Findings(Struct):
    sources: list[Source] = []
    # The settings that are needed as well.
    settings: Settings = {}
    # The first call that returned another data frame, for a reason that no replay found.
    first_table: TableRows | None = None
    notes: list[str] = []


class Search:
    def __init__(self, trials: ReplayTrials, disagreeing: Sequence[Manifest]) -> None:
        self._trials = trials
        self._findings = Findings()
        self._harmful: set[Suspect] = set()
        self._listings = {Hold.SORTED.key(each.id): each for each in differing_listings(*disagreeing)}
        self._files = {self._file_key(file.path): file for file in differing_files(*disagreeing)}

    def run(self, remedies: Settings, only_workers: bool) -> Findings:
        """`remedies` are the settings to try last. With `only_workers`, a setting has shown the cause to be a race."""
        trials, findings = self._trials, self._findings
        if not (logged := trials.manifest(holding([Hold.HELD.key()]))):
            findings.notes.append("The workload failed while its reads of outside state were logged, so none is named.")
            return findings
        with suppress(TooRare):
            for pool in self._pools(logged, remedies, only_workers):
                if found := self._smallest(pool, []):
                    self._report(self._needed(found))
                    break
        if not findings.sources:
            findings.notes += (f"{file.path} changed between the runs that read it." for file in self._files.values())
        return findings

    def _pools(self, logged: Manifest, remedies: Settings, only_workers: bool) -> Iterator[list[Suspect]]:
        """Ever larger lists of suspects, with those that are the safest to hold first."""
        pool: list[Suspect] = []
        for stage in Stage:
            for _ in range(RETRIES if stage >= Stage.ORDER or not only_workers else 0):
                new = [each for each in self._suspects(stage) if each not in pool and each not in self._harmful]
                if new := self._harmless(new, pool):
                    yield (pool := [*pool, *new])
                else:
                    break
        if only_workers:
            return
        if {"version.polars", "version.pandas"} & logged.environment.keys():
            yield from (pool := larger for larger in self._with_tables(pool))
        settings = [Suspect(key, value) for key, value in remedies.items()]
        if pool and settings:
            yield [*pool, *settings]

    def _suspects(self, stage: Stage) -> list[Suspect]:
        reads = [read for read in self._trials.reads.values() if read.stage == stage and read.kind != "hash-order"]
        reads.sort(key=lambda read: read.kind == "clock")
        suspects = [Suspect(Hold.HELD.key(read.generator or read.id)) for read in reads]
        if stage is Stage.SEEDS:
            suspects += map(Suspect, self._listings)
            given = self._trials.choices
            if "seed" not in given and given.get(HASH_SEED, os.environ.get("PYTHONHASHSEED")) in (None, "", "random"):
                suspects.append(Suspect(HASH_SEED, "0"))
        elif stage is Stage.USER:
            suspects = [*map(Suspect, self._files), *suspects]
        return list(dict.fromkeys(suspects))

    def _harmless(self, new: list[Suspect], pool: list[Suspect]) -> list[Suspect]:
        """Leave out those that make the workload fail, as a run id does that names a folder which must be new."""

        def fails(some: list[Suspect]) -> bool:
            return any(self._trials.outcome(_remedy(pool, some), number) is None for number in range(2))

        for _ in range(RETRIES):
            if not new or not fails(new):
                return new
            self._harmful.add(minimal(new, fails)[-1])
            new = [each for each in new if each not in self._harmful]
        return []

    def _with_tables(self, pool: list[Suspect]) -> Iterator[list[Suspect]]:
        """Sort the first data frame whose rows come in another order, and then the next, until the runs agree."""
        for _ in range(RETRIES):
            first, second = (self._trials.manifest(_remedy(pool, [Suspect(Hold.TABLE.key())]), n) for n in range(2))
            pairs = zip(first.tables, second.tables, strict=False) if first and second else ()
            held = {each.key for each in pool}
            differing = (
                (a, b)
                for a, b in pairs
                if a.ordered != b.ordered and (Hold.TABLE.key(a.read.id) not in held or a.unordered != b.unordered)
            )
            if not (pair := next(differing, None)):
                return
            self._findings.first_table = self._findings.first_table or pair[0]
            if pair[0].unordered != pair[1].unordered or not pair[0].read.verifiable:
                return
            yield (pool := [*pool, Suspect(Hold.TABLE.key(pair[0].read.id))])

    def _smallest(self, pool: list[Suspect], given: list[Suspect]) -> list[Suspect]:
        """The fewest of `pool` that make the runs agree together with `given`. None if all of them do not."""
        trials, without = self._trials, _remedy(given)

        def seems_enough(some: list[Suspect]) -> bool:
            return trials.seems_steady(_remedy(given, some))

        def is_enough(some: list[Suspect]) -> bool:
            return trials.steady(_remedy(given, some), without)

        if not seems_enough(pool):
            return []
        if is_enough(found := minimal(pool, seems_enough)):
            return found
        # Some runs agreed by luck.
        return minimal(pool, is_enough) if is_enough(pool) else []

    def _needed(self, found: list[Suspect]) -> list[tuple[Suspect, bool]]:
        """Each suspect, and whether the runs differ without it too often for a rare race to be the reason."""

        def is_needed(suspect: Suspect) -> bool:
            with suppress(TooRare):
                return self._trials.steady(_remedy(found), _remedy([each for each in found if each != suspect]), LIMIT)
            return False

        return [(suspect, len(found) == 1 or is_needed(suspect)) for suspect in found]

    def _report(self, judged: list[tuple[Suspect, bool]]) -> None:
        found = [suspect for suspect, _ in judged]
        # What the advice does in each suspect's place, and the sources that it stands for.
        changes: list[Suspect] = []
        sources: list[tuple[Source, bool]] = []
        for suspect, needed in judged:
            advised, named = self._sources_of(suspect, found) if needed else ([suspect], [])
            changes += advised
            sources += named
        remedy, runs = _remedy(changes), 0
        with suppress(TooRare):
            runs = self._trials.runs_with(remedy) if self._trials.steady(remedy, limit=LIMIT) else 0
        self._findings.sources = [replace(source, verified_by=runs * verifiable) for source, verifiable in sources]
        self._findings.first_table = self._findings.first_table if any(map(_is_table, found)) else None

    def _sources_of(self, suspect: Suspect, found: list[Suspect]) -> tuple[list[Suspect], list[tuple[Source, bool]]]:
        reads, (family, _, name) = self._trials.reads, suspect.key.partition(".")
        if suspect.key == HASH_SEED:
            sets = self._sets([each for each in found if each != suspect])
            named = [(of_read(reads[each.key.partition(".")[2]]), True) for each in sets]
            return sets or [suspect], named or [(_HASH_SEED_SOURCE, True)]
        if listing := self._listings.get(suspect.key):
            return [suspect], [(of_listing(listing), not listing.inner_source)]
        if file := self._files.get(suspect.key):
            return [suspect], [(of_changing_file(file), True)]
        if family not in Hold:
            self._findings.settings[suspect.key] = suspect.value
            return [suspect], []
        if name in reads:
            return [suspect], [(of_read(reads[name]), reads[name].verifiable)]
        draws = [reads[line] for line in self._draws_that_matter(name, found)]
        once = not any(read.in_worker for read in draws)
        return [Suspect(Hold.SEEDED.key(name)) if once else suspect], [(of_read(read), True) for read in draws]

    def _draws_that_matter(self, generator: str, found: list[Suspect]) -> list[str]:
        """The lines that have to stay held, for a run to have the bits that it has with all of them held."""
        reads = sorted(self._trials.reads.values(), key=lambda read: read.stage)
        lines = [read.id for read in reads if read.generator == generator]
        wanted, repeats = self._trials.outcome(_remedy(found), 0), self._trials.quick_repeats()

        def suffice(kept: list[str]) -> bool:
            remedy = _remedy(found) | holding(Hold.RELEASED.key(line) for line in lines if line not in kept)
            return all(self._trials.outcome(remedy, number) == wanted for number in range(repeats))

        return minimal(lines, suffice)

    def _sets(self, others: list[Suspect]) -> list[Suspect]:
        """The sets to sort, and calls of `hash` to replace, for the hash seed to stop mattering."""
        self._trials.outcome(_remedy(others, [Suspect(Hold.SET.key())]), 0)
        seen = [Suspect(Hold.SET.key(read.id)) for read in self._trials.reads.values() if read.kind == "hash-order"]
        with suppress(TooRare):
            return self._smallest(pool, others) if (pool := self._harmless(seen, others)) else []
        return []

    def _file_key(self, path: str) -> str:
        folder = os.path.realpath(self._trials.cache.spec(self._trials.choices).folder)
        return Hold.HELD.key(file_id(os.path.normpath(os.path.join(folder, os.path.expanduser(path)))))


def _remedy(*groups: list[Suspect]) -> Settings:
    return {suspect.key: suspect.value for group in groups for suspect in group}


def _is_table(suspect: Suspect) -> bool:
    return suspect.key.startswith(Hold.TABLE.key())
