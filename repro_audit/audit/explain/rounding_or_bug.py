"""Runs the sides with float64 shadows, to tell rounding from a difference of logic, random numbers or data."""

import functools
from collections.abc import Callable

from repro_audit.audit.explain.control import Control
from repro_audit.compare.tolerance import NO_RULES, Rules
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import Key, RunCache, key_of
from repro_audit.execute.runs import Forking, bits_of
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.shadow import NO_HINTS, ShadowHints
from repro_audit.shadow.result import Judgement, undecided
from repro_audit.shadow.verdict import has_shadow, judge_runs
from repro_audit.storage.tensor import Bundle

NOT_IN_SHADOWS = "the outputs differ in something that the shadows do not hold"


class _Unusable(Exception):
    """A shadowed run says nothing about the plain one. The message is the reason."""


class Shadows:
    """Makes each shadowed run once."""

    def __init__(self, cache: RunCache) -> None:
        self._cache = cache
        self._captures: dict[tuple[Key, ShadowHints], Bundle] = {}
        self._may_fork = True

    def judge_sides(self, a: Control | Bundle, b: Control | Bundle) -> Judgement:
        """For sides that differ. Each is its runs here, whose repeats gain the shadowed run, or a capture."""
        if not self._cache.base.target.is_traceable:
            return undecided("only a script, a function or a model file can run with shadows")
        if bare := [side.label for side in (a, b) if isinstance(side, Bundle) and not has_shadow(side)]:
            return undecided(f"{bare[0]} has no shadows, which `run --shadow` stores")
        shadowed = functools.partial(self._of_side, "A", a), functools.partial(self._of_side, "B", b)
        forked = self._cache.runs.forked
        if isinstance(a, Control) and isinstance(b, Control):
            self._run_side_by_side({"A": a.choices, "B": b.choices})
        found = _judged(*shadowed, NO_RULES)
        if found.nature == "undecided" and self._cache.runs.forked > forked:
            # A library that was imported before the shadows' hooks were set may have got round one of them.
            self._captures, self._may_fork = {}, False
            found = _judged(*shadowed, NO_RULES)
        return found if found.nature or found.resumed else undecided(NOT_IN_SHADOWS)

    def judge_choices(self, a: Settings, b: Settings, rules: Rules) -> Judgement:
        """For choices that have had a plain run, such as two commits of a bisection."""
        first, second = (functools.partial(self._faithful, self._cache.describe(each), each) for each in (a, b))
        return _judged(first, second, rules)

    def _run_side_by_side(self, sides: dict[str, Settings]) -> None:
        """A run that fails here is made again alone, since the two together may only have lacked memory."""
        runs = [(self._cache.spec(each, shadow=True), f"{name} with float64 shadows") for name, each in sides.items()]
        if all(self._cache.runs.side_by_side(spec) > 1 for spec, _ in runs):
            outcomes = self._cache.runs.attempt_all(runs, Forking.TO_SEARCH)
            for choices, outcome in zip(sides.values(), outcomes, strict=True):
                if not isinstance(outcome, AuditError):
                    self._captures[key_of(choices), NO_HINTS] = outcome

    def _of_side(self, name: str, side: Control | Bundle, hints: ShadowHints) -> Bundle:
        if isinstance(side, Bundle):
            return side
        same = bits_of(self._run(name, side.choices, hints)) == bits_of(side.plain)
        side.agreeing += same
        side.surprises += not same
        return self._faithful(name, side.choices, hints)

    def _faithful(self, name: str, choices: Settings, hints: ShadowHints) -> Bundle:
        capture = self._run(name, choices, hints)
        if bits_of(capture) != self._cache.bits(choices):
            raise _Unusable(f"{name} gave other bits when it ran with shadows, so they are of another calculation")
        return capture

    def _run(self, name: str, choices: Settings, hints: ShadowHints) -> Bundle:
        key = key_of(choices), hints
        if key not in self._captures:
            spec = self._cache.spec(choices, shadow=True, shadow_hints=hints)
            run = self._cache.runs.run_quickly if self._may_fork else self._cache.runs.run
            try:
                self._captures[key] = run(spec, f"{name} with float64 shadows")
            except AuditError as error:
                raise _Unusable(f"{name} did not run with shadows ({error.brief.rstrip('.')})") from None
        return self._captures[key]


def _judged(run_a: Callable[[ShadowHints], Bundle], run_b: Callable[[ShadowHints], Bundle], rules: Rules) -> Judgement:
    try:
        return judge_runs(run_a, run_b, rules)
    except _Unusable as reason:
        return undecided(str(reason))
