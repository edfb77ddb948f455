"""Why a side disagrees with itself, and the smallest setting that stops it."""

from msgspec import Struct

from repro_audit.align.origins import Origin, Origins, find_origins
from repro_audit.audit.explain.control import Control
from repro_audit.audit.explain.reduce import minimal
from repro_audit.audit.explain.remedies import RemedyTrials, TooRare
from repro_audit.audit.explain.result import Fix, Nondeterminism
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import RunCache, frameworks_of
from repro_audit.execute.runs import POISONS, manifest_of
from repro_audit.interface.setting import Way
from repro_audit.profiles.settings import Settings, meanings_of
from repro_audit.protocol.job import Tracing
from repro_audit.storage.trace import has_trace, read_trace

# What fresh memory holds in each try at tracing a difference. 0 leaves it as it comes.
TRACE_POISONS = (POISONS[0], 0, 0)

REMEDIES: dict[str, tuple[bool | int, Nondeterminism]] = {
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
    # Set if runs agree so often anyway that no remedy could be told from luck: those that differed, and all of them.
    too_rare: tuple[int, int] | None = None


def diagnose(cache: RunCache, side: Control) -> Diagnosis:
    found = origins_of_disagreement(cache, side)
    return diagnose_by_settings(trials_for(cache, side), side, found)


def trials_for(cache: RunCache, side: Control) -> RemedyTrials:
    assert side.disagreement
    trials, (first, second) = RemedyTrials(cache, side.choices), side.disagreement
    # Traced runs are compared with each other only after two plain ones have agreed.
    trials.has_repeated = side.agreeing > 1 or has_trace(first)
    if first is side.plain and not trials.has_repeated:
        trials.start_from(first, second)
    return trials


def reads_unwritten_memory(found: Origins | None) -> bool:
    return found is not None and any(origin.reason == "unwritten" for origin in found.origins)


def diagnose_by_settings(trials: RemedyTrials, side: Control, found: Origins | None) -> Diagnosis:
    """Rule out the reasons that no setting could stop, and then try the settings. `found` is where the runs part."""
    if reads_unwritten_memory(found):
        return Diagnosis(["uninitialised-memory"], found)
    if not trials.still_varies():
        return Diagnosis(["passing"], found)
    if trials.follows_fresh_memory():
        if found and (allocations := _allocations(side)):
            found.origins = allocations
        return Diagnosis(["uninitialised-memory"], found)
    origins = found.origins if found else []
    try:
        fix = _smallest_remedy(trials, remedies_for(side, origins))
        if not fix:
            return Diagnosis(["unknown"], found)
        kinds = [REMEDIES[key][1] for key in fix]
        if "seed" in fix and not any(origin.reason == "random" for origin in origins):
            hashing = {key: value for key, value in fix.items() if key != "seed"} | {"env.PYTHONHASHSEED": "0"}
            if trials.steady(hashing):
                kinds[kinds.index("unseeded-generator")] = "hash-order"
    except TooRare as rare:
        return Diagnosis(["unknown"], found, too_rare=(rare.differing, rare.total))
    return Diagnosis(list(dict.fromkeys(kinds)), found, fix_of(trials, fix))


def fix_of(trials: RemedyTrials, remedy: Settings) -> Fix:
    seconds = trials.cache.seconds(trials.choices, trials.choices | remedy)
    return Fix(remedy, {"": seconds}, trials.runs_with(remedy))


def _smallest_remedy(trials: RemedyTrials, remedies: Settings) -> Settings | None:
    likeliest = {key: remedies[key] for key in list(remedies)[:1]}
    if not remedies or trials.steady(likeliest):
        return likeliest
    if not trials.steady(remedies):
        return None
    return dict(minimal(list(remedies.items()), lambda some: trials.steady(dict(some))))


def origins_of_disagreement(cache: RunCache, side: Control) -> Origins | None:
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
    """The lines that allocate memory without filling it, where the trace cannot see whether it is read unwritten."""
    steps = read_trace(side.traced) if side.traced else []
    lines = {step.source: step for step in steps if step.reads_unseen}
    return [Origin(step.op, source, "unwritten", "a", step) for source, step in lines.items()]


def remedies_for(side: Control, origins: list[Origin]) -> Settings:
    """The settings that could help and are not yet in force. The one that the trace points to comes first."""
    used = frameworks_of(manifest_of(side.plain))
    # Every process has a hash seed and may have threads. The other keys need a framework that has them.
    keys = [
        key
        for key in REMEDIES
        if key in ("seed", "threads")
        or any(name in used and meaning.way is not Way.UNSUPPORTED for name, meaning in meanings_of(key).items())
    ]
    # An op that gave two results from the same tensors suggests a race. Anything else suggests a generator.
    if not origins or origins[0].reason != "same-inputs" or not origins[0].step.inputs:
        keys.sort(key=lambda key: key != "seed")
    given = side.choices
    return {
        key: REMEDIES[key][0]
        for key in keys
        if given.get(key) != REMEDIES[key][0] and (key, key in given) != ("seed", True)
    }
