"""Lists every origin of the difference between two sides, by replaying one against the other."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import replace

from repro_audit.align.compiled import needs_other_search, with_groups
from repro_audit.align.origins import Origin, Origins, find_origins, origins_between
from repro_audit.audit.explain.control import Control
from repro_audit.compare.results import Comparison, TensorDiff
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import bits_of
from repro_audit.protocol.job import Tracing
from repro_audit.protocol.trace import Gap, Step
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.trace import read_trace

# The origins, and whether they account for all of the difference.
Located = tuple[Origins | None, bool]


def of_suite(comparison: Comparison) -> Origins:
    """Each of the suite's ops has the same inputs on both sides, so each one that moved is an origin."""
    moved = (tensor for tensor in comparison.tensors if tensor.verdict != "identical")
    origins = [Origin(each.name, "", "same-inputs", "b", Step(each.name), gap=_gap_of(each)) for each in moved]
    return Origins(origins, 0, (len(comparison.tensors),) * 2, [])


@contextmanager
def locating(cache: RunCache, a: Control, b: Control) -> Iterator[Callable[[], Located]]:
    """The replay goes on beside whatever the block runs. A's trace holds the values that B's does not have."""
    plain = origins_between(a.traced, b.traced)
    if not (plain and a.traced and b.traced and a.tracing and b.tracing) or a.tracing.coarse != b.tracing.coarse:
        yield lambda: (plain, False)
        return
    leader, follower, values = a, b, a.traced
    # Fused code can be measured against plain ops, but not the other way round, so it is the side that has to follow.
    # So is a batch that goes in pieces.
    if swapped := any(origin.side == "a" for origin in plain.origins) or _has_smaller_batches(a.traced, plain):
        leader, follower = b, a
        tracing = replace(b.tracing, values=True, unless_in=str(a.traced.folder))
        values = cache.runs.run_quickly(cache.spec(b.choices, tracing=tracing), "storing B's values")
    if any(step.rank is not None for step in (origin.step for origin in plain.origins)):
        yield lambda: (plain, False)
        return
    following = Tracing(follow=str(values.folder), search_against=str(values.folder), coarse=a.tracing.coarse)
    spec = cache.spec(follower.choices, tracing=following)

    with cache.runs.run_in_background(spec, "replaying with the other side's values") as result:

        def located() -> Located:
            replay = result()
            if isinstance(replay, AuditError):
                return plain, False
            steps = read_trace(values), read_trace(replay)
            found = find_origins(*(steps[::-1] if swapped else steps), replayed="a" if swapped else "b")
            if not found.origins:
                return plain, False
            searched: list[Step] = []
            if needs_other_search(found.origins) and any(step.kind in ("fused", "opaque") for step in steps[0]):
                searched = _searched(cache, leader, replace(following, search_against=str(replay.folder)))
            # What was inherited, and where Inf and NaN began, are facts about the real runs.
            found = replace(found, origins=with_groups(found.origins, searched), inherited=0, specials=plain.specials)
            return found, bits_of(replay) == bits_of(leader.plain) and not found.unmeasured

        yield located


def _searched(cache: RunCache, side: Control, tracing: Tracing) -> list[Step]:
    """The side's searched steps. It follows its own trace, so they have the inputs that they had in the replay."""
    try:
        capture = cache.runs.run_quickly(cache.spec(side.choices, tracing=tracing), "looking inside compiled code")
    except AuditError:
        return []
    return [step for step in read_trace(capture) if step.inside]


def _has_smaller_batches(a: Bundle, found: Origins) -> bool:
    """Whether A's result is smaller than B's where they part."""
    if not found.origins or found.origins[0].reason == "same-inputs":
        return False
    theirs = found.origins[0].step
    own = next((step for step in read_trace(a) if step.place == theirs.place and step.outputs), theirs)
    return math.prod(own.outputs[0].shape) < math.prod(theirs.outputs[0].shape)


def _gap_of(found: TensorDiff) -> Gap:
    return Gap(found.elements, found.mismatches or 0, found.max_ulp, found.median_ulp, found.max_scale_ulp)
