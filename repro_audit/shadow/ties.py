"""Near ties that rounding decided one way on one side and the other way on the other."""

from typing import NamedTuple

import numpy as np

from repro_audit.protocol.shadow import PYTHON_CHOICES
from repro_audit.shadow.findings import Finding
from repro_audit.shadow.graph import Graph

# A branch on a flipped condition shows within this many nodes.
_SOON = 40


class Flip(NamedTuple):
    side: int
    # The op whose result is not its shadow.
    node: int
    # The relative distance between the two candidates, if the op is one that has any.
    margin: float | None


def first_flip(graphs: tuple[Graph, Graph], ends: tuple[list[int], list[int]]) -> Flip | None:
    """The first decision on the way to `ends` that one side takes against its shadow and the other does not."""
    flipped = [
        [node for node in graph.ancestors(nodes) if _is_flipped(graph, node)]
        for graph, nodes in zip(graphs, ends, strict=True)
    ]
    outcomes = [{_outcome(graph, node) for node in nodes} for graph, nodes in zip(graphs, flipped, strict=True)]
    flips = [
        Flip(side, node, float(graphs[side].nodes["detail"][node]) or None)
        for side in (1, 0)
        for node in flipped[side]
        if _outcome(graphs[side], node) not in outcomes[1 - side]
    ]
    return min(
        flips,
        key=lambda flip: (flip.margin is None, graphs[flip.side].nodes["step"][flip.node], flip.node),
        default=None,
    )


def read_by_python(graph: Graph) -> list[int]:
    """The nodes of the integers and conditions that Python read, and that were not their shadows.

    A sort of Python's floats is not among them. Most long lists hold a near tie, so it would explain any difference.
    """
    numbers = graph.numbers
    nodes: list[int] = numbers["node"][~numbers["is_float"] & (numbers["actual"] != numbers["shadow"])].tolist()
    return [node for node in nodes if node < 0 or graph.call(node).op not in PYTHON_CHOICES]


def flip_behind(graphs: tuple[Graph, Graph], found: Finding, first_lost: list[int | None]) -> Flip | None:
    """A flipped decision that Python acted on, if the shadows part as a result of it."""
    read = read_by_python(graphs[0]), read_by_python(graphs[1])
    for side, (graph, blamed) in enumerate(zip(graphs, (found.a, found.b), strict=True)):
        # A side that skips an op, or leaves a loop early, may have no node that the other lacks.
        at = next(node for node in (blamed, first_lost[side], graph.count) if node is not None)
        earlier = [node for node in read[side] if 0 <= node < at]
        flip = first_flip(graphs, (read[0], earlier) if side else (earlier, read[1]))
        if flip is None or flip.side != side:
            continue
        if found.reason in ("input", "rows", "indices"):
            # The flipped number came back as an index or a token.
            used = {0.0, *(getattr(each, "ab"[side]) for each in found.arguments)}
            used.update(() if blamed is None else graph.samples_of(blamed).tolist())
            if used.intersection(graph.numbers["actual"][np.isin(graph.numbers["node"], earlier)].tolist()):
                return flip
        elif any(graph.call(node).dtype == "bool" and at - node < _SOON for node in earlier):
            return flip
    return None


def flipped_operand(graph: Graph, node: int) -> int | None:
    """A mask or an index that fell another way in the shadow, which then picked another number of elements."""
    return next((source for source in graph.inputs[node] if graph.error[source] and not graph.own_unit[source]), None)


def _is_flipped(graph: Graph, node: int) -> bool:
    """An integer result that is not its shadow, though its integer inputs are."""
    if graph.own_unit[node] or not graph.error[node]:
        return False
    return not any(graph.error[source] and not graph.own_unit[source] for source in graph.inputs[node])


def _outcome(graph: Graph, node: int) -> tuple[float, ...]:
    record = graph.nodes[node]
    return int(graph.size[node]), int(record["fingerprint"]), float(record["total"])
