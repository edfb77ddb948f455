"""Follows two nodes that differ back to the op that makes them differ.

Pairing by value is blind to order and sign, and to masks and indices. So where both sides run the same op and get other
values, its inputs are compared element by element, and the walk goes on through the first that differs.
"""

from repro_audit.protocol.shadow import Kind
from repro_audit.shadow.arguments import differing, op_name
from repro_audit.shadow.findings import LEAVES, Finding, chain_of, on_side, root_of, uncopied
from repro_audit.shadow.graph import Graph
from repro_audit.shadow.matching import Matching

Pair = tuple[int, int]
_DEEPEST = 2000
_COMMUTATIVE = ("add", "mul", "multiply", "maximum", "minimum")


class OperandWalk:
    def __init__(self, matching: Matching, by_samples: bool = False) -> None:
        self._first, self._second = matching.graphs
        self._differ = matching.differ_in_samples if by_samples else matching.differ
        self._share_a, self._share_b = (side.share for side in matching.sides)
        self._twins = matching.twins
        self._by_samples = by_samples

    def same_op(self, a: int, b: int) -> bool:
        return op_name(self._first.call(a)) == op_name(self._second.call(b))

    def is_new_line(self, b: int) -> bool:
        """Whether A runs no line like this node's. An edit is likelier to be the fault than shared code is."""
        return self._second.call(b).text not in self._first.texts

    def follow(self, a: int, b: int) -> Finding | None:
        """None if nothing that was recorded of the two differs."""
        for depth in range(_DEEPEST):
            a, b = uncopied(self._first, a), uncopied(self._second, b)
            kinds = self._first.kind[a], self._second.kind[b]
            if Kind.LOST in kinds:
                return on_side("no-shadow", 1, b) if kinds[1] == Kind.LOST else on_side("no-shadow", 0, a)
            if Kind.INPUT in kinds and all(kind in LEAVES for kind in kinds):
                return Finding("input", a, b)
            outcome = self._within_op(a, b, depth) if self.same_op(a, b) else self._fork(a, b)
            if outcome is None or isinstance(outcome, Finding):
                return outcome
            if not self.same_op(a, b) and self._both_take_both(*outcome):
                return Finding("other-op", a, b)
            a, b = outcome
        return None

    def where_sizes_part(self, a: int, b: int) -> Finding | None:
        """Through results of other sizes, back to an op that makes them so from equal operands, as a stride does."""
        first, second = self._first, self._second
        while self.same_op(a, b):
            pairs = [
                (uncopied(first, x), uncopied(second, y))
                for x, y in zip(first.inputs[a], second.inputs[b], strict=False)
            ]
            resized = [(x, y) for x, y in pairs if first.size[x] != second.size[y]]
            if not resized:
                arguments = tuple(differing(first, a, second, b))
                computes = second.kind[b] == Kind.COMPUTE and pairs and second.own_unit[b]
                return Finding("arguments", a, b, arguments) if arguments and computes else None
            a, b = resized[0]
        return None

    def only_in_a(self, node: int, consumer: int) -> Finding:
        """A runs `node`, and B goes straight on to `consumer`. Blame the line of B that should have the op."""
        first, second = self._first, self._second
        chain = [twin for source in (consumer, *second.inputs[consumer]) for twin in chain_of(second, source)]
        # B may have a part of A's fused op, such as the product without the bias.
        for twin in chain[1:]:
            if self._is_part_of(node, twin):
                return Finding("other-op", node, twin)
        sources = [uncopied(first, source) for source in first.inputs[node]]
        twins = [twin for twin in chain if any(self._differ(source, twin) is False for source in sources)]
        twins = [twin for twin in twins if second.kind[twin] not in LEAVES]
        line = first.call(node).source, first.call(node).inner_source
        same_line = any((first.call(x).source, first.call(x).inner_source) == line for x in first.inputs[node])
        candidates = [*twins, consumer] if same_line else [consumer, *twins]
        new = [twin for twin in candidates if self.is_new_line(twin)]
        if new or (same_line and twins):
            return Finding("missing", node, (new or twins)[0])
        return Finding("one-sided", node, consumer, side=0)

    def _is_part_of(self, fused: int, b: int) -> bool:
        """A fused op's details are recorded just before it."""
        detail = fused - 1
        while detail >= 0 and self._first.kind[detail] == Kind.DETAIL:
            if self._second.kind[b] == Kind.COMPUTE and self._differ(detail, b, in_order=False) is False:
                return True
            detail -= 1
        return False

    def _within_op(self, a: int, b: int, depth: int) -> Finding | Pair | None:
        first, second = self._first, self._second
        in_a, in_b = ([uncopied(graph, x) for x in graph.inputs[node]] for graph, node in ((first, a), (second, b)))
        pairs = list(zip(in_a, in_b, strict=False))
        if len(in_a) == len(in_b) == 2:
            swapped = list(zip(in_a, in_b[::-1], strict=True))
            if self._agreeing(swapped) > self._agreeing(pairs):
                if op_name(first.call(a)) not in _COMMUTATIVE:
                    return Finding("operands", a, b)
                pairs = swapped
        changed = [pair for pair in pairs if self._differ(*pair, in_order=False)]
        changed = changed or [pair for pair in pairs if self._differ(*pair)]
        arguments = tuple(differing(first, a, second, b))
        if arguments and not (changed and depth):
            picks_rows = all(each.name in ("index", "start", "end") for each in arguments) and _is_data(second, b)
            return Finding("rows" if picks_rows else "arguments", a, b, arguments)
        if changed:
            # If each side has the other's operand too, then this op was given the wrong one.
            x, y = changed[0]
            both_have = self._share_a[x] == self._share_b[y] == 1 and self._differ(x, y, in_order=False)
            return Finding("operands", a, b) if both_have and self._is_used(x, y) else (x, y)
        if len(in_a) != len(in_b) and first.kind[a] != Kind.JOIN:
            return Finding("operands", a, b)
        if joins := [(x, y) for x, y in pairs if first.kind[x] == Kind.JOIN == second.kind[y]]:
            return joins[0]
        if first.kind[a] == Kind.DRAW:
            return Finding("draw", a, b)
        resized = any(self._differ(*pair) is None for pair in pairs)
        return self._other_ids(pairs) or (Finding("other-values", a, b) if depth and resized else None)

    def _both_take_both(self, a: int, b: int) -> bool:
        """Two views that one line takes on each side, as `x[t]` and `x[t - 1]`, do not stand for each other."""
        first, second = self._first, self._second
        one_line = first.kind[a] == Kind.MOVE and first.line[a] == second.line[b]
        return bool(one_line and first.makes_call(second.call(b)) and second.makes_call(first.call(a)))

    def _is_used(self, a: int, b: int) -> bool:
        """Whether each node has a twin on the other side, and not only its values, as a ReLU's input has."""
        # Twins have the same sums, and may still differ in small elements.
        return not self._by_samples and bool((self._twins.own == a).any() and (self._twins.other == b).any())

    def _agreeing(self, pairs: list[Pair]) -> int:
        return sum(self._differ(*pair) is False for pair in pairs)

    def _fork(self, a: int, b: int) -> Finding | Pair:
        """Two different ops: blame the first ops after the last value that both have, or go on from a like pair."""
        chain_a, chain_b = chain_of(self._first, a), chain_of(self._second, b)
        steps = sorted(((i, j) for i in range(len(chain_a)) for j in range(len(chain_b)) if i or j), key=sum)
        for i, j in steps:
            if self._differ(chain_a[i], chain_b[j]) is False:
                x, y = chain_a[i - 1], chain_b[j - 1]
                if i and j:
                    return (x, y) if self.same_op(x, y) else Finding("other-op", x, y)
                return Finding("one-sided", None, y) if j else self.only_in_a(x, b)
        for i, j in steps:
            x, y = chain_a[i], chain_b[j]
            if self.same_op(x, y) and self._differ(x, y, in_order=False):
                return x, y
        return Finding("other-op", a, b)

    def _other_ids(self, pairs: list[Pair]) -> Finding | None:
        """Lookups of different lengths, where neither side's ids are a part of the other's."""
        first, second = self._first, self._second
        for x, y in pairs:
            if first.kind[x] == second.kind[y] == Kind.MOVE and len(first.inputs[x]) == len(second.inputs[y]) == 2:
                a, b = root_of(first, first.inputs[x][1]), root_of(second, second.inputs[y][1])
                ids_a, ids_b = set(first.samples_of(a).tolist()), set(second.samples_of(b).tolist())
                if first.kind[a] == second.kind[b] == Kind.INPUT and ids_a - ids_b and ids_b - ids_a:
                    return Finding("input", a, b)
        return None


def _is_data(graph: Graph, node: int) -> bool:
    """Whether `node` takes rows of a tensor that no op computed."""
    return graph.call(node).arguments.get("dim", 0) == 0 and graph.kind[root_of(graph, node)] in LEAVES
