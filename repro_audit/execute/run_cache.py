"""Experiments on one target: run it with other choices, and remember what came out."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from copy import replace
from typing import Any

from repro_audit.errors import AuditError
from repro_audit.execute.runs import Bits, Forking, Runs, bits_of, discard, manifest_of
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.secrets import shown_settings
from repro_audit.profiles.settings import Settings, settings_text
from repro_audit.protocol.manifest import Manifest, Value
from repro_audit.registry import frameworks_in
from repro_audit.storage.tensor import Bundle

# A run has to be this much faster than another, and that other this long, before their timings say anything.
CLEARLY_FASTER = 0.85
MEASURABLE_SECONDS = 0.05

# Choices in a form that can be hashed. `dict(key)` gives them back.
type Key = tuple[tuple[str, Value], ...]


def describe(settings: Settings) -> str:
    return settings_text(shown_settings(settings)) or "default"


class RunCache:
    """Choices are settings, unless `apply` and `describe` are given for other kinds."""

    def __init__(
        self,
        runs: Runs,
        base: RunSpec,
        apply: Callable[[RunSpec, Settings], RunSpec] = lambda spec, settings: replace(spec, settings=settings),
        describe: Callable[[Settings], str] = describe,
    ) -> None:
        self.runs = runs
        self.base = base
        self.describe = describe
        self._apply = apply
        self._bits: dict[Key, Bits | None] = {}
        self._kept: dict[Bits | None, Bundle] = {}
        self._seconds: defaultdict[Key, list[float]] = defaultdict(list)
        self._forked_seconds: dict[Key, float] = {}
        self._ahead: defaultdict[Key, deque[Future[Bundle | AuditError]]] = defaultdict(deque)

    def spec(self, choices: Settings, **changes: Any) -> RunSpec:
        return replace(self._apply(self.base, choices), **changes)

    def run(self, choices: Settings, purpose: str, poison: int = 0, log_imports: bool = False) -> Bundle:
        """Always a fresh run, made alone."""
        run = self.runs.run_logging_imports if log_imports else self.runs.run
        capture = run(self.spec(choices, poison=poison), purpose)
        self._bits.setdefault(key_of(choices), bits_of(capture))
        self._seconds[key_of(choices)].append(manifest_of(capture).seconds)
        return capture

    def attempt_each(
        self, many: Sequence[Settings], purpose: str, use: Forking | None = None
    ) -> list[Bundle | AuditError]:
        """New runs, side by side where that is safe. They are fresh unless forks are trusted for `use`."""
        known: dict[int, Future[Bundle | AuditError] | AuditError] = {}
        runs = []
        for index, choices in enumerate(many):
            if (ahead := self._ahead[key_of(choices)]) and not (started := ahead.popleft()).cancel():
                known[index] = started
                continue
            try:
                runs.append((self.spec(choices), f"{purpose} {self.describe(choices)}"))
            except AuditError as error:
                known[index] = error
        outcomes = iter(self.runs.attempt_all(runs, use))
        found = (known.get(index) or next(outcomes) for index in range(len(many)))
        return [each.result() if isinstance(each, Future) else each for each in found]

    def run_ahead(self, many: Sequence[Settings], purpose: str) -> None:
        """Start fresh runs on the spare cores. Nobody looks at one until `attempt_each` asks for such a run."""
        runs = [(self.spec(choices), f"{purpose} {self.describe(choices)}") for choices in many]
        for choices, future in zip(many, self.runs.start_on_spare_cores(runs), strict=False):
            self._ahead[key_of(choices)].append(future)

    def seconds(self, before: Settings, after: Settings) -> tuple[float, float]:
        """The best times of two choices that have been `run`."""
        earlier, later = self._seconds[key_of(before)], min(self._seconds[key_of(after)])
        # A first run may have had to fill caches or download a model, which would flatter whatever came after it.
        if len(earlier) == 1 and earlier[0] >= MEASURABLE_SECONDS and later < earlier[0] * CLEARLY_FASTER:
            discard(self.run(before, "timing"))
        return min(earlier), later

    def run_quickly(self, choices: Settings, purpose: str, use: Forking) -> Bundle:
        """A run made alone, which is a fork if forks are trusted for `use`."""
        fresh_runs = self.runs.count - self.runs.forked
        capture = self.runs.run_quickly(self.spec(choices), purpose, use)
        self._bits.setdefault(key_of(choices), bits_of(capture))
        if self.runs.count - self.runs.forked == fresh_runs:
            self._forked_seconds[key_of(choices)] = manifest_of(capture).seconds
        return capture

    def forked_seconds(self, choices: Settings) -> float:
        """A fork pays for each page that it first writes, so this is to be compared only with another fork's time."""
        if key_of(choices) in self._forked_seconds:
            return self._forked_seconds[key_of(choices)]
        discard(capture := self.run_quickly(choices, "timing", Forking.TO_SEARCH))
        return manifest_of(capture).seconds

    def knows(self, choices: Settings) -> bool:
        return key_of(choices) in self._bits

    def bits(self, choices: Settings, keep: bool = False) -> Bits | None:
        """The bits of the first run with these choices, or None if it failed."""
        return self.bits_of_each([choices], keep)[0]

    def bits_of_each(self, many: Sequence[Settings], keep: bool = False) -> list[Bits | None]:
        """With `keep`, one capture of each different outcome stays on disk, for `capture_with`."""
        new = {key_of(choices): choices for choices in many if not self.knows(choices)}
        outcomes = self.attempt_each(list(new.values()), "trying", Forking.TO_SEARCH)
        for key, outcome in zip(new, outcomes, strict=True):
            bits = self._bits[key] = None if isinstance(outcome, AuditError) else bits_of(outcome)
            if not isinstance(outcome, AuditError) and not (keep and self._kept.setdefault(bits, outcome) is outcome):
                discard(outcome)
        return [self._bits[key_of(choices)] for choices in many]

    def capture_with(self, bits: Bits | None, *others: Bundle) -> Bundle:
        """A capture that has these bits: one of `others`, or one that was kept."""
        return next((capture for capture in others if bits_of(capture) == bits), None) or self._kept[bits]


def key_of(choices: Settings) -> Key:
    return tuple(sorted(choices.items()))


def idle_keys(*captures: Bundle) -> set[str]:
    """The settings that had nothing to act on in any of these runs."""
    reports = [row for capture in captures for row in manifest_of(capture).settings]
    return {row.key for row in reports} - {row.key for row in reports if row.status != "not-applicable"}


def frameworks_of(manifest: Manifest) -> list[str]:
    return frameworks_in(manifest.environment)
