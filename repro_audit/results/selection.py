"""Decides what counts as a result, and keeps the list of what was left out."""

import re
from collections import Counter
from enum import StrEnum

from repro_audit.compare.tolerance import matches
from repro_audit.protocol.manifest import Target

# For each reason. Further names are only counted.
MAX_LISTED = 100


class Reason(StrEnum):
    TIMESTAMP = "timestamp"
    DURATION = "duration"
    RATE = "rate"
    PROGRESS = "progress bar"
    PROCESS = "process or run id"
    MEMORY = "memory use"
    ADDRESS = "memory address"
    MACHINE = "version or machine detail"
    LOCATION = "source line"
    WARNING = "library warning"
    LAUNCHER = "launcher's notice"
    TEMPORARY = "temporary file"
    CACHE = "cache"
    UNDECLARED = "not declared"
    REQUESTED = "--leave-out"


class Selection:
    def __init__(self, target: Target, declared: bool = False) -> None:
        """With `declared`, `--collect` has named the results, so only what `--keep` matches is added to them."""
        self._globs = [(glob, True) for glob in target.keep] + [(glob, False) for glob in target.leave_out]
        self._declared = declared
        self._used: set[tuple[str, bool]] = set()
        self._listed: dict[str, Reason] = {}
        self._counts: Counter[Reason] = Counter()

    def accepts(self, name: str, reason: Reason | None = None, within: str = "") -> bool:
        """Whether this is a result, given the `reason` why it may not be. It is `within` a file or a stream."""
        verdict = self.objection(name, reason, within)
        if verdict and name not in self._listed:
            self._counts[verdict] += 1
            if self._counts[verdict] <= MAX_LISTED:
                self._listed[name] = verdict
        return verdict is None

    def objection(self, name: str, reason: Reason | None = None, within: str = "") -> Reason | None:
        """The longest glob that matches decides. `*` and `stdout:*` add the results, and not the timings among them."""
        matching = [(glob, keep) for glob, keep in self._globs if matches(glob, name, within or name)]
        if not matching:
            return reason or (Reason.UNDECLARED if self._declared else None)
        self._used.update(matching)
        glob, keep = max(matching, key=lambda entry: (len(entry[0]), not entry[1]))
        if not keep:
            return Reason.REQUESTED
        is_blanket = re.fullmatch(r"(\w+: ?)?\*", glob) or (within and matches(glob, within))
        return reason if is_blanket else None

    def is_undecided(self, name: str, reason: Reason, within: str) -> bool:
        """Whether only this reason keeps it from being a result, so that evidence may overrule it."""
        return self.objection(name, reason, within) is reason and not self.objection(name, None, within)

    def is_kept(self, name: str) -> bool:
        """Whether the user has said that this is a result."""
        return any(keep and matches(glob, name) for glob, keep in self._globs)

    def left_out(self) -> dict[str, str]:
        more = {f"and more ({why})": why for why, count in self._counts.items() if count > MAX_LISTED}
        return {name: reason.value for name, reason in (self._listed | more).items()}

    def idle_globs(self) -> list[str]:
        return [
            f"{'--keep' if keep else '--leave-out'} {glob!r} matches nothing that was printed or written."
            for glob, keep in self._globs
            if (glob, keep) not in self._used
        ]
