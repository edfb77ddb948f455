"""A finding is an origin in terms of nodes. Here too are the small walks that the search for one takes."""

from typing import NamedTuple

from repro_audit.protocol.shadow import Kind
from repro_audit.shadow.graph import Graph
from repro_audit.shadow.result import Argument, Reason

LEAVES = (Kind.INPUT, Kind.DRAW)
_CHAIN = 12


class Finding(NamedTuple):
    reason: Reason
    # The node to blame on each side. At most one is None.
    a: int | None
    b: int | None
    arguments: tuple[Argument, ...] = ()
    # Whose line to show: 0 for A, 1 for B.
    side: int = 1
    by_value: bool = True
    # Later nodes of B, any of which could be the fault instead.
    rivals: tuple[int, ...] = ()
    amount: float | None = None


def on_side(reason: Reason, side: int, node: int) -> Finding:
    return Finding(reason, None, node) if side else Finding(reason, node, None, side=0)


def uncopied(graph: Graph, node: int) -> int:
    """The node behind any casts and copies of floats."""
    while graph.kind[node] == Kind.COPY and graph.own_unit[node] and len(graph.inputs[node]) == 1:
        if graph.size[source := graph.inputs[node][0]] != graph.size[node]:
            break
        node = source
    return node


def chain_of(graph: Graph, node: int) -> list[int]:
    """A node and the last few that it was made from, along each op's main operand."""
    chain = [uncopied(graph, node)]
    while len(chain) < _CHAIN and (inputs := graph.inputs[chain[-1]]):
        same_size = (x for x in inputs if graph.size[x] == graph.size[chain[-1]] and graph.call(x).dtype != "bool")
        chain.append(uncopied(graph, next(same_size, inputs[0])))
    return chain


def root_of(graph: Graph, node: int) -> int:
    """The node whose elements `node` only picks or copies."""
    while graph.kind[node] in (Kind.MOVE, Kind.COPY) and graph.inputs[node]:
        node = graph.inputs[node][0]
    return node
