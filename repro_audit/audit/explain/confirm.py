"""Makes the runs that show the causes to be more than luck, or that show the workload to disagree with itself."""

from collections import Counter
from copy import replace

from repro_audit.audit.explain.causes import differing_keys, moved
from repro_audit.audit.explain.chance import LIMIT, LIMIT_IN_DOUBT, Contrast, runs_needed
from repro_audit.audit.explain.control import Control
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import Key, RunCache, key_of
from repro_audit.execute.runs import Forking, bits_of, discard, side_by_side


def start_confirming(cache: RunCache, a: Control, b: Control, repeats_to_come: int) -> None:
    """Where only one key differs, it is known which runs `confirm` needs at least, so they can use the spare cores.

    Each side is about to get `repeats_to_come` other runs that count.
    """
    if len(differing_keys(a.choices, b.choices)) == 1 and not cache.runs.forking:
        with_cause, without = key_of(b.choices), key_of(a.choices)
        done = Counter({without: a.agreeing + repeats_to_come, with_cause: b.agreeing - 1 + repeats_to_come})
        cache.run_ahead([dict(key) for key in runs_needed([[(with_cause, without)]], done, LIMIT)], "confirming")


def confirm(cache: RunCache, a: Control, b: Control, causes: list[str], limit: float) -> Control | None:
    """None if each cause is needed, beyond a chance of `limit`. Otherwise the runs that disagreed with each other.

    The runs that picked the causes are no evidence for them, since among many tries one may be lucky.
    """
    runs = cache.runs
    set_aside = runs.set_aside
    wanted, enough = bits_of(b.plain), key_of(moved(a.choices, b.choices, causes))
    claims: list[list[Contrast[Key]]] = [
        [(enough, key_of(moved(a.choices, b.choices, [other for other in causes if other != cause])))]
        for cause in causes
    ]
    # B's first run is no evidence: it only says which bits to look for.
    done = Counter({key_of(a.choices): a.agreeing, key_of(b.choices): b.agreeing - 1})
    if runs.forking is not Forking.TO_PROVE:
        done.subtract({key_of(a.choices): a.forked, key_of(b.choices): b.forked})
    if len(causes) == 1 and enough != key_of(b.choices):
        # B's repeats count too, if taking the cause out of B changes the bits.
        undone = moved(b.choices, a.choices, causes)
        done[key_of(undone)] += not cache.knows(undone) and runs.forking is not Forking.TO_SEARCH
        if cache.bits(undone, keep=True) in (wanted, None):
            limit = LIMIT_IN_DOUBT
        else:
            claims[0].append((key_of(b.choices), key_of(undone)))

    # An arm that the reduction did not run has no bits yet for its repeats to be held to.
    cache.bits_of_each([dict(arm) for claim in claims for arm in claim[0]], keep=True)
    needed = [dict(key) for key in runs_needed(claims, done, limit)]
    width = min(side_by_side(cache.spec(side.choices)) for side in (a, b))
    for start in range(0, len(needed), width):
        batch = needed[start : start + width]
        for choices, again in zip(batch, cache.attempt_each(batch, "confirming", Forking.TO_PROVE), strict=True):
            expected = cache.bits(choices)
            if isinstance(again, AuditError) != (expected is None):
                failure = f"\n{again}" if isinstance(again, AuditError) else ""
                raise AuditError(f"with {cache.describe(choices)}, one run failed and another did not.{failure}")
            if isinstance(again, AuditError):
                continue
            if bits_of(again) != expected:
                sides = (side for side in (a, b) if side.choices == choices)
                earlier = cache.capture_with(expected, a.plain, b.plain)
                return replace(next(sides, Control(choices, again)), disagreement=(earlier, again))
            discard(again)
        if runs.set_aside > set_aside:
            # Replacing that fork gave luck a second try, so the test starts again, with fresh runs and a lower limit.
            return confirm(cache, a, b, causes, min(limit, LIMIT_IN_DOUBT) / 4)
    return None
