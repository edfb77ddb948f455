"""Is the difference between two shadowed captures rounding, or logic, random numbers or data?

When in doubt the answer is `undecided`, with the reason. It is never `rounding`.
"""

import functools
from collections.abc import Callable, Iterable

import numpy as np

from repro_audit.compare.tolerance import NO_RULES, Rules
from repro_audit.protocol.shadow import NO_HINTS, Kind, ShadowHints
from repro_audit.shadow import ties
from repro_audit.shadow.arguments import op_name
from repro_audit.shadow.findings import Finding
from repro_audit.shadow.gaps import AGREEMENT, OutputGap, measure
from repro_audit.shadow.gate import refusal_of
from repro_audit.shadow.graph import Graph, has_shadow
from repro_audit.shadow.matching import Matching
from repro_audit.shadow.names import pair_names
from repro_audit.shadow.origins import loader_origin, origin_at, origins_of
from repro_audit.shadow.outputs import Run
from repro_audit.shadow.precision import absorbing_addition, less_accurate, where_error_enters
from repro_audit.shadow.rearranged import rearrangement
from repro_audit.shadow.result import Judgement, Nature, Origin, Rearranged, Reason, undecided
from repro_audit.shadow.search import Search, Starts, python_error
from repro_audit.shadow.steps import Steps, series_curves
from repro_audit.storage.tensor import Bundle

__all__ = ["has_shadow", "judge", "judge_runs", "undecided"]

_NATURES: dict[Reason, Nature] = {
    **dict.fromkeys(("arguments", "other-op", "operands", "one-sided", "missing", "other-values", "indices"), "logic"),
    **dict.fromkeys(("input", "rows", "loader"), "data"),
    "draw": "random",
}
_DOUBTS: dict[Reason, str] = {
    "no-shadow": "the shadows part at {op}{at}, which has no float64 form",
    "python": "the shadows part at {op}{at}, whose argument Python computed from a rounded value",
    "rounded-constant": "{op}{at} gets the other side's values in a rounded form, which hides any smaller difference",
    "hidden": "the shadows part at {op}{at}, though its inputs and arguments seem to be the same",
    "creep": "float64's own rounding has grown too large by {op}{at}, and the sides run other ops after it",
}
# The sign and the order of these ops' vectors are arbitrary.
_DECOMPOSITIONS = ("svd", "eig", "qr", "pca")


def judge(a: Bundle, b: Bundle, rules: Rules = NO_RULES) -> Judgement:
    """Of `rules`, only the choice of names counts."""
    if missing := [bundle.label for bundle in (a, b) if not has_shadow(bundle)]:
        return undecided(f"{missing[0]} has no shadows, which `run --shadow` stores")
    return _Pair(a, b, rules).judgement


def judge_runs(
    run_a: Callable[[ShadowHints], Bundle], run_b: Callable[[ShadowHints], Bundle], rules: Rules = NO_RULES
) -> Judgement:
    """Each function makes its side's shadowed capture. A side is run again where that gives a sharper answer."""
    runs, hints = (run_a, run_b), (NO_HINTS, NO_HINTS)
    captures = [run(NO_HINTS) for run in runs]
    for _ in range(2):
        if not all(map(has_shadow, captures)):
            break
        pair = _Pair(captures[0], captures[1], rules)
        better = pair.better_hints(hints)
        if better == hints:
            return pair.judgement
        captures = [
            capture if new == old else run(new)
            for run, capture, new, old in zip(runs, captures, better, hints, strict=True)
        ]
        hints = better
    return judge(captures[0], captures[1], rules)


