"""Picks the op to blame at a site.

Values show where the sides part, but they are blind to order and sign, and to masks and indices. So where both sides
run the same op at a site, its inputs are compared in order, and followed back to the op at which they first differ.
"""

from typing import NamedTuple

from repro_audit.protocol.shadow import Kind
from repro_audit.shadow.arguments import differing, op_name, scalars_of, unmatched_pair
from repro_audit.shadow.graph import Graph
from repro_audit.shadow.matching import Matching
from repro_audit.shadow.result import Argument, Reason
from repro_audit.shadow.sites import Site

_LEAVES = (Kind.INPUT, Kind.DRAW)
_CHAIN = 12
_DEEPEST = 2000


class Finding(NamedTuple):
    reason: Reason
    # The node to blame on each side. At most one is None.
    a: int | None
    b: int | None
    arguments: tuple[Argument, ...] = ()
    # Whose line to show.
    side: int = 1
    by_value: bool = True


def blame(site: Site, matching: Matching) -> Finding:
    first, second = graphs = matching.graphs
    ops_a, ops_b = (
        [node for node in nodes if graph.kind[node] not in _LEAVES]
        for graph, nodes in zip(graphs, site.nodes, strict=True)
    )
    for side, ops in enumerate((ops_a, ops_b)):
        if ops and graphs[side].kind[ops[0]] == Kind.LOST:
            return _on_side("no-shadow", side, ops[0])
    if leaves := _other_leaves(site, matching):
        return leaves
    if not (ops_a and ops_b):
        side = int(bool(ops_b))
        head = (ops_a or ops_b)[0]
        return _lookup(graphs[side], side, head) or _on_side("other-values", side, head)

    twins = [(a, b) for b in _heads(second, ops_b) for a in _heads(first, ops_a) if _same_op(matching, a, b)]
    # The same op may start both sides of a correct rewrite, so this only counts if the ops that follow are the same too.
    names_a, names_b = (
        [op_name(graph.call(node)) for node in ops] for graph, ops in zip(graphs, (ops_a, ops_b), strict=True)
    )
    alike = names_a[:4] == names_b[:4] or min(len(names_a), len(names_b)) == 1
    if twins and alike and (found := _follow(matching, *twins[0])):
        return found
    if pair := unmatched_pair(first, list(scalars_of(first, ops_a)), second, list(scalars_of(second, ops_b))):
        return Finding("arguments", pair[0].node, pair[1].node, (pair[2],))
    if twins and (found := _follow(matching, *twins[0])):
        return found
    if twins and alike:
        a, b = twins[0]
        other_size = first.size[a] != second.size[b]
        return (other_size and _lookup(second, 1, b)) or Finding(
            "other-values" if other_size or names_a[:4] != names_b[:4] else "hidden", a, b
        )
    for extra in (1, 2, 3):
        if names_b[extra:][:2] == names_a[:2][: len(names_b) - extra] != []:
            return _one_sided(matching, 1, ops_b[0], ops_a[0])
        if names_a[extra:][:2] == names_b[:2][: len(names_a) - extra] != []:
            return _one_sided(matching, 0, ops_a[0], ops_b[0])
    replaced = names_a[1:3] == names_b[1:3] and first.size[ops_a[0]] == second.size[ops_b[0]]
    return Finding("other-op" if replaced else "other-values", ops_a[0], _suspect(matching, ops_b))


def compare_outputs(matching: Matching, a: int, b: int) -> Finding | None:
    """For outputs that differ though no value was lost: they are whole numbers, or the same values in another order."""
    return _follow(matching, a, b) if matching.differ(a, b) is not False else None


