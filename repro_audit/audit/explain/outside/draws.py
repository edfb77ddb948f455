"""Of the lines that draw from one unseeded global generator, those whose numbers reach a result."""

import itertools
from collections.abc import Iterator

from repro_audit.audit.explain.outside.replays import Hold, ReplayTrials, holding
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.outside import Read

# Each line takes two runs or more, and one seed is the cure for them all. So no more than this many are named.
MOST_LINES = 5
# A line that only flips a coin gives the same result in half of its runs. It gets up to this many to show itself.
PATIENT_RUNS = 12
# A group of this many lines or fewer is tested line by line, and a larger one by halves.
_FEW_LINES = 4


def draws_that_matter(trials: ReplayTrials, generator: str, remedy: Settings) -> tuple[list[Read], bool]:
    """The lines, and whether there are later ones that were not tested. Runs agree under `remedy`, which holds them.

    A line is named only if two runs gave other bits when that line alone got fresh numbers. Runs that agree can be
    luck, so they never put the blame on another line.
    """
    lines = sorted((read for read in trials.reads.values() if read.generator == generator), key=lambda read: read.stage)
    if len(lines) == 1:
        return lines, False
    wanted = trials.outcome(remedy, 0)

    def differ(group: list[Read], times: int, runs: int) -> bool:
        released = remedy | holding(Hold.RELEASED.key(read.id) for read in group)
        other = (number for number in range(runs) if trials.outcome(released, number) not in (wanted, None))
        return len(list(itertools.islice(other, times))) == times

    def search(group: list[Read], runs: int) -> Iterator[Read]:
        half = len(group) // 2
        for part in [[read] for read in group] if len(group) <= _FEW_LINES else [group[:half], group[half:]]:
            if not differ(part, 1, runs):
                continue
            if len(part) > 1:
                yield from search(part, runs)
            elif differ(part, 2, PATIENT_RUNS):
                yield part[0]

    for runs in (trials.quick_repeats(), PATIENT_RUNS):
        if found := list(itertools.islice(search(lines, runs), MOST_LINES)):
            return found, len(found) == MOST_LINES and found[-1] != lines[-1]
    return [], False
