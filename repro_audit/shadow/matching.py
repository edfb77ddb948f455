"""Finds which values of one graph occur in the other, in whatever shape, order, padding, shard or fusion.

Two nodes are twins if they have the same size and the same sums. Otherwise their samples decide. Both sides sample a
value if its key is below the node's window, so a sample of one node is missing from another only if it is outside that
node's window, or if the other side never had it.
"""

import functools
from typing import NamedTuple

import numpy as np

from repro_audit.protocol.shadow import FULL_WINDOW, KEY_OFFSET, Kind
from repro_audit.shadow.graph import FLOAT32_UNIT, FLOAT64_UNIT, Graph
from repro_audit.shadow.output_distance import AGREEMENT, CONSTANTS_MARGIN, MARGIN
from repro_audit.storage.tensor import Array

# A node is lost if less than this share of its samples occur on the other side.
MOSTLY = 0.35
ENTIRELY = 0.95
_CONTAINED = 0.8
# A value that is this uncertain is noise, such as a gradient that should be zero.
_NOISE = 1e-4
# How many occurrences of one value are followed.
_OCCURRENCES = 8
# How many views, copies and joins in a row are looked through for a node that has samples.
_UNSAMPLED_OPS = 5
_VALUES = (Kind.INPUT, Kind.DRAW, Kind.COMPUTE, Kind.LOST)
_LEAVES = (Kind.INPUT, Kind.DRAW)


class Pairs(NamedTuple):
    own: Array
    other: Array


class _Shares(NamedTuple):
    share: Array
    strain: Array
    # Nodes, and those of the other side that contain them.
    inside: Pairs
    # Nodes that share most of their values with one of the same size, but not their sums.
    changed: Array


class SideMatch(NamedTuple):
    """For each node of one graph."""

    # The share of its values that the other side has. NaN if they say nothing, as those of a view or a mask do.
    share: Array
    # Nodes that hold the same values, on either side, have one group.
    group: Array
    # How much of the tolerance its match used up.
    strain: Array


