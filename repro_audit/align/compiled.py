"""Replaces an origin that is a whole compiled function with the groups of ops that were found inside it.

A group was seen to differ from op-by-op execution. That makes it a difference between the two sides only if the other
side has the op-by-op values, or if the other side was searched too and does not have the same group with the same bits.
"""

from collections.abc import Hashable, Iterator, Sequence
from copy import replace

from repro_audit.align.origins import Origin, Side
from repro_audit.protocol.trace import Group, Inside, Output, Step

NAMED_OPS = 4


def needs_other_search(origins: Sequence[Origin]) -> bool:
    return any(o.inside and o.inside.op_by_op and not o.inside.other_is_op_by_op for o in origins)


def with_groups(origins: Sequence[Origin], other_steps: Sequence[Step]) -> list[Origin]:
    """A function stays an origin unless its groups are all of its difference.

    `other_steps` are those of the other side's steps that were searched too.
    """
    searches = {step.inside.op_by_op: step.inside for step in other_steps if step.inside}
    places = {step.place for step in other_steps if step.inside and step.inside.op_by_op}
    result: list[Origin] = []
    for origin in origins:
        if (own := origin.inside) is None:
            result.append(origin)
            continue
        other = searches.get(own.op_by_op) if own.op_by_op else None
        other_side: Side = "a" if origin.side == "b" else "b"
        confirmed = [group for group in own.groups if group.confirmed or (other and _lacks(other, group))]
        groups = list(_group_origins(origin, origin.side, own, confirmed, other))
        if other:
            theirs = [group for group in other.groups if _lacks(own, group) and not _has_ops(own, group)]
            groups += _group_origins(origin, other_side, other, theirs, own)
        rest = replace(
            origin,
            inside=replace(own, groups=[] if other else [group for group in own.groups if group not in confirmed]),
            other_inside=other,
            # A float64 rerun says nothing about accuracy if it drew only one side's random numbers.
            reruns=0 if own.untested else origin.reruns,
            differs_op_by_op=bool(own.op_by_op) and other is None and origin.step.place in places,
        )
        if groups and _is_whole(own) and (own.other_is_op_by_op or (other and _is_whole(other))):
            result += groups
        else:
            # What could not be tested is most often a random draw, which matters more than any rounding.
            result += [rest, *groups] if own.untested else [*groups, rest]
    # A compiled backward pass depends on forward ops too, and finds their groups again.
    firsts: dict[Hashable, Origin] = {}
    for origin in result:
        firsts.setdefault(tuple(origin.group.ops) if origin.group else id(origin), origin)
    return list(firsts.values())


def _is_whole(search: Inside) -> bool:
    return search.ending in ("complete", "same") and not search.untested


def _has_ops(search: Inside, group: Group) -> bool:
    return any(each.ops == group.ops for each in search.groups)


def _lacks(search: Inside, group: Group) -> bool:
    """Whether a search shows that its side does not compute the group with the same bits."""
    if _has_ops(search, group):
        return not any((each.ops, each.digest) == (group.ops, group.digest) for each in search.groups)
    return search.ending in ("complete", "same")


def _group_origins(
    function: Origin, side: Side, search: Inside, groups: list[Group], other: Inside | None
) -> Iterator[Origin]:
    """Groups with the same ops at the same lines of the user's code are one origin."""
    alike: dict[Hashable, list[Group]] = {}
    for group in groups:
        key = _name(group), *((op.source, op.phase) for op in group.ops if op.rounds or op is group.ops[-1])
        alike.setdefault(key, []).append(group)
    for members in alike.values():
        group = max(members, key=lambda each: (each.gap and each.gap.scale_ulp) or 0)
        last = group.ops[-1]
        modules = list(dict.fromkeys(module for each in members for module in each.modules))
        step = Step(_name(group), last.source or function.source, next(iter(modules), ""), "fused", last.phase)
        step.outputs = [Output(group.digest, group.dtype, ())]
        origin = Origin(step.op, step.source, "compiled", side, step, sum(each.count for each in members), modules)
        origin.gap, origin.group, origin.inside, origin.within = group.gap, group, search, function
        # If the other side compiles these ops too, the op-by-op error is not that side's error.
        if group.gap and group.gap.errors and not (other and _has_ops(other, group)):
            error_a, error_b = group.gap.errors[:: 1 if side == "b" else -1]
            origin.reruns, origin.closer_a, origin.closer_b = 1, int(error_a < error_b), int(error_b < error_a)
        yield origin


def _name(group: Group) -> str:
    names = [op.op for op in group.ops if op.rounds] or [op.op for op in group.ops]
    return " + ".join(names if len(names) <= NAMED_OPS else [*names[: NAMED_OPS - 2], "...", names[-1]])
