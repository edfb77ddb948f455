"""Pairs the outputs of two runs, which may have other numbers of ranks, or start at other steps."""

import re
from collections import Counter
from collections.abc import Collection

from repro_audit.compare.naming import Match, Renames, match_names

_RANK = re.compile(r"rank([0-9]{1,9})\.(.*)", re.DOTALL)
_REPEAT = re.compile(r"#([0-9]{1,9})(?=\.|$)")


def rank_of(name: str) -> tuple[int, str]:
    """The rank that captured it, and its name there."""
    found = _RANK.fullmatch(name)
    return (int(found[1]), found[2]) if found else (0, name)


def series_of(name: str) -> tuple[str, int]:
    """`loss#3` is number 2 of the series `loss`, counting from 0."""
    found = _REPEAT.search(name)
    return (name[: found.start()] + name[found.end() :], int(found[1]) - 1) if found else (name, 0)


def pair_names(a: Collection[str], b: Collection[str], renames: Renames = (), resumed: bool = False) -> list[Match]:
    """`x` of a single process pairs with each rank's `x`. The series of a resumed run pair by their ends."""
    matches = match_names(a, b, renames)
    if resumed:
        matches = _by_their_ends(matches, a, b)
    lone_a = [match.a for match in matches if match.a is not None and match.b is None]
    lone_b = [match.b for match in matches if match.b is not None and match.a is None]
    across = [Match(name, other) for name in lone_a for other in _on_one_rank(name, b)]
    across += [Match(other, name) for name in lone_b for other in _on_one_rank(name, a)]
    if len(a) == len(b) == 1 and not across:
        return [Match(*a, *b)]
    paired_a, paired_b = {match.a for match in across}, {match.b for match in across}
    rest = [x for x in matches if not ((x.b is None and x.a in paired_a) or (x.a is None and x.b in paired_b))]
    return rest + across


def _on_one_rank(name: str, other_side: Collection[str]) -> list[str]:
    own = rank_of(name)[1]
    return [other for other in (own, f"rank0.{own}") if own != name and other in other_side][:1]


def _by_their_ends(matches: list[Match], a: Collection[str], b: Collection[str]) -> list[Match]:
    in_a, in_b = ({series_of(name): name for name in names} for names in (a, b))
    length_a, length_b = (Counter(base for base, _ in names) for names in (in_a, in_b))
    shifted = {base for base in length_a if length_b[base] not in (0, length_a[base])}
    kept = [match for match in matches if series_of(match.names[0])[0] not in shifted]
    for (base, index), name in in_a.items():
        if base in shifted and (other := in_b.get((base, index + length_b[base] - length_a[base]))):
            kept.append(Match(name, other))
    return kept
