"""Narrows the cause `args` to the flags that matter."""

import shlex

from repro_audit.audit.explain.reduce import minimal
from repro_audit.audit.explain.sides.args import own_arguments, shown_arguments
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import Bits
from repro_audit.profiles.settings import Settings

# A flag with the words that follow it, by the flag's name. The words before the first flag have the empty name.
type Flags = dict[str, list[str]]


def flags_that_matter(cache: RunCache, a: Settings, enough: Settings, wanted: Bits) -> list[str]:
    """`enough` is A with the causes, and gives the bits `wanted`. Empty if every flag that differs is needed."""
    before, after = (_flags(own_arguments(cache.spec(choices).target)) for choices in (a, enough))
    differing = [name for name in {**after, **before} if before.get(name) != after.get(name)]

    def suffice(some: list[str]) -> bool:
        mixed = {name: (after if name in some else before).get(name, []) for name in {"": [], **after, **before}}
        return cache.bits(enough | {"args": shlex.join(word for words in mixed.values() for word in words)}) == wanted

    needed = minimal(differing, suffice)
    if len(needed) == len(differing) or not suffice(needed):
        return []
    return [shown_arguments(after.get(name) or before[name]) for name in needed]


def _flags(words: tuple[str, ...]) -> Flags:
    flags: Flags = {}
    name = ""
    for word in words:
        # A negative number is a value.
        if word.startswith("-") and word.lstrip("-")[:1].isalpha():
            name = word.partition("=")[0]
        flags.setdefault(name, []).append(word)
    return flags
