"""Picks the op to blame at a site."""

import itertools
import math
from fractions import Fraction

from repro_audit.protocol.shadow import Kind
from repro_audit.shadow.arguments import differing, is_factor, op_name, scalars_of, signatures, unmatched_pair
from repro_audit.shadow.divergence_points import Site
from repro_audit.shadow.findings import LEAVES, Finding, chain_of, on_side, root_of
from repro_audit.shadow.graph import Graph
from repro_audit.shadow.matching import MOSTLY, Matching
from repro_audit.shadow.operand_walk import OperandWalk
from repro_audit.shadow.result import Reason
from repro_audit.shadow.upstream import lost_shadow_at_meeting, lost_shadow_before, other_selection

# So many ops at the start of a site have to be the same for the sides to count as written alike.
_ALIKE = 4
_RIVALS = 12
_LARGEST_DENOMINATOR = 256
_TABLE = 64
_REORDERING_DEPTH = 6
_REORDERINGS = ("permute", "transpose", "swapaxes", "moveaxis", "flip", "cat", "concatenate", "stack", "split")
_PRODUCTS = ("mm", "bmm", "matmul", "dot", "dot_general")
_VAGUE = ("other-values", "other-op", "operands", "hidden")


def blame(site: Site, matching: Matching) -> Finding:
    first, second = matching.graphs
    ops_a, ops_b = _of_kind(first, site.nodes[0], leaves=False), _of_kind(second, site.nodes[1], leaves=False)
    for side, ops in enumerate((ops_a, ops_b)):
        if ops and matching.graphs[side].kind[ops[0]] == Kind.LOST:
            return on_side("no-shadow", side, ops[0])
    if leaves := _other_leaves(site, matching):
        return leaves
    if not (ops_a and ops_b):
        side, head = int(bool(ops_b)), (ops_a or ops_b)[0]
        found = on_side("other-values", side, head)
        # The other side may run this line too, and get a value that both have by chance.
        others = (matching.graphs[1 - side].line == matching.graphs[side].line[head]).nonzero()[0].tolist()
        pair = (*others, head) if side else (head, *others)
        cause = lost_shadow_before(matching, found) or (other_selection(matching, *pair) if len(pair) == 2 else None)
        cause = cause or _on_the_same_line(matching, side, head, others)
        return cause or _lookup(matching.graphs[side], side, head) or found
    walk = OperandWalk(matching)
    found = _between(matching, walk, ops_a, ops_b)
    if found.reason in _VAGUE and (lost := lost_shadow_before(matching, found)):
        return lost
    if found.reason in _VAGUE and (selection := other_selection(matching, ops_a[0], ops_b[0])):
        return selection
    if found.reason in _VAGUE and (lost := lost_shadow_at_meeting(matching, site)):
        return lost
    if _takes_a_part(matching, found) and (scaled := _scaled(matching, ops_a, ops_b, by_a_factor=True)):
        # The argument may be right for a sum in parts, which a later factor then turns into a mean.
        return scaled
    if found.reason == "other-values" and (scaled := _scaled(matching, ops_a, ops_b)):
        return scaled
    # A small table of constants that only B has, and that a line of its own spells out, is the likeliest fault.
    tables = [
        x for x in _of_kind(second, site.nodes[1], leaves=True) if second.size[x] <= _TABLE and walk.is_new_line(x)
    ]
    if found.reason == "other-values" and tables:
        return found._replace(b=tables[0], rivals=tuple(ops_b[:_RIVALS]))
    if found.reason in _VAGUE and found.b is not None and not walk.is_new_line(found.b):
        near = [*ops_b[:1], *(node for source in second.inputs[ops_b[0]] for node in chain_of(second, source)[:3])]
        # Such as a factor of the loss, which the backward pass starts from.
        share = matching.sides[1].share
        near += [
            x for x in second.ancestors(ops_b[:1], ~(share >= MOSTLY)) if second.size[x] == 1 and share[x] < MOSTLY
        ]
        if new := [node for node in near if walk.is_new_line(node) and share[node] != 1]:
            return Finding("other-values", found.a, new[0])
    return _with_reorderings(matching, walk, found) if found.reason in ("other-values", "other-op") else found


