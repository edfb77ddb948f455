"""Finds the steps at which a difference between two traces begins, as opposed to those that inherit it.

Steps are paired by what they were asked to compute, so the traces may differ in length and in order. With letters
for digests:

    A                 B
    mm(x, w) -> p     mm(x, w) -> q     Partners with different outputs: an origin.
    relu(p)  -> r     relu(q)  -> s     A lacks q, which an origin made: inherited.
    exp(y)   -> e     exp(y)   -> e     Partners with the same output: no difference.
    add(e, e) -> d    mul(e, 2) -> d    No partner, but A has d: no difference.
"""

import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from repro_audit.align.pairing import NO_STEP, Array, Pairing
from repro_audit.align.step_figures import worst_gap
from repro_audit.protocol.trace import Gap, Group, Inside, Step, gc_paused
from repro_audit.protocol.trace_index import FIRST_INF, FIRST_NAN, FUSED, HAS_GAP, NAMED, RESET, Index
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.trace import can_be_paired, index_for, read_trace
from repro_audit.storage.trace_values import stored_values

# same-inputs: the same op, given the same bits, gave other bits. random: it is a random number generator.
# other-ops: from the same values, one side runs ops that the other does not. unwritten: it allocated memory that was
# read before it was written. arguments, inputs: it was given other plain arguments, or tensors that no step made.
# unseen: as same-inputs, but it has more inputs than the trace can see. compiled: it is a group of ops inside
# compiled code, which gives other bits compiled than op by op.
Reason = Literal["same-inputs", "random", "other-ops", "unwritten", "arguments", "inputs", "unseen", "compiled"]
Side = Literal["a", "b"]
Measure = Callable[[Side, Step, Step], Gap | None]

# Random floats that are all this close are the same draws, rounded in another way.
SAME_DRAWS_SCALE_ULP = 16
# In place of an origin's position: the step does not differ, or its difference came by a way that was not traced.
_SAME, _UNKNOWN = -2, -1


class Origin(Struct):
    """One op at one line, however many times it ran."""

    op: str
    source: str
    reason: Reason
    side: Side
    # The first time.
    step: Step
    count: int = 1
    modules: list[str] = []
    # The largest of its gaps, and how often each side was closer to a float64 rerun.
    gap: Gap | None = None
    closer_a: int = 0
    closer_b: int = 0
    reruns: int = 0
    # For compiled code in a replay: the search inside it on this side and on the other, and whether the sides' results
    # differ without compiling too.
    inside: Inside | None = None
    other_inside: Inside | None = None
    differs_op_by_op: bool = False
    # For a group of ops: the group, and the compiled function that it is in.
    group: Group | None = None
    within: Origin | None = None


class FirstSpecial(Struct):
    value: Literal["Inf", "NaN"]
    side: Side
    step: Step


class Origins(Struct):
    # In order of execution.
    origins: list[Origin]
    inherited: int
    steps: tuple[int, int]
    specials: list[FirstSpecial]
    # In a replay: steps that were put right though their inputs differed, and so may be origins too.
    unmeasured: int = 0


class _Trace(NamedTuple):
    steps: Sequence[Step]
    columns: Index

    def flagged(self, flags: int) -> Array:
        has_any: Array = self.columns.steps["flags"] & flags > 0
        return has_any

    def fusedness(self) -> tuple[int, int]:
        """More compiled steps, or fewer of the original graph's values."""
        return int(self.flagged(FUSED).sum()), -int(np.count_nonzero(self.columns.outputs["flags"] & NAMED))


@gc_paused()
def origins_between(a: Bundle | None, b: Bundle | None, outputs_differ: bool = True) -> Origins | None:
    """None unless both have traces with one kind of digest. Origins get figures where both stored values."""
    if not (a and b and a.folder and b.folder and can_be_paired(a, b)):
        return None
    folders = {"a": a.folder, "b": b.folder}

    def measure(side: Side, step: Step, partner: Step) -> Gap | None:
        steps = {"a": partner, "b": partner, side: step}
        in_a, in_b = ([stored_values(folders[name], out) for out in steps[name].outputs] for name in "ab")
        return worst_gap(in_a, in_b)

    return find_origins(read_trace(a), read_trace(b), outputs_differ, measure=measure)