def _follow(matching: Matching, a: int, b: int) -> Finding | None:
    """From two nodes that differ, back to the op that makes them differ."""
    first, second = matching.graphs
    for depth in range(_DEEPEST):
        a, b = _source(first, a), _source(second, b)
        kinds = first.kind[a], second.kind[b]
        if Kind.LOST in kinds:
            return _on_side("no-shadow", int(kinds[1] == Kind.LOST), b if kinds[1] == Kind.LOST else a)
        if not _same_op(matching, a, b):
            if kinds[0] in _LEAVES and kinds[1] in _LEAVES:
                return Finding("input", a, b)
            found, pair = _fork(matching, a, b)
            if pair is None:
                return found
            a, b = pair
            continue
        if kinds[0] == Kind.INPUT:
            return Finding("input", a, b)
        arguments = tuple(differing(first, a, second, b))
        pairs = [
            (_source(first, x), _source(second, y)) for x, y in zip(first.inputs[a], second.inputs[b], strict=False)
        ]
        changed = [pair for pair in pairs if matching.differ(*pair, in_order=False)]
        changed = changed or [pair for pair in pairs if matching.differ(*pair)]
        if len(pairs) == 2 and not any(matching.differ(pairs[i][0], pairs[1 - i][1]) is not False for i in (0, 1)):
            return Finding("other-op", a, b) if op_name(first.call(a)) not in ("add", "mul", "multiply") else None
        if arguments and not (changed and depth):
            picks_rows = all(each.name in ("index", "start", "end") for each in arguments) and _is_data(second, b)
            return Finding("rows" if picks_rows else "arguments", a, b, arguments)
        if len(first.inputs[a]) != len(second.inputs[b]) and kinds[0] != Kind.JOIN and not changed:
            return Finding("other-op", a, b)
        if not changed:
            unknown = [(x, y) for x, y in pairs if first.kind[x] == Kind.JOIN == second.kind[y]]
            if not unknown:
                return (
                    Finding("draw", a, b)
                    if kinds[0] == Kind.DRAW
                    else _other_ids(matching, pairs)
                    or (
                        Finding("other-values", a, b)
                        if depth and any(matching.differ(*pair) is None for pair in pairs)
                        else None
                    )
                )
            changed = unknown
        a, b = changed[0]
    return None


def _fork(matching: Matching, a: int, b: int) -> tuple[Finding | None, tuple[int, int] | None]:
    """Two different ops: blame the first ops after the last value that both have, or give a pair to follow further."""
    first, second = matching.graphs
    chain_a, chain_b = _chain(first, a), _chain(second, b)
    steps = sorted(((i, j) for i in range(len(chain_a)) for j in range(len(chain_b)) if i or j), key=sum)
    for i, j in steps:
        if matching.differ(chain_a[i], chain_b[j]) is False:
            if i and j:
                x, y = chain_a[i - 1], chain_b[j - 1]
                if _same_op(matching, x, y):
                    return None, (x, y)
                return Finding("other-op", x, y), None
            return (
                _one_sided(matching, 1, chain_b[j - 1], a) if j else _one_sided(matching, 0, chain_a[i - 1], b)
            ), None
    for i, j in steps:
        x, y = chain_a[i], chain_b[j]
        if _same_op(matching, x, y) and matching.differ(x, y, in_order=False):
            return None, (x, y)
    return Finding("other-op", a, b), None


def _one_sided(matching: Matching, side: int, node: int, other: int) -> Finding:
    """Only `side` runs `node`. If A does so on the line that made its input, B's line for that input lacks the op."""
    if side:
        return Finding("one-sided", None, node)
    first, second = matching.graphs
    call = first.call(node)
    for source in first.inputs[node]:
        made = first.call(source)
        if made.kind is not Kind.INPUT and (made.source, made.inner_source) == (call.source, call.inner_source):
            for candidate in (other, *second.inputs[other]):
                for twin in _chain(second, candidate):
                    if matching.differ(source, twin) is False and _same_op(matching, source, twin):
                        return Finding("missing", node, twin)
    return Finding("one-sided", node, other, side=0)


def _other_leaves(site: Site, matching: Matching) -> Finding | None:
    first, second = matching.graphs
    leaves_a, leaves_b = (
        [node for node in nodes if graph.kind[node] in _LEAVES]
        for graph, nodes in zip(matching.graphs, site.nodes, strict=True)
    )
    pairs = [(a, b) for b in leaves_b for a in leaves_a if first.size[a] == second.size[b]]
    if not pairs:
        return None
    a, b = min(pairs, key=lambda pair: abs(first.nodes["squares"][pair[0]] / second.nodes["squares"][pair[1]] - 1))
    if not first.kind[a] == second.kind[b] == Kind.DRAW:
        return Finding("input", a, b)
    arguments = tuple(differing(first, a, second, b)) if _same_op(matching, a, b) else ()
    return Finding("arguments" if arguments else "draw", a, b, arguments)


