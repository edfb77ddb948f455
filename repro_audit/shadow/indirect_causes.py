"""Faults on a line that computes no wrong value itself, so that the search ends at a later line that only uses it.

- An alias: B keeps an array without copying it, and changes it in place. A goes on with the earlier values.
- A join: B concatenates weights in another order than the one in which it then takes them apart.
- An integer: both sides run the op's line, and B has a line of its own that computes an integer on it.
"""

from collections.abc import Iterable
from copy import replace

import numpy as np

from repro_audit.protocol.shadow import Kind
from repro_audit.shadow.arguments import op_name
from repro_audit.shadow.findings import LEAVES, Finding, root_of, uncopied
from repro_audit.shadow.graph import Graph
from repro_audit.shadow.matching import ENTIRELY, MOSTLY, Matching
from repro_audit.shadow.origins import origin_at
from repro_audit.shadow.result import Origin
from repro_audit.shadow.run_pair import Starts

_JOINS = ("cat", "concat", "concatv2", "concatenate", "stack", "hstack", "vstack", "column_stack", "pack")
_VAGUE = ("other-values", "other-op", "operands", "hidden", "one-sided", "missing")
_NEARBY = 64


def traced_back(matching: Matching, found: Finding, origin: Origin, ends: Starts, outputs: Starts) -> Origin:
    """`origin`, which is that of `found`, or the line behind it. `ends` are the first ops that differ, on each side."""
    if found.reason in _VAGUE and (behind := _alias(matching, origin, ends, outputs) or _join(matching, found, origin)):
        return behind
    return _integer(matching, found, origin, ends[1]) or origin


def _alias(matching: Matching, origin: Origin, ends: Starts, outputs: Starts) -> Origin | None:
    for side in (1, 0):
        graph, other = matching.graphs[side], matching.graphs[1 - side]
        if not graph.aliases.changed:
            continue
        # The values that the other side goes on with, and this side does not.
        lacking = _only_in_other(matching, side, [_shared_operands(matching, each, ends[each]) for each in (0, 1)])
        lacking |= _only_in_other(matching, side, [*map(_copied, matching.graphs, outputs, strict=True)])
        copying = {other.call(node).text for node in np.flatnonzero(other.kind == Kind.COPY).tolist()}
        known = {*other.texts, *other.aliases.texts} - copying
        # Where both sides keep it on one line, the edit is that only one of them changes it in place.
        changed_too = _twins_of(matching, 1 - side, [each.old for each in other.aliases.changed])
        stale = [
            each
            for each in graph.aliases.changed
            if each.old in lacking
            and (each.text not in known or (each.text in other.aliases.texts and each.old not in changed_too))
        ]
        if stale:
            alias = [each for each in stale if each.old == stale[0].old][-1]
            write = origin_at(graph, side, alias.new, "alias")
            used_at = origin.source if origin.side == write.side else origin.other_source
            return replace(write, source=alias.source, used_at=used_at, or_sources=[write.source], module="", phase="")
    return None


def _twins_of(matching: Matching, side: int, nodes: Iterable[int]) -> set[int]:
    own, theirs = matching.twins if side == 0 else matching.twins[::-1]
    return set(theirs[np.isin(own, list(nodes))].tolist())


def _only_in_other(matching: Matching, side: int, nodes: list[list[int]]) -> set[int]:
    """This side's nodes whose values are among the other side's `nodes`, and not among its own."""
    own = _twins_of(matching, 1 - side, _twins_of(matching, side, nodes[side]))
    return _twins_of(matching, 1 - side, nodes[1 - side]) - own


def _shared_operands(matching: Matching, side: int, nodes: list[int]) -> list[int]:
    """The nearest values behind these nodes that the other side has too."""
    graph, is_shared = matching.graphs[side], matching.sides[side].share >= ENTIRELY
    behind = (x for node in graph.ancestors(nodes, ~is_shared) for x in graph.inputs[node])
    return [node for node in (*nodes, *behind) if node >= 0 and is_shared[node]]


def _copied(graph: Graph, outputs: list[int]) -> list[int]:
    """The values of which a copy in the same dtype goes into the outputs."""
    copies = [node for node in graph.ancestors(outputs) if graph.kind[node] == Kind.COPY]
    return [root for node in copies if graph.own_unit[root := root_of(graph, node)] == graph.own_unit[node]]


