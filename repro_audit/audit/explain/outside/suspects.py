"""The reads that a search may hold, in the order in which it tries them."""

import itertools
import linecache
import os
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from repro_audit.audit.explain.outside.replays import Hold, ReplayTrials
from repro_audit.audit.explain.reduce import minimal
from repro_audit.audit.variations import HASH_SEED
from repro_audit.compare.files_read import differing_files, differing_listings
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Manifest, Value
from repro_audit.protocol.outside import Read, Stage, TableRows, file_id

# How often to try again after a replay has failed, or has reached reads that no earlier run did.
RETRIES = 4
# A read of the clock or of a token is tried with the generators if its line has one of these words.
_ABOUT_SEEDS = re.compile("seed|rng|random|shuffle", re.IGNORECASE)


class Suspect(Struct, frozen=True):
    """One key of a trial: a read to hold, all the draws from one global generator, or a setting."""

    key: str
    value: Value = True
    # Whether holding it gives fixed values, for which others can be chosen. If not, it puts something in order.
    has_values: bool = False
    is_clock: bool = False

    def variant(self, number: int) -> tuple[str, Value]:
        """The key and the value that give it other fixed values."""
        if self.key == HASH_SEED:
            return HASH_SEED, str(number)
        return Hold.VARIANT.key(self.key.partition(".")[2]), number


def remedy_of(*groups: Sequence[Suspect]) -> Settings:
    return {suspect.key: suspect.value for group in groups for suspect in group}


def without(suspects: list[Suspect], one: Suspect) -> list[Suspect]:
    return [each for each in suspects if each != one]


