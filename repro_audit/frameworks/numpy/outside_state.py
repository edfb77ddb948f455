"""NumPy's generators: the global RandomState, and new ones that take their seed from the operating system."""

import importlib
import linecache
import re
import sys
import threading
from typing import Any

from repro_audit.protocol.outside import Read
from repro_audit.worker.outside.call_site import Place, frames
from repro_audit.worker.outside.generators import GlobalGenerator, describe_new
from repro_audit.worker.outside.hooks import Function, hook
from repro_audit.worker.outside.log import Log, Reader

_CONSTRUCTORS = re.compile(r"\b(default_rng|RandomState|SeedSequence|PCG64(?:DXSM)?|MT19937|Philox|SFC64)\(\s*(\d)?")
# These make a generator from entropy and then overwrite its state.
_OVERWRITERS = ("check_random_state", "__bit_generator_ctor", "__randomstate_ctor", "__generator_ctor")


def watch(log: Log) -> None:
    # loadtxt and genfromtxt keep the `open` that they found on import, which does not replay a held file.
    importlib.import_module("numpy.lib._datasource")._file_openers._file_openers[None] = open
    if not log.all_seeded:
        # NumPy would import it at its first use, when a second thread could draw before the hooks are in place.
        _watch(log, importlib.import_module("numpy.random"))


class _WatchedLock:
    """Every draw from a RandomState takes its lock first. So this sees them all, and no function has to be replaced."""

    def __init__(self, lock: Any) -> None:
        self.generator: GlobalGenerator | None = None
        # How often the thread that has the lock has taken it. Only the outermost time is a draw.
        self.depth = 0
        self._lock = lock

    def acquire(self, *args: Any, **named: Any) -> Any:
        if taken := self._lock.acquire(*args, **named):
            self.depth += 1
            if self.depth == 1 and self.generator:
                self.generator.before_draw()
        return taken

    def release(self, *error: object) -> None:
        self.depth -= 1
        self._lock.release()

    def without_drawing(self, function: Function, *args: Any, **named: Any) -> Any:
        with self._lock:
            self.depth += 1
            try:
                return function(*args, **named)
            finally:
                self.depth -= 1

    __enter__, __exit__ = acquire, release


def _watch(log: Log, random: Any) -> None:
    # A bit generator's lock is read-only, and is made by a function that its module looks up by name.
    lock, module = _WatchedLock(threading.RLock()), random.bit_generator
    name = "RLock" if hasattr(module, "RLock") else "Lock"
    make_lock = getattr(module, name)
    setattr(module, name, lambda: lock)
    try:
        random.set_bit_generator(log.quietly(random.MT19937))
    finally:
        setattr(module, name, make_lock)
    shared = random.mtrand._rand
    generator = lock.generator = GlobalGenerator(log, "NumPy's global generator", "np.random.seed", shared.seed)

    def state_hash() -> int:
        return hash(lock.without_drawing(shared.get_state, legacy=False)["state"]["key"].tobytes())

    def seed(original: Function, /, seed: Any = None) -> None:
        log.quietly(lock.without_drawing, original, generator.seed_for_none() if seed is None else seed)
        generator.note_seeded()

    def get_state(original: Function, /, *args: Any, **named: Any) -> Any:
        if generator.unseeded and random.get_bit_generator().lock is lock:
            generator.note_saved(state_hash())
        return lock.without_drawing(original, *args, **named)

    def set_state(original: Function, /, state: Any) -> None:
        lock.without_drawing(original, state)
        if random.get_bit_generator().lock is lock:
            generator.note_restored(state_hash())

    for around in (seed, get_state, set_state):
        setattr(random.mtrand, around.__name__, hook(random, around.__name__, around))

    new, randbits = Reader("entropy", "a new NumPy generator", "", describe=_describe_new), module.randbits

    def entropy(bits: int) -> int:
        if not _is_overwritten() and (site := log.site(new)) and site.held:
            return int.from_bytes(site.random_bytes(bits // 8), "little")
        live: int = log.quietly(randbits, bits)
        return live

    module.randbits = entropy


def _constructor() -> re.Match[str] | None:
    """The constructors are compiled, so they leave no frame. The line that calls one has its name."""
    caller = next(frame for frame in frames() if ".outside" not in str(frame.f_globals.get("__name__")))
    return _CONSTRUCTORS.search(linecache.getline(caller.f_code.co_filename, caller.f_lineno))


def _is_overwritten() -> bool:
    """RandomState(7) reads entropy too, before it applies the seed."""
    caller = sys._getframe(2)
    if caller.f_code.co_name in _OVERWRITERS:
        return caller.f_locals.get("seed", 0) is not None
    calls = _CONSTRUCTORS.findall(linecache.getline(caller.f_code.co_filename, caller.f_lineno))
    return bool(calls) and all(name == "RandomState" and digit for name, digit in calls)


def _describe_new(read: Read, place: Place) -> Read:
    found = _constructor()
    return describe_new(read, place, f"np.random.{found[1] if found else 'default_rng'}")
