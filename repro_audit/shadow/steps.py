"""Training steps, generated tokens and recorded series: where two runs first differ, and how the gap grows."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from repro_audit.protocol.shadow import Kind, Step, StepKind
from repro_audit.shadow.gaps import AGREEMENT, OutputGap
from repro_audit.shadow.graph import Graph
from repro_audit.shadow.names import series_of
from repro_audit.shadow.outputs import relative_gap
from repro_audit.shadow.result import Curve
from repro_audit.storage.tensor import Array

# Shadows jump, rather than creep, if their gap grows this many times in one step.
_JUMP = 1e3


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

    def token_nodes(self, number: int | None) -> tuple[list[int], list[int]]:
        """Those of the tokens of one step."""
        if self.kind != "token" or number is None:
            return [], []
        a, b = self._pairs[number - self.start]
        return [a.node], [b.node]

    def parting(self) -> tuple[int, bool] | None:
        """The first step whose parameters have other shadows, and whether they jump apart there."""
        gaps = self.curve.shadow_gaps if self.curve else []
        at = next((index for index, gap in enumerate(gaps) if gap > AGREEMENT), None)
        if at is None:
            return None
        earlier = [1e-16, *gaps]
        return self.start + at, any(
            gap > AGREEMENT and gap > _JUMP * max(before, 1e-16) for before, gap in zip(earlier, gaps, strict=False)
        )

    def _curve(self) -> Curve | None:
        """None if the sides keep their parameters in other shapes, so that the probes are of other elements."""
        probes = [[_values(text) for text in (a.actual, b.actual, a.shadow, b.shadow)] for a, b in self._pairs]
        if not probes or any(len({part.size for part in parts}) > 1 for parts in probes):
            return None
        gaps, shadow_gaps = ([relative_gap(*parts[at : at + 2]) for parts in probes] for at in (0, 2))
        return Curve("", list(range(self.start, self.end)), gaps, shadow_gaps) if gaps[0] < 1 else None


def series_curves(gaps: Iterable[OutputGap]) -> list[Curve]:
    """One for each name that was recorded several times and differs."""
    series: defaultdict[str, list[tuple[int, float, float]]] = defaultdict(list)
    for gap in gaps:
        if gap.gap is not None:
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
