"""Turns findings, which are nodes, into origins, which are lines."""

from collections.abc import Iterable

from repro_audit.protocol.shadow import Kind, StoredCall
from repro_audit.shadow.arguments import by_their_variables
from repro_audit.shadow.findings import Finding
from repro_audit.shadow.graph import Graph
from repro_audit.shadow.result import Argument, Origin, Reason, Side


def origin_at(graph: Graph, side: int, node: int, reason: Reason, amount: float | None = None) -> Origin:
    call = named = graph.call(node)
    # An input that a library loaded in a thread of its own has no line, so it gets that of its first use.
    for user in range(node + 1, graph.count) if call.kind is Kind.INPUT and not call.source else ():
        if not call.source and node in graph.inputs[user]:
            call = graph.call(node := user)
    call = call if call.source else named
    source = _line_to_blame(call, reason)
    return Origin(
        op=named.op,
        reason=reason,
        side="b" if side else "a",
        source=source,
        called_at=call.source if call.source != source else "",
        inner_source=call.inner_source,
        module=call.module,
        phase=call.phase,
        label=call.label,
        step=int(graph.nodes["step"][node]) if graph.steps else None,
        rank=int(graph.rank[node]),
        amount=amount,
    )


def _line_to_blame(call: StoredCall, reason: Reason) -> str:
    """What a library's layer computes is chosen where it is made, and what it is given where it is called."""
    return call.source if reason in ("operands", "input", "rows", "indices") else call.made_at or call.source


def origins_of(findings: Iterable[Finding], graphs: tuple[Graph, Graph]) -> list[Origin]:
    """One for each line. The backward pass of a line that is listed already is the same fault."""
    origins: dict[object, Origin] = {}
    for found in findings:
        nodes = found.a, found.b
        node, other = nodes[found.side], nodes[1 - found.side]
        assert node is not None
        origin = origin_at(graphs[found.side], found.side, node, found.reason, found.amount)
        origin.arguments, origin.by_value = list(found.arguments), found.by_value
        rivals = dict.fromkeys(graphs[1].call(rival).source for rival in found.rivals)
        origin.or_sources = [source for source in rivals if source not in (origin.source, origin.called_at)]
        if other is not None:
            call = graphs[1 - found.side].call(other)
            origin.other_op, origin.other_source = call.op, _line_to_blame(call, found.reason)
            if found.a is not None and found.b is not None:
                origin.arguments = by_their_variables(
                    origin.arguments, graphs[0].call(found.a), graphs[1].call(found.b)
                )
        place = origin.source, origin.inner_source
        # One line of a library serves many modules, and each may have a fault of its own.
        names = tuple(argument.name for argument in origin.arguments)
        key = place if origin.phase == "backward" or place not in origins else (place, names, origin.op)
        first = origins.get(place)
        if first and (
            key == place or not names or (names, origin.op) == (tuple(x.name for x in first.arguments), first.op)
        ):
            first.count += origin.phase == first.phase and origin.by_value
        elif origins.setdefault(key, origin) is not origin:
            origins[key].count += 1
    return list(origins.values())


def loader_origin(a: Graph, b: Graph) -> Origin | None:
    """A sampler that repeats or drops rows on one side."""
    if len(a.loaders) != len(b.loaders) and a.loaders and b.loaders:
        return None
    for index in range(max(len(a.loaders), len(b.loaders))):
        first, second = (graph.loaders[index] if graph.loaders else None for graph in (a, b))
        loader = second if second and second.rows_served != second.rows else first or second
        assert loader
        served = [each.rows_served if each else loader.rows for each in (first, second)]
        if served[0] != served[1] and loader.rows != loader.rows_served:
            arguments = [Argument("rows served", *served)]
            side: Side = "b" if loader is second else "a"
            return Origin(
                op=loader.op, reason="loader", side=side, source=loader.source, arguments=arguments, amount=loader.rows
            )
    return None
