"""Rounding that matters: a side that is much further from its shadow, and the op at which its error enters."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from repro_audit.protocol.shadow import Kind
from repro_audit.shadow.graph import FLOAT32_UNIT, Graph
from repro_audit.shadow.matching import Matching
from repro_audit.shadow.origins import origin_at
from repro_audit.shadow.output_distance import OutputGap
from repro_audit.shadow.output_pairing import series_of
from repro_audit.shadow.result import LessAccurate, Origin

# A side is much further from its shadow if its error is this many times the other's.
MUCH_FURTHER = 10
# The error of so few numbers may be small by luck.
_FEW = 32
# An addition matters if it rounds away this share of its smaller operand.
_ABSORBED = 0.25


def less_accurate(gaps: Iterable[OutputGap]) -> LessAccurate | None:
    """The output that shows it most. If each side is the worse somewhere, B's comes first. A series counts as one."""
    series: defaultdict[str, list[OutputGap]] = defaultdict(list)
    for gap in gaps:
        if gap.a and gap.b:
            series[series_of(gap.name)[0]].append(gap)
    found = []
    for members in series.values():
        if all(gap.same_bits for gap in members):
            continue
        sides = [gap.a for gap in members if gap.a], [gap.b for gap in members if gap.b]
        errors = [math.hypot(*(each.error for each in side)) / math.sqrt(len(side)) for side in sides]
        units = [max(each.unit for each in side) for side in sides]
        for side, other in ((1, 0), (0, 1)):
            if members[0].is_float:
                few = sum(gap.size for gap in members) < _FEW
                # The shadow of a float64 program is off by 16 of its units on purpose.
                unit = units[other] * (16 if units[other] < FLOAT32_UNIT else 1)
                expected = max(errors[other], 32 * unit if few and unit <= FLOAT32_UNIT else unit / 2)
                ratio = errors[side] / expected if errors[side] != expected else 1.0
            else:
                # Near ties flip in any arithmetic, so only a narrower format makes a side the worse.
                ratio = units[side] / units[other] if errors[side] > errors[other] else 1.0
            if ratio > MUCH_FURTHER:
                worst = max(zip(sides[side], members, strict=True), key=lambda pair: pair[0].error)[1]
                found.append((side, ratio, LessAccurate("b" if side else "a", worst.name, errors[side], errors[other])))
    return max(found, key=lambda each: each[:2])[2] if found else None


def where_error_enters(matching: Matching, side: int, starts: list[int]) -> Origin | None:
    """Follow the largest error back, for as long as it is larger than the other side's for the same value."""
    graph, other = matching.graphs[side], matching.graphs[1 - side]
    own, twins = matching.twins if side == 0 else matching.twins[::-1]
    theirs = np.full(graph.count, -1.0)
    np.maximum.at(theirs, own, other.error[twins])
    starts = [node for node in starts if node >= 0]
    if not starts:
        return None
    if overflows := [node for node in graph.ancestors(starts) if graph.nodes["detail"][node] == np.inf]:
        return origin_at(graph, side, overflows[0], "overflow")
    node = max(_measured(graph, starts), key=lambda source: graph.error[source])
    while True:
        # With no twin to compare with, an input is to blame if it is nearly as wrong as the result.
        limits = {
            source: 4 * max(theirs[source], 2.0**-53) if theirs[source] >= 0 else graph.error[node] / 8
            for source in _measured(graph, graph.inputs[node])
        }
        worse = [source for source, limit in limits.items() if graph.error[source] > limit and graph.own_unit[source]]
        if not worse:
            return origin_at(graph, side, node, "error")
        node = max(worse, key=lambda source: graph.error[source])


def absorbing_addition(graphs: tuple[Graph, Graph], starts: tuple[list[int], list[int]]) -> Origin | None:
    """An addition that loses much of its smaller operand, of a kind that only one side makes."""
    absorbing = []
    for graph, nodes in zip(graphs, starts, strict=True):
        among = np.array(graph.ancestors(nodes), np.int64)
        lost = graph.nodes["detail"][among]
        absorbing.append(among[(graph.own_unit[among] > 0) & (lost > _ABSORBED) & (lost < np.inf)])
    for side in (1, 0):
        graph, other = graphs[side], graphs[1 - side]
        theirs = set(other.size[absorbing[1 - side]].tolist())
        own = [node for node in absorbing[side].tolist() if graph.size[node] not in theirs]
        # The other side may make the same addition for another batch.
        lines = other.line[other.own_unit > FLOAT32_UNIT]
        if own := [node for node in own if graph.line[node] not in lines]:
            node = max(own, key=lambda node: graph.size[node])
            return origin_at(graph, side, node, "absorbed", min(float(graph.nodes["detail"][node]), 1.0))
    return None


def _measured(graph: Graph, nodes: list[int]) -> list[int]:
    """The nodes, with each view or join replaced by what it stands for."""
    waiting, found, seen = list(nodes), [], set()
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            if np.isnan(graph.nodes["error"][node]) and graph.kind[node] != Kind.LOST and graph.inputs[node]:
                waiting += graph.inputs[node]
            else:
                found.append(node)
    return found