def _lookup(graph: Graph, side: int, node: int) -> Finding | None:
    """If `node` combines looked-up rows, the lookup whose indices the program computed, as it does for positions."""
    for source in graph.inputs[node]:
        for lookup in _chain(graph, source):
            if graph.kind[lookup] != Kind.MOVE:
                break
            indices = [index for index in graph.inputs[lookup][1:] if not graph.own_unit[_root(graph, index)]]
            if any(
                graph.kind[_root(graph, index)] == Kind.COMPUTE and not _from_floats(graph, index) for index in indices
            ):
                return _on_side("indices", side, lookup)
    return None


def _other_ids(matching: Matching, pairs: list[tuple[int, int]]) -> Finding | None:
    """Lookups of different lengths, where neither side's ids are a part of the other's."""
    first, second = matching.graphs
    for x, y in pairs:
        if first.kind[x] == second.kind[y] == Kind.MOVE and len(first.inputs[x]) == len(second.inputs[y]) == 2:
            a, b = _root(first, first.inputs[x][1]), _root(second, second.inputs[y][1])
            ids_a, ids_b = set(first.samples_of(a).tolist()), set(second.samples_of(b).tolist())
            if first.kind[a] == second.kind[b] == Kind.INPUT and ids_a - ids_b and ids_b - ids_a:
                return Finding("input", a, b)
    return None


def _suspect(matching: Matching, ops: list[int]) -> int:
    """The first op whose line has not been shown right elsewhere, as in an earlier layer."""
    graph, share = matching.graphs[1], matching.sides[1].share
    before = slice(0, ops[0])
    shown_right = set(
        graph.line[
            graph.ancestors(((share[before] == 1) & (graph.kind[before] == Kind.COMPUTE)).nonzero()[0].tolist())
        ].tolist()
    )
    return next((node for node in ops if graph.line[node] not in shown_right), ops[0])


def _heads(graph: Graph, ops: list[int]) -> list[int]:
    """The first op, and those among the next that do not depend on it."""
    return [
        node for node in ops[:4] if not any(set(_chain(graph, source)) & set(ops) for source in graph.inputs[node])
    ] or ops[:1]


def _same_op(matching: Matching, a: int, b: int) -> bool:
    return op_name(matching.graphs[0].call(a)) == op_name(matching.graphs[1].call(b))


def _source(graph: Graph, node: int) -> int:
    """The node behind any casts and copies."""
    while (
        graph.kind[node] == Kind.COPY
        and len(graph.inputs[node]) == 1
        and graph.size[graph.inputs[node][0]] == graph.size[node]
        and graph.own_unit[node]
    ):
        node = graph.inputs[node][0]
    return node


def _chain(graph: Graph, node: int) -> list[int]:
    """A node and what it was made from, along each op's main operand."""
    chain = [_source(graph, node)]
    while len(chain) < _CHAIN and (inputs := graph.inputs[chain[-1]]):
        same_size = (
            source
            for source in inputs
            if graph.size[source] == graph.size[chain[-1]] and graph.call(source).dtype != "bool"
        )
        chain.append(_source(graph, next(same_size, inputs[0])))
    return chain


def _root(graph: Graph, node: int) -> int:
    while graph.kind[node] in (Kind.MOVE, Kind.COPY) and graph.inputs[node]:
        node = graph.inputs[node][0]
    return node


def _from_floats(graph: Graph, node: int) -> bool:
    """Whether indices were chosen by value, as tokens are."""
    return bool(graph.own_unit[graph.ancestors([node])].any())


def _is_data(graph: Graph, node: int) -> bool:
    """Whether `node` takes rows of a tensor that no op computed."""
    return graph.call(node).arguments.get("dim", 0) == 0 and graph.kind[_root(graph, node)] in _LEAVES


def _on_side(reason: Reason, side: int, node: int) -> Finding:
    return Finding(reason, None, node) if side else Finding(reason, node, None, side=0)
