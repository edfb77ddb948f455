"""Two shadowed runs, with their outputs paired and measured."""

from collections.abc import Iterable

import numpy as np

from repro_audit.compare.tolerance import Rules
from repro_audit.shadow.output_distance import AGREEMENT, OutputGap, measure, unseen_text
from repro_audit.shadow.output_pairing import pair_names
from repro_audit.shadow.outputs import Output, Run
from repro_audit.shadow.python_numbers import python_error
from repro_audit.shadow.rearranged import rearrangement
from repro_audit.shadow.result import Rearranged
from repro_audit.shadow.resumed import is_end_of, outside_overlap
from repro_audit.shadow.steps import Steps
from repro_audit.storage.tensor import Bundle

# Nodes of A and of B.
Starts = tuple[list[int], list[int]]
# Vectors this close are the same but for their sign.
_SAME_VECTORS = 1e-2
_LAST_NODES = 200


class RunPair:
    def __init__(self, a: Bundle, b: Bundle, rules: Rules) -> None:
        self._runs = Run(a), Run(b)
        self.graphs = self._runs[0].graph, self._runs[1].graph
        self.steps = Steps(*self.graphs)
        for graph, offset in zip(self.graphs, self.steps.offsets, strict=True):
            graph.nodes["step"] += offset
        self.gaps: list[OutputGap] = []
        self.rearranged: list[Rearranged] = []
        # The outputs whose shadows, too, only changed sign or order.
        self.same_vectors: set[str] = set()
        resumed = bool(self.steps.start)
        full, later = self._runs if self.steps.offsets[1] else self._runs[::-1]
        # The results that differ only because one run resumed.
        self.outside_overlap = outside_overlap(full, later, self.steps.start) if resumed else []
        aside = set(self.outside_overlap)
        tensors, texts_of = (
            [[name for name in names if name not in aside] for names in both]
            for both in ((a.tensors, b.tensors), (a.others, b.others))
        )
        matches = [x for x in pair_names(tensors[0], tensors[1], rules.rename, resumed) if rules.selects(*x.names)]
        for name_a, name_b in matches:
            if name_a is not None and name_b is not None:
                self._measure(self._runs[0].output(name_a), self._runs[1].output(name_b), resumed)
        # The outputs that differ, and that the shadows say nothing about.
        self.blind = [gap for gap in self.gaps if not (gap.shadowed or gap.same_bits or gap.gap == 0)]
        others = [x for x in pair_names(texts_of[0], texts_of[1], rules.rename) if rules.selects(*x.names)]
        texts = [x.names[0] for x in others if a.others.get(x.a or "") != b.others.get(x.b or "")]
        # Every such difference, as a sentence.
        self.unseen = [
            *map(unseen_text, self.blind),
            *(f"only {'A' if x.b is None else 'B'} has the output {x.names[0]}" for x in matches if len(x.names) == 1),
            *(f"{name} differs, and is not a number" for name in texts),
            *["the sides have no output in common"] * (not self.gaps),
        ]
        if resumed and all(gap.same_bits for gap in self.gaps):
            self.unseen += filter(None, [self.steps.unseen_by_results()])

    def nodes(self, gaps: Iterable[OutputGap]) -> Starts:
        gaps = list(gaps)
        return [node for gap in gaps for node in gap.nodes[0]], [node for gap in gaps for node in gap.nodes[1]]

    def starts(self, gaps: list[OutputGap]) -> Starts:
        """Where to walk back from. A result with no node was made from the values that left the graph."""
        starts = self.nodes(gaps)
        # What Python read may be a scratch value, so it counts only if the results are further apart than rounding.
        rounding = 100 * max(python_error(graph.numbers) for graph in self.graphs)
        from_python = any(
            not gap.shadowed and (gap.gap is None or gap.gap > rounding) and not any(gap.nodes) for gap in gaps
        )
        for graph, nodes in zip(self.graphs, starts, strict=True) if from_python else ():
            nodes += np.unique(graph.numbers["node"]).tolist()
            nodes += graph.handed_over + [value.node for *_, value in graph.values if value.digest]
        # What the full run computed before the other resumed has no counterpart, and is no fault.
        for graph, nodes in zip(self.graphs, starts, strict=True) if self.steps.start else ():
            nodes[:] = [node for node in nodes if node < 0 or graph.nodes["step"][node] >= self.steps.start]
        if not any(
            graph.truncated and min(nodes, default=0) < 0 for graph, nodes in zip(self.graphs, starts, strict=True)
        ):
            return starts
        # One graph may reach further than the other, so start from the last step that both have.
        a, b = (list(range(max(graph.count - _LAST_NODES, 0), graph.count)) for graph in self.graphs)
        return self.steps.last_recorded() or (a, b)

    def _measure(self, a: Output, b: Output, resumed: bool) -> None:
        full, later = (a, b) if self.steps.offsets[1] else (b, a)
        if resumed and full.actual is not None and later.actual is not None and is_end_of(later.shape, full.shape):
            a, b = (side.last(later.actual.size) if later.actual.size else side for side in (a, b))
        gap = measure(a, b)
        if gap.parted and a.candidates and b.candidates and self._is_coincidence(a, b):
            gap = measure(*(x._replace(shadow=None, candidates=None, nodes=[]) for x in (a, b)))
        self.gaps.append(gap)
        if a.actual is None or b.actual is None or (gap.gap or 0) <= _SAME_VECTORS or not gap.is_float:
            return
        if found := rearrangement(a.name, a.shape, a.actual, b.actual, _SAME_VECTORS):
            self.rearranged.append(found)
            if a.shadow is not None and b.shadow is not None:
                self.same_vectors |= (
                    {a.name} if rearrangement(a.name, a.shape, a.shadow, b.shadow, 100 * AGREEMENT) else set()
                )

    def _is_coincidence(self, a: Output, b: Output) -> bool:
        """Whether two Python numbers were taken for tensors' values that both sides have, and so are not those."""
        assert a.candidates and b.candidates
        for own, graph in ((a.candidates, self.graphs[1]), (b.candidates, self.graphs[0])):
            theirs = np.sort(np.append(graph.numbers["shadow"], np.inf))
            shadows = np.array([each[0].shadow for each in own if each[0].node >= 0])
            radius = AGREEMENT * np.abs(shadows)
            if not (
                theirs[np.minimum(np.searchsorted(theirs, shadows - radius), len(theirs) - 1)] <= shadows + radius
            ).all():
                return False
        return True
