"""Decisions in Python that rounding may have flipped, and whose effect can come at any later time.

A scheduler that waits three epochs, or a choice of the best checkpoint, changes an op long after the comparison.
Nothing links the two, so such a near tie proves nothing. It only means that a later difference need not be a fault.

A library's own comparisons are not seen at all. What is known is the numbers that it had, and its limits. Say that a
scheduler has `threshold=1e-4`, and gets these losses, whose shadows are the same on both sides:

    A:  0.5000000   0.4999499      the second is below 0.5 * (1 - 1e-4)
    B:  0.5000000   0.4999501      it is not
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from repro_audit.protocol.shadow import PYTHON_CHOICES
from repro_audit.shadow.arguments import op_name
from repro_audit.shadow.findings import root_of
from repro_audit.shadow.graph import Graph
from repro_audit.shadow.matching import within
from repro_audit.shadow.origins import origin_at
from repro_audit.shadow.result import Origin
from repro_audit.storage.tensor import Array

_CHOICES = ("argmin", "argmax", "nanargmin", "nanargmax", "argsort", "topk", *PYTHON_CHOICES)
# Shadows this close are one number's.
_SAME = 1e-9
# With no object that watches a metric, a library's line that reads more numbers than this is taken to report progress.
_FEW_READS = 64
_NEAREST = 64


class Doubt(NamedTuple):
    origin: Origin
    # A clause that says what may have flipped.
    text: str


def doubt_before(graphs: tuple[Graph, Graph], first_lost: list[int | None]) -> Doubt | None:
    """A near tie that the sides decide in other ways, before either computes a value that the other lacks."""
    a, b = (graph.count if node is None else node for graph, node in zip(graphs, first_lost, strict=True))
    return _seen_flip(graphs, (a, b)) or _library_flip(graphs, (a, b))


def decides_against_shadow(graph: Graph) -> bool:
    """For a run whose other side has no graph. Two runs can only decide in other ways if one of them does this."""
    numbers = _compared(graph, graph.count)
    limits = graph.comparisons.limits
    return bool(_flips(graph, graph.count)) or _other_outcome(numbers["actual"], numbers["shadow"], limits) is not None


def _seen_flip(graphs: tuple[Graph, Graph], ends: tuple[int, int]) -> Doubt | None:
    flips = [_flips(graph, end) for graph, end in zip(graphs, ends, strict=True)]
    for side in (1, 0):
        for node in (node for key, node in flips[side].items() if key not in flips[1 - side]):
            if node < 0:
                origin = Origin(op="a comparison", reason="tie", side="b" if side else "a")
            else:
                origin = origin_at(graphs[side], side, node, "tie", float(graphs[side].nodes["detail"][node]) or None)
            return Doubt(origin, f"rounding flipped {origin.op}" + f" ({origin.source})" * bool(origin.source))
    return None


def _flips(graph: Graph, end: int) -> dict[object, int]:
    """The conditions and choices that Python read, and that were not their shadows. A key is the same on each side."""
    numbers = graph.numbers
    flipped = numbers[~numbers["is_float"] & (numbers["actual"] != numbers["shadow"]) & (numbers["time"] <= end)]
    found: dict[object, int] = {}
    unrecorded = itertools.count()
    for actual, shadow, node in flipped[["actual", "shadow", "node"]].tolist():
        if node < 0:
            if {actual, shadow} == {0, 1}:
                found[actual, next(unrecorded)] = node
        elif graph.size[node] == 1:
            root = root_of(graph, node)
            if graph.call(root).dtype == "bool" or op_name(graph.call(root)) in _CHOICES:
                found.setdefault((actual, f"{graph.nodes['detail'][root]:.3g}"), root)
    return found


def _library_flip(graphs: tuple[Graph, Graph], ends: tuple[int, int]) -> Doubt | None:
    a, b = _paired(*map(_compared, graphs, ends, strict=True))
    limits = sorted({limit for graph in graphs for limit in graph.comparisons.limits})
    if (at := _other_outcome(a["actual"], b["actual"], limits)) is None:
        return None
    x, y = a["actual"][at].item(), b["actual"][at].item()
    source, inner_source = graphs[1].comparisons.lines[b["line"][at]]
    origin = Origin(op="a library's comparison", reason="tie", side="b", source=source, inner_source=inner_source)
    where = f" at {source}" * bool(source)
    return Doubt(origin, f"a library gets {x!r} in A and {y!r} in B{where}, which rounding put on two sides of a tie")


def _compared(graph: Graph, end: int) -> Array:
    """The numbers that libraries had before the node `end`, and the means that a watcher may have taken of them."""
    numbers = graph.compared
    is_read = np.array([bool(inner) for _, inner in graph.comparisons.lines], bool)[numbers["line"]]
    counts = graph.comparisons.has_watcher | ~is_read | (np.bincount(numbers["line"])[numbers["line"]] <= _FEW_READS)
    kept = (numbers["time"] <= end) & np.isfinite(numbers["actual"] + numbers["shadow"]) & counts
    read = numbers[kept & is_read & graph.comparisons.has_watcher]
    _, first, group, sizes = np.unique(read[["line", "step"]], True, True, True)
    means = read[first]
    for field in ("actual", "shadow"):
        means[field] = np.bincount(group, read[field]) / sizes
    return np.concatenate([numbers[kept], means[sizes > 1]])


def _paired(a: Array, b: Array) -> tuple[Array, Array]:
    """The numbers that have the same shadow on both sides. Those that share one are paired in their order."""
    shadows = np.unique(np.concatenate([a["shadow"], b["shadow"]]))
    starts = shadows[np.diff(shadows, prepend=-np.inf) > _SAME * np.abs(shadows)]
    keys = []
    for numbers in (a, b):
        cluster = np.searchsorted(starts, numbers["shadow"], "right")
        order = np.argsort(cluster, kind="stable")
        turn = np.arange(len(order)) - np.searchsorted(cluster[order], cluster[order])
        keys.append(cluster << 32 | turn[np.argsort(order)])
    _, in_a, in_b = np.intersect1d(*keys, assume_unique=True, return_indices=True)  # type: ignore[call-overload]
    return a[in_a], b[in_b]


def _other_outcome(a: Array, b: Array, limits: list[float]) -> int | None:
    """A number that compares in one way as `a` has it and in another as `b` has it, with a limit or another number."""
    if not (a != b).any():
        return None
    # Keras compares Python's floats in float32.
    for dtype in (np.float64, np.float32):
        for limit in limits:
            if (crossed := np.flatnonzero(_other_sign(a, b, np.float64(limit), np.float64(limit), dtype))).size:
                return int(crossed[0])
        for bound_a, bound_b in zip(_bounds(a, limits), _bounds(b, limits), strict=True):
            order = np.argsort(bound_a)
            radius = np.abs(a - b) + np.abs(bound_a - bound_b).max() + np.spacing(np.abs(a).astype(dtype))
            own, other = within(bound_a[order], a, radius, _NEAREST)
            other = order[other]
            crossed = (own != other) & _other_sign(a[own], b[own], bound_a[other], bound_b[other], dtype)
            if crossed.any():
                own, other = own[crossed][0], other[crossed][0]
                return int(own if a[own] != b[own] else other)
    return None


def _bounds(best: Array, limits: list[float]) -> Iterator[Array]:
    """What a number has to beat, if it has to improve on `best` by an absolute or a relative limit."""
    for limit in limits or [0.0]:
        yield from (
            (best - limit, best + limit, best * (1 - limit), best * (1 + limit), best * limit) if limit else [best]
        )


def _other_sign(a: Array, b: Array, bound_a: Array | np.float64, bound_b: Array | np.float64, dtype: type) -> Array:
    signs: list[Array] = [np.sign(x.astype(dtype) - y.astype(dtype)) for x, y in ((a, bound_a), (b, bound_b))]
    other: Array = signs[0] != signs[1]
    return other
