"""Python's own entropy: the `random` module, `os.urandom` with `uuid` and `secrets` above it, and the process id."""

import functools
import os
import random
import threading
from dataclasses import replace
from typing import Any

from repro_audit.protocol.outside import Read, Stage
from repro_audit.worker.outside.call_site import Callers, Place
from repro_audit.worker.outside.generators import GlobalGenerator, describe_new
from repro_audit.worker.outside.hooks import Function, hook, wrap
from repro_audit.worker.outside.log import Log, Reader

# Linux gives no process an id this high, so a signal that is sent to a replayed id reaches nobody.
_UNUSED_PID = 1 << 23


def watch_random(log: Log) -> None:
    shared: random.Random = random.seed.__self__  # type: ignore[attr-defined]
    generator = GlobalGenerator(log, "Python's global generator", "random.seed", random.seed)
    new = Reader(
        "entropy", "random.Random()", "", describe=functools.partial(describe_new, constructor="random.Random")
    )
    locks = [threading.RLock()]

    def draw(original: Function, /, *args: Any, **named: Any) -> Any:
        with locks[0]:
            generator.before_draw()
            return original(*args, **named)

    def seed(original: Function, /, a: Any = None, version: int = 2) -> None:
        original(generator.seed_for_none() if a is None else a, version)
        generator.note_seeded()

    def seed_new(original: Function, self: random.Random, /, a: Any = None, version: int = 2) -> None:
        if a is None and (site := log.site(new)) and site.held:
            a = site.seed()
        original(self, a, version)

    def getstate(original: Function) -> Any:
        generator.note_saved(hash(state := original()))
        return state

    def setstate(original: Function, /, state: Any) -> None:
        original(state)
        generator.note_restored(hash(shared.getstate()))

    def after_fork() -> None:
        # `random` reseeds itself in a forked child.
        generator.unseeded, locks[0] = True, threading.RLock()

    special: dict[str, Function] = {"seed": seed, "getstate": getstate, "setstate": setstate}
    for name in random.__all__:
        if getattr(getattr(random, name), "__self__", None) is shared:
            hook(random, name, special.get(name, draw))
    wrap(random.Random, "seed", seed_new)
    os.register_at_fork(after_in_child=after_fork)


def watch_tokens(log: Log) -> None:
    advice = "Take these bytes from a seeded generator instead, or keep them out of the results."
    tokens = Reader("entropy", "os.urandom()", advice, Stage.USER, _describe_token)
    advice = "Use a fixed number instead, such as the worker's index."
    process_id = Reader("entropy", "os.getpid(), the process id", advice, Stage.USER)

    def urandom(original: Function, /, *args: Any) -> Any:
        live = original(*args)
        site = log.site(tokens)
        return site.random_bytes(len(live)) if site and site.held else live

    def getpid(original: Function) -> Any:
        # Libraries use the id to tell whether they have been forked, so only the user's own calls count.
        site = log.site(process_id, Callers.USER)
        return _UNUSED_PID + site.seed() % _UNUSED_PID if site and site.held else original()

    random._urandom = hook(os, "urandom", urandom)  # type: ignore[attr-defined]
    hook(os, "getpid", getpid)


def _describe_token(read: Read, place: Place) -> Read:
    what = f"{place.call or 'os.urandom'}(), the operating system's entropy"
    if place.inner_source:
        return replace(read, what=what, advice="Give this call a seed or a name, if it takes one.", verifiable=False)
    return replace(read, what=what)
