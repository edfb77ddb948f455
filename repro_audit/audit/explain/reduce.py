"""Reduces a list to a part of it that is enough, with few tests."""

from collections.abc import Callable, Sequence


def minimal[Item](items: Sequence[Item], suffice: Callable[[list[Item]], bool]) -> list[Item]:
    """A subset that suffices and has no member to spare, given that all the items suffice and none do not.

    This is Junker's QuickXplain: about 2 log2(n) tests for each member. Earlier items are preferred.
    """

    def search(kept: list[Item], grew: bool, rest: list[Item]) -> list[Item]:
        if grew and suffice(kept):
            return []
        if len(rest) <= 1:
            return rest
        first, second = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        of_second = search(kept + first, True, second)
        return search(kept + of_second, bool(of_second), first) + of_second

    def without(member: Item) -> list[Item]:
        return [other for other in found if other != member]

    # The search assumes that more never hurts. Where one item crashes or masks another, it keeps some that it need not.
    found = search([], False, list(items))
    while len(found) > 1 and (fewer := next(filter(suffice, map(without, found)), None)):
        found = fewer
    return found
