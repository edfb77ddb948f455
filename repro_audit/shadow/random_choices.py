"""Python's `random.shuffle`, `choice` and `sample`, whose results are a list's own objects and so have no node.

Each call leaves a draw that holds a digest of the generator's state, and then a node with any numbers that it picked.
"""

import numpy as np

from repro_audit.protocol.shadow import PICK, Kind
from repro_audit.shadow.findings import Finding
from repro_audit.shadow.graph import Graph
from repro_audit.shadow.origins import origin_at
from repro_audit.shadow.result import Origin


def other_pick(graphs: tuple[Graph, Graph], found: Finding) -> Origin | None:
    """The first pick from other random numbers, if it comes before `found` and can account for it."""
    if found.a is None or found.b is None:
        return None
    first, second = graphs
    pairs = zip(_picks(first, found.a), _picks(second, found.b), strict=False)
    other = [(a, b) for a, b in pairs if first.nodes["total"][a] != second.nodes["total"][b]]
    if found.reason == "arguments" and second.kind[found.b] != Kind.MOVE:
        values = {abs(each.b) if type(each.b) in (int, float) else None for each in found.arguments}
        other = [(a, b) for a, b in other if values <= {0, *second.samples_of(b + 1).tolist()}]
    elif found.reason not in ("input", "rows", "indices", "operands", "arguments"):
        return None
    return origin_at(second, 1, other[0][1], "draw") if other else None


def _picks(graph: Graph, before: int) -> list[int]:
    draws = np.flatnonzero(graph.kind[:before] == Kind.DRAW).tolist()
    return [node for node in draws if graph.call(node).arguments.get(PICK)]
