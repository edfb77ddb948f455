"""Experiments on one target: run it with other choices, and remember what came out."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import replace
from typing import Any

from repro_audit.errors import AuditError
from repro_audit.execute.runs import Bits, Runs, bits_of, discard, manifest_of
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.secrets import shown_settings
from repro_audit.profiles.settings import Settings, settings_text
from repro_audit.protocol.manifest import Manifest
from repro_audit.registry import frameworks_in
from repro_audit.storage.tensor import Bundle

# Choices are settings, and these, which say where the worker runs.
PLACES = ("python", "launcher", "cpu", "device")

# A run has to be this much faster than another, and that other this long, before their timings say anything.
CLEARLY_FASTER = 0.85
MEASURABLE_SECONDS = 0.05


class RunCache:
    def __init__(self, runs: Runs, base: RunSpec) -> None:
        self.runs = runs
        self.base = base
        self._bits: dict[frozenset[object], Bits | None] = {}
        self._seconds: defaultdict[frozenset[object], list[float]] = defaultdict(list)

    def spec(self, choices: Settings, **changes: Any) -> RunSpec:
        places: dict[str, Any] = {key: str(choices[key]) for key in PLACES if key in choices}
        settings = {key: value for key, value in choices.items() if key not in PLACES}
        return replace(self.base, settings=settings, **places, **changes)

    def run(self, choices: Settings, purpose: str, poison: int = 0) -> Bundle:
        """Always a fresh run, made alone."""
        capture = self.runs.run(self.spec(choices, poison=poison), purpose)
        self._bits.setdefault(_key(choices), bits_of(capture))
        self._seconds[_key(choices)].append(manifest_of(capture).seconds)
        return capture

    def seconds(self, before: Settings, after: Settings) -> tuple[float, float]:
        """The best times of two choices that have been `run`."""
        earlier, later = self._seconds[_key(before)], min(self._seconds[_key(after)])
        # A first run may have had to fill caches or download a model, which would flatter whatever came after it.
        if len(earlier) == 1 and earlier[0] >= MEASURABLE_SECONDS and later < earlier[0] * CLEARLY_FASTER:
            discard(self.run(before, "timing"))
        return min(earlier), later

    def bits(self, choices: Settings) -> Bits | None:
        """None if the target does not run with these choices."""
        return self.bits_of_each([choices])[0]

    def bits_of_each(self, many: Sequence[Settings]) -> list[Bits | None]:
        new = {_key(choices): choices for choices in many if _key(choices) not in self._bits}
        outcomes = self.runs.attempt_all([(self.spec(each), f"trying {describe(each)}") for each in new.values()])
        for key, outcome in zip(new, outcomes, strict=True):
            self._bits[key] = None if isinstance(outcome, AuditError) else bits_of(outcome)
            if not isinstance(outcome, AuditError):
                discard(outcome)
        return [self._bits[_key(choices)] for choices in many]


def describe(choices: Settings) -> str:
    return settings_text(shown_settings(choices)) or "default"


def idle_keys(*captures: Bundle) -> set[str]:
    """The settings that had nothing to act on in any of these runs."""
    reports = [row for capture in captures for row in manifest_of(capture).settings]
    return {row.key for row in reports} - {row.key for row in reports if row.status != "not-applicable"}


def frameworks_of(manifest: Manifest) -> list[str]:
    return frameworks_in(manifest.environment)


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


def _key(choices: Settings) -> frozenset[object]:
    return frozenset(choices.items())
