"""Decides the nature of a difference.

1. The outputs' shadows agree: rounding, unless an op's other argument shows in their last digits.
2. They differ by no more than float64's own rounding could explain: rounding, unless an op has other arguments.
3. A side has constants that were rounded to float32: compare again, with the tolerance that those call for.
4. Otherwise the first origin decides. A flipped decision and a slow creep are still rounding.
"""

import re

import numpy as np

from repro_audit.protocol.shadow import Kind
from repro_audit.shadow import ties
from repro_audit.shadow.faint_arguments import NOISE, faint_argument
from repro_audit.shadow.findings import Finding
from repro_audit.shadow.indirect_causes import traced_back
from repro_audit.shadow.matching import Matching
from repro_audit.shadow.origins import loader_origin, origin_at, origins_of
from repro_audit.shadow.output_distance import OutputGap
from repro_audit.shadow.precision import absorbing_addition, less_accurate, where_error_enters
from repro_audit.shadow.python_ties import doubt_before
from repro_audit.shadow.random_choices import other_pick
from repro_audit.shadow.result import Judgement, Nature, Origin, Reason, undecided
from repro_audit.shadow.run_pair import RunPair
from repro_audit.shadow.search import Search
from repro_audit.shadow.upstream import leaking_op

_LOGIC: tuple[Reason, ...] = (
    "arguments",
    "other-op",
    "operands",
    "one-sided",
    "missing",
    "other-values",
    "scaled",
    "indices",
    "alias",
    "order",
)
_NATURES: dict[Reason, Nature] = {
    **dict.fromkeys(_LOGIC, "logic"),
    "input": "data",
    "rows": "data",
    "loader": "data",
    "draw": "random",
}
_DOUBTS: dict[Reason, str] = {
    "no-shadow": "the shadows part at {op}, which has no float64 form",
    "unfollowed": "no shadow follows {op}, which gives the sides other values: from other data, or by other code",
    "compiled": "{op} and its ops run one by one differ by more than rounding, so the compiler may have a bug",
    "python": "the shadows part at {op}, whose argument Python computed from a rounded value",
    "rounded-constant": "{op} gets the other side's values in a rounded form, which hides any smaller difference",
    "hidden": "the shadows part at {op}, though its inputs and arguments seem to be the same",
    "creep": "float64's own rounding has grown too large by {op}, and the sides run other ops after it",
}
_CREEP = "The program amplifies rounding until even its shadows creep apart, so a later fault would not show."
# Outputs may be this many times further apart than the parameters that they came from.
_AMPLIFIED = 1e3
# The sign and the order of these ops' vectors are arbitrary.
_DECOMPOSITIONS = re.compile(r"svd|pca|(?<![a-z])(eig|qr)")


