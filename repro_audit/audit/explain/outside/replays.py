"""Runs in which some reads of outside state are held, so that they give the same values each time."""

import itertools
import time
from collections.abc import Iterable
from copy import replace
from enum import StrEnum

from repro_audit.audit.explain.remedies import RemedyTrials
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import manifest_of
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.settings import Settings, named
from repro_audit.protocol.outside import SORTED, Read, Watch
from repro_audit.storage.tensor import Bundle

# Holding a clock or a pool can make a program wait for ever. A replay gets this much longer than the first watched run.
SLOWDOWN, GRACE_SECONDS = 10, 20.0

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
    watch = Watch(held, names[Hold.RELEASED], names[Hold.SEEDED], tape, bool(names[Hold.SET]), bool(names[Hold.TABLE]))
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
