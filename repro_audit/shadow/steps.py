"""Training steps, generated tokens and recorded series: where two runs first differ, and how the gap grows."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from repro_audit.protocol.shadow import Kind, Step, StepKind
from repro_audit.shadow.graph import Graph
from repro_audit.shadow.output_distance import AGREEMENT, OutputGap
from repro_audit.shadow.output_pairing import series_of
from repro_audit.shadow.result import Curve, Judgement
from repro_audit.shadow.rms import Values
from repro_audit.storage.tensor import Array

# Shadows jump, rather than creep, if their gap grows this many times in one step.
_JUMP = 1e3
# Once they are further apart than this, a ReLU that flips makes them jump too.
_STILL_CLOSE = 1e-8


class Parting(NamedTuple):
    """The step at which the parameters' shadows jump apart, or else the first at which they have crept apart."""

    step: int
    jumps: bool


class Steps:
    def __init__(self, a: Graph, b: Graph) -> None:
        kinds = {step.kind for step in a.steps} & {step.kind for step in b.steps}
        self.kind: StepKind | None = min(kinds, default=None)
        steps_a, steps_b = ([step for step in graph.steps if step.kind == self.kind] for graph in (a, b))
        # The number, in the full run, of each side's first step.
        self.offsets = 0, 0
        if self.kind == "optimizer" and len(steps_a) != len(steps_b):
            self.offsets = (0, _resumed_at(steps_a, b)) if len(steps_a) > len(steps_b) else (_resumed_at(steps_b, a), 0)
        self.start = max(self.offsets)
        self._pairs = list(zip(steps_a[self.offsets[1] :], steps_b[self.offsets[0] :], strict=False))
        self.end = self.start + len(self._pairs)
        # How many steps each side has taken when it ends, with those before its checkpoint.
        self.totals = self.offsets[0] + len(steps_a), self.offsets[1] + len(steps_b)
        self.curve = self._curve() if self.kind == "optimizer" else None

    def first_with_other_bits(self) -> int | None:
        for number, (a, b) in enumerate(self._pairs, self.start):
            x, y = _values(a.actual), _values(b.actual)
            if self.kind == "token":
                # One side may generate for a larger batch.
                differs = (x != y).any() if x.size == y.size else not (np.isin(x, y).all() or np.isin(y, x).all())
            else:
                differs = a.actual != b.actual or a.keys != b.keys
            if differs:
                return number
        return None

    def unseen_by_results(self) -> str:
        """How a resumed run departs from the full one, for when their results do not show it. Empty if it does not."""
        if (step := self.first_with_other_bits()) is not None:
            return f"the parameters differ from step {step:,} on, though no result shows it"
        return "the runs end at other steps, though no result shows it" if len(set(self.totals)) > 1 else ""

    def nodes_of_first_other_token(self) -> tuple[list[int], list[int]]:
        if self.kind != "token" or (number := self.first_with_other_bits()) is None:
            return [], []
        a, b = self._pairs[number - self.start]
        return [a.node], [b.node]

    def last_recorded(self) -> tuple[list[int], list[int]] | None:
        """The nodes of the last step that is in both graphs."""
        return next((([a.node], [b.node]) for a, b in reversed(self._pairs) if min(a.node, b.node) >= 0), None)

    def parting(self) -> Parting | None:
        gaps = self.curve.shadow_gaps if self.curve else []
        apart = [at for at, gap in enumerate(gaps) if gap > AGREEMENT]
        before = [0.0, *gaps]
        jumps = [at for at in apart if before[at] < _STILL_CLOSE and gaps[at] > _JUMP * max(before[at], 1e-16)]
        return Parting(self.start + (jumps or apart)[0], bool(jumps)) if apart else None

    def _curve(self) -> Curve | None:
        """None if the sides keep their parameters in other shapes, so that the probes are of other elements."""
        probes = [[_values(text) for text in (a.actual, b.actual, a.shadow, b.shadow)] for a, b in self._pairs]
        if not probes or any(len({part.size for part in parts}) > 1 for parts in probes):
            return None
        gaps, shadow_gaps = (
            [Values(parts[at]).relative_gap(Values(parts[at + 1])) for parts in probes] for at in (0, 2)
        )
        return Curve("", list(range(self.start, self.end)), gaps, shadow_gaps) if gaps[0] < 1 else None


def add_steps(found: Judgement, steps: Steps, gaps: list[OutputGap]) -> None:
    """Fill in the curves and the first step that differs. Steps are numbered as in the run that did not resume."""
    if steps.start:
        found.resumed = ("b" if steps.offsets[1] else "a", steps.start)
        if len(set(steps.totals)) > 1:
            found.notes.append("A ends after {:,} optimiser steps in all, and B after {:,}.".format(*steps.totals))
    if found.nature is None:
        return
    series = _series_curves(gaps)
    found.curves = [*series, *filter(None, [steps.curve])]
    in_shadows = found.nature != "rounding"
    first = steps.first_with_other_bits()
    if steps.kind == "optimizer" and in_shadows:
        parting = steps.parting()
        at = found.origins[0].step if found.origins and found.origins[0].step is not None else parting and parting.step
        first = max(at, steps.start) if at is not None and at < steps.end else None
    if first is not None:
        found.first_step, found.step_kind = first, steps.kind
    elif steps.kind != "optimizer":
        points = (point for x in series for point in zip(x.steps, x.shadow_gaps if in_shadows else x.gaps, strict=True))
        found.first_step = min((step for step, gap in points if gap > AGREEMENT * in_shadows), default=None)
        found.step_kind = None if found.first_step is None else "series"


def _series_curves(gaps: Iterable[OutputGap]) -> list[Curve]:
    """One for each name that was recorded several times and differs."""
    series: defaultdict[str, list[tuple[int, float, float]]] = defaultdict(list)
    for gap in gaps:
        if gap.points:
            series[gap.name] += gap.points
        elif gap.gap is not None:
            base, index = series_of(gap.name)
            series[base].append((index, gap.gap, gap.shadow_gap or 0.0))
    curves = []
    for name, points in series.items():
        if len({index for index, _, _ in points}) > 1 and any(gap or shadow_gap for _, gap, shadow_gap in points):
            steps, own, shadows = zip(*sorted(points), strict=True)
            curves.append(Curve(name, list(steps), list(own), list(shadows)))
    return curves


def _resumed_at(full: list[Step], resumed: Graph) -> int:
    """The step of the full run that starts from parameters that the other run read from a file. 0 if there is none."""
    loaded = resumed.keys(resumed.kind == Kind.INPUT)
    matches = [number for number, step in enumerate(full, 1) if step.keys and loaded.issuperset(step.keys)]
    return matches[0] if matches else 0


def _values(text: str) -> Array:
    return np.frombuffer(bytes.fromhex(text), "<f8")