def _with_reorderings(matching: Matching, walk: OperandWalk, found: Finding) -> Finding:
    """Values pair in any order, so a wrong permutation shows only in the op that uses it. Name B's own ones too."""
    if found.b is None:
        return found
    graph, share = matching.graphs[1], matching.sides[1].share
    nearby, level = set[int](), {found.b}
    for _ in range(_REORDERING_DEPTH):
        level = {source for node in level for source in graph.inputs[node][:_ALIKE]}
        nearby |= level
    moves = [x for x in sorted(nearby) if op_name(graph.call(x)) in _REORDERINGS and walk.is_new_line(x)]
    operands = [root_of(graph, source) for source in graph.inputs[found.b]]
    direct = [x for x in moves if root_of(graph, x) in operands]
    # A product has no argument to get wrong, so if the other side has its operands, their order is at fault.
    if direct and op_name(graph.call(found.b)) in _PRODUCTS and (share[operands] == 1).all():
        return Finding("one-sided", None, direct[0], rivals=(*moves, found.b, *found.rivals))
    return found._replace(rivals=(*found.rivals, *moves))


def _on_the_same_line(matching: Matching, side: int, node: int, others: list[int]) -> Finding | None:
    """Other arguments in the other side's call of the same line, if that is where its values are first lost too."""
    lost = next((other for other in others if matching.sides[1 - side].share[other] < MOSTLY), None)
    if lost is None:
        return None
    a, b = (lost, node) if side else (node, lost)
    first, second = matching.graphs
    arguments = tuple(differing(first, a, second, b)) if first.size[a] == second.size[b] else ()
    return Finding("arguments", a, b, arguments) if arguments else None


def _between(matching: Matching, walk: OperandWalk, ops_a: list[int], ops_b: list[int]) -> Finding:
    first, second = matching.graphs
    names_a, names_b = [op_name(first.call(x)) for x in ops_a], [op_name(second.call(x)) for x in ops_b]
    twins = [(a, b) for b in _heads(second, ops_b) for a in _heads(first, ops_a) if walk.same_op(a, b)]
    followed = walk.follow(*twins[0]) if twins else None
    # The same op may start both sides of a correct rewrite, so it only counts first if the next ones are the same too.
    same_start = names_a[:_ALIKE] == names_b[:_ALIKE]
    alike = same_start or min(len(names_a), len(names_b)) == 1
    if twins and (followed is None or followed.reason == "other-values"):
        followed = walk.where_sizes_part(*twins[0]) or followed
    if followed and alike:
        return followed
    if pair := unmatched_pair(first, ops_a, second, ops_b):
        return Finding("arguments", pair[0], pair[1], (pair[2],))
    if followed:
        return followed
    if twins and alike:
        a, b = twins[0]
        resized = first.size[a] != second.size[b]
        same_operands = first.size[first.inputs[a]].tolist() == second.size[second.inputs[b]].tolist()
        reason: Reason = "hidden" if same_start and same_operands and not resized else "other-values"
        return (_lookup(second, 1, b) if resized else None) or Finding(reason, a, b)
    for extra in (1, 2, 3):
        if names_b[extra:][:2] == names_a[:2][: len(names_b) - extra] != []:
            return Finding("one-sided", None, ops_b[0])
        if names_a[extra:][:2] == names_b[:2][: len(names_a) - extra] != []:
            return walk.only_in_a(ops_a[0], ops_b[0])
    replaced = names_a[1:3] == names_b[1:3] and first.size[ops_a[0]] == second.size[ops_b[0]]
    rivals = () if replaced else tuple(ops_b[:_RIVALS])
    blamed = ops_b[0] if replaced else _suspect(matching, ops_a, ops_b)
    return Finding("other-op" if replaced else "other-values", ops_a[0], blamed, rivals=rivals)


def _takes_a_part(matching: Matching, found: Finding) -> bool:
    """Whether an op has other arguments, and an operand of another size too."""
    if found.reason != "arguments" or found.a is None or found.b is None:
        return False
    first, second = matching.graphs
    return bool(first.size[first.inputs[found.a]].tolist() != second.size[second.inputs[found.b]].tolist())


def _scaled(matching: Matching, ops_a: list[int], ops_b: list[int], by_a_factor: bool = False) -> Finding | None:
    """A value that is a simple multiple of the other side's, such as a sum that was never divided."""
    first, second = matching.graphs
    for b, a in itertools.product(ops_b[:_RIVALS], ops_a[:_RIVALS]):
        x, y = first.nodes[a], second.nodes[b]
        if first.size[a] == second.size[b] and x["squares"] > 0 and y["squares"] > 0:
            factor = math.sqrt(y["squares"] / x["squares"])
            simple = Fraction(factor).limit_denominator(_LARGEST_DENOMINATOR) if 1e-3 < factor < 1e3 else 0
            pairs = (factor, simple), (y["order"], simple * x["order"])
            if simple not in (0, 1) and all(math.isclose(*pair, rel_tol=1e-9) for pair in pairs):
                # A plain factor on the way is likelier to be wrong than the op at which the sides meet again.
                before = set(second.ancestors([b])).intersection(ops_b)
                factors = (x.node for x in scalars_of(second, sorted(before)) if is_factor(second, x))
                blamed = next((node for node in factors if not first.makes_call(second.call(node))), None)
                if blamed is not None or not by_a_factor:
                    return Finding("scaled", a, b if blamed is None else blamed, amount=float(simple))
    return None