class _Pair:
    def __init__(self, a: Bundle, b: Bundle, rules: Rules) -> None:
        self._runs = Run(a), Run(b)
        self._graphs = self._runs[0].graph, self._runs[1].graph
        self._steps = Steps(*self._graphs)
        self._matching = Matching(*self._graphs)
        matches = pair_names(a.tensors, b.tensors, rules.rename, resumed=bool(self._steps.start))
        matches = [match for match in matches if rules.selects(*match.names)]
        self._gaps: list[OutputGap] = []
        self._rearranged: list[Rearranged] = []
        # Outputs whose shadows, too, only changed sign or order.
        self._same_vectors: set[str] = set()
        with np.errstate(all="ignore"):
            for name_a, name_b in matches:
                if name_a is not None and name_b is not None:
                    self._measure(name_a, name_b)
        lone = [f"only {'B' if x.a is None else 'A'} has the output {x.names[0]}" for x in matches if len(x.names) == 1]
        others = [x for x in pair_names(a.others, b.others, rules.rename) if rules.selects(*x.names)]
        texts = [x.names[0] for x in others if a.others.get(x.a or "") != b.others.get(x.b or "")]
        self._blind = [gap for gap in self._gaps if not (gap.shadowed or gap.same_bits or gap.gap == 0)]
        # Differences that the shadows say nothing about.
        self._unseen = [
            *lone,
            *(
                f"{gap.name} differs, and has {'no shadow' if gap.same_shape else 'another shape'}"
                for gap in self._blind
            ),
            *(f"{name} differs, and is not a number" for name in texts),
        ]
        if not self._gaps:
            self._unseen.append("the sides have no output in common")

    def _measure(self, name_a: str, name_b: str) -> None:
        a, b = self._runs[0].output(name_a), self._runs[1].output(name_b)
        gap = measure(a, b)
        self._gaps.append(gap)
        if (
            (gap.gap or 0) > 1e-2
            and gap.is_float
            and len(a.shape) == 2
            and a.actual is not None
            and b.actual is not None
            and a.actual.size == a.shape[0] * a.shape[1]
        ):
            if found := rearrangement(name_a, a.actual.reshape(a.shape), b.actual.reshape(b.shape), 1e-2):
                self._rearranged.append(found)
                if (
                    a.shadow is not None
                    and b.shadow is not None
                    and rearrangement(name_a, a.shadow.reshape(a.shape), b.shadow.reshape(b.shape), 100 * AGREEMENT)
                ):
                    self._same_vectors.add(name_a)

    def better_hints(self, hints: tuple[ShadowHints, ShadowHints]) -> tuple[ShadowHints, ShadowHints]:
        if not any(gap.parted for gap in self._gaps):
            return hints
        better = []
        for side, graph in enumerate(self._graphs):
            other, old = self._graphs[1 - side], hints[side]
            loaded = other.keys((other.kind == Kind.INPUT) & (other.own_unit > 0)) - graph.keys(
                graph.kind == Kind.INPUT
            )
            resumed_at = self._steps.offsets[1 - side]
            anchors = loaded if resumed_at else loaded & graph.keys((graph.error > 0) & (graph.size > 1))
            from_step = old.from_step
            if (
                graph.truncated
                and (parting := self._steps.parting())
                and parting[0] >= graph.nodes["step"].max() + self._steps.offsets[side]
            ):
                from_step = max(parting[0] - self._steps.offsets[side] - 1, 0)
            better.append(ShadowHints(old.anchors | anchors, from_step))
        return better[0], better[1]

    @functools.cached_property
    def judgement(self) -> Judgement:
        with np.errstate(all="ignore"):
            found = self._decide()
        found.gap = max((gap.gap for gap in self._gaps if gap.gap is not None), default=None)
        found.shadow_gap = max((gap.shadow_gap for gap in self._gaps if gap.shadow_gap is not None), default=None)
        found.rearranged = self._rearranged
        self._add_steps(found)
        found.refusal = refusal_of(found, self._unseen, any(gap.beyond_constants for gap in self._gaps))
        return found

    def _decide(self) -> Judgement:
        parted = [gap for gap in self._gaps if gap.parted]
        if not (parted or self._unseen):
            same = all(gap.same_bits for gap in self._gaps)
            return Judgement(nature=None) if same else self._rounding()
        if (
            parted
            and all(gap.name in self._same_vectors for gap in parted)
            and self._decomposes(self._nodes(parted))
            and not self._unseen
        ):
            return Judgement(nature="rounding")
        beyond = [gap for gap in parted if gap.beyond_noise]
        starts = self._starts([*(beyond or parted), *self._blind])
        search = Search(self._matching, starts)
        certain = [found for found in search.findings if found.reason == "arguments" and self._computes(found)]
        if not (beyond or self._blind):
            return self._not_rounding(search, certain) if certain else self._rounding()
        notes = []
        if search.has_rounded_constants() and not (certain and certain[0] is search.findings[0]):
            beyond = [gap for gap in beyond if gap.beyond_constants]
            search = Search(Matching(*self._graphs, constants=True), self._starts([*beyond, *self._blind]))
            if certain := [*certain, *search.other_epsilons()]:
                return self._not_rounding(search, [*search.findings, *certain] if beyond else certain)
            if not (beyond or search.findings):
                limit = max((gap.constants_noise for gap in parted), default=0)
                notes = [
                    f"A side has constants or weights that were rounded to float32, so a fault below {limit:.0e} would not show."
                ]
                self._matching = search.matching
        if search.findings and (beyond or search.findings[0].reason in _NATURES):
            return self._not_rounding(search, search.findings)
        if not beyond:
            return self._rounding(notes)
        if (parting := self._steps.parting()) and any(graph.truncated for graph in self._graphs):
            return self._after_the_graph(*parting)
        return undecided(f"the shadows of {beyond[0].name} differ, but no op was found at which they part")

    def _not_rounding(self, search: Search, findings: list[Finding]) -> Judgement:
        first = findings[0]
        if flip := ties.flip_behind(self._graphs, first):
            return Judgement(nature="rounding", origins=[self._tie(flip)])
        later = list(search.later_findings())
        if all(found.reason == "creep" for found in findings) and not later and not self._new_lines(first):
            return self._rounding(["The program amplifies rounding so much that even its shadows creep apart."])
        # A doubt comes first only if nothing was found by value that is certain.
        findings = [found for found in findings if found.reason in _NATURES] or findings
        origins = origins_of([*findings, *(later if findings[0].reason in _NATURES else ())], self._graphs)
        if loader := loader_origin(*self._graphs):
            origins = [loader, *(origin for origin in origins if origin.arguments and origin.reason == "arguments")]
        origin = origins[0]
        if origin.reason in _NATURES:
            return Judgement(nature=_NATURES[origin.reason], origins=origins)
        at = f" at {origin.source}" if origin.source else ""
        return Judgement(
            nature="undecided", reason=_DOUBTS[origin.reason].format(op=origin.op, at=at), origins=origins[:1]
        )

    def _rounding(self, notes: Iterable[str] = ()) -> Judgement:
        """The shadows agree."""
        moved = [gap for gap in self._gaps if not gap.same_bits]
        tokens = self._steps.token_nodes(self._steps.first_with_other_bits())
        decided = self._nodes(gap for gap in moved if not gap.is_float)
        a, b = (
            [*tokens[side], *decided[side], *(ties.read_by_python(self._graphs[side]) if self._unseen else ())]
            for side in (0, 1)
        )
        flip = ties.first_flip(self._graphs, (a, b))
        if self._unseen and not flip:
            return undecided(self._unseen[0])
        found = Judgement(nature="rounding", notes=list(notes), origins=[self._tie(flip)] if flip else [])
        rearranged = {each.output for each in self._rearranged}
        worse = less_accurate(gap for gap in self._gaps if gap.name not in rearranged)
        # After a flipped token a side is far from its shadow, through no fault of its arithmetic.
        if worse and not (any(tokens) and self._graphs[0].unit.max() == self._graphs[1].unit.max()):
            side = int(worse.side == "b")
            starts = self._starts([gap for gap in moved if gap.name == worse.output])[side]
            found.worse = worse
            found.origins = [*filter(None, [where_error_enters(self._matching, side, starts)]), *found.origins]
        elif not flip:
            found.origins = list(filter(None, [absorbing_addition(self._graphs, self._nodes(moved))]))
        return found

    def _after_the_graph(self, step: int, jumps: bool) -> Judgement:
        if jumps:
            found = undecided(f"the shadows jump apart at step {step}, after the last op that was recorded")
        else:
            found = self._rounding(["The program amplifies rounding so much that even its shadows creep apart."])
        return found

    def _add_steps(self, found: Judgement) -> None:
        steps, series = self._steps, series_curves(self._gaps)
        for origin in found.origins:
            if origin.step is not None:
                origin.step += steps.offsets[origin.side == "b"]
        if steps.start:
            found.resumed = ("b" if steps.offsets[1] else "a", steps.start)
        if found.nature is None:
            return
        found.curves = [*series, *filter(None, [steps.curve])]
        by_shadow = found.nature != "rounding"
        if steps.kind == "optimizer" and by_shadow:
            step = found.origins[0].step if found.origins else (steps.parting() or (None,))[0]
            found.first_step = max(step, steps.start) if step is not None and step < steps.end else None
        elif steps.kind:
            found.first_step = steps.first_with_other_bits()
        found.step_kind = steps.kind if found.first_step is not None else None
        if found.first_step is None and steps.kind != "optimizer":
            limit = AGREEMENT if by_shadow else 0
            differing = (
                step
                for curve in series
                for step, gap in zip(curve.steps, curve.shadow_gaps if by_shadow else curve.gaps, strict=True)
                if gap > limit
            )
            found.first_step = min(differing, default=None)
            found.step_kind = "series" if found.first_step is not None else None

    def _nodes(self, gaps: Iterable[OutputGap]) -> Starts:
        gaps = list(gaps)
        return [node for gap in gaps for node in gap.nodes[0]], [node for gap in gaps for node in gap.nodes[1]]

    def _starts(self, gaps: list[OutputGap]) -> Starts:
        """Where to walk back from. A result with no node was made from the values that left the graph."""
        starts = self._nodes(gaps)
        # What Python read may be a scratch value, so it counts only if the results are further apart than rounding.
        rounding = 100 * max(map(python_error, self._graphs))
        from_python = any(not gap.shadowed and gap.same_shape and (gap.gap or 0) > rounding for gap in gaps)
        for graph, nodes in zip(self._graphs, starts, strict=True):
            if any(node < 0 for node in nodes) and graph.truncated:
                nodes += [step.node for step in graph.steps if step.node >= 0][-1:] or range(
                    max(graph.count - 200, 0), graph.count
                )
            if from_python:
                nodes += np.unique(graph.numbers["node"]).tolist() + [
                    value.node for *_, value in graph.values if value.digest
                ]
        return starts

    def _computes(self, found: Finding) -> bool:
        """As opposed to filling in or picking data, which may have no bearing on the outputs."""
        graph, node = self._graphs[1], found.b
        return node is not None and graph.kind[node] == Kind.COMPUTE and bool(graph.inputs[node])

    def _decomposes(self, starts: Starts) -> bool:
        names = {
            op_name(graph.call(node))
            for graph, nodes in zip(self._graphs, starts, strict=True)
            for node in graph.ancestors(nodes)
        }
        return any(word in name for name in names for word in _DECOMPOSITIONS)

    def _new_lines(self, found: Finding) -> bool:
        """Whether, once the shadows have crept apart, the sides go on to other ops than each other's for the first time."""
        fresh = []
        for graph, node in zip(self._graphs, (found.a, found.b), strict=True):
            _, firsts = np.unique(graph.line, return_index=True)
            late = [
                first for first in sorted(firsts.tolist()) if first > (node or 0) and graph.kind[first] == Kind.COMPUTE
            ]
            fresh.append([(graph.call(first).op, graph.call(first).arguments) for first in late])
        return fresh[0] != fresh[1]

    def _tie(self, flip: ties.Flip) -> Origin:
        graph: Graph = self._graphs[flip.side]
        return origin_at(graph, flip.side, flip.node, "tie", flip.margin)
