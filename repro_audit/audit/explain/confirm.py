"""Makes the runs that show the causes to be more than luck, or that show the workload to disagree with itself."""

from collections import Counter
from copy import replace

from repro_audit.audit.explain.causes import differing_keys, moved
from repro_audit.audit.explain.chance import LIMIT, LIMIT_IN_DOUBT, Contrast, runs_needed
from repro_audit.audit.explain.control import Control
from repro_audit.audit.explain.result import Cause, Explanation
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import Key, RunCache, key_of
from repro_audit.execute.runs import Forking, bits_of, discard


def start_confirming(cache: RunCache, a: Control, b: Control, repeats_to_come: int) -> None:
    """Where only one key differs, it is known which runs `confirm` needs at least, so they can use the spare cores.

    Each side is about to get `repeats_to_come` other runs that count.
    """
    if len(differing_keys(a.choices, b.choices)) == 1 and not cache.runs.forking:
        with_cause, without = key_of(b.choices), key_of(a.choices)
        done = Counter({without: a.agreeing + repeats_to_come, with_cause: b.agreeing - 1 + repeats_to_come})
        cache.run_ahead([dict(key) for key in runs_needed([[(with_cause, without)]], done, LIMIT)], "confirming")


def confirm(cache: RunCache, a: Control, b: Control, causes: list[Cause], found: Explanation) -> Control | None:
    """None if each cause is needed, beyond chance. Otherwise the runs that disagreed with each other.

    How many runs that takes depends on what the shadows and the replay have `found`.
    """
    keys, arithmetic_seen = [cause.key for cause in causes], _arithmetic_seen(found)
    if not arithmetic_seen:
        cache.runs.prove_only_on_one_server(cache.spec(a.choices), cache.spec(b.choices))
    if surprises := a.surprises + b.surprises + cache.runs.set_aside:
        # Each run that was excused gave luck a second try.
        limit = LIMIT_IN_DOUBT / (1 << 2 * surprises)
    elif keys == ["launcher"] and found.judgement and found.judgement.is_from_sampler:
        # A sampler's count of rows follows from the number of ranks, so it cannot be luck.
        limit = 1.0
    else:
        limit = LIMIT if arithmetic_seen or all(cause.in_program for cause in causes) else LIMIT_IN_DOUBT
    return _beat_chance(cache, a, b, keys, limit)


def _arithmetic_seen(found: Explanation) -> bool:
    """Whether a replay saw ops give other bits for the same inputs, and nothing else."""
    origins = found.origins.origins if found.origins and found.origins_complete else []
    # A statement that flips a coin also gives other bits for the same inputs.
    ops = [origin for origin in origins[:1] if not origin.step.is_statement]
    return any(origin.reason in ("same-inputs", "other-ops", "compiled") for origin in ops)


def _beat_chance(cache: RunCache, a: Control, b: Control, causes: list[str], limit: float) -> Control | None:
    """The runs that picked the causes are no evidence for them, since among many tries one may be lucky."""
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
    width = min(runs.side_by_side(cache.spec(side.choices)) for side in (a, b))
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
            return _beat_chance(cache, a, b, causes, min(limit, LIMIT_IN_DOUBT) / 4)
    return None