def _other_leaves(site: Site, matching: Matching) -> Finding | None:
    """Inputs or random numbers of one size, which each side lacks of the other."""
    first, second = matching.graphs
    in_a, in_b = _of_kind(first, site.nodes[0], leaves=True), _of_kind(second, site.nodes[1], leaves=True)
    pairs = [(a, b) for b in in_b for a in in_a if first.size[a] == second.size[b]]
    if not pairs:
        return None
    a, b = min(pairs, key=lambda pair: abs(first.nodes["squares"][pair[0]] / second.nodes["squares"][pair[1]] - 1))
    if not first.kind[a] == second.kind[b] == Kind.DRAW:
        return Finding("input", a, b)
    arguments = tuple(differing(first, a, second, b)) if first.call(a).op == second.call(b).op else ()
    return Finding("arguments" if arguments else "draw", a, b, arguments)


def _lookup(graph: Graph, side: int, node: int) -> Finding | None:
    """If `node` combines looked-up rows, the lookup whose indices the program computed, as it does for positions."""
    for source in graph.inputs[node]:
        for lookup in chain_of(graph, source):
            if graph.kind[lookup] != Kind.MOVE:
                break
            # Indices that floats went into were chosen by value, as tokens are.
            indices = [x for x in graph.inputs[lookup][1:] if not graph.own_unit[graph.ancestors([x])].any()]
            indices = [x for x in indices if graph.call(root_of(graph, x)).dtype != "bool"]
            if any(graph.kind[root_of(graph, index)] == Kind.COMPUTE for index in indices):
                return on_side("indices", side, lookup)
    return None


def _suspect(matching: Matching, ops_a: list[int], ops: list[int]) -> int:
    """B's first op whose line has not been shown right elsewhere, as in an earlier layer."""
    graph, share = matching.graphs[1], matching.sides[1].share
    right = ((share == 1) & (graph.kind == Kind.COMPUTE))[: ops[0]].nonzero()[0].tolist()
    shown_right = set(graph.line[graph.ancestors(right)].tolist())
    # A value that the other side has in part is likelier to be a correct way to it, such as one tile of a softmax.
    suspect = min(ops, key=lambda node: (graph.line[node] in shown_right, share[node] >= MOSTLY))
    # From an op on that A has too, with the same number, the sides agree again on what to do, so the fault is earlier.
    in_a = {each for each in signatures(matching.graphs[0], ops_a[:_RIVALS]) if each[1]}
    if signatures(graph, [suspect])[0] in in_a and (earlier := set(graph.inputs[suspect]).intersection(ops)):
        return max(earlier)
    return suspect


def is_mispaired(found: Finding, site: Site, graphs: tuple[Graph, Graph]) -> bool:
    """Whether the two ops only seem to stand for each other: the other side makes one's very call too."""
    if found.a is None or found.b is None or graphs[0].line[found.a] == graphs[1].line[found.b]:
        return False
    calls = [signatures(graph, nodes) for graph, nodes in zip(graphs, site.nodes, strict=True)]
    if [op for op, _ in calls[0]] == [op for op, _ in calls[1]]:
        return False
    own = [signatures(graph, [node])[0] for graph, node in zip(graphs, (found.a, found.b), strict=True)]
    return own[0] != own[1] and any(call[1] and call in calls[1 - side] for side, call in enumerate(own))


def _heads(graph: Graph, ops: list[int]) -> list[int]:
    """The first op, and those among the next that do not depend on it."""
    lost = set(ops)
    heads = [node for node in ops[:_ALIKE] if all(lost.isdisjoint(chain_of(graph, x)) for x in graph.inputs[node])]
    return heads or ops[:1]


def _of_kind(graph: Graph, nodes: list[int], leaves: bool) -> list[int]:
    return [node for node in nodes if (graph.kind[node] in LEAVES) == leaves]