@gc_paused()
def find_origins(
    a: Sequence[Step],
    b: Sequence[Step],
    outputs_differ: bool = True,
    replayed: Side | None = None,
    measure: Measure = lambda side, step, partner: None,
) -> Origins:
    """`replayed` is the side that followed the other, if one did. Other ops are no origin where the outputs agree."""
    in_a, in_b = _Trace(a, index_for(a)), _Trace(b, index_for(b))
    reading = _Reading(in_a, in_b, "a", measure) if replayed == "a" else _Reading(in_b, in_a, "b", measure)
    # A fused step is a better answer than the first of the ops that it stands for.
    if outputs_differ and not replayed and (not reading.found or in_a.fusedness() > in_b.fusedness()):
        other = _Reading(in_a, in_b, "a", measure)
        if not reading.found or any(origin.reason == "other-ops" for origin in other.found.values()):
            reading = other
    found = [origin for origin in reading.found.values() if outputs_differ or origin.reason != "other-ops"]
    specials = list(_first_specials(in_a, in_b))
    return Origins(_grouped(found), reading.inherited, (len(a), len(b)), specials, reading.unmeasured)


def _first_specials(a: _Trace, b: _Trace) -> Iterator[FirstSpecial]:
    """An Inf or a NaN that both sides produce, as in an attention mask, is skipped if one side has one of its own."""
    kinds: dict[Literal["Inf", "NaN"], int] = {"Inf": FIRST_INF, "NaN": FIRST_NAN}
    for value, flag in kinds.items():
        in_a, in_b = ([side.steps[at] for at in np.flatnonzero(side.flagged(flag)).tolist()] for side in (a, b))
        shared = {step.place for step in in_a} & {step.place for step in in_b}
        only_a, only_b = ([step for step in steps if step.place not in shared] for steps in (in_a, in_b))
        if only_a or only_b:
            in_a, in_b = only_a, only_b
        yield from (FirstSpecial(value, "a", step) for step in in_a[:1])
        yield from (FirstSpecial(value, "b", step) for step in in_b[:1])


