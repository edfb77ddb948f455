"""Of the lines that draw from one unseeded global generator, those whose numbers reach a result."""

import itertools
from collections.abc import Iterator

from repro_audit.audit.explain.outside.proof import VARIANTS
from repro_audit.audit.explain.outside.replays import Hold, ReplayTrials, holding
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.outside import Read

# Each line takes two runs or more, and one seed is the cure for them all. So no more than this many are named.
MOST_LINES = 5
# A group of this many lines or fewer is tested line by line, and a larger one by halves.
_FEW_LINES = 4


def draws_that_matter(trials: ReplayTrials, generator: str, others: Settings, fork: bool) -> tuple[list[Read], bool]:
    """The lines, and whether there are later ones that were not tested. `others` holds every other source.

    A line is named only if other numbers for that line alone give another result, and give it again when they are
    replayed. Runs that agree can be luck, so they never put the blame on another line.
    """
    lines = sorted((read for read in trials.reads.values() if read.generator == generator), key=lambda read: read.stage)
    if len(lines) == 1:
        return lines, False
    remedy = others | holding([Hold.HELD.key(generator)])
    wanted = trials.outcome(remedy, 0)

    def changed(group: list[Read], variants: int) -> Settings | None:
        """What gives `group` other numbers, and the run another result."""
        numbered = ({Hold.VARIANT.key(read.id): number + 1 for read in group} for number in range(variants))
        return next(
            (remedy | each for each in numbered if trials.outcome(remedy | each, 0) not in (wanted, None)), None
        )

    def search(group: list[Read], variants: int) -> Iterator[Read]:
        half = len(group) // 2
        for part in [[read] for read in group] if len(group) <= _FEW_LINES else [group[:half], group[half:]]:
            if not (varied := changed(part, variants)):
                continue
            if len(part) > 1:
                yield from search(part, variants)
            elif trials.repeats(varied):
                yield part[0]

    with trials.forked(remedy, fork):
        # A line that only flips a coin gives the same result for half of its numbers.
        for variants in (trials.quick_repeats(), VARIANTS) if trials.repeats(remedy) else ():
            if found := list(itertools.islice(search(lines, variants), MOST_LINES)):
                return found, len(found) == MOST_LINES and found[-1] != lines[-1]
    return [], False
