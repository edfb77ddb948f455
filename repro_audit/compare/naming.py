"""Decides which entry of A is compared with which entry of B."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

Renames = Sequence[tuple[str, str]]


class Match(NamedTuple):
    """An entry's name on each side, or None on a side that lacks it."""

    a: str | None
    b: str | None

    @property
    def names(self) -> list[str]:
        return [name for name in self if name is not None]


def match_names(a: Collection[str], b: Collection[str], renames: Renames = ()) -> list[Match]:
    """Every name appears once: in A's order, then B's. A rename applies only if it gives a name a partner."""
    if not renames:
        in_a, in_b = set(a), set(b)
        return [Match(name, name if name in in_b else None) for name in a] + [
            Match(None, name) for name in b if name not in in_a
        ]
    new_a, new_b = ({name: renamed(name, renames, side) for name in side} for side in (a, b))
    changed_a, changed_b = ({old: new for old, new in names.items() if old != new} for names in (new_a, new_b))
    by_new_name = {new: old for old, new in changed_b.items()}
    proposals = (
        *changed_a.items(),
        *((new, old) for old, new in changed_b.items()),
        *((name, name) for name in a),
        *((old, by_new_name[new]) for old, new in changed_a.items() if new in by_new_name),
    )
    partners: dict[str, str] = {}
    free = dict.fromkeys(b)
    for name_a, name_b in proposals:
        if name_a in new_a and name_a not in partners and name_b in free:
            partners[name_a] = name_b
            del free[name_b]
    return [*(Match(name, partners.get(name)) for name in a), *(Match(None, name) for name in free)]


def idle_renames(a: Collection[str], b: Collection[str], renames: Renames) -> Renames:
    """The renames without which the names would pair just as they do."""
    used = match_names(a, b, renames) if renames else []
    return [rename for rename in renames if match_names(a, b, [rest for rest in renames if rest != rename]) == used]


def likely_rename(matches: Sequence[Match]) -> tuple[str, str, int] | None:
    """A prefix whose removal pairs most of one side's unpaired names, as `module.` does: OLD, NEW and how many."""
    lone_a = [match.a for match in matches if match.a is not None and match.b is None]
    lone_b = [match.b for match in matches if match.b is not None and match.a is None]
    prefixes = Counter(
        name[: cut.end()]
        for own, other in ((lone_a, set(lone_b)), (lone_b, set(lone_a)))
        for name in own
        for cut in re.finditer("[./:]", name)
        if name[cut.end() :] in other
    )
    for prefix, _ in prefixes.most_common(1):
        a, b = ([name for name in side if name is not None] for side in zip(*matches, strict=True))
        gained = len(matches) - len(match_names(a, b, [(f"{prefix}*", "*")]))
        if gained > max(1, min(len(lone_a), len(lone_b)) / 2):
            return f"{prefix}*", "*", gained
    return None


def renamed(name: str, renames: Renames, side: Collection[str] = ()) -> str:
    """`name` after the renames. One that matches the whole name ends the list; the others apply one after another."""
    for old, new in renames:
        if name == old:
            return new
        if "*" in old:
            if found := re.fullmatch("(.*?)".join(map(re.escape, old.split("*"))), name, re.DOTALL):
                first, *rest = new.split("*")
                name = first + "".join(star + text for star, text in zip(found.groups(), rest, strict=False))
        elif old not in side:
            name = name.replace(old, new)
    return name
