"""Notes where the program keeps a tensor without copying it, and which in-place op then changes what it kept."""

from collections.abc import Callable

from repro_audit.protocol.shadow import Alias, Aliases
from repro_audit.worker.shadow.source_locations import text_of

_MOST_ALIASES = 10_000


class AliasLog:
    def __init__(self) -> None:
        # Each gives the node of the last whole write to one of its framework's tensors, and None for any other object.
        self.finders: list[Callable[[object], int | None]] = []
        # By node: the lines that kept it, with the latest last.
        self._kept: dict[int, dict[str, None]] = {}
        self._sources: set[str] = set()
        self._changed: list[Alias] = []

    def kept(self, value: object, source: str) -> None:
        for find in self.finders:
            if (node := find(value)) is not None and node >= 0:
                lines = self._kept.setdefault(node, {})
                lines.pop(source, None)
                lines[source] = None
                self._sources.add(source)

    def overwritten(self, old: int, new: int) -> None:
        if (lines := self._kept.pop(old, None)) and new >= 0 and len(self._changed) < _MOST_ALIASES:
            self._changed += [Alias(old, new, source, text_of(source)) for source in lines]

    def described(self) -> Aliases:
        return Aliases(self._changed, sorted(map(text_of, self._sources)))
