"""Finds the steps at which a difference between two traces begins, as opposed to those that inherit it.

Steps are paired by what they were asked to compute, not by their position, so the traces may differ in length and in
order, and the time taken is linear.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from operator import attrgetter
from typing import Literal

from msgspec import Struct

from repro_audit.align.gaps import worst_gap
from repro_audit.protocol.trace import Gap, Step, gc_paused
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.trace import has_trace, read_trace
from repro_audit.storage.trace_values import stored_values

# same-inputs: the same op, given the same bits, gave other bits. random: it is a random number generator.
# other-ops: from the same values, one side runs ops that the other does not. unwritten: it allocated memory that was
# read before it was written. arguments, inputs: it was given other plain arguments, or tensors that no step made.
# unseen: as same-inputs, but it has more inputs than the trace can see.
Reason = Literal["same-inputs", "random", "other-ops", "unwritten", "arguments", "inputs", "unseen"]
Side = Literal["a", "b"]
Measure = Callable[[Side, Step, Step], Gap | None]

# Random floats that are all this close are the same draws, rounded in another way.
SAME_DRAWS_SCALE_ULP = 16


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


@gc_paused()
def origins_between(a: Bundle | None, b: Bundle | None, outputs_differ: bool = True) -> Origins | None:
    """None unless both have traces. Origins get their figures where both traces stored values."""
    if not (a and b and a.folder and b.folder and has_trace(a) and has_trace(b)):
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
    reading = _Reading(a, b, "a", measure) if replayed == "a" else _Reading(b, a, "b", measure)
    # A fused step is a better answer than the first of the ops that it stands for.
    if outputs_differ and not replayed and (not reading.found or _fusedness(a) > _fusedness(b)):
        other = _Reading(a, b, "a", measure)
        if not reading.found or any(origin.reason == "other-ops" for origin in other.found.values()):
            reading = other
    found = [origin for origin in reading.found.values() if outputs_differ or origin.reason != "other-ops"]
    specials = list(_first_specials(a, b))
    return Origins(_grouped(found), reading.inherited, (len(a), len(b)), specials, reading.unmeasured)


def _first_specials(a: Sequence[Step], b: Sequence[Step]) -> Iterator[FirstSpecial]:
    """Those that only one side has, if there are any, since a mask gives both an Inf."""
    kinds: dict[Literal["Inf", "NaN"], str] = {"Inf": "first_inf", "NaN": "first_nan"}
    for value, flag in kinds.items():
        in_a, in_b = (list(filter(attrgetter(flag), steps)) for steps in (a, b))
        shared = {step.place for step in in_a} & {step.place for step in in_b}
        only_a, only_b = ([step for step in steps if step.place not in shared] for steps in (in_a, in_b))
        if only_a or only_b:
            in_a, in_b = only_a, only_b
        yield from (FirstSpecial(value, "a", step) for step in in_a[:1])
        yield from (FirstSpecial(value, "b", step) for step in in_b[:1])


class _Reading:
    """One trace, read against the other."""

    def __init__(self, own: Sequence[Step], other: Sequence[Step], side: Side, measure: Measure) -> None:
        self.found: dict[int, Origin] = {}
        self.inherited = self.unmeasured = 0
        self._steps = own
        self._side = side
        self._measure = measure
        self._known = {digest for step in other for digest in step.inputs}
        self._known.update(digest for step in other for out in step.outputs for digest in (out.digest, out.unordered))
        self._known.discard("")
        waiting: dict[Hashable, list[Step]] = defaultdict(list)
        for step in reversed(other):
            if step.outputs:
                waiting[step.content].append(step)
        partners = [queue.pop() if step.outputs and (queue := waiting.get(step.content)) else None for step in own]
        self._waiting = waiting

        # For each step whose outputs differ, the origin that it has them from, if that is known.
        self._differing: dict[int, int | None] = {}
        self._ranks_differing: set[int | None] = set()
        for index, partner in enumerate(partners):
            if own[index].outputs:
                self._read(index, partner)
        self._drop_those_that_heal()

    @functools.cached_property
    def _unpaired(self) -> set[Hashable]:
        """The forms of the other side's steps that have no partner."""
        return {_form(step) for queue in self._waiting.values() for step in queue}

    def _read(self, index: int, partner: Step | None) -> None:
        step = self._steps[index]
        if partner and [out.digest for out in partner.outputs] == [out.digest for out in step.outputs]:
            return
        known = self._known
        if not partner and all(out.digest in known or out.unordered in known or out.part_of for out in step.outputs):
            return
        unknown = [index - back for digest, back in zip(step.inputs, step.parents, strict=True) if digest not in known]
        carriers = [parent for parent in unknown if parent in self._differing and not self._steps[parent].reset]
        strangers = not carriers and any(parent == index or not self._steps[parent].outputs for parent in unknown)
        reason = None if carriers else self._reason(step, partner is not None, strangers, bool(unknown))
        if step.kind == "move" and not (carriers or reason or strangers or step.gap):
            return
        if reason:
            op, source = step.unwritten if step.unwritten and reason == "unwritten" else (step.op, step.source)
            gap = step.gap or (self._measure(self._side, step, partner) if partner else None)
            if reason == "random" and gap and _same_draws(step, gap):
                reason = "same-inputs"
            self.found[index] = Origin(op, source, reason, self._side, step, gap=gap)
        else:
            self.inherited += 1
        root = self._differing[index] = index if reason else self._differing[carriers[0]] if carriers else None
        # Fused or split ops have no counterpart of their own. They are measured where the two sides meet again.
        if root is not None and self.found[root].gap is None:
            self.found[root].gap = step.gap
        if step.reset:
            if not reason and step.kind != "move" and any(out.digest not in step.inputs for out in step.outputs):
                self.unmeasured += root is None or self.found[root].reason == "same-inputs"
            self._ranks_differing.discard(step.rank)
        else:
            self._ranks_differing.add(step.rank)

    def _reason(self, step: Step, paired: bool, strangers: bool, unknown: bool) -> Reason | None:
        if step.unwritten:
            return "unwritten"
        if paired and step.kind != "opaque":
            return "random" if step.random else "same-inputs"
        visible = not strangers and step.kind != "opaque"
        if visible and step.kind == "move":
            return None
        if (visible or step.reset or step.kind == "fused") and not paired and _form(step) not in self._unpaired:
            return "other-ops"
        # A difference can get here by a way that the trace does not see, such as a Python float.
        if step.rank in self._ranks_differing or (step.kind == "opaque" and self._ranks_differing):
            return None
        if visible and unknown and self.found:
            return None
        if step.random or paired:
            return "random" if step.random else "unseen"
        return "arguments" if visible and not unknown else "inputs"

    def _drop_those_that_heal(self) -> None:
        """Values that the other side lacks are no difference if all that is made from them is the same again."""
        consumed: set[int] = set()
        lasting: set[int] = set()
        for index in reversed(range(len(self._steps))):
            step = self._steps[index]
            parents = [index - back for back in step.parents if back]
            if index in self._differing and (step.reset or index in lasting or index not in consumed):
                lasting.update(parents)
            elif index in self.found and self.found[index].reason in ("other-ops", "arguments", "inputs", "unseen"):
                del self.found[index]
            if step.outputs:
                consumed.update(parents)


def _same_draws(step: Step, gap: Gap) -> bool:
    wide = all(out.dtype in ("float32", "float64") for out in step.outputs)
    return wide and gap.scale_ulp is not None and gap.scale_ulp <= SAME_DRAWS_SCALE_ULP


def _fusedness(steps: Sequence[Step]) -> tuple[int, int]:
    """More compiled steps, or fewer of the original graph's values."""
    return sum(step.kind == "fused" for step in steps), -sum(bool(out.name) for step in steps for out in step.outputs)


def _form(step: Step) -> Hashable:
    return (step.op, step.module, step.phase, *((out.dtype, out.shape) for out in step.outputs))


def _grouped(origins: list[Origin]) -> list[Origin]:
    groups: dict[Hashable, Origin] = {}
    modules: dict[Hashable, dict[str, None]] = defaultdict(dict)
    for origin in origins:
        key: Hashable = (origin.op, origin.source, origin.reason, origin.step.phase)
        group = groups.setdefault(key, origin)
        group.count += group is not origin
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
