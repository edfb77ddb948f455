"""How likely it is that luck alone would make a setting look like a cause.

Suppose that a setting does nothing, and that each run gives certain bits with some unknown probability p. Then the
chance that 5 runs with the setting all give those bits, and 5 without it all give others, is p^5 (1-p)^5. Whatever p
is, that is at most 1/1024, its value at p = 1/2. docs/causes.md describes how the commands use this bound.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import zip_longest

# A claim is made only if its chance of being luck is below this.
LIMIT = 1 / 1000
# The limit for a claim that nothing but the count of runs supports.
LIMIT_IN_DOUBT = 1 / 20_000

# What to run with a suspected cause, and the same without it.
type Contrast[Arm] = tuple[Arm, Arm]


def luck(hits: int, misses: int) -> float:
    """The highest chance, for any p, that `hits` chosen runs all give certain bits and `misses` others all do not."""
    total = hits + misses
    return (hits / total) ** hits * (misses / total) ** misses if total else 1.0


def luck_of_remedy(remedied: int, hits: int, misses: int) -> float:
    """The chance that `remedied` runs all repeat certain bits by luck, where some runs without the remedy do so too.

    Of the runs without the remedy, `hits` gave those bits and `misses` did not. This is a ratio of likelihoods: the
    best explanation in which the remedy does nothing, against one in which it works. In the latter, runs without the
    remedy either always miss, or miss at a uniformly chosen rate. By Ville's inequality the ratio stays a valid bound
    if it is looked at after every run.
    """
    total = hits + misses
    if_it_works = ((hits == 0) + 1 / ((total + 1) * math.comb(total, hits))) / 2
    return luck(remedied + hits, misses) / if_it_works


def luck_of_groups(sizes: Sequence[int]) -> float:
    """The chance that runs fall by luck into chosen groups of these sizes, with one result to each and none shared.

    If it makes no difference how a run was made, every way of dividing the runs into such groups is as likely as any
    other. So the chosen way has at most an equal share, however the outputs are distributed.
    """
    orders = math.prod(map(math.factorial, (*sizes, *Counter(sizes).values())))
    return orders / math.factorial(sum(sizes))


def runs_needed[Arm: Hashable](
    claims: Sequence[Sequence[Contrast[Arm]]], done: Counter[Arm], limit: float
) -> list[Arm]:
    """The further runs that bring each claim's luck below `limit`, if each of them comes out as the claim predicts.

    A claim rests on one or more contrasts, and `done` counts the runs of each arm that came out so already.
    """

    def lucks(counts: Counter[Arm]) -> list[float]:
        return [math.prod(luck(counts[given], counts[withheld]) for given, withheld in claim) for claim in claims]

    def shortfall(arm: Arm) -> tuple[float, int]:
        return sum(math.log(max(each, limit)) for each in lucks(counts + Counter([arm]))), counts[arm]

    counts = done.copy()
    while unproved := [claim for claim, each in zip(claims, lucks(counts), strict=True) if each > limit]:
        counts[min((arm for claim in unproved for contrast in claim for arm in contrast), key=shortfall)] += 1
    return list(_mixed([[arm] * number for arm, number in (counts - done).items()]))


def _mixed[Arm](groups: list[list[Arm]]) -> Iterator[Arm]:
    """In the Thue-Morse order ABBABAAB, which neither a drift nor a regular cycle in the outputs can keep step with."""
    for number, batch in enumerate(zip_longest(*groups)):
        yield from (arm for arm in batch[:: -1 if number.bit_count() % 2 else 1] if arm is not None)
