"""Follows another run's trace: measures each step against it, then carries on from its values.

Every later step then has the other run's inputs, so a difference that was only inherited cannot hide an origin.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from pathlib import Path

from repro_audit.align.step_figures import worst_gap
from repro_audit.floats.convert import decode, encode
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.protocol.trace import Output, Step, checked_steps
from repro_audit.storage.tensor import Array, FileTensor, Tensor
from repro_audit.storage.trace_values import stored_values
from repro_audit.worker.trace.batches import Batches
from repro_audit.worker.trace.reduction.compiled_step_selection import Inspector
from repro_audit.worker.trace.step_facts import Reruns, attempt, short_digest


class Replay:
    def __init__(self, folder: Path, search_against: str) -> None:
        self._folder = folder
        steps = [step for step in checked_steps(folder) if step.outputs]
        self._known = {output.digest for step in steps for output in step.outputs}
        self._given = self._known.union(*(step.inputs for step in steps))
        self._batches = Batches(folder, steps)
        self._inspector = None
        if search_against:
            self._inspector = Inspector(
                steps if Path(search_against) == folder else checked_steps(Path(search_against))
            )
        self._waiting: dict[Hashable, deque[Step]] = defaultdict(deque)
        self._named: dict[str, deque[Output]] = defaultdict(deque)
        for step in steps:
            self._waiting[step.content].append(step)
            self._waiting[step.place].append(step)
            for output in step.outputs:
                self._named[output.name].append(output)

    def follow(self, step: Step, results: Sequence[Tensor], reruns: Reruns) -> list[Array | None]:
        if not step.outputs:
            return []
        if reruns.graph and self._inspector:
            step.inside = self._inspector.inspect(step, reruns.graph)
        same_inputs, same_place = (self._next(key) for key in (step.content, step.place))
        theirs = self._counterparts(step, results, same_inputs or same_place, reruns)
        for index, sliced in enumerate(self._batches.slices(step, results)):
            if sliced and not same_inputs:
                self._given.add(digest := short_digest(sliced[1]))
                if digest == step.outputs[index].digest:
                    step.outputs[index].part_of = sliced[0].digest
                else:
                    theirs[index] = sliced[1]
        if not same_inputs:
            # Sizes and indices that came from other inputs have to go on fitting those.
            theirs = [None if a is None or a.dtype.name == "int64" else a for a in theirs]
        pairs = [(a, b) for a, b in zip(theirs, results, strict=True) if a is not None]
        if not pairs:
            return []
        with keep_subnormals():
            # A float64 rerun is fair to both sides only if it starts from what both started from.
            # A named value's goes back through the graph until it does.
            common = any(own.name for own in step.outputs) or self._given.issuperset(step.inputs)
            fair = same_inputs or (common and all(a.dtype == b.dtype for a, b in pairs))
            step.gap = worst_gap(theirs, results, attempt(reruns.in_float64) if fair else ())
            step.reset = True
            return [None if a is None else _converted(a, b) for a, b in zip(theirs, results, strict=True)]

    def knows(self, step: Step) -> bool:
        return all(output.digest in self._known for output in step.outputs)

    def _next(self, key: Hashable) -> Step | None:
        waiting = self._waiting.get(key)
        return waiting.popleft() if waiting else None

    def _counterparts(
        self, step: Step, results: Sequence[Tensor], partner: Step | None, reruns: Reruns
    ) -> list[Tensor | None]:
        """The other run's values for each result that differs from them."""
        found: list[Tensor | None] = [None] * len(results)
        if partner is None:
            # The other run did not compile. If the plain ops give its digests here, these are its values.
            for index, tensor in enumerate(attempt(reruns.uncompiled)[: len(found)]):
                digest = short_digest(tensor)
                found[index] = tensor if digest in self._known and digest != step.outputs[index].digest else None
        for index, own in enumerate(step.outputs):
            if own.name:
                other = self._named[own.name].popleft() if self._named[own.name] else None
            else:
                other = partner.outputs[index] if partner and index < len(partner.outputs) else None
            if other and other.digest != own.digest:
                found[index] = stored_values(self._folder, other)
        return [
            a if a and a.shape == b.shape and a.dtype.kind == b.dtype.kind else None
            for a, b in zip(found, results, strict=True)
        ]


def _converted(values: Tensor, like: Tensor) -> Array:
    if values.dtype != like.dtype:
        return encode(decode(values.load(), values.dtype), like.dtype)
    # What was read from a file is a copy already.
    return values.load() if isinstance(values, FileTensor) else values.load().copy()