def _join(matching: Matching, found: Finding, origin: Origin) -> Origin | None:
    if found.b is None:
        return None
    first, second = matching.graphs
    in_a, in_b = _other_operands(matching, found.a, found.b)
    is_move = np.isin(second.kind, (Kind.MOVE, Kind.COPY))
    # The joins that the op gets, and those that went into an op whose result it gets a part of.
    direct = second.ancestors(in_b, is_move)
    earlier = second.ancestors([x for node in in_b for x in second.inputs[root_of(second, node)]], is_move)
    used_by_a = {root_of(first, x) for node in in_a for x in (node, *first.inputs[root_of(first, node)])}
    for join in [x for x in (*direct[::-1], *earlier[::-1]) if op_name(second.call(x)) in _JOINS][:_NEARBY]:
        parts = [_twins_of(matching, 1, [root_of(second, part)]) for part in second.inputs[join][:_NEARBY]]
        # Either the order decides the op's values, or A has the result for one part where B has that for another.
        decides = join in direct and matching.sides[1].share[found.b] < MOSTLY
        if (decides or any(part & used_by_a for part in parts)) and second.call(join).text not in first.texts:
            turns = [_first_use(first, part) for part in parts]
            if turns != sorted(turns) and min(turns) >= 0:
                return replace(origin_at(second, 1, join, "order"), used_at=origin.source)
    return None


def _other_operands(matching: Matching, a: int | None, b: int) -> tuple[list[int], list[int]]:
    """Those that only one side's op has. Where both sides make them by the same ops, the first that differ."""
    first, second = matching.graphs
    for _ in range(_NEARBY):
        in_a, in_b = [] if a is None else [uncopied(first, x) for x in first.inputs[a]], second.inputs[b]
        same = [(x, y) for x in in_a[:_NEARBY] for y in in_b[:_NEARBY] if matching.differ(x, y) is False]
        in_a, in_b = [x for x in in_a if x not in dict(same)], [y for y in in_b if y not in {y for _, y in same}]
        alike = ((x, y) for x in in_a for y in in_b if first.line[x] == second.line[y] and matching.differ(x, y))
        if (pair := next(alike, None)) is None or second.kind[pair[1]] != Kind.COMPUTE:
            break
        a, b = pair
    return in_a, in_b


def _first_use(graph: Graph, nodes: set[int]) -> int:
    """The first op that computes with one of these, or with a view of one. -1 if there is none."""
    nodes = set(nodes)
    for node in range(min(nodes, default=graph.count), graph.count):
        if not nodes.isdisjoint(graph.inputs[node]):
            if graph.kind[node] not in (Kind.MOVE, Kind.COPY):
                return node
            nodes.add(node)
    return -1


def _integer(matching: Matching, found: Finding, origin: Origin, ends: list[int]) -> Origin | None:
    first, second = matching.graphs
    if found.b is None or found.side == 0 or not found.by_value:
        return None
    # The search may have gone from the op that differs to a view of its other operand.
    node = ends[0] if ends and found.reason == "other-values" and second.kind[found.b] == Kind.MOVE else found.b
    call = second.call(node)
    if call.variables and found.arguments:
        return None
    nodes = [node] if found.reason == "arguments" else [node, *_without_data(second, second.inputs[node])]
    lines = [each for node in nodes for each in second.call(node).integer_sources]
    known = first.texts | first.integer_texts
    new = sorted((each for each in lines if each.text not in known), key=lambda each: not each.is_assigned)
    sources = [source for source in dict.fromkeys(each.source for each in new) if source != origin.source]
    if not sources:
        return None
    # A new line may be wrong by itself. One that A runs too can only be wrong in what it gets.
    if call.text not in first.texts:
        return replace(origin, or_sources=[*dict.fromkeys([*sources, *origin.or_sources])])
    return replace(origin, op=call.op, source=sources[0], used_at=call.source, or_sources=sources[1:])


def _without_data(graph: Graph, operands: list[int]) -> list[int]:
    """The nodes behind these that only pick elements, or that compute from no data at all, as positions do."""
    has_data = np.isin(graph.kind, LEAVES).tolist()
    for node in graph.ancestors(operands):
        has_data[node] = has_data[node] or any(has_data[source] for source in graph.inputs[node])
    return graph.ancestors(operands, ~np.array(has_data) | (graph.kind == Kind.MOVE))[::-1][:_NEARBY]