class Suspects:
    def __init__(self, trials: ReplayTrials, disagreeing: Sequence[Manifest], logged: Manifest | None) -> None:
        self._trials = trials
        self._folder = os.path.realpath(trials.cache.spec(trials.choices).folder)
        self._has_tables = bool(logged and {"version.polars", "version.pandas"} & logged.environment.keys())
        # Those that make the workload fail when they are held, and the sets whose order is the same in every run.
        self._left_out: set[Suspect] = set()
        # Each run is compared with the next, since the very first may not have read a file that it went on to write.
        pairs = list(itertools.pairwise([*disagreeing, *filter(None, [logged]), *trials.manifests({})]))
        # These three are by the key of the suspect that holds each one.
        self.listings = {Hold.SORTED.key(each.id): each for pair in pairs for each in differing_listings(*pair)}
        self.files = {self._file_key(file.path): file for pair in pairs for file in differing_files(*pair)}
        self.tables: dict[str, TableRows] = {}
        # The first data frame that has other rows, and not only another order, once all before it are sorted.
        self.other_rows: TableRows | None = None
        # All that `pools` has given so far.
        self.pool: list[Suspect] = []

    def pools(self) -> Iterator[tuple[list[Suspect], list[Suspect]]]:
        """The suspects so far, and the next ones to hold with them. The likeliest and the safest to hold come first."""
        stages = self._of_seeds, self._of_workers, self._of_user, self._of_threads, self._of_tables, self._of_libraries
        for stage in stages:
            for _ in range(RETRIES):
                new = [each for each in dict.fromkeys(stage()) if each not in self.pool and each not in self._left_out]
                if not (new := self._usable(new)):
                    break
                earlier, self.pool = self.pool, [*self.pool, *new]
                yield earlier, new

    def of_task_order(self) -> list[Suspect]:
        """Those that change no value when they are held, but only the order in which tasks run or finish."""
        reads = sorted(self._trials.reads.values(), key=lambda read: read.stage)
        suspects = (self._suspect(read) for read in reads if read.orders_tasks)
        return [suspect for suspect in suspects if suspect not in self._left_out]

    def suit_forks(self, some: list[Suspect]) -> bool:
        """Forks share one hash seed and what their libraries read at import, and a race may go otherwise in them."""
        varies_in_forks = {*self._of_seeds(), *self._of_user()}
        has_sets = any(read.kind == "hash-order" for read in self._trials.reads.values())
        return not has_sets and all(suspect.has_values and suspect in varies_in_forks for suspect in some)

    def _of_seeds(self) -> list[Suspect]:
        """Generators and sets, and what the logs have shown to change from run to run."""
        reads = [*self._reads(Stage.SEEDS), *filter(self._is_about_seeds, self._reads(Stage.USER))]
        files = (Suspect(key, has_values=True) for key in self.files)
        return [*map(self._suspect, reads), *files, *map(Suspect, self.listings)]

    def _of_workers(self) -> list[Suspect]:
        return [*map(self._suspect, self._reads(Stage.ORDER) + self._reads(Stage.POOLS))]

    def _of_user(self) -> list[Suspect]:
        return [*map(self._suspect, self._reads(Stage.USER))]

    def _of_threads(self) -> list[Suspect]:
        return [*map(self._suspect, self._reads(Stage.THREADS))]

    def _of_libraries(self) -> list[Suspect]:
        given, suspects = self._trials.choices, [*map(self._suspect, self._reads(Stage.LIBRARY))]
        if "seed" not in given and given.get(HASH_SEED, os.environ.get("PYTHONHASHSEED")) in (None, "", "random"):
            return [Suspect(HASH_SEED, "0", has_values=True), *suspects]
        return suspects

    def _of_tables(self) -> list[Suspect]:
        """The data frames whose rows come in another order.

        That takes in those which only inherit the order from an earlier one, and a reduction prefers the earlier.
        """
        if not self._has_tables:
            return []
        remedy = remedy_of(self.pool, [Suspect(Hold.TABLE.key())])
        first, second = (self._trials.manifest(remedy, number) for number in range(2))
        pairs = list(zip(first.tables, second.tables, strict=False)) if first and second else []
        changed = (a for a, b in pairs if a.ordered != b.ordered)
        reordered = [a for a, b in pairs if a.ordered != b.ordered and a.unordered == b.unordered]
        sortable = {Hold.TABLE.key(table.read.id): table for table in reordered if table.read.verifiable}
        self.other_rows = next((table for table in changed if Hold.TABLE.key(table.read.id) not in sortable), None)
        self.tables |= sortable
        return [*map(Suspect, sortable)]

    def _reads(self, stage: Stage) -> list[Read]:
        reads = (read for read in self._trials.reads.values() if read.stage == stage)
        return sorted(reads, key=lambda read: read.kind == "clock")

    def _suspect(self, read: Read) -> Suspect:
        """A global generator is seeded once, as the advice says, unless workers draw from it in their own order."""
        family = Hold.SET if read.kind == "hash-order" else Hold.HELD
        if read.generator:
            draws = (other for other in self._trials.reads.values() if other.generator == read.generator)
            family = Hold.HELD if any(draw.in_worker for draw in draws) else Hold.SEEDED
        key = family.key(read.generator or read.id)
        return Suspect(key, has_values=read.kind != "workers", is_clock=read.kind == "clock")

    def _is_about_seeds(self, read: Read) -> bool:
        path, _, line = read.source.rpartition(":")
        return bool(_ABOUT_SEEDS.search(linecache.getline(os.path.join(self._folder, path), int(line or 0))))

    def _usable(self, new: list[Suspect]) -> list[Suspect]:
        """Leave out those that make the workload fail, as a run id does that names a folder which must be new.

        The same runs log the members of each set. One whose members have the same hashes in all of them is no source.
        """

        def fails(some: list[Suspect]) -> bool:
            return any(self._trials.outcome(remedy_of(self.pool, some), number) is None for number in range(2))

        for _ in range(RETRIES):
            if not new:
                break
            if fails(new):
                self._left_out.add(minimal(new, fails)[-1])
            else:
                sets = (read for read in self._trials.reads.values() if read.sample)
                self._left_out.update(self._suspect(read) for read in sets if len(self._trials.samples[read.id]) == 1)
            if self._left_out.isdisjoint(new):
                return new
            new = [each for each in new if each not in self._left_out]
        return []

    def _file_key(self, path: str) -> str:
        return Hold.HELD.key(file_id(os.path.normpath(os.path.join(self._folder, os.path.expanduser(path)))))
