"""The one loop that repeats a run, to see whether it gives the same bits again."""

from collections.abc import Iterator, Sequence
from copy import replace
from typing import NamedTuple

from repro_audit.execute.runs import POISONS, Runs, bits_of, discard
from repro_audit.execute.spec import RunSpec
from repro_audit.storage.tensor import Bundle


class Repeat(NamedTuple):
    # Counted from 1, which is the first run.
    number: int
    capture: Bundle


def differing_repeats(
    runs: Runs,
    spec: RunSpec,
    first: Bundle,
    total: int,
    *,
    done: int = 1,
    name: str = "",
    poisons: Sequence[int] = POISONS,
) -> Iterator[Repeat]:
    """Repeat `spec` until there have been `total` runs, and yield each one whose bits differ from those of `first`.

    `done` runs have been made already. Repeats go one at a time, because a busy machine can hide a race, and only when
    the caller asks for the next. Fresh memory is filled with each of `poisons` in turn.
    """
    for number in range(done + 1, total + 1):
        purpose = f"{name}{', ' * bool(name)}repeat {number} of {total}"
        capture = runs.run(replace(spec, poison=poisons[(number - 1) % len(poisons)]), purpose)
        if bits_of(capture) == bits_of(first):
            discard(capture)
        else:
            yield Repeat(number, capture)
