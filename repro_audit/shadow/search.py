"""Finds the origins of a difference between two shadows, and says of each whether it proves anything."""

import difflib
from collections.abc import Iterator, Sequence

import numpy as np

from repro_audit.protocol.shadow import COMPUTED_BY, UNLIKE_GRAPH, Kind
from repro_audit.shadow.arguments import (
    arguments_of,
    differing,
    is_literal,
    is_rounding_of,
    looks_rounded,
    nearer_factors,
    op_name,
    scalars_of,
)
from repro_audit.shadow.blame import blame, is_mispaired
from repro_audit.shadow.divergence_points import Region, Site, find_sites, regions_of
from repro_audit.shadow.findings import Finding
from repro_audit.shadow.graph import FLOAT32_UNIT, FLOAT64_UNIT, Graph
from repro_audit.shadow.matching import ENTIRELY, MOSTLY, Matching, SideMatch
from repro_audit.shadow.operand_walk import OperandWalk
from repro_audit.shadow.python_numbers import python_error
from repro_audit.shadow.result import Argument
from repro_audit.shadow.run_pair import Starts
from repro_audit.shadow.ties import Flip, first_flip, flipped_operand

# Shadows creep apart if the last values that match have used up this much of the tolerance.
_STRAINED = 0.02
_CREEP_SLACK = 1e3
_ALIGNED_OPS = 3000


