"""What all random number generators share: a global one that nobody seeded, and a new one that is given no seed."""

import os
from collections.abc import Callable
from dataclasses import replace

from repro_audit.protocol.outside import Read, Stage
from repro_audit.worker.outside.call_site import (
    Callers,
    Place,
    Process,
    Task,
    current_task,
    locate,
    unset_seed_parameter,
)
from repro_audit.worker.outside.log import Log, Reader

# Saved states are told apart by their hashes. Older ones are forgotten, and then count as seeded.
MAX_SAVED_STATES = 4096


class GlobalGenerator:
    """Follows whether a global generator is seeded, and logs the lines that draw from it while it is not.

    While it is held, it is seeded anew before each draw, from the line and the number of that line's draws. So one
    line's numbers do not depend on another's, and `explain` can give other numbers to one line at a time.
    """

    def __init__(self, log: Log, name: str, seeding_call: str, reseed: Callable[[int], object]) -> None:
        """`seeding_call` is the function that a user calls to seed it, such as `random.seed`."""
        self.unseeded = True
        self._log, self._name, self._call, self._reseed = log, name, seeding_call, reseed
        self._seeded_in: Task | None = None
        self._saved: dict[int, None] = {}
        self._draw = Reader("entropy", f"{name}, which is not seeded", "", describe=self._describe_draw, setting="seed")
        self._shared = Reader(
            "workers",
            f"{name}, whose numbers go to whichever task draws first",
            f"{self._in_each_task()}, or give each task a generator of its own.",
            Stage.ORDER,
        )
        if name in log.watch.held or (name in log.watch.seeded and not Process.is_child):
            log.quietly(reseed, log.watch.variants.get(name, 0))
            self.unseeded = name in log.watch.held
        # Libraries draw while they are imported, which a forked run skips. So the seed is set again after that.
        self._seed_again = not self.unseeded

    def before_draw(self) -> None:
        log = self._log
        if self._seed_again and not Process.is_child and (place := locate(Callers.ANY)) and not place.importing:
            self._seed_again = False
            log.quietly(self._reseed, log.watch.variants.get(self._name, 0))
        if self.unseeded:
            if (site := log.site(self._draw, Callers.ANY)) and self._name in log.watch.held:
                log.quietly(self._reseed, site.seed())
        elif current_task() not in (None, self._seeded_in) and (site := log.site(self._shared)) and site.held:
            log.quietly(self._reseed, site.seed())

    def note_seeded(self) -> None:
        self.unseeded, self._seed_again, self._seeded_in = False, False, current_task()

    def seed_for_none(self, call: str = "", setting: str = "seed") -> int | None:
        """The workload asks for a seed from the operating system. This is the one to use instead, if it is held."""
        what = f"{call or f'{self._call}() with no seed'}, which reseeds {self._name}"
        site = self._log.site(Reader("entropy", what, "", describe=self._describe_reseeding, setting=setting))
        return site.seed() if site and site.held else None

    def note_saved(self, state_hash: int) -> None:
        if self.unseeded:
            self._saved[state_hash] = None
            if len(self._saved) > MAX_SAVED_STATES:
                del self._saved[next(iter(self._saved))]

    def note_restored(self, state_hash: int) -> None:
        """Putting back a state that was saved while unseeded does not seed the generator."""
        self.note_seeded()
        self.unseeded = state_hash in self._saved

    def _in_each_task(self) -> str:
        return f"Call {self._call}() at the start of each task, with a seed made from the task's own arguments"

    def _describe_draw(self, read: Read, place: Place) -> Read:
        library = place.inner_source.partition(os.sep)[0]
        what = read.what
        if call := self._log.seeding_calls.get(library):
            what += f", and from which {library} takes its seeds"
        advice = f"Call {call or self._call}(0) once, at the start of the program."
        if read.in_worker and Process.is_child:
            what, advice = f"{what} in this child process", f"{self._in_each_task()}."
        elif read.in_worker:
            advice = f"Draw from a generator of the task's own, with a seed made from its arguments, not {self._name}."
        if not call and (unset := unset_seed_parameter()):
            owner, parameter = unset
            what = f"{what} ({owner} has {parameter}=None)"
            advice = f"{_pass_seed(owner, parameter)}, or {advice[0].lower()}{advice[1:]}"
        return replace(read, what=what, advice=advice, generator=self._name)

    def _describe_reseeding(self, read: Read, place: Place) -> Read:
        if place.inner_source:
            advice = f"A library reseeds it here. Call {self._call}(0) again after this line."
            if unset := unset_seed_parameter():
                advice = f"{_pass_seed(*unset)}."
        else:
            advice = f"{self._in_each_task()}." if read.in_worker else f"Call {self._call}(0) instead."
        return replace(read, advice=advice)


def describe_new(read: Read, place: Place, constructor: str) -> Read:
    """A generator that `constructor` made from the operating system's entropy."""
    what, read = f"{constructor}(), a new generator with no seed", replace(read, setting="seed")
    if not place.inner_source:
        advice = f"Give it a seed: {constructor}(0). If this line runs more than once, make one generator and reuse it."
        if read.in_worker:
            advice = f"Give it a seed made from the task's own arguments, such as its index: {constructor}(index)."
        return replace(read, what=what, advice=advice)
    if unset := unset_seed_parameter():
        return replace(read, what=f"{what} ({unset[0]} has {unset[1]}=None)", advice=f"{_pass_seed(*unset)}.")
    return replace(read, what=what, advice="Give this call a seed, if the library takes one.", verifiable=False)


def _pass_seed(owner: str, parameter: str) -> str:
    return f"Pass {'a seeded generator' if parameter == 'generator' else f'{parameter}=0'} to {owner}"
