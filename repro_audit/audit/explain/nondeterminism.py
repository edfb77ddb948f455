"""Why a side disagrees with itself, and the smallest setting that stops it."""

import math
from collections import Counter

from msgspec import Struct

from repro_audit.align.origins import Origin, Origins, find_origins
from repro_audit.audit.explain.control import Control
from repro_audit.audit.explain.result import Fix, Nondeterminism
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import RunCache, describe, frameworks_of, minimal
from repro_audit.execute.runs import POISONS, Bits, bits_of, discard, manifest_of
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.job import Tracing
from repro_audit.storage.trace import read_trace

# Runs can agree by luck. A setting gets the credit once so many agree that the chance of that is below LUCK.
AGREEING_RUNS = 4
LUCK = 0.01
# Runs without a remedy, to see how often they agree, unless the first few all differ.
UNAIDED_RUNS = 8
# What fresh memory holds in each try at tracing a difference. 0 leaves it as it comes.
TRACE_POISONS = (POISONS[0], 0, 0)

_REMEDIES: dict[str, tuple[bool | int, Nondeterminism]] = {
    "deterministic": (True, "race"),
    "seed": (0, "unseeded-generator"),
    "autotune": (False, "autotuning"),
    "single_stream": (True, "race"),
    "threads": (1, "race"),
}


class Diagnosis(Struct):
    kinds: list[Nondeterminism]
    origins: Origins | None
    fix: Fix | None = None


def diagnose(cache: RunCache, side: Control) -> Diagnosis:
    found = _origins(cache, side)
    origins = found.origins if found else []
    if any(origin.reason == "unwritten" for origin in origins):
        return Diagnosis(["uninitialised-memory"], found)
    trials = _Trials(cache, side)
    allocations = _allocations(side)
    if (allocations or not origins) and trials.follows_poison():
        if found and allocations:
            found.origins = allocations
        return Diagnosis(["uninitialised-memory"], found)

    if not trials.still_varies():
        return Diagnosis(["passing"], found)
    if trials.steadied_by_poison():
        return Diagnosis(["uninitialised-memory"], found)
    remedies = _remedies(side, origins)
    if not remedies:
        return Diagnosis(["unknown"], found)
    fix = {key: remedies[key] for key in list(remedies)[:1]}
    if not trials.steady(fix):
        if not trials.steady(remedies):
            return Diagnosis(["uninitialised-memory" if trials.follows_poison() else "unknown"], found)
        fix = dict(minimal(list(remedies.items()), lambda some: trials.steady(dict(some))))
    kinds = [_REMEDIES[key][1] for key in fix]
    if "seed" in fix and not any(origin.reason == "random" for origin in origins):
        hashing = {key: value for key, value in fix.items() if key != "seed"} | {"env.PYTHONHASHSEED": "0"}
        if trials.steady(hashing):
            kinds[kinds.index("unseeded-generator")] = "hash-order"
    seconds = cache.seconds(side.choices, side.choices | fix)
    return Diagnosis(list(dict.fromkeys(kinds)), found, Fix(fix, {"": seconds}, trials.needed))


def _origins(cache: RunCache, side: Control) -> Origins | None:
    if side.traced is None or side.tracing is None:
        return None
    first = read_trace(side.traced)
    for poison in TRACE_POISONS:
        # Following the first run measures each origin, and keeps one from hiding the next.
        tracing = Tracing(coarse=side.tracing.coarse, follow=str(side.traced.folder) if side.tracing.values else "")
        again = cache.runs.attempt(cache.spec(side.choices, tracing=tracing, poison=poison), "tracing again")
        if isinstance(again, AuditError):
            return None
        if (found := find_origins(first, read_trace(again), replayed="b")).origins:
            found.specials = []
            for origin in found.origins:
                # Which of two arbitrary runs was closer says nothing.
                origin.reruns = 0
            return found
    return Origins([], 0, (len(first), len(first)), [])


def _allocations(side: Control) -> list[Origin]:
    """NumPy's `empty` lines. The trace of torch knows which of its own were read."""
    steps = read_trace(side.traced) if side.traced else []
    lines = {step.source: step for step in steps if step.kind == "empty" and not step.op.startswith("aten.")}
    return [Origin(step.op, source, "unwritten", "a", step) for source, step in lines.items()]


def _remedies(side: Control, origins: list[Origin]) -> Settings:
    """Those that are not yet in force, with the one that the trace points to first."""
    keys = list(_REMEDIES)
    if frameworks_of(manifest_of(side.plain)) == ["numpy"]:
        keys = ["seed", "threads"]
    elif not origins or origins[0].reason != "same-inputs" or not origins[0].step.args.count("["):
        keys.sort(key=lambda key: key != "seed")
    given = side.choices
    return {
        key: _REMEDIES[key][0]
        for key in keys
        if given.get(key) != _REMEDIES[key][0] and (key, key in given) != ("seed", True)
    }


def _poisons(runs: int) -> list[int]:
    return [0, POISONS[0], POISONS[1], 0] * (runs // 4) + [0, *POISONS][: runs % 4]


class _Trials:
    def __init__(self, cache: RunCache, side: Control) -> None:
        self._cache = cache
        self._choices = side.choices
        self._steady: dict[frozenset[object], bool] = {}
        self.needed = AGREEING_RUNS
        self._poisoned: set[Bits | None] = set()

    def still_varies(self) -> bool:
        """If only the first run was different, any setting would seem to be the cure."""
        seen: Counter[Bits | None] = Counter()
        for poison in _poisons(UNAIDED_RUNS):
            bits = self._agree({}, [poison])
            seen[bits] += 1
            self._poisoned.update([bits] if poison else [])
            if len(seen) == seen.total() == AGREEING_RUNS - 1:
                return True
        if len(seen) > 1:
            self.needed = max(AGREEING_RUNS, 1 + math.ceil(math.log(LUCK, max(seen.values()) / UNAIDED_RUNS)))
        return len(seen) > 1

    def steady(self, fix: Settings) -> bool:
        key = frozenset(fix.items())
        if key not in self._steady:
            self._steady[key] = self._agree(fix, _poisons(self.needed)) is not None
        return self._steady[key]

    def steadied_by_poison(self) -> bool:
        """Code that only asks whether fresh memory is zero gives one result under every poison."""
        return len(self._poisoned) == 1 and self._agree({}, [POISONS[0]] * self.needed) in self._poisoned - {None}

    def follows_poison(self) -> bool:
        """Whether the outputs are decided by what fresh memory holds."""
        first = self._agree({}, [POISONS[0]] * 2)
        second = first and self._agree({}, [POISONS[1]] * 2)
        return bool(first and second and first != second)

    def _agree(self, fix: Settings, poisons: list[int]) -> Bits | None:
        """The bits of these runs, if they all have the same."""
        seen = set()
        for poison in poisons:
            try:
                capture = self._cache.run(self._choices | fix, f"repeating with {describe(fix)}", poison)
            except AuditError:
                return None
            seen.add(bits_of(capture))
            discard(capture)
            if len(seen) > 1:
                return None
        return seen.pop()
