"""Causes that lie before the op at which values are first lost, and that pairing by value does not show."""

import numpy as np

from repro_audit.protocol.shadow import Kind
from repro_audit.shadow.arguments import differing
from repro_audit.shadow.divergence_points import Site
from repro_audit.shadow.findings import Finding, on_side, uncopied
from repro_audit.shadow.matching import MOSTLY, Matching
from repro_audit.shadow.operand_walk import OperandWalk
from repro_audit.shadow.origins import origin_at
from repro_audit.shadow.result import Origin
from repro_audit.shadow.ties import flipped_operand

_MOST_PAIRS = 200


def lost_shadow_before(matching: Matching, found: Finding) -> Finding | None:
    """A lost shadow that differs between the sides. Many of its elements may still agree, as rounded values do."""
    for side, node in ((1, found.b), (0, found.a)):
        graph = matching.graphs[side]
        lost = (graph.kind == Kind.LOST) & (graph.nodes["squares"] > 0)
        lost[matching.twins[side]] = False
        if node is not None and lost.any() and (before := [x for x in graph.ancestors([node]) if lost[x]]):
            return on_side("no-shadow", side, before[0])
    return None


def lost_shadow_at_meeting(matching: Matching, site: Site) -> Finding | None:
    """The same for an op in the middle of a site. The values before it may be only another way to the right result."""
    a, b = site.meeting
    if (lost := lost_shadow_before(matching, Finding("no-shadow", a, b))) is None:
        return None
    side = lost.side
    graph, node, meeting = matching.graphs[side], (lost.a, lost.b)[side], site.meeting[side]
    assert node is not None and meeting is not None
    if (decision := flipped_operand(graph, node)) is None:
        return lost
    # A few tokens that went to another expert do not explain other values for all of them.
    by_row = graph.size[meeting] > graph.size[decision] and graph.error[decision] < MOSTLY / 2
    return None if by_row and not site.nearly_meets(matching) else lost


def other_selection(matching: Matching, a: int, b: int) -> Finding | None:
    """Where one op gets other numbers of rows on the two sides: the filter or the join that kept other rows.

    Each side's rows are mostly the other's too, so no value is lost until something adds them up.
    """
    (first, second), walk = matching.graphs, OperandWalk(matching)
    waiting, seen = [(a, b)], set[tuple[int, int]]()
    while waiting and len(seen) < _MOST_PAIRS:
        a, b = pair = waiting.pop()
        if pair in seen or not walk.same_op(a, b):
            continue
        seen.add(pair)
        sources = zip(first.inputs[a], second.inputs[b], strict=False)
        inputs = [(uncopied(first, x), uncopied(second, y)) for x, y in sources]
        unlike = [(x, y) for x, y in inputs if first.kind[x] == Kind.JOIN or matching.differ(x, y) is not False]
        if first.size[a] != second.size[b]:
            masks = [(x, y) for x, y in unlike if first.call(x).dtype == "bool" and matching.differ(x, y)]
            if masks and (found := walk.follow(*masks[0])):
                return found
            computed = first.kind[a] == Kind.COMPUTE and inputs and not unlike
            if computed and (arguments := differing(first, a, second, b)):
                return Finding("arguments", a, b, tuple(arguments))
        waiting += reversed(unlike)
    return None


def leaking_op(matching: Matching, starts: tuple[list[int], list[int]]) -> Origin | None:
    """For outputs whose shadows agree: an op that the outputs take a part of, and whose other results do differ.

    Its rounding carries that difference into the part, as the running sums of a rolling window do.
    """
    (first, second), walk = matching.graphs, OperandWalk(matching)
    waiting = [(a, b) for a, b in zip(*starts, strict=False) if min(a, b) >= 0 and matching.differ(a, b) is False]
    for _ in range(_MOST_PAIRS):
        if not waiting:
            break
        a, b = waiting.pop(0)
        if not walk.same_op(a, b) or first.size[a] != second.size[b]:
            continue
        same_bits = first.nodes["fingerprint"][a] == second.nodes["fingerprint"][b]
        if first.kind[a] == Kind.COMPUTE and matching.differ(a, b, in_order=False):
            return origin_at(second, 1, b, "leak") if first.line[a] == second.line[b] else None
        if not same_bits or np.isnan(first.nodes["error"][a]):
            picks = first.kind[a] in (Kind.MOVE, Kind.COPY)
            sources = zip(first.inputs[a], second.inputs[b], strict=False)
            waiting += [(x, y) for x, y in sources if picks or matching.differ(x, y) is False]
    return None
