"""Is the difference between two shadowed captures rounding, or logic, random numbers or data?

When in doubt the answer is `undecided`, with the reason. It is never `rounding`.
"""

from collections.abc import Callable

import numpy as np

from repro_audit.compare.tolerance import NO_RULES, Rules
from repro_audit.protocol.shadow import NO_HINTS, ShadowHints
from repro_audit.shadow.allow_rounding import refusal_of
from repro_audit.shadow.decide import Decision
from repro_audit.shadow.graph import has_shadow
from repro_audit.shadow.output_distance import only_in_small_elements
from repro_audit.shadow.rerun_hints import better_hints
from repro_audit.shadow.result import Judgement, Numbers, undecided
from repro_audit.shadow.run_pair import RunPair
from repro_audit.shadow.steps import add_steps
from repro_audit.storage.tensor import Bundle

__all__ = ["has_shadow", "judge", "judge_runs", "undecided"]

ShadowedRun = Callable[[ShadowHints], Bundle]
_RERUNS = 2


@np.errstate(all="ignore")
def judge(a: Bundle, b: Bundle, rules: Rules = NO_RULES) -> Judgement:
    """Of `rules`, only the choice of names counts."""
    if missing := [bundle.label for bundle in (a, b) if not has_shadow(bundle)]:
        return undecided(f"{missing[0]} has no shadows, which `run --shadow` stores")
    return _judgement(RunPair(a, b, rules))


@np.errstate(all="ignore")
def judge_runs(run_a: ShadowedRun, run_b: ShadowedRun, rules: Rules = NO_RULES) -> Judgement:
    """Each function makes its side's shadowed capture. A side is run again where that gives a sharper answer."""
    makers, hints = (run_a, run_b), [NO_HINTS, NO_HINTS]
    captures = [run(NO_HINTS) for run in makers]
    for _ in range(_RERUNS if all(map(has_shadow, captures)) else 0):
        runs = RunPair(captures[0], captures[1], rules)
        better = [better_hints(runs, side, hints[side]) for side in (0, 1)]
        if better == hints:
            return _judgement(runs)
        captures = [captures[side] if better[side] == hints[side] else makers[side](better[side]) for side in (0, 1)]
        hints = better
    return judge(captures[0], captures[1], rules)


def _judgement(runs: RunPair) -> Judgement:
    found, gaps = Decision(runs).judgement(), runs.gaps
    if found.nature == "rounding" and not runs.unseen and all(gap.same_bits for gap in gaps):
        found = Judgement(nature=None)
    found.gap = max((gap.gap for gap in gaps if gap.gap is not None), default=None)
    found.shadow_gap = max((gap.shadow_gap for gap in gaps if gap.shadow_gap is not None), default=None)
    widest = max(gaps, key=lambda gap: gap.gap or 0, default=None)
    found.numbers = Numbers(widest.name, *widest.values) if widest and widest.gap and widest.values else None
    found.in_small_elements = found.nature != "rounding" and only_in_small_elements(gaps)
    found.rearranged, found.outside_overlap = runs.rearranged, runs.outside_overlap
    add_steps(found, runs.steps, gaps)
    found.refusal = refusal_of(found, runs.unseen, any(gap.beyond_constants for gap in gaps))
    return found
