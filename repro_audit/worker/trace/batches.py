"""Lines up a run that goes through a batch in pieces with one that takes it whole."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from repro_audit.floats.convert import decode
from repro_audit.protocol.trace import Output, Step
from repro_audit.storage.tensor import ArrayTensor, Tensor
from repro_audit.storage.trace_values import stored_values

# A slice that is further than this share of its largest value from ours is of other samples.
NEAR = 0.05


class Batches:
    def __init__(self, folder: Path, steps: Sequence[Step]) -> None:
        self._folder = folder
        self._at: dict[Hashable, list[Step]] = defaultdict(list)
        for step in steps:
            self._at[step.place].append(step)
        self._visits: Counter[Hashable] = Counter()
        self._taken: Counter[int] = Counter()

    def slices(self, step: Step, results: Sequence[Tensor]) -> list[tuple[Output, Tensor] | None]:
        """For each result, the other run's whole value and the slice of it that holds the same samples."""
        # Each piece passes a place as often as the whole batch does.
        wholes, visit = self._at.get(step.place), self._visits[step.place]
        self._visits[step.place] += 1
        outputs = wholes[visit % len(wholes)].outputs if wholes else []
        if len(outputs) != len(results):
            return [None] * len(results)
        return [self._next_slice(whole, own) for whole, own in zip(outputs, results, strict=True)]

    def _next_slice(self, whole: Output, own: Tensor) -> tuple[Output, Tensor] | None:
        if (whole.dtype, len(whole.shape)) != (own.dtype.name, len(own.shape)) or not own.size:
            return None
        axes = [axis for axis, length in enumerate(own.shape) if length != whole.shape[axis]]
        if len(axes) != 1 or not (values := stored_values(self._folder, whole)):
            return None
        axis, start = axes[0], self._taken[id(whole)]
        end = self._taken[id(whole)] = start + own.shape[axis]
        if end > whole.shape[axis]:
            return None
        part = values.load()[(slice(None),) * axis + (slice(start, end),)].copy()
        if own.dtype.kind != "float":
            near = np.array_equal(part, own.load())
        else:
            theirs, ours = (np.nan_to_num(decode(x, own.dtype), posinf=0, neginf=0) for x in (part, own.load()))
            near = np.abs(theirs - ours).max() <= NEAR * np.abs(theirs).max()
        return (whole, ArrayTensor(part, own.dtype)) if near else None
