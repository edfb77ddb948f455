"""Pairs the steps of one trace with those of another, on their indexes.

Two steps are partners if they were asked for the same calculation: the same op, plain arguments and input digests. The
nth such step of one trace pairs with the nth of the other, so position does not matter.

Only the sorts work on whole traces. All else goes a window of steps at a time, which needs little memory and stays in
the CPU's caches.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repro_audit.protocol.trace_index import PART_OF_OTHER, Index, mixed

Array = NDArray[Any]
NO_STEP = -1
WINDOW = 1 << 15


class Pairing:
    def __init__(self, own: Index, other: Index) -> None:
        self._own, self._other = own, other
        # For each step, the position of its partner in the other trace.
        self.partners = _partners(own, other)
        self._input_starts = _starts(own.steps["inputs"])
        self._is_unknown = np.zeros(len(own.inputs), bool)

        their_results = np.concatenate([np.empty(0, np.uint64), *(_results(part) for _, part in _windows(other))])
        known = functools.cache(lambda: _values_in(other))
        moved = np.zeros(len(own.steps), bool)
        for first, part in _windows(own):
            partners, differs = self.partners[first : first + WINDOW], moved[first : first + WINDOW]
            paired = partners != NO_STEP
            if part.steps["outputs"][~paired].any():
                differs[:] = _sums(~_is_found(part.outputs, known()), part.steps["outputs"]) > 0
                # A step that has a partner has its partner's inputs.
                start = self._input_starts[first]
                self._is_unknown[start : start + len(part.inputs)] = ~_contains(known(), part.inputs["digest"])
            differs[paired] = _results(part)[paired] != their_results[partners[paired]]
        # The steps whose outputs are not their partner's or, without a partner, are nowhere in the other trace.
        self.moved = np.flatnonzero(moved)

    def unknown_parents(self, position: int) -> list[int]:
        """The steps that made those of this step's inputs which the other trace lacks. Itself, where no step did."""
        inputs = slice(self._input_starts[position], self._input_starts[position + 1])
        return [position - back for back in self._own.inputs["back"][inputs][self._is_unknown[inputs]].tolist()]

    def first_unknown_parents(self) -> Array:
        """For every step, the first of its `unknown_parents`, or itself if it has none."""
        firsts = np.arange(len(self._own.steps), dtype=np.int32)
        for start in range(0, len(firsts), WINDOW):
            inputs, children, parents = self._links(start)
            children, parents = children[self._is_unknown[inputs]], parents[self._is_unknown[inputs]]
            is_first = np.diff(children, prepend=NO_STEP) != 0
            firsts[children[is_first]] = parents[is_first]
        return firsts

    def links_backwards(self, chosen: Array) -> Iterator[tuple[int, int]]:
        """Each chosen step, from the last, with each chosen step that made one of its inputs."""
        for start in reversed(range(0, len(chosen), WINDOW)):
            _, children, parents = self._links(start)
            both = chosen[children] & chosen[parents]
            yield from zip(children[both][::-1].tolist(), parents[both][::-1].tolist(), strict=True)

    def consumed(self) -> Array:
        """For every step, whether a later one that has outputs reads it."""
        consumed = np.zeros(len(self._own.steps), bool)
        for start in range(0, len(consumed), WINDOW):
            _, children, parents = self._links(start)
            consumed[parents[(parents != children) & (self._own.steps["outputs"][children] > 0)]] = True
        return consumed

    def has_unpaired_lookalike(self, position: int) -> bool:
        """Whether the other trace has a step with no partner that is this op, in this module, with these shapes."""
        return int(self._own.steps["form"][position]) in self._unpaired_forms

    @functools.cached_property
    def _unpaired_forms(self) -> set[int]:
        unpaired = self._other.steps["outputs"] > 0
        unpaired[self.partners[self.partners != NO_STEP]] = False
        return set(np.unique(self._other.steps["form"][unpaired]).tolist())

    def _links(self, start: int) -> tuple[slice, Array, Array]:
        """The inputs of the window that starts at this step, and for each the step that takes it and its parent."""
        counts = self._own.steps["inputs"][start : start + WINDOW]
        inputs = slice(self._input_starts[start], self._input_starts[start + len(counts)])
        children = np.repeat(np.arange(start, start + len(counts)), counts)
        return inputs, children, children - self._own.inputs["back"][inputs]


def _windows(index: Index) -> Iterator[tuple[int, Index]]:
    """Each window's first position, and its part of the index."""
    inputs, outputs = index.inputs, index.outputs
    for first in range(0, len(index.steps), WINDOW):
        steps = index.steps[first : first + WINDOW]
        input_count, output_count = int(steps["inputs"].sum()), int(steps["outputs"].sum())
        yield first, Index(steps, inputs[:input_count], outputs[:output_count])
        inputs, outputs = inputs[input_count:], outputs[output_count:]


def _partners(own: Index, other: Index) -> Array:
    (own_positions, own_keys), (other_positions, other_keys) = _contents(own), _contents(other)
    partners = np.full(len(own.steps), NO_STEP, np.int32)
    # Up to the first step that was asked for something else, the nth step of one trace pairs with the nth of the other.
    shorter = min(len(own_keys), len(other_keys))
    alike = int(np.append(own_keys[:shorter] != other_keys[:shorter], True).argmax())
    partners[own_positions[:alike]] = other_positions[:alike]

    own_positions, own_keys = _sorted(own_positions[alike:], own_keys[alike:])
    other_positions, other_keys = _sorted(other_positions[alike:], other_keys[alike:])
    for first in range(0, len(own_keys), WINDOW):
        keys = own_keys[first : first + WINDOW]
        occurrence = np.arange(first, first + len(keys)) - own_keys.searchsorted(keys)
        wanted = other_keys.searchsorted(keys) + occurrence
        exists = wanted < other_keys.searchsorted(keys, "right")
        partners[own_positions[first : first + WINDOW][exists]] = other_positions[wanted[exists]]
    return partners


def _contents(index: Index) -> tuple[Array, Array]:
    """The positions of the steps that have outputs, and a key for what each was asked to calculate."""
    keys = np.empty(len(index.steps), np.uint64)
    for first, part in _windows(index):
        keys[first : first + WINDOW] = part.steps["call"] + _ordered_keys(part.inputs["digest"], part.steps["inputs"])
    has_outputs = index.steps["outputs"] > 0
    return np.arange(len(keys), dtype=np.int32)[has_outputs], keys[has_outputs]


def _sorted(positions: Array, keys: Array) -> tuple[Array, Array]:
    """By key, and then by position."""
    order = keys.argsort(kind="stable")
    return positions[order], keys[order]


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
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, dtype=np.int64, out=starts[1:])
    return starts


def _values_in(index: Index) -> Array:
    """The sorted digests of all the values that a trace has."""
    unordered = index.outputs["unordered"]
    values = np.concatenate([index.inputs["digest"], index.outputs["digest"], unordered[unordered != 0]])
    values.sort()
    return values


def _is_found(outputs: Array, known: Array) -> Array:
    found: Array = _contains(known, outputs["digest"]) | (outputs["flags"] & PART_OF_OTHER > 0)
    has_unordered = np.flatnonzero(outputs["unordered"])
    found[has_unordered] |= _contains(known, outputs["unordered"][has_unordered])
    return found


def _contains(ordered: Array, keys: Array) -> Array:
    found = np.zeros(len(keys), bool)
    if len(ordered):
        # Searching in order stays in the cache, which is several times faster on millions of keys.
        order = keys.argsort()
        wanted = keys[order]
        found[order] = ordered.take(ordered.searchsorted(wanted), mode="clip") == wanted
    return found
