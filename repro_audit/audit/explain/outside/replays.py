"""Runs in which some reads of outside state are held, so that they give the same values each time."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import replace
from enum import StrEnum

from repro_audit.audit.explain.remedies import RemedyTrials
from repro_audit.execute.run_cache import Key, RunCache, key_of
from repro_audit.execute.runs import POISONS, Bits, bits_of, discard, manifest_of
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.settings import Settings, named
from repro_audit.protocol.manifest import Manifest
from repro_audit.protocol.outside import SORTED, Read, Watch
from repro_audit.storage.tensor import Bundle

# Holding a clock or a pool can make a program wait for ever. A replay gets this much longer than the first watched run.
SLOWDOWN, GRACE_SECONDS = 10, 20.0

_tape_numbers = itertools.count(1)


class Hold(StrEnum):
    """What a replay does with one read. `FAMILY.ID` is a key that goes among the settings of a trial."""

    HELD = "held"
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
        # For each read, every `Read.sample` that it has had.
        self.samples: defaultdict[str, set[str]] = defaultdict(set)
        # How many forks were dropped because they gave other bits than a fresh process.
        self.forks_dropped = 0
        self._logging: Settings = {}
        self._forks_agree: dict[Key, bool] = {}
        self._forking = False
        self._timeout: float | None = None
        self._tape = self.cache.runs.folder.absolute() / f"tape-{next(_tape_numbers)}"
        self._tape.mkdir()

    def log(self) -> Manifest | None:
        """A watched run that holds nothing. Code that fails when it is rewritten to show its sets is left as it is."""
        for family in (Hold.SET, Hold.HELD):
            self._logging = holding([family.key()])
            if logged := self.manifest(self._logging):
                return logged
        return None

    def unaided(self, number: int) -> Bits | None:
        """The bits of a run that holds nothing. The one that logged the reads counts as the third."""
        return self.outcome(self._logging, 0) if number == 2 else self.outcome({}, number - (number > 2))

    def always_differs(self) -> bool:
        return not self.has_repeated and len({self.unaided(number) for number in range(3)}) == 3

    @contextmanager
    def forked(self, remedy: Settings, allowed: bool) -> Iterator[None]:
        """New runs in this block are forks, if a fork with `remedy` gives the bits that a fresh process gave."""
        self._forking = allowed and not self.forks_dropped and self._fork_agrees(remedy)
        try:
            yield
        finally:
            self._forking = False

    def capture(self, remedy: Settings, fill: int) -> Bundle:
        runs, spec, started = self.cache.runs, self._spec(remedy, fill), time.monotonic()
        if remedy and remedy == self._logging:
            capture = runs.run_logging_imports(spec, "logging outside state", many_runs=True)
        else:
            purpose = "replaying outside state" if remedy else "repeating"
            # Only the failure of a fresh process is the workload's.
            capture = (runs.try_forks([(spec, purpose)])[0] if self._forking else None) or runs.run(spec, purpose)
        self._timeout = self._timeout or (time.monotonic() - started) * SLOWDOWN + GRACE_SECONDS
        for read in manifest_of(capture).reads:
            self.reads.setdefault(read.id, read)
            self.samples[read.id].add(read.sample)
        return capture

    def _spec(self, remedy: Settings, fill: int) -> RunSpec:
        spec = replace(replay_spec(self.cache, self.choices | remedy, str(self._tape)), poison=fill)
        if spec.watch and self._timeout:
            return replace(spec, timeout=min(self._timeout, spec.timeout or self._timeout))
        return spec

    def _fork_agrees(self, remedy: Settings) -> bool:
        """A fork misses the reads of a library that kept a function from before it was replaced."""
        if (key := key_of(remedy)) not in self._forks_agree:
            wanted = self.outcome(remedy, 0)
            (fork,) = self.cache.runs.try_forks([(self._spec(remedy, POISONS[0]), "replaying outside state")])
            self._forks_agree[key] = fork is not None and bits_of(fork) == wanted
            if fork:
                discard(fork)
                if self._forks_agree[key]:
                    self.add(remedy, POISONS[0], fork)
                else:
                    self.forks_dropped += 1
        return self._forks_agree[key]
