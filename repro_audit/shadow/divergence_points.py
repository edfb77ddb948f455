"""Finds the places where the two sides start from the same values and end with different ones.

Walk back from the outputs that differ, through the values that the other side lacks. A value's support is the set of
shared values that it was computed from. Take a norm whose epsilon differs, which A fuses and B spells out:

    A:  y = layer_norm(x, w)        support {x, w}
    B:  v = var(x)                  support {x}
        r = rsqrt(v + eps)          support {x}
        y = (x - mean(x)) * r * w   support {x, w}

{x, w} is the smallest support that both sides have, so these ops are a site. Everything after them inherits the
difference. A scratch value with no bearing on it, such as a table that only B builds, never has a support in common
with A, and so is no site.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from repro_audit.protocol.shadow import Kind
from repro_audit.shadow.graph import Graph
from repro_audit.shadow.matching import ENTIRELY, MOSTLY, Matching, SideMatch

Support = frozenset[int]
# A value that depends on more shared values than this is far from any site.
_LARGEST_SUPPORT = 24
_MAX_SITES = 400
_SITE_NODES = 200
_SUPPORTS_COMPARED = 300


class Site(NamedTuple):
    # The lost nodes of A and of B, in order. One list may be empty.
    nodes: tuple[list[int], list[int]]
    # Whether both sides start from exactly the same values.
    exact: bool
    # On each side, the first value that has the site's whole support. It is where the sides should have met again.
    meeting: tuple[int | None, int | None]

    def nearly_meets(self, matching: Matching) -> bool:
        sides = zip(matching.sides, self.meeting, strict=True)
        return any(node is not None and side.share[node] >= MOSTLY for side, node in sides)


class Region:
    """The part of one graph that lies between the shared values and the outputs that differ."""

    def __init__(self, graph: Graph, match: SideMatch, starts: list[int], threshold: float) -> None:
        self.graph = graph
        self.lost = match.share < threshold
        self._open = self.lost | np.isnan(match.share)
        self.nodes = graph.ancestors(starts, self._open)
        edge = [*(x for node in self.nodes for x in graph.inputs[node]), *(x for x in starts if x >= 0)]
        # Whether the walk stopped at a value that the other side has only a part of.
        self.ends_in_part = bool(((match.share[edge] >= threshold) & (match.share[edge] < ENTIRELY)).any())
        self._is_leaf = np.isin(graph.kind, (Kind.INPUT, Kind.DRAW))
        self.leaves = [node for node in self.nodes if self.lost[node] and self._is_leaf[node]]
        self._group = match.group
        self._inherited: set[int] = set()

    def find_supports(self, paired_sizes: set[int]) -> None:
        """An input that differs supports a value too, if the other side has one of its size."""
        self.support: dict[int, Support | None] = {}
        self.by_support: defaultdict[Support, list[int]] = defaultdict(list)
        is_open, lost, group = self._open.tolist(), self.lost.tolist(), self._group.tolist()
        leaves = set(self.leaves)
        for node in self.nodes:
            support: Support | None = frozenset()
            if node in leaves and (size := int(self.graph.size[node])) in paired_sizes:
                support = frozenset([-size])
            # What is on record of an input's past is only a sample of it.
            for source in () if self._is_leaf[node] else self.graph.inputs[node]:
                more = self.support[source] if is_open[source] else {group[source]}
                support = None if support is None or more is None else support | more
            self.support[node] = support = support if support is None or len(support) <= _LARGEST_SUPPORT else None
            if lost[node] and support is not None and node not in leaves:
                self.by_support[support].append(node)
        self._users: defaultdict[int, list[int]] = defaultdict(list)
        for node in self.nodes:
            for source in self.graph.inputs[node]:
                self._users[source].append(node)

    def fresh(self, support: Support) -> list[int]:
        return [node for node in self.by_support[support] if node not in self._inherited]

    def take(self, support: Support) -> list[int]:
        """The lost nodes that lead to the first value with this support, and those that follow from it alone."""
        first = self.fresh(support)[0]
        waiting, site = [first], set()
        while waiting:
            if (node := waiting.pop()) not in site and node in self.support:
                site.add(node)
                waiting += self.graph.inputs[node]
        waiting = [first]
        while waiting and len(site) < _SITE_NODES:
            following = [
                node for node in self._users[waiting.pop(0)] if node not in site and self.support[node] == support
            ]
            site.update(following)
            waiting += following
        self._inherit(first)
        # A single number that is made from constants alone, such as the seed of a backward pass, is a scratch value.
        scratch = {
            node for node in site if support and self.graph.size[node] == 1 and self.support[node] == frozenset()
        }
        return sorted(node for node in site - scratch if self.lost[node])

    def _inherit(self, node: int) -> None:
        waiting = [node]
        while waiting:
            if (node := waiting.pop()) not in self._inherited:
                self._inherited.add(node)
                waiting += self._users[node]


def regions_of(matching: Matching, starts: tuple[list[int], list[int]], threshold: float) -> tuple[Region, Region]:
    a, b = (Region(*each, threshold) for each in zip(matching.graphs, matching.sides, starts, strict=True))
    sizes_a, sizes_b = ({int(region.graph.size[node]) for node in region.leaves} for region in (a, b))
    for region in (a, b):
        region.find_supports(sizes_a & sizes_b)
    return a, b


def find_sites(a: Region, b: Region) -> list[Site]:
    """In B's order of execution."""
    sites: list[Site] = []
    # A value that is made from nothing, such as a table of angles, is a site only if both sides lost one of its size.
    unsupported = ({int(region.graph.size[node]) for node in region.fresh(frozenset())} for region in (a, b))
    shared = [
        support
        for support in b.by_support
        if support in a.by_support and (support or set.intersection(*unsupported) - {1})
    ]
    for support in sorted(shared, key=len):
        while a.fresh(support) and b.fresh(support) and len(sites) < _MAX_SITES:
            sites.append(_site(a, support, b, support))
    for first, second in _similar(a, b):
        if a.fresh(first) and b.fresh(second):
            sites.append(_site(a, first, b, second))
    if not sites:
        for side, region in ((1, b), (0, a)):
            if supports := sorted(region.by_support, key=lambda support: (not support, region.by_support[support][0])):
                head, nodes = region.fresh(supports[0])[0], region.take(supports[0])
                return [Site(([], nodes), False, (None, head)) if side else Site((nodes, []), False, (head, None))]
    return sorted(sites, key=lambda site: _first_op(b.graph, site.nodes[1]))


def _site(a: Region, first: Support, b: Region, second: Support) -> Site:
    meeting = a.fresh(first)[0], b.fresh(second)[0]
    return Site((a.take(first), b.take(second)), first == second, meeting)


def _similar(a: Region, b: Region) -> Iterator[tuple[Support, Support]]:
    """Supports that mostly overlap, as where one side forgets a bias. The earliest come first."""
    in_a, in_b = (
        [support for support in region.by_support if region.fresh(support)][:_SUPPORTS_COMPARED] for region in (a, b)
    )
    for second in in_b:
        scores = [len(first & second) / len(first | second) if first and second else 0 for first in in_a]
        if scores and max(scores) >= 0.5:
            yield in_a[scores.index(max(scores))], second


def _first_op(graph: Graph, nodes: list[int]) -> int:
    return next((node for node in nodes if graph.kind[node] not in (Kind.INPUT, Kind.DRAW)), nodes[0])
