"""Finds the smallest groups of a graph's ops that give other bits compiled than op by op.

Compiling is slow, so each compilation tests many candidates side by side, each on op-by-op values of its own. For
`tanh(a * b - c) + d`:

    1. Each op alone                mul | sub | tanh | add      tanh differs
    2. Each op with one producer    mul sub                     they differ; tanh is found, so it is in no pair
    3. The graph without those      mul | add                   the same bits, so the list is complete

If the third step still differs, each op is tried with more and more of the ops before it. The smallest such candidate
that differs then loses members, until it has none to spare.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from repro_audit.storage.tensor import Tensor
from repro_audit.worker.trace.compiled_graph import Graph, Part
from repro_audit.worker.trace.step_facts import short_digest

# Candidates share a compilation up to this many ops.
BATCH_OPS = 400
# The members of a group, in order of execution. All the others lead to the last, whose result is compared.
Members = tuple[int, ...]


class OutOfBudgetError(Exception):
    pass


class Found(NamedTuple):
    members: Members
    compiled: Sequence[Tensor]
    # The groups with the same ops, lines and shapes, as in each layer of a model. It is one of them.
    twins: list[Members]


class Search:
    def __init__(self, graph: Graph, targets: Collection[int], budget: int) -> None:
        """`targets` are the nodes that made the results which differ."""
        self.found: list[Found] = []
        self.compilations = 0
        self._graph, self._nodes = graph, graph.nodes
        self._targets = targets
        self._budget = budget
        self._suspects = leading_to(graph, targets)
        self.inseparable = sorted(index for index in self._suspects if not self._nodes[index].separable)
        # The suspects that are not the last op of a group that was found.
        self._open = self._suspects.difference(self.inseparable)

    def run(self) -> bool:
        """Whether the graph without the groups in `found` gives the op-by-op bits. `found` outlasts an error."""
        self._accept(self._differing((index,) for index in sorted(self._open)))
        self._accept(self._differing(pair for index in sorted(self._open) for pair in self._pairs(index)))
        while ends := self._differing_ends():
            group = self._larger_group(ends)
            if group is None:
                return False
            self._accept([group])
        return True

    def _accept(self, groups: Iterable[Found]) -> None:
        for group in groups:
            self.found.append(group)
            self._open.difference_update(twin[-1] for twin in group.twins)

    def _pairs(self, last: int) -> Iterator[Members]:
        """`last` with each op that rounds one of its inputs, and the copies and views between the two."""
        paths: list[Members] = [(last,)] if self._nodes[last].rounds else []
        visited = set()
        while paths:
            path = paths.pop()
            for index in self._nodes[path[0]].inputs:
                if index in self._open and index not in visited:
                    visited.add(index)
                    if self._nodes[index].rounds:
                        yield (index, *path)
                    else:
                        paths.append((index, *path))

    def _differing_ends(self) -> list[int]:
        """Compiles all the open ops as one graph, and returns those of its outputs that differ."""
        ends = set(self._targets)
        for index in self._suspects:
            node = self._nodes[index]
            ends.update(node.after, () if index in self._open else node.inputs)
        rest = Part(tuple(sorted(self._open)), tuple(sorted(ends & self._open)))
        if not rest.outputs:
            return []
        compiled = iter(self._compile([rest])[0])
        return [end for end in rest.outputs if self._differs(end, [next(compiled) for _ in self._graph.values(end)])]

    def _larger_group(self, ends: list[int]) -> Found | None:
        whole = min((self._cone(end, self._open) for end in ends), key=len)
        lasts = [index for index in whole if self._nodes[index].rounds or index == whole[-1]]
        depth, tried = 2, set[Members]()
        while cones := [cone for last in lasts if (cone := self._cone(last, self._open, depth)) not in tried]:
            if differing := self._differing(cones):
                return self._shrunk(min(differing, key=lambda group: len(group.members)))
            tried.update(cones)
            depth *= 4
        return None

    def _shrunk(self, group: Found) -> Found:
        """It tries the group without each member in turn, and each member as the last, until none of those differs."""
        while True:
            members, last = set(group.members), group.members[-1]
            without = {self._cone(last, members - {other}): other for other in group.members[:-1]}
            earlier = (self._cone(other, members) for other in group.members[:-1])
            # Single ops were tried at the start.
            smaller = self._differing(cone for cone in (*without, *earlier) if len(cone) > 1)
            if not smaller:
                return group._replace(twins=self._twins_of(group.members))
            spare = {without[each.members] for each in smaller if each.members in without}
            if len(spare) > 1:
                smaller += self._differing([self._cone(last, members - spare)])
            group = min(smaller, key=lambda each: len(each.members))

    def _twins_of(self, members: Members) -> list[Members]:
        signatures = {self._signature((index,)) for index in members}
        alike = {index for index in self._open if self._signature((index,)) in signatures}
        cones = (self._cone(index, alike, len(members)) for index in sorted(alike))
        signature = self._signature(members)
        return sorted({members, *(cone for cone in cones if self._signature(cone) == signature)})

    def _cone(self, last: int, among: Collection[int], depth: int | None = None) -> Members:
        """`last`, and the ops that lead to it through at most `depth` ops that round."""
        distances, waiting = {last: 0}, [last]
        for index in waiting:
            if depth is None or distances[index] < depth:
                for source in self._nodes[index].inputs:
                    if source in among and source not in distances:
                        distances[source] = distances[index] + self._nodes[source].rounds
                        waiting.append(source)
        return tuple(sorted(distances))

    def _differing(self, candidates: Iterable[Members]) -> list[Found]:
        """Of a set of twins, the first and the last are tested, since a difference may need certain values."""
        twins: dict[Hashable, list[Members]] = {}
        for members in dict.fromkeys(candidates):
            twins.setdefault(self._signature(members), []).append(members)
        tested = [(members, key) for key, alike in twins.items() for members in dict.fromkeys((alike[0], alike[-1]))]
        found: dict[Hashable, Found] = {}
        for batch in _batches(tested):
            try:
                results = self._compile([Part(members, members[-1:]) for members, _ in batch])
            except OutOfBudgetError:
                # The next compilation raises again, after the caller has taken what was seen so far.
                if not found:
                    raise
                break
            for (members, key), compiled in zip(batch, results, strict=True):
                if key not in found and self._differs(members[-1], compiled):
                    found[key] = Found(members, compiled, twins[key])
        return list(found.values())

    def _signature(self, members: Members) -> Hashable:
        return tuple(
            (node.op, node.source, node.inner_source, node.phase, *((x.dtype.name, x.shape) for x in values))
            for node, values in ((self._nodes[index], self._graph.values(index)) for index in members)
        )

    def _compile(self, parts: Sequence[Part]) -> Sequence[Sequence[Tensor]]:
        if self.compilations >= self._budget:
            raise OutOfBudgetError
        self.compilations += 1
        return self._graph.run_compiled(parts)

    def _differs(self, node: int, compiled: Sequence[Tensor]) -> bool:
        pairs = zip(self._graph.values(node), compiled, strict=True)
        return any(a.dtype == b.dtype and a.shape == b.shape and short_digest(a) != short_digest(b) for a, b in pairs)


def leading_to(graph: Graph, ends: Iterable[int]) -> set[int]:
    """These nodes, and all that they depend on."""
    found = set(ends)
    for index in reversed(range(len(graph.nodes))):
        if index in found:
            found.update(graph.nodes[index].inputs, graph.nodes[index].after)
    return found


def _batches(candidates: list[tuple[Members, Hashable]]) -> Iterator[list[tuple[Members, Hashable]]]:
    start = ops = 0
    for position, (members, _) in enumerate(candidates):
        if ops and ops + len(members) > BATCH_OPS:
            yield candidates[start:position]
            start, ops = position, 0
        ops += len(members)
    if ops:
        yield candidates[start:]