class Matching:
    """With `constants`, the tolerance allows for constants and weights that were rounded to float32."""

    def __init__(self, a: Graph, b: Graph, constants: bool = False, slack: float = 1.0) -> None:
        self.graphs = a, b
        self.constants = constants
        self.tolerances = _tolerance(a, constants) * slack, _tolerance(b, constants) * slack

    @functools.cached_property
    def twins(self) -> Pairs:
        """A's nodes and B's."""
        forward, backward = self._twins(0), self._twins(1)
        return Pairs(np.concatenate([forward.own, backward.other]), np.concatenate([forward.other, backward.own]))

    @functools.cached_property
    def sides(self) -> tuple[SideMatch, SideMatch]:
        a, b = self.graphs
        in_a, in_b = self._shares(0), self._shares(1)
        of_a = np.concatenate([self.twins.own, in_a.inside.own, in_b.inside.other])
        of_b = np.concatenate([self.twins.other, in_a.inside.other, in_b.inside.own])
        real = np.isin(a.kind[of_a], _VALUES) & np.isin(b.kind[of_b], _VALUES)
        for side, (found, own, other) in enumerate(((in_a, of_a, of_b), (in_b, of_b, of_a))):
            # The intermediate of a fused op is right, but the other side has no node to pair it with.
            found.share[own[self.graphs[1 - side].kind[other] == Kind.DETAIL]] = np.nan
            changed = np.setdiff1d(found.changed, self.twins[side])
            # What holds all of a node's values is as good as shared, unless the other side's of its size differs.
            own_shares = np.minimum(found.share[changed], _CONTAINED)
            found.share[own[real]] = 1.0
            found.share[changed] = own_shares
            found.share[~self._informative(side)] = np.nan
        real &= ~np.isnan(in_a.share[of_a]) & ~np.isnan(in_b.share[of_b])
        groups = _components(a.count + b.count, of_a[real], of_b[real] + a.count)
        return SideMatch(in_a.share, groups[: a.count], in_a.strain), SideMatch(
            in_b.share, groups[a.count :], in_b.strain
        )

    def differ(self, a: int, b: int, in_order: bool = True) -> bool | None:
        """Whether two nodes hold other values, or the same in another order. None if that cannot be told."""
        first, second = self.graphs
        x, y = first.nodes[a], second.nodes[b]
        if first.size[a] != second.size[b] or np.isnan(x["order"] + y["order"]):
            return None
        # One side may write complex numbers as pairs of real ones.
        if first.is_complex[a] != second.is_complex[b]:
            return None
        tolerance = max(self.tolerances[0][a], self.tolerances[1][b])
        size, squares = float(first.size[a]), float(np.fmax(x["squares"], y["squares"]))
        if abs(x["squares"] - y["squares"]) > 2 * tolerance * squares:
            return True
        if abs(x["total"] - y["total"]) > tolerance * np.sqrt(size * squares):
            return True
        typical = np.fmax(np.sqrt(squares / size * min(size, 128)), 30 * abs(x["order"]))
        return bool(in_order and abs(x["order"] - y["order"]) > tolerance * typical)

    def differ_in_samples(self, a: int, b: int, in_order: bool = True) -> bool | None:
        """`differ`, for a fault in elements that are too small to move a node's sums."""
        return self._other_samples(a, b, _UNSAMPLED_OPS) or self.differ(a, b, in_order)

    def _other_samples(self, a: int, b: int, depth: int) -> bool:
        first, second = self.graphs
        if first.size[a] != second.size[b]:
            return False
        if not (first.nodes["window"][a] and second.nodes["window"][b]):
            pairs = zip(first.inputs[a][:_OCCURRENCES], second.inputs[b], strict=False)
            return depth > 0 and any(self._other_samples(x, y, depth - 1) for x, y in pairs)
        tolerance = 100 * max(self.tolerances[0][a], self.tolerances[1][b])
        window = min(first.nodes["window"][a], second.nodes["window"][b])
        x, y = (each[_keys(each) < window] for each in (first.samples_of(a), second.samples_of(b)))
        return any(within(pool, own, tolerance * own, 1)[0].size < own.size for own, pool in ((x, y), (y, x)))

    def _informative(self, side: int) -> Array:
        """Masks, whole numbers and constants are not: any program may have them, so they prove nothing."""
        graph = self.graphs[side]
        nodes = graph.nodes
        varied = np.bincount(graph.sample_node[_distinctive(graph.samples)], minlength=graph.count) >= np.minimum(
            graph.size, 2
        )
        leaf = np.isin(graph.kind, _LEAVES)
        constant = np.isclose(nodes["total"] ** 2, nodes["squares"] * graph.size, rtol=1e-9, atol=0)
        # Weights in bfloat16 have too few bits to be sampled, so only their twins count.
        few_bits = (
            (graph.kind == Kind.INPUT) & (graph.own_unit > FLOAT32_UNIT)
            | (nodes["window"] < FULL_WINDOW)
            | (nodes["samples"] > 2)
        )
        varied = np.where(leaf, ~constant & (varied | (few_bits & (graph.kind == Kind.INPUT))), varied)
        usable = (
            np.isin(graph.kind, _VALUES)
            & (graph.own_unit > 0)
            & (self.tolerances[side] < _NOISE * (1 + 100 * self.constants))
        )
        informative: Array = usable & varied & (graph.size > 0)
        return informative

    def _twins(self, side: int) -> Pairs:
        own, other = self.graphs[side], self.graphs[1 - side]
        mine, theirs = (np.flatnonzero(graph.nodes["squares"] > 0) for graph in (own, other))
        theirs = theirs[np.argsort(other.nodes["squares"][theirs], kind="stable")]
        tolerance, squares = np.minimum(self.tolerances[side][mine], _NOISE), own.nodes["squares"][mine]
        at, found = within(other.nodes["squares"][theirs], squares, 2 * tolerance * squares, 4 * _OCCURRENCES)
        mine, theirs, tolerance, squares = mine[at], theirs[found], tolerance[at], squares[at]
        x, y, size = own.nodes[mine], other.nodes[theirs], own.size[mine]
        same = (size == other.size[theirs]) & (np.abs(x["total"] - y["total"]) <= tolerance * np.sqrt(size * squares))
        # Any two normalised tensors have the same sums, the more so at a wide tolerance, so their elements decide.
        doubtful = self.constants | (np.abs(x["total"]) <= tolerance * np.sqrt(size * squares))
        in_order = np.abs(x["order"] - y["order"]) <= tolerance * np.sqrt(squares / size * np.minimum(size, 128))
        for index in np.flatnonzero(same & doubtful & ~in_order).tolist():
            same[index] = _overlap(own, int(mine[index]), other, int(theirs[index]), float(tolerance[index]))
        return Pairs(mine[same], theirs[same])

    def _shares(self, side: int) -> _Shares:
        own, other = self.graphs[side], self.graphs[1 - side]
        useful = np.flatnonzero(_distinctive(other.samples))
        useful = useful[np.argsort(other.samples[useful])]
        pool, pool_node = other.samples[useful], other.sample_node[useful]
        useful = np.flatnonzero(_distinctive(own.samples))
        useful = useful[np.argsort(own.samples[useful])]
        values, node = own.samples[useful], own.sample_node[useful]
        count = functools.partial(np.bincount, minlength=own.count)

        # Samples are rounded in proportion to their neighbours too. The geometric mean is not set by a mask.
        typical = np.exp(count(node, np.log(values)) / np.maximum(count(node), 1))
        radius = np.minimum(self.tolerances[side], _NOISE)[node] * np.clip(typical[node], values, 100 * values)
        at, found = within(pool, values, radius, _OCCURRENCES)
        hit = np.zeros(len(values), bool)
        hit[at] = True
        # Among millions of values, some match by chance. A decoy, a few float32 steps away, shows how many.
        steps = np.ceil(4 * radius / values / 2**-23).astype(np.uint64) + np.uint64(1)
        decoy_at, _ = within(pool, (values.view(np.uint64) + (steps << np.uint64(29))).view(np.float64), radius, 1)
        strain = count(node[at], np.abs(pool[found] - values[at]) / radius[at]) / np.maximum(count(node[at]), 1)

        pairs, votes = np.unique(node[at] * max(other.count, 1) + pool_node[found], return_counts=True)
        mine, theirs = np.divmod(pairs, max(other.count, 1))
        window = self._expected_windows(side)
        best = np.argsort(votes, kind="stable")
        most = np.zeros(own.count, np.int64)
        most[mine[best]] = votes[best]
        # Only a sample that each of its main counterparts would have kept can be missed.
        main = 4 * votes >= most[mine]
        window[mine] = FULL_WINDOW
        np.minimum.at(window, mine[main], other.nodes["window"][theirs[main]])
        keys = _keys(values)
        checkable = keys < window[node]
        checked = count(node, checkable)
        chance = count(node[decoy_at], checkable[decoy_at])
        with np.errstate(invalid="ignore", divide="ignore"):
            share = np.clip((count(node, hit & checkable) - chance) / (checked - chance), 0, 1)
        share[2 * chance > checked] = 0.0
        unsampled = (checked < np.minimum(count(node), 2)) & (count(node, hit) == 0)
        share[unsampled] = np.nan
        share[(count(node) == 0) & (own.kind == Kind.INPUT)] = 0.0

        by_key = np.sort(node * FULL_WINDOW + keys)
        possible = np.searchsorted(by_key, mine * FULL_WINDOW + other.nodes["window"][theirs]) - np.searchsorted(
            by_key, mine * FULL_WINDOW
        )
        contained = (
            (votes >= _CONTAINED * possible) & (share[mine] >= _CONTAINED) & (votes >= np.minimum(own.size[mine], 2))
        )
        # A tensor of the same size with other sums has changed in part.
        contained &= own.size[mine] != other.size[theirs]
        # Mostly found, though in no one node: the other side has it in pieces, or with other signs.
        chosen = np.zeros(own.count, np.int64)
        chosen[mine[best]] = theirs[best]
        squares = own.nodes["squares"][mine]
        changed = np.abs(squares - other.nodes["squares"][theirs]) > 2 * self.tolerances[side][mine] * squares
        changed &= (own.size[mine] == other.size[theirs]) & (
            (chosen[mine] == theirs) | (votes >= _CONTAINED * possible)
        )
        changed &= own.is_complex[mine] == other.is_complex[theirs]
        changed &= (share[mine] < ENTIRELY) | (votes >= MOSTLY * possible)
        contained |= (chosen[mine] == theirs) & (share[mine] >= ENTIRELY) & (votes >= 2)
        return _Shares(share, strain, Pairs(mine[contained], theirs[contained]), mine[changed])

    def _expected_windows(self, side: int) -> Array:
        """Where the other side runs the same line on larger tensors, it has sampled fewer of a node's values."""
        own, other = self.graphs[side], self.graphs[1 - side]
        sampled = np.flatnonzero(other.nodes["window"] > 0)
        narrowest: dict[int, int] = {}
        for line, window in zip(other.line[sampled].tolist(), other.nodes["window"][sampled].tolist(), strict=True):
            narrowest[line] = min(window, narrowest.get(line, window))
        sizes = set(zip(other.line[sampled].tolist(), other.size[sampled].tolist(), strict=True))
        lines = zip(own.line.tolist(), own.size.tolist(), strict=True)
        return np.array(
            [FULL_WINDOW if key in sizes else narrowest.get(key[0], FULL_WINDOW) for key in lines], np.int64
        )


