"""The reads that a search may hold, in the order in which it tries them."""

import itertools
import os
from collections.abc import Iterator, Sequence

from msgspec import Struct

from repro_audit.audit.explain.outside.replays import Hold, ReplayTrials
from repro_audit.audit.explain.reduce import minimal
from repro_audit.audit.variations import HASH_SEED
from repro_audit.compare.outside import differing_files, differing_listings
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Manifest, Value
from repro_audit.protocol.outside import Stage, TableRows, file_id

# How often to try again after a replay has failed, or has reached reads that no earlier run did.
RETRIES = 4


class Suspect(Struct, frozen=True):
    """One key of a trial: a read to hold, all the draws from one global generator, or a setting."""

    key: str
    value: Value = True


def remedy_of(*groups: Sequence[Suspect]) -> Settings:
    return {suspect.key: suspect.value for group in groups for suspect in group}


class Suspects:
    def __init__(self, trials: ReplayTrials, disagreeing: Sequence[Manifest]) -> None:
        self._trials = trials
        self._harmful: set[Suspect] = set()
        # Each run is compared with the next, since the very first may not have read a file that it went on to write.
        pairs = list(itertools.pairwise([*disagreeing, *trials.manifests({})]))
        # These three are by the key of the suspect that holds each one.
        self.listings = {Hold.SORTED.key(each.id): each for pair in pairs for each in differing_listings(*pair)}
        self.files = {self._file_key(file.path): file for pair in pairs for file in differing_files(*pair)}
        self.tables: dict[str, TableRows] = {}
        # The first data frame that has other rows, and not only another order, once all before it are sorted.
        self.other_rows: TableRows | None = None

    def pools(self, logged: Manifest, remedies: Settings, only_workers: bool) -> Iterator[list[Suspect]]:
        """Ever larger lists of suspects, with those that are the safest to hold first."""
        pool: list[Suspect] = []
        for stage in Stage:
            for _ in range(RETRIES if stage >= Stage.ORDER or not only_workers else 0):
                new = [each for each in self._of_stage(stage) if each not in pool and each not in self._harmful]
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

    def of_task_order(self) -> list[Suspect]:
        """Those that change no value when they are held, but only the order in which tasks run or finish."""
        reads = sorted(self._trials.reads.values(), key=lambda read: read.stage)
        suspects = (Suspect(Hold.HELD.key(read.id)) for read in reads if read.orders_tasks)
        return [suspect for suspect in suspects if suspect not in self._harmful]

    def of_sets(self, given: list[Suspect]) -> list[Suspect]:
        """The sets that the user's code iterates over, and its calls of `hash`. They take a run to find."""
        logged = self._trials.manifest(remedy_of(given, [Suspect(Hold.SET.key())]))
        reads = logged.reads if logged else []
        return self._harmless([Suspect(Hold.SET.key(read.id)) for read in reads if read.kind == "hash-order"], given)

    def _of_stage(self, stage: Stage) -> list[Suspect]:
        reads = [read for read in self._trials.reads.values() if read.stage == stage and read.kind != "hash-order"]
        reads.sort(key=lambda read: read.kind == "clock")
        suspects = [Suspect(Hold.HELD.key(read.generator or read.id)) for read in reads]
        if stage is Stage.SEEDS:
            suspects += map(Suspect, self.listings)
            given = self._trials.choices
            if "seed" not in given and given.get(HASH_SEED, os.environ.get("PYTHONHASHSEED")) in (None, "", "random"):
                suspects.append(Suspect(HASH_SEED, "0"))
        elif stage is Stage.USER:
            suspects = [*map(Suspect, self.files), *suspects]
        return list(dict.fromkeys(suspects))

    def _harmless(self, new: list[Suspect], pool: list[Suspect]) -> list[Suspect]:
        """Leave out those that make the workload fail, as a run id does that names a folder which must be new."""

        def fails(some: list[Suspect]) -> bool:
            return any(self._trials.outcome(remedy_of(pool, some), number) is None for number in range(2))

        for _ in range(RETRIES):
            if not new or not fails(new):
                return new
            self._harmful.add(minimal(new, fails)[-1])
            new = [each for each in new if each not in self._harmful]
        return []

    def _with_tables(self, pool: list[Suspect]) -> Iterator[list[Suspect]]:
        """Sort each data frame whose rows come in another order.

        That takes in those which only inherit the order from an earlier one, and a reduction prefers the earlier.
        """
        for _ in range(RETRIES):
            remedy = remedy_of(pool, [Suspect(Hold.TABLE.key())])
            first, second = (self._trials.manifest(remedy, number) for number in range(2))
            pairs = list(zip(first.tables, second.tables, strict=False)) if first and second else []
            changed = (a for a, b in pairs if a.ordered != b.ordered)
            reordered = [a for a, b in pairs if a.ordered != b.ordered and a.unordered == b.unordered]
            sortable = {Hold.TABLE.key(table.read.id): table for table in reordered if table.read.verifiable}
            self.other_rows = next((table for table in changed if Hold.TABLE.key(table.read.id) not in sortable), None)
            if not (new := [Suspect(key) for key in sortable if key not in self.tables]):
                return
            self.tables |= sortable
            yield (pool := [*pool, *new])

    def _file_key(self, path: str) -> str:
        folder = os.path.realpath(self._trials.cache.spec(self._trials.choices).folder)
        return Hold.HELD.key(file_id(os.path.normpath(os.path.join(folder, os.path.expanduser(path)))))
