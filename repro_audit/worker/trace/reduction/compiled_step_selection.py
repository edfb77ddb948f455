"""Decides which compiled steps of a replay are searched, keeps the budget, and describes what was found."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from repro_audit.align.step_figures import worst_gap
from repro_audit.floats.convert import decode, encode
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.protocol.digests import short_hex
from repro_audit.protocol.trace import COMPILATIONS_PER_GRAPH, COMPILATIONS_PER_RUN, Group, Inside, Member, Step
from repro_audit.storage.tensor import Tensor
from repro_audit.worker.trace.compiled_graph import Graph, Node, Part, Result, TooLargeError
from repro_audit.worker.trace.reduction.search import Found, OutOfBudgetError, Search, leading_to
from repro_audit.worker.trace.step_facts import attempt, short_digest

# A compiler computes in float32 or with an FMA, which now and then rounds otherwise than float64 does.
ROUNDED_ONCE_SHARE = 0.98


class Inspector:
    def __init__(self, other_side: Sequence[Step]) -> None:
        other_side = [step for step in other_side if not step.trace_only]
        self._made = {output.digest for step in other_side for output in step.outputs}
        self._theirs = self._made.union(*(step.inputs for step in other_side))
        self._searched: set[Hashable] = set()
        self._budget = COMPILATIONS_PER_RUN

    def inspect(self, step: Step, run_op_by_op: Callable[[], Graph]) -> Inside | None:
        """Each compiled function is searched once, the first time that it gives a value which the other side lacks."""
        differing = [index for index, output in enumerate(step.outputs) if output.digest not in self._made]
        key = (step.place, *(output.dtype for output in step.outputs))
        if not differing or key in self._searched:
            return None
        self._searched.add(key)
        inside = Inside()
        try:
            self._search(step, run_op_by_op(), differing, inside)
        except TooLargeError:
            inside.ending = "too-large"
        except OutOfBudgetError:
            inside.ending = "budget"
        except Exception as error:  # frameworks and compilers refuse an op with any kind of exception
            inside.ending, inside.error = "failed", f"{type(error).__name__}: {error}".splitlines()[0][:200]
        return inside

    def _search(self, step: Step, graph: Graph, differing: list[int], inside: Inside) -> None:
        if [result.value.shape for result in graph.results] != [output.shape for output in step.outputs]:
            raise ValueError("the op-by-op run gave other results than the compiled one")
        digests = [short_digest(result.value) for result in graph.results]
        inside.ops, inside.op_by_op = len(graph.nodes), short_hex("".join(digests).encode())
        moved = [graph.results[index] for index in differing if digests[index] != step.outputs[index].digest]
        if not moved:
            inside.ending = "same"
            return
        inside.other_is_op_by_op = all(self._is_theirs(graph, graph.results[index]) for index in differing)
        targets = {result.node for result in moved if result.node is not None}
        search = Search(graph, targets, min(self._budget, COMPILATIONS_PER_GRAPH))
        untested = (graph.nodes[index] for index in search.inseparable)
        inside.untested = list(dict.fromkeys(_member(node) for node in untested if node.rounds))
        try:
            inside.ending = "complete" if search.run() and search.found else "irreducible"
        finally:
            self._budget -= search.compilations
            inside.compilations = search.compilations
            ends = (result.node for result in moved if result.node is not None and self._is_theirs(graph, result))
            confirmed = leading_to(graph, ends)
            for found in sorted(search.found, key=lambda each: each.twins[0][::-1]):
                inside.groups.append(_group(graph, found, found.members[-1] in confirmed))

    def _is_theirs(self, graph: Graph, result: Result) -> bool:
        """A trace has no digest of a view, so the value that it is a view of stands for it."""
        values, index = [result.value], result.node
        while not any(short_digest(value) in self._theirs for value in values):
            if index is None or graph.nodes[index].rounds or len(graph.nodes[index].inputs) != 1:
                return False
            (index,) = graph.nodes[index].inputs
            values = list(graph.values(index))
        return True


def _member(node: Node) -> Member:
    return Member(node.op, node.source, node.inner_source, node.phase, node.rounds)


def _group(graph: Graph, found: Found, confirmed: bool) -> Group:
    members, last = found.members, found.members[-1]
    plain = graph.values(last)
    exact = attempt(lambda: graph.run_in_float64(Part(members, (last,))))
    with keep_subnormals():
        gap = worst_gap(plain, found.compiled, exact)
        rounded_once = len(members) > 1 and len(exact) == 1 and _is_rounded_once(plain, found.compiled, exact[0])
    between = [value.dtype for index in members[:-1] for value in graph.values(index) if value.dtype.inexact]
    return Group(
        [_member(graph.nodes[index]) for index in members],
        gap,
        dtype=plain[0].dtype.name,
        digest=short_hex("".join(map(short_digest, found.compiled)).encode()),
        count=len(found.twins),
        modules=list(dict.fromkeys(filter(None, (graph.nodes[twin[-1]].module for twin in found.twins)))),
        skipped_rounding=min(between, key=lambda dtype: dtype.itemsize).name if rounded_once and between else "",
        confirmed=confirmed,
    )


def _is_rounded_once(plain: Sequence[Tensor], compiled: Sequence[Tensor], exact: Tensor) -> bool:
    """Whether, where the compiled result differs, it is the float64 result rounded to its dtype."""
    dtype = plain[0].dtype
    if exact.dtype.name != "float64" or not dtype.inexact or dtype.itemsize >= 8 or exact.shape != plain[0].shape:
        return False
    with np.errstate(all="ignore"):
        a, b, once = (decode(x, dtype) for x in (plain[0].load(), compiled[0].load(), encode(exact.load(), dtype)))
    moved = a != b
    return bool(moved.any() and np.mean(b[moved] == once[moved]) >= ROUNDED_ONCE_SHARE)
