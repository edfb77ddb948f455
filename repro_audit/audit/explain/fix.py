"""Finds the fewest settings that, given to both sides, make them agree, and runs them to be sure."""

from collections.abc import Iterator, Mapping, Sequence

from repro_audit.audit.explain.reduce import minimal
from repro_audit.audit.explain.result import Fix
from repro_audit.audit.explain.sides import kind_of
from repro_audit.audit.explain.sides.kind import Role
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import RunCache, describe
from repro_audit.execute.runs import Forking, bits_of, manifest_of
from repro_audit.interface.setting import ISA_LEVELS
from repro_audit.profiles.layers import load_profile
from repro_audit.profiles.settings import ISA_KEYS, Settings, setting_for
from repro_audit.protocol.manifest import Value
from repro_audit.registry import FRAMEWORKS, frameworks_in
from repro_audit.storage.tensor import Bundle

_AGAINST_EXACT = setting_for("arithmetic").conflicts["exact"]


def find_fix(
    cache: RunCache,
    sides: Mapping[str, Settings],
    captures: Mapping[str, Bundle],
    causes: list[str],
    passes: list[str],
    worse: str | None,
) -> Fix | None:
    """`worse` names a side that is much less accurate. Making the other side like that one is no fix."""
    a, b = sides.values()

    def agree(fix: Settings) -> bool:
        first, second = cache.bits_of_each([a | fix, b | fix])
        return first is not None and first == second

    for candidate in _candidates(a, b, causes, passes):
        if worse and all(key in candidate and candidate[key] == sides[worse].get(key) for key in causes):
            continue
        if len(candidate) > 1:
            if not agree(candidate):
                continue
            candidate = dict(minimal(list(candidate.items()), lambda some: agree(dict(some))))
        fix = _verified(cache, sides, captures, candidate, only_causes=candidate.keys() <= set(causes))
        if fix and not (worse and cache.bits(a | candidate) == bits_of(captures[worse])):
            return fix
    return exact_fix(cache, sides, captures)


def exact_fix(cache: RunCache, sides: Mapping[str, Settings], captures: Mapping[str, Bundle]) -> Fix | None:
    """Exact arithmetic takes away differences of rounding that no switch reaches, such as those of a batch size."""
    used = (frameworks_in(manifest_of(capture).environment) for capture in captures.values())
    if not all(any(FRAMEWORKS[name].has_exact_ops for name in names) for names in used):
        return None
    if any(side.get(key) == value for side in sides.values() for key, value in _AGAINST_EXACT.items()):
        return None
    return _verified(cache, sides, captures, {"arithmetic": "exact"})


def _candidates(a: Settings, b: Settings, causes: list[str], passes: list[str]) -> Iterator[Settings]:
    settings = [key for key in causes if kind_of(key).role is Role.SETTING]
    safest = {key: _safest(key, a.get(key), b.get(key)) for key in settings}
    if len(passes) == 1 and (a.get("fusion"), b.get("fusion")) != (False, False):
        yield {key: value for key, value in safest.items() if key != "fusion"} | {f"passes.{passes[0]}": False}
    if settings == causes:
        yield safest
        yield {key: (b if key in b else a)[key] for key in settings}
        yield {key: (a if key in a else b)[key] for key in settings}
    # Another machine, launcher or library is not a setting, but pinning the arithmetic may still reconcile them.
    portable = load_profile("portable").settings
    likeliest = ("threads", *ISA_KEYS, "exact_sqrt", "fusion")
    pinned = safest | {key: portable[key] for key in (*likeliest, *portable) if key not in safest}
    yield pinned
    # A side may lack even the instructions that the portable profile uses.
    yield pinned | dict.fromkeys(ISA_KEYS, "baseline")


def _safest(key: str, a: Value | None, b: Value | None) -> Value:
    """The value that every machine can honour, or that loses no accuracy. Failing that, the reference side's."""
    given = [value for value in (a, b) if value is not None]
    if key in ISA_KEYS:
        return min(given, key=("compatible", *ISA_LEVELS).index)
    if key in ("threads", "batch_split"):
        return min(map(int, given))
    strict = setting_for(key).strict
    return given[0] if strict is None or key == "seed" else strict


def _verified(
    cache: RunCache,
    sides: Mapping[str, Settings],
    captures: Mapping[str, Bundle],
    fix: Settings,
    only_causes: bool = False,
) -> Fix | None:
    """Runs go one at a time, so that their timings count too, unless forks can be timed in their place.

    They are fresh, unless the fix sets `only_causes`, which have been seen to act in a fork as in a fresh process.
    """
    changed = {name: choices for name, choices in sides.items() if choices | fix != choices}
    fixed: Sequence[Bundle | AuditError]
    try:
        specs = (cache.spec(each) for choices in changed.values() for each in (choices, choices | fix))
        time_forks = all(map(cache.runs.forks_cheaply, specs))
        if time_forks and only_causes and cache.runs.forking is Forking.TO_PROVE:
            fixed = [
                cache.run_quickly(each | fix, f"verifying {describe(fix)} on {name}", Forking.TO_PROVE)
                for name, each in changed.items()
            ]
        elif time_forks:
            fixed = cache.attempt_each([each | fix for each in changed.values()], "verifying")
        else:
            fixed = [cache.run(each | fix, f"verifying {describe(fix)} on {name}") for name, each in changed.items()]
    except AuditError:
        return None
    outcomes = {**captures, **dict(zip(changed, fixed, strict=True))}.values()
    bits = {None if isinstance(each, AuditError) else bits_of(each) for each in outcomes}
    if None in bits or len(bits) > 1:
        return None
    seconds = {
        name: (cache.forked_seconds(each), cache.forked_seconds(each | fix))
        if time_forks
        else cache.seconds(each, each | fix)
        for name, each in changed.items()
    }
    return Fix(fix, seconds, len(changed))
