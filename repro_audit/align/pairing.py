"""Pairs the steps of one trace with those of another, on their indexes.

Two steps are partners if they were asked for the same calculation: the same op, plain arguments and input digests. The
nth such step of one trace pairs with the nth of the other, so position does not matter.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repro_audit.protocol.trace_index import PART_OF_OTHER, Index, mixed

Array = NDArray[Any]
NO_STEP = -1


class Pairing:
    def __init__(self, own: Index, other: Index) -> None:
        self._own, self._other = own, other
        self._input_starts = _starts(own.steps["inputs"])
        # For each step, the position of its partner in the other trace.
        self.partners = _partners(own, other)

        known = np.sort(np.concatenate([other.inputs["digest"], other.outputs["digest"], _unordered(other)]))
        self._is_unknown = ~_contains(known, own.inputs["digest"])
        found = _contains(known, own.outputs["digest"]) | (own.outputs["flags"] & PART_OF_OTHER > 0)
        has_unordered = np.flatnonzero(own.outputs["unordered"])
        found[has_unordered] |= _contains(known, own.outputs["unordered"][has_unordered])

        moved = _sums(~found, own.steps["outputs"]) > 0
        paired = np.flatnonzero(self.partners != NO_STEP)
        moved[paired] = _results(own)[paired] != _results(other)[self.partners[paired]]
        # The steps whose outputs are not their partner's or, without a partner, are nowhere in the other trace.
        self.moved = np.flatnonzero(moved)

    def unknown_parents(self, position: int) -> list[int]:
        """The steps that made those of this step's inputs which the other trace lacks. Itself, where no step did."""
        inputs = slice(self._input_starts[position], self._input_starts[position + 1])
        return [position - back for back in self._own.inputs["back"][inputs][self._is_unknown[inputs]].tolist()]

    def first_unknown_parents(self) -> Array:
        """For every step, the first of its `unknown_parents`, or itself if it has none."""
        parents = np.arange(len(self._own.steps))
        unknown = np.flatnonzero(self._is_unknown)
        owners = np.repeat(parents, self._own.steps["inputs"])[unknown]
        first = np.flatnonzero(np.diff(owners, prepend=NO_STEP))
        parents[owners[first]] -= self._own.inputs["back"][unknown[first]]
        return parents

    def parents(self, position: int) -> list[int]:
        starts, backs = self._as_integers
        return [position - back for back in backs[starts[position] : starts[position + 1]] if back]

    @functools.cached_property
    def _as_integers(self) -> tuple[memoryview, memoryview]:
        """Python indexes a memoryview several times faster than an array."""
        return self._input_starts.data, self._own.inputs["back"].astype(np.int64).data

    def consumed(self) -> Array:
        """For every step, whether a later one that has outputs reads it."""
        steps, back = self._own.steps, self._own.inputs["back"]
        owners = np.repeat(np.arange(len(steps)), steps["inputs"])
        consumed = np.zeros(len(steps), bool)
        consumed[(owners - back)[(back > 0) & (steps["outputs"][owners] > 0)]] = True
        return consumed

    def has_unpaired_lookalike(self, position: int) -> bool:
        """Whether the other trace has a step with no partner that is this op, in this module, with these shapes."""
        return int(self._own.steps["form"][position]) in self._unpaired_forms

    @functools.cached_property
    def _unpaired_forms(self) -> set[int]:
        unpaired = self._other.steps["outputs"] > 0
        unpaired[self.partners[self.partners != NO_STEP]] = False
        return set(np.unique(self._other.steps["form"][unpaired]).tolist())


def _partners(own: Index, other: Index) -> Array:
    (own_order, own_keys), (other_order, other_keys) = _by_content(own), _by_content(other)
    occurrence = np.arange(len(own_keys)) - own_keys.searchsorted(own_keys)
    wanted = other_keys.searchsorted(own_keys) + occurrence
    exists = wanted < other_keys.searchsorted(own_keys, "right")
    partners = np.full(len(own.steps), NO_STEP)
    partners[own_order[exists]] = other_order[wanted[exists]]
    return partners


def _by_content(index: Index) -> tuple[Array, Array]:
    """The positions of the steps that have outputs, and their contents, sorted by content and then by position."""
    positions = np.flatnonzero(index.steps["outputs"])
    contents = (index.steps["call"] + _ordered_keys(index.inputs["digest"], index.steps["inputs"]))[positions]
    order = contents.argsort(kind="stable")
    return positions[order], contents[order]


def _results(index: Index) -> Array:
    return _ordered_keys(index.outputs["digest"], index.steps["outputs"])


def _ordered_keys(digests: Array, counts: Array) -> Array:
    """One key for each run of `counts` digests, which depends on their order."""
    places = np.arange(1, len(digests) + 1) - np.repeat(_starts(counts)[:-1], counts)
    return _sums(mixed(digests + places.astype(np.uint64)), counts)


def _sums(values: Array, counts: Array) -> Array:
    """The sum of each run of `counts` values, modulo 2^64."""
    totals = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(values, dtype=np.uint64, out=totals[1:])
    return np.diff(totals[_starts(counts)])


def _starts(counts: Array) -> Array:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def _unordered(index: Index) -> Array:
    keys: Array = index.outputs["unordered"]
    return np.extract(keys != 0, keys)


def _contains(ordered: Array, keys: Array) -> Array:
    found = np.zeros(len(keys), bool)
    if len(ordered):
        # Searching in order stays in the cache, which is several times faster on millions of keys.
        order = keys.argsort()
        wanted = keys[order]
        found[order] = ordered.take(ordered.searchsorted(wanted), mode="clip") == wanted
    return found