def _tolerance(graph: Graph, constants: bool) -> Array:
    tolerance: Array = np.maximum(AGREEMENT, MARGIN * graph.error * (graph.own_unit > 0) * FLOAT64_UNIT / graph.unit)
    if constants:
        scaled = np.where(
            (graph.unit >= FLOAT32_UNIT) & (graph.own_unit > 0), graph.error * FLOAT32_UNIT / graph.unit, 0
        )
        tolerance = np.maximum(tolerance, 2 * CONSTANTS_MARGIN * np.maximum(scaled, FLOAT32_UNIT))
    # A view has no error of its own on record.
    for node in np.flatnonzero(np.isnan(graph.nodes["error"])).tolist():
        if inputs := graph.inputs[node]:
            tolerance[node] = tolerance[inputs[0]]
    return tolerance


def _distinctive(samples: Array) -> Array:
    """Values with more than 16 bits of mantissa."""
    distinctive: Array = samples.view(np.uint64) << np.uint64(28) != 0
    return distinctive


def _keys(samples: Array) -> Array:
    return (samples.view(np.uint16)[2::4] - np.uint16(KEY_OFFSET)).astype(np.int64)


def within(pool: Array, values: Array, radius: Array, limit: int) -> tuple[Array, Array]:
    """Index pairs of `values` and of the sorted `pool` that are within `radius`: up to `limit` for each value."""
    low = np.searchsorted(pool, values - radius)
    counts = np.searchsorted(pool, values + radius, "right") - low
    if limit < counts.max(initial=0):
        low = np.clip(np.searchsorted(pool, values) - limit // 2, low, low + np.maximum(counts - limit, 0))
        counts = np.minimum(counts, limit)
    at = np.repeat(np.arange(len(values)), counts)
    return at, np.arange(len(at)) + np.repeat(low - (np.cumsum(counts) - counts), counts)


def _overlap(own: Graph, node: int, other: Graph, twin: int, tolerance: float) -> bool:
    values, pool = own.samples_of(node), other.samples_of(twin)
    values = values[_keys(values) < other.nodes["window"][twin]]
    if not (values.size and pool.size):
        return False
    at, _ = within(pool, values, tolerance * np.maximum(values, np.median(values)), 1)
    return bool(at.size >= _CONTAINED * values.size)


def _components(count: int, first: Array, second: Array) -> Array:
    """For each of `count` items, the lowest one that the links (first, second) connect it to."""
    lowest = np.arange(count)
    while (lowest[first] != lowest[second]).any():
        ends = lowest[first], lowest[second]
        np.minimum.at(lowest, np.maximum(*ends), np.minimum(*ends))
        while (lowest != (shortcut := lowest[lowest])).any():
            lowest = shortcut
    return lowest