class Decision:
    def __init__(self, runs: RunPair) -> None:
        self._runs = runs
        self._graphs = runs.graphs
        self._matching = Matching(*self._graphs)

    def judgement(self) -> Judgement:
        runs = self._runs
        parted = [gap for gap in runs.gaps if gap.parted]
        if not (parted or runs.unseen):
            moved = [gap for gap in runs.gaps if gap.distance > NOISE]
            if moved and (faint := faint_argument(self._matching, runs.nodes(moved))):
                return Judgement(nature="logic", origins=origins_of([faint], self._graphs))
            return self._rounding()
        if not runs.unseen and self._only_other_signs(parted):
            return Judgement(nature="rounding")
        beyond = [gap for gap in parted if gap.beyond_noise]
        small = any(gap.elements.beyond_noise for gap in beyond)
        search = Search(self._matching, runs.starts([*(beyond or parted), *runs.blind]), small)
        certain = [found for found in search.findings if self._is_certain(found)]
        if not (beyond or runs.blind):
            return self._not_rounding(search, certain) if certain else self._rounding()
        notes = []
        if search.has_rounded_constants() and not (certain and certain[0] is search.findings[0]):
            limit = max((gap.constants_noise for gap in parted), default=0)
            beyond = [gap for gap in beyond if gap.beyond_constants]
            self._matching = Matching(*self._graphs, constants=True)
            search = Search(self._matching, runs.starts([*beyond, *runs.blind]), small)
            if certain := [*certain, *search.other_epsilons()]:
                return self._not_rounding(search, [*search.findings, *certain])
            notes = [
                f"A side's constants or weights were rounded to float32, so a fault below {limit:.0e} would not show."
            ]
        if search.findings and (beyond or search.findings[0].reason in (*_NATURES, "unfollowed")):
            return self._not_rounding(search, search.findings)
        return self._without_origin(beyond[0]) if beyond else self._rounding(notes)

    def _not_rounding(self, search: Search, findings: list[Finding]) -> Judgement:
        later = list(search.later_findings())
        if flip := ties.flip_behind(self._graphs, findings[0], search.first_lost()) or search.flip_of_some_rows():
            if not (later or any(map(self._is_certain, findings))):
                return Judgement(nature="rounding", origins=[self._tie(flip)])
            reason = (
                "rounding flipped a decision, and ops get other arguments after it, as a result of that or of a bug"
            )
            origins = origins_of([*filter(self._is_certain, findings), *later], self._graphs)
            return Judgement(nature="undecided", reason=reason, origins=[self._tie(flip), *origins])
        if (
            all(found.reason == "creep" for found in findings)
            and not later
            and not self._go_on_differently(findings[0])
        ):
            return self._rounding([_CREEP])
        # Once a value is in doubt, only other arguments prove anything about the values that follow.
        doubt = findings[0].reason not in _NATURES
        proven = [found for found in findings if (self._is_certain(found) if doubt else found.reason in _NATURES)]
        origins = origins_of([*proven, *later] if proven else findings[:1], self._graphs)
        if loader := loader_origin(*self._graphs):
            origins = [loader, *(origin for origin in origins if origin.reason == "arguments")]
        elif pick := other_pick(self._graphs, findings[0]):
            origins = [pick]
        first = origins[0]
        if first.reason in _NATURES:
            if not loader and (tie := doubt_before(self._graphs, search.first_lost())):
                reason = f"{tie.text}, so the later difference may follow from that, or from a bug"
                return Judgement(nature="undecided", reason=reason, origins=[tie.origin, *origins])
            if proven and not (loader or first.reason in ("input", "draw")):
                ends = search.first_ops(proven[0])
                origins[0] = traced_back(search.matching, proven[0], first, ends, search.starts)
            return Judgement(nature=_NATURES[first.reason], origins=origins)
        op = f"{first.op} ({first.source})" if first.source else first.op
        return Judgement(nature="undecided", reason=_DOUBTS[first.reason].format(op=op), origins=origins)

    def _without_origin(self, gap: OutputGap) -> Judgement:
        parting = self._runs.steps.parting()
        if not (parting and any(graph.truncated for graph in self._graphs)):
            return undecided(f"the shadows of {gap.name} differ, but no op was found at which they part")
        if parting.jumps:
            return undecided(f"the shadows jump apart at step {parting.step}, after the last op that was recorded")
        assert self._runs.steps.curve
        if gap.distance > _AMPLIFIED * max(self._runs.steps.curve.shadow_gaps):
            return undecided(f"the shadows of {gap.name} are much further apart than those of the parameters")
        return self._rounding([_CREEP])

    def _rounding(self, notes: list[str] | None = None) -> Judgement:
        """The shadows agree, as far as they can."""
        runs = self._runs
        moved = [gap for gap in runs.gaps if not gap.same_bits]
        tokens = runs.steps.nodes_of_first_other_token()
        decided = runs.nodes(gap for gap in moved if not gap.is_float or gap.from_python)
        a, b = (
            [*tokens[side], *decided[side], *(ties.read_by_python(graph) if runs.unseen else ())]
            for side, graph in enumerate(self._graphs)
        )
        flip = ties.first_flip(self._graphs, (a, b))
        found = Judgement(nature="rounding", notes=notes or [], origins=[self._tie(flip)] if flip else [])
        # A flipped decision explains other text or another length, but not every number that Python computed.
        if runs.unseen and not (
            (flip or any(tokens)) and all(gap.gap is None or not gap.is_float for gap in runs.blind)
        ):
            return Judgement(nature="undecided", reason=runs.unseen[0], origins=found.origins)
        rearranged = {each.output for each in runs.rearranged}
        worse = less_accurate(gap for gap in runs.gaps if gap.name not in rearranged)
        # After a flipped token a side is far from its shadow, through no fault of its arithmetic.
        if worse and not (any(tokens) and self._graphs[0].unit_at([]) == self._graphs[1].unit_at([])):
            side = int(worse.side == "b")
            starts = runs.starts([gap for gap in moved if gap.name == worse.output])[side]
            found.worse = worse
            found.origins = [*filter(None, [where_error_enters(self._matching, side, starts)]), *found.origins]
        elif not flip:
            ends = runs.nodes(moved)
            origin = absorbing_addition(self._graphs, ends) or leaking_op(self._matching, ends)
            found.origins = [origin] if origin else []
        return found

    def _is_certain(self, found: Finding) -> bool:
        """Other arguments to arithmetic. Filling in or picking other data may have no bearing on the outputs."""
        graph, node = self._graphs[1], found.b
        computes = node is not None and graph.kind[node] == Kind.COMPUTE and bool(graph.inputs[node])
        return found.reason == "arguments" and computes

    def _only_other_signs(self, parted: list[OutputGap]) -> bool:
        if not self._runs.same_vectors.issuperset(gap.name for gap in parted):
            return False
        sides = zip(self._graphs, self._runs.nodes(parted), strict=True)
        names = {graph.call(node).op.lower() for graph, nodes in sides for node in graph.ancestors(nodes)}
        return any(map(_DECOMPOSITIONS.search, names))

    def _go_on_differently(self, creep: Finding) -> bool:
        """Whether the lines that first run after the shadows have crept apart are other ones on each side."""
        fresh = []
        for graph, node in zip(self._graphs, (creep.a, creep.b), strict=True):
            firsts = np.sort(np.unique(graph.line, return_index=True)[1])
            late = firsts[(firsts > (node or 0)) & (graph.kind[firsts] == Kind.COMPUTE)].tolist()
            fresh.append([(graph.call(first).op, graph.call(first).arguments) for first in late])
        return fresh[0] != fresh[1]

    def _tie(self, flip: ties.Flip) -> Origin:
        return origin_at(self._graphs[flip.side], flip.side, flip.node, "tie", flip.margin)