class Search:
    def __init__(self, matching: Matching, starts: Starts, in_small_elements: bool = False) -> None:
        self.matching = matching
        self.starts = starts
        self._first, self._second = matching.graphs
        self._relaxed = Matching(*matching.graphs, matching.constants, _CREEP_SLACK)
        # A value that is only partly missing may be padding, so those count only where they give the clearer answer.
        self.regions, self.sites, self.findings = self._search(starts, MOSTLY)
        if any(region.ends_in_part for region in self.regions):
            strict = self._search(starts, ENTIRELY)
            if _is_clear(strict[2]) or (strict[2] and not _is_clear(self.findings)):
                self.regions, self.sites, self.findings = strict
        if not self.findings:
            # No value was lost: the outputs are whole numbers, or have nearly all the same values, in some order.
            ends = list(zip(*(dict.fromkeys(node for node in nodes if node >= 0) for nodes in starts), strict=False))
            walk = OperandWalk(matching, in_small_elements)
            found = (
                walk.follow(a, b) for a, b in ends[:100] if in_small_elements or matching.differ(a, b) is not False
            )
            self.findings = [self._qualified(each, None) for each in found if each]

    def first_lost(self) -> list[int | None]:
        """On each side, the first op whose values the other side lacks."""
        ops = ((x for x in region.nodes if region.lost[x] and region.graph.inputs[x]) for region in self.regions)
        return [next(each, None) for each in ops]

    def first_ops(self, found: Finding) -> Starts:
        """On each side, the ops at which the values first differ, or the outputs if that side loses no value."""
        sides = zip(
            self.first_lost(), (found.a, found.b), self.sites[0].nodes if self.sites else self.starts, strict=True
        )
        a, b = ([*nodes, *(x for x in (lost, blamed) if x is not None and self.sites)] for lost, blamed, nodes in sides)
        return a, b

    def flip_of_some_rows(self) -> Flip | None:
        """A flipped mask that cost an op its shadow, if most values after it are still the other side's."""
        found = self.findings[0] if self.findings and self.sites else None
        if found is None or found.reason != "no-shadow":
            return None
        if (node := (found.a, found.b)[found.side]) is None or not self.sites[0].nearly_meets(self.matching):
            return None
        if (mask := flipped_operand(self.matching.graphs[found.side], node)) is None:
            return None
        return first_flip(self.matching.graphs, ([], [mask]) if found.side else ([mask], []))

    def _search(self, starts: Starts, threshold: float) -> tuple[tuple[Region, Region], list[Site], list[Finding]]:
        regions = regions_of(self.matching, starts, threshold)
        sites = find_sites(*regions)
        blamed = [(site, self._qualified(self._blame(site, regions), site)) for site in sites]
        # A site that starts from other values on each side may only be a rewrite, so it needs more evidence.
        # So does the first, if a graph was cut short, since the other side's last values are then missing from it.
        whole = not (self._first.truncated or self._second.truncated)
        kept = [x for at, (site, x) in enumerate(blamed) if site.exact or (whole and not at) or x.reason == "arguments"]
        return regions, sites, kept

    def _blame(self, site: Site, regions: tuple[Region, Region]) -> Finding:
        found = blame(site, self.matching)
        if found.reason == "arguments" and len(found.arguments) == 1:
            ops = regions[0].nodes[:_ALIGNED_OPS], regions[1].nodes[:_ALIGNED_OPS]
            if pair := nearer_factors(self.matching.graphs, ops, found.arguments[0]):
                return Finding("arguments", pair[0], pair[1], (pair[2],))
        if found.reason == "arguments" and is_mispaired(found, site, self.matching.graphs):
            return Finding("other-values", found.a, found.b)
        return found

    def has_rounded_constants(self) -> bool:
        """Whether a side has weights or constants that may be the other side's, rounded or folded in float32."""
        if self._only_float64():
            return False
        for region, match in zip(self.regions, self.matching.sides, strict=True):
            # Rounding changes nearly every element. An input with a few other elements is other data.
            inputs = [x for x in region.leaves if region.graph.kind[x] == Kind.INPUT]
            if any(region.graph.own_unit[x] >= FLOAT32_UNIT and match.share[x] < MOSTLY for x in inputs):
                return True
        for site in self.sites:
            for graph, nodes in zip(self.matching.graphs, site.nodes, strict=True):
                if any(looks_rounded(scalar.value) for scalar in scalars_of(graph, nodes)):
                    return True
        return any(found.reason in ("rounded-constant", "unfollowed") for found in self.findings)

    def later_findings(self) -> Iterator[Finding]:
        """After an origin every value differs, but a second one still shows where the same ops get other numbers."""
        ops = [
            [node for node in region.nodes if region.graph.kind[node] == Kind.COMPUTE][:_ALIGNED_OPS]
            for region in self.regions
        ]
        names = [
            [(op_name(graph.call(node)), graph.call(node).shape) for node in nodes]
            for graph, nodes in zip(self.matching.graphs, ops, strict=True)
        ]
        for tag, a_start, a_end, b_start, b_end in _opcodes(*names):
            for a, b in zip(ops[0][a_start:a_end], ops[1][b_start:b_end], strict=False):
                same_line = self._first.line[a] == self._second.line[b]
                if tag == "equal" and (same_line or a_end - a_start >= 3):
                    numbers = [each for each in differing(self._first, a, self._second, b) if _is_other_number(each)]
                    if numbers and not self._from_python(numbers) and not self._is_innocent(a, b):
                        yield Finding("arguments", a, b, tuple(numbers), by_value=False)
                elif tag == "replace" and a_end - a_start == b_end - b_start == 1 and self._other_function(a, b):
                    yield Finding("other-op", a, b, by_value=False)

    def other_epsilons(self) -> Iterator[Finding]:
        """Rounded constants can hide the effect of an epsilon, but not the epsilon itself."""
        for a, b in zip(*(nodes.tolist() for nodes in self.matching.twins), strict=True):
            if self._first.kind[a] == self._second.kind[b] == Kind.COMPUTE:
                x, y = arguments_of(self._first, a).get("eps"), arguments_of(self._second, b).get("eps")
                if x is not None and y is not None and _is_other_number(argument := Argument("eps", x, y)):
                    yield Finding("arguments", a, b, (argument,))

    def _is_innocent(self, a: int, b: int) -> bool:
        """Whether two steps of a loop were paired, or both calls were made already while the shadows still agreed."""
        first, second = self._first, self._second
        if first.nodes["step"][a] != second.nodes["step"][b]:
            return True
        if second.makes_call(first.call(a)) and first.makes_call(second.call(b)):
            return True
        parted = min(
            (graph.nodes["step"][x] for graph, x in zip((first, second), self.first_lost(), strict=True) if x),
            default=0,
        )
        earlier = (graph.nodes["call"][graph.nodes["step"] < parted] for graph in (first, second))
        return all(
            call in calls
            for call, calls in zip((first.nodes["call"][a], second.nodes["call"][b]), earlier, strict=True)
        )

    def _other_function(self, a: int, b: int) -> bool:
        """Two different functions of one tensor, such as two activations."""
        nodes = ((self._first, a), (self._second, b))
        unary = all(
            len(graph.inputs[node]) == 1 and graph.size[graph.inputs[node][0]] == graph.size[node]
            for graph, node in nodes
        )
        forward = self._second.call(b).phase != "backward"
        return (
            unary
            and forward
            and not any(any(scalars_of(graph, [node])) for graph, node in nodes)
            and self._first.call(a).op.partition(".")[0] == self._second.call(b).op.partition(".")[0]
        )

    def _qualified(self, found: Finding, site: Site | None) -> Finding:
        if found.reason == "arguments":
            if all(is_rounding_of(each.a, each.b, self._constant_unit(found)) for each in found.arguments):
                return found._replace(reason="creep" if site and self._creeps(site) else "rounded-constant")
            return found._replace(reason="python") if self._from_python(list(found.arguments)) else found
        if (
            found.reason in ("input", "draw")
            and found.a is not None
            and found.b is not None
            and self._nearly_equal(found.a, found.b)
        ):
            return found._replace(reason="rounded-constant")
        if found.reason == "input" and (side := self._computed_unseen(found)) is not None:
            return found._replace(reason="unfollowed", side=side)
        node = (found.a, found.b)[found.side]
        if node is not None and UNLIKE_GRAPH in self.matching.graphs[found.side].call(node).arguments:
            return found._replace(reason="compiled")
        if found.reason in ("other-values", "other-op", "operands") and self._has_folded_weights(found):
            return found._replace(reason="rounded-constant")
        if (
            found.reason in ("other-values", "other-op", "operands", "hidden", "one-sided", "missing")
            and site
            and self._creeps(site)
        ):
            return found._replace(reason="creep")
        return found

    def _computed_unseen(self, found: Finding) -> int | None:
        """The side whose input may differ because of code that no shadow followed, and not because of its data."""
        if found.a is None or found.b is None:
            return None
        first, second = self.matching.graphs
        a, b = first.call(found.a).arguments.get(COMPUTED_BY), second.call(found.b).arguments.get(COMPUTED_BY)
        if a == b != "":
            return None
        rows = zip(first.inputs[found.a], second.inputs[found.b], strict=False)
        if any(first.kind[x] == second.kind[y] == Kind.INPUT and self.matching.differ(x, y) for x, y in rows):
            return None
        return int(b is not None)

    def _has_folded_weights(self, found: Finding) -> bool:
        """Whether an op has 16-bit weights of its own, and gives one of the other side's values to their precision."""
        for side, node in enumerate((found.a, found.b)):
            if node is None:
                continue
            own, other = self.matching.graphs[side], self.matching.graphs[1 - side]
            weights = [x for x in own.inputs[node] if own.kind[x] == Kind.INPUT and own.own_unit[x] > FLOAT32_UNIT]
            if (self.matching.sides[side].share[weights] < MOSTLY).any():
                alike = np.flatnonzero(other.size == own.size[node])[:_ALIGNED_OPS].tolist()
                if any(self._nearly_equal(*((x, node) if side else (node, x))) for x in alike):
                    return True
        return False

    def _constant_unit(self, found: Finding) -> float:
        """The precision of the tensors that hold the constants, or float32's for plain numbers."""
        units = [FLOAT64_UNIT if self._only_float64() else FLOAT32_UNIT]
        for graph, node in zip(self.matching.graphs, (found.a, found.b), strict=True):
            if node is not None and "constant" in arguments_of(graph, node):
                units += [
                    graph.own_unit[source]
                    for source in graph.inputs[node]
                    if graph.kind[source] == Kind.INPUT and graph.size[source] == 1
                ]
        return max(units)

    def _only_float64(self) -> bool:
        """With no narrower value on either side, nothing explains a constant that has lost digits."""
        return all(graph.own_unit.max(initial=0) <= FLOAT64_UNIT for graph in self.matching.graphs)

    def _nearly_equal(self, a: int, b: int) -> bool:
        x, y = self._first.nodes[a], self._second.nodes[b]
        if self.matching.sides[1].share[b] >= MOSTLY:
            return False
        tolerance = 8 * max(self._first.own_unit[a], self._second.own_unit[b])
        size = np.sqrt(x["squares"] / self._first.size[a] * min(self._first.size[a], 128))
        return bool(
            tolerance
            and abs(x["squares"] - y["squares"]) <= tolerance * x["squares"]
            and abs(x["order"] - y["order"]) <= tolerance * size
        )

    def _from_python(self, arguments: list[Argument]) -> bool:
        """Whether the rounding of the values that Python read from tensors could make the numbers differ so much."""
        error = max(python_error(graph.numbers) for graph in self.matching.graphs)
        return all(
            type(each.a) is type(each.b) is float
            and not (is_literal(each.a) and is_literal(each.b))
            and abs(each.a - each.b) <= 100 * error * abs(each.a)
            for each in arguments
        )

    def _creeps(self, site: Site) -> bool:
        """Whether the values before the site only just match, and those in it nearly do."""
        # Rounded constants use up much of their tolerance from the first op on, and only a loop of steps adds to that.
        if self.matching.constants and not (self._first.steps or self._second.steps):
            return False
        for graph, match, nodes in zip(self.matching.graphs, self.matching.sides, site.nodes, strict=True):
            shared = _shared_inputs(graph, match, nodes)
            if shared and match.strain[shared].max() > _STRAINED:
                return any(
                    not (self._relaxed.sides[side].share[own] < MOSTLY).all()
                    for side, own in enumerate(site.nodes)
                    if own
                )
        return False


def _is_clear(findings: list[Finding]) -> bool:
    return bool(findings) and findings[0].reason in ("arguments", "indices")


def _shared_inputs(graph: Graph, match: SideMatch, nodes: list[int]) -> list[int]:
    """The values that the first nodes of a site are computed from, and that the other side has."""
    through = np.isnan(match.share)
    through[nodes[:4]] = True
    return [
        x
        for node in graph.ancestors(nodes[:4], through)
        for x in graph.inputs[node]
        if not through[x] and match.share[x] > 0
    ]


def _is_other_number(argument: Argument) -> bool:
    numbers = {type(argument.a), type(argument.b)}
    plain = numbers <= {int, float} and (
        float in numbers or not argument.name.startswith(("dim", "index", "start", "end"))
    )
    return (plain or numbers == {str}) and not is_rounding_of(argument.a, argument.b)


def _opcodes(a: Sequence[object], b: Sequence[object]) -> list[tuple[str, int, int, int, int]]:
    if a == b:
        return [("equal", 0, len(a), 0, len(b))]
    return list(difflib.SequenceMatcher(None, a[:1000], b[:1000], autojunk=False).get_opcodes())
