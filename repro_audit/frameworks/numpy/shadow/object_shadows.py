"""The shadows of scalars and of libraries' objects, found by the identity of the program's own object."""

import copy
import functools
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from repro_audit.protocol.shadow import UNRECORDED

Entry = TypeVar("Entry")
_FIRST_SWEEP = 4096


def per_class(function: Callable[[type], Entry]) -> Callable[[type], Entry]:
    """`functools.cache`, whose type annotations refuse a class as the argument."""
    return functools.cache(function)


class Number(NamedTuple):
    shadow: Any
    node: int
    # For a constant such as `np.sqrt(2 / np.pi)`, which has no node: how many ops made it. Otherwise 0.
    constant_depth: int = 0


@dataclass
class Twin:
    """A second estimator, table or other object, which has been given the same calls with shadows as their operands."""

    # None if there is none, so that whatever comes out of the object has lost its shadow.
    shadow: Any
    node: int = UNRECORDED
    # A hash of the calls that made an object which has no numbers of its own, such as a group-by or a lazy query.
    recipe: int = 0
    # The objects that change when this one does, as a table does through its `loc`.
    owners: list[Any] = field(default_factory=list)
    # The program's own random generators that both objects hold.
    generators: list[Any] = field(default_factory=list)
    # Whether it holds any of the user's code.
    calls_back: bool = False

    def copied(self) -> "Twin":
        """For a copy of the program's object, which has generators of its own."""
        return Twin(copy.deepcopy(self.shadow), self.node, self.recipe, calls_back=self.calls_back)


class Identities(Generic[Entry]):
    """Each entry lasts as long as the program holds its object."""

    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}
        self._weak: dict[int, weakref.ref[Any]] = {}
        # Numbers cannot be referred to weakly. They are held, so that no other object can get their id.
        self._held: dict[int, object] = {}
        self._sweep_at = _FIRST_SWEEP

    def get(self, owner: object) -> Entry | None:
        return self.entries.get(id(owner))

    def put(self, owner: object, entry: Entry) -> None:
        key = id(owner)
        if type(owner).__weakrefoffset__:
            self._weak[key] = weakref.ref(owner, lambda _: (self.entries.pop(key, None), self._weak.pop(key, None)))
        else:
            self._held[key] = owner
        self.entries[key] = entry
        if len(self._held) > self._sweep_at:
            self._sweep()

    def _sweep(self) -> None:
        held = self._held
        held[0] = object()
        counts = {key: sys.getrefcount(held.get(key)) for key in list(held)}
        for key, count in counts.items():
            if count <= counts[0]:
                self.entries.pop(key, None)
                held.pop(key, None)
        self._sweep_at = max(_FIRST_SWEEP, 2 * len(held))