class _Reading:
    """One trace, read against the other."""

    def __init__(self, own: _Trace, other: _Trace, side: Side, measure: Measure) -> None:
        self.found: dict[int, Origin] = {}
        self.inherited = self.unmeasured = 0
        self._own, self._other = own, other
        self._side = side
        self._measure = measure
        self._pairing = pairing = Pairing(own.columns, other.columns)
        self._reset = own.flagged(RESET)
        # For each step, the position of the origin that its difference comes from.
        self._roots = roots = array.array("q", [_SAME]) * len(own.steps)
        self._ranks_differing: set[int] = set()

        # Most steps that differ only pass on a parent's difference, which their index is enough to tell.
        parents = pairing.first_unknown_parents()[pairing.moved]
        plain = ~(own.flagged(RESET | HAS_GAP)[pairing.moved] | self._reset[parents])
        columns = (pairing.moved, parents, plain, own.columns.steps["rank"][pairing.moved])
        for position, parent, is_plain, rank in zip(*(column.data for column in columns), strict=True):
            if is_plain and roots[parent] != _SAME:
                roots[position] = roots[parent]
                self.inherited += 1
                self._ranks_differing.add(rank)
            else:
                self._read(position, rank)
        self._drop_those_that_heal()

    def _read(self, position: int, rank: int) -> None:
        step, partner = self._own.steps[position], int(self._pairing.partners[position])
        unknown = self._pairing.unknown_parents(position)
        carriers = [parent for parent in unknown if self._roots[parent] != _SAME and not self._reset[parent]]
        outputs = self._own.columns.steps["outputs"]
        strangers = not carriers and any(parent == position or not outputs[parent] for parent in unknown)
        reason = None if carriers else self._reason(step, position, rank, strangers, bool(unknown))
        if step.kind == "move" and not (carriers or reason or strangers or step.gap):
            return
        if reason:
            op, source = step.unwritten if step.unwritten and reason == "unwritten" else (step.op, step.source)
            gap = step.gap
            if not gap and partner != NO_STEP:
                gap = self._measure(self._side, step, self._other.steps[partner])
            if reason == "random" and gap and _same_draws(step, gap):
                reason = "same-inputs"
            self.found[position] = Origin(op, source, reason, self._side, step, gap=gap)
        else:
            self.inherited += 1
        root = self._roots[position] = position if reason else self._roots[carriers[0]] if carriers else _UNKNOWN
        # Fused or split ops have no counterpart of their own. They are measured where the two sides meet again.
        if root != _UNKNOWN and self.found[root].gap is None:
            self.found[root].gap = step.gap
        if step.reset:
            if not reason and step.kind != "move" and any(out.digest not in step.inputs for out in step.outputs):
                self.unmeasured += root == _UNKNOWN or self.found[root].reason == "same-inputs"
            self._ranks_differing.discard(rank)
        else:
            self._ranks_differing.add(rank)

    def _reason(self, step: Step, position: int, rank: int, strangers: bool, unknown: bool) -> Reason | None:
        """`unknown`: the other trace lacks an input of this step. `strangers`: and no traced op made that input."""
        paired = self._pairing.partners[position] != NO_STEP
        if step.unwritten:
            return "unwritten"
        if paired and step.kind != "opaque":
            return "random" if step.random else "same-inputs"
        visible = not strangers and step.kind != "opaque"
        if visible and step.kind == "move":
            return None
        alone = not paired and not self._pairing.has_unpaired_lookalike(position)
        if alone and (visible or step.reset or step.kind == "fused"):
            return "other-ops"
        # A difference can get here by a way that the trace does not see, such as a Python float.
        if rank in self._ranks_differing or (step.kind == "opaque" and self._ranks_differing):
            return None
        if visible and unknown and self.found:
            return None
        if step.random or paired:
            return "random" if step.random else "unseen"
        return "arguments" if visible and not unknown else "inputs"

    def _drop_those_that_heal(self) -> None:
        """Values that the other side lacks are no difference if all that is made from them is the same again."""
        doubtful = {
            at for at, origin in self.found.items() if origin.reason in ("other-ops", "arguments", "inputs", "unseen")
        }
        if not doubtful:
            return
        lasts = bytearray((self._reset | ~self._pairing.consumed()).tobytes())
        differs = np.frombuffer(self._roots, np.int64) != _SAME
        differs[: min(doubtful)] = False
        for child, parent in self._pairing.links_backwards(differs):
            if lasts[child]:
                lasts[parent] = True
        for position in doubtful:
            if not lasts[position]:
                del self.found[position]


def _same_draws(step: Step, gap: Gap) -> bool:
    wide = all(out.dtype in ("float32", "float64") for out in step.outputs)
    return wide and gap.scale_ulp is not None and gap.scale_ulp <= SAME_DRAWS_SCALE_ULP


def _grouped(origins: list[Origin]) -> list[Origin]:
    groups: dict[Hashable, Origin] = {}
    modules: dict[Hashable, dict[str, None]] = defaultdict(dict)
    for origin in origins:
        key: Hashable = (origin.op, origin.source, origin.reason, origin.step.phase)
        group = groups.setdefault(key, origin)
        group.count += group is not origin
        group.inside = group.inside or origin.step.inside
        modules[key][origin.step.module] = None
        if gap := origin.gap:
            error_a, error_b = (gap.errors or (0, 0))[:: 1 if origin.side == "b" else -1]
            group.reruns += gap.errors is not None
            group.closer_a += error_a < error_b
            group.closer_b += error_b < error_a
            group.gap = max(group.gap or gap, gap, key=lambda each: each.scale_ulp or 0)
    for key, group in groups.items():
        group.modules = [module for module in modules[key] if module]
    return list(groups.values())
