"""Decides from a workload's runs which of the numbers that look like timings are results.

A timing varies in its last digits, and changes when the program is paused. A number is a result if it is the same in
every run, and is longer than the run or has too many digits for that to be luck.
"""

import os
import random
import signal
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import replace
from typing import TYPE_CHECKING

from repro_audit.errors import AuditError
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.manifest import Lookalike, Manifest

if TYPE_CHECKING:
    from repro_audit.storage.tensor import Bundle

# The evidence that is needed: one for each of a `Lookalike`'s digits, and one for each paused run that it survives.
ENOUGH = 4
# A paused run takes three times as long, so a longer workload gets none.
LONGEST_PAUSED_SECONDS = 60
_SHORTEST_PAUSE_SECONDS, _PATIENCE_SECONDS = 0.003, 120

type Attempt = Callable[[RunSpec, str], Bundle | AuditError]


class Lookalikes:
    """What the runs of one command have shown of them."""

    def __init__(self) -> None:
        # Whether each is a result. Later runs keep to this, so a slower run does not lose a result.
        self.decided: dict[str, bool] = {}
        # The first run that printed each, and the digests that it has had in runs of that kind, and in all runs.
        self._first: dict[str, tuple[RunSpec, float, Lookalike]] = {}
        self._repeated: defaultdict[str, list[str]] = defaultdict(list)
        self._digests: defaultdict[str, set[str]] = defaultdict(set)
        self._too_long: set[str] = set()

    def adopt(self, manifest: Manifest) -> None:
        """Keep to what was decided for an earlier capture, which these runs will be compared with."""
        # An older capture has no lookalikes, and left out everything that looked like a timing.
        self.decided = dict.fromkeys(manifest.left_out, False) | self.decided
        for name, found in manifest.lookalikes.items():
            self.decided[name] = self.decided.get(name, False) or not found.values

    def note(self, spec: RunSpec, manifest: Manifest) -> None:
        plain = replace(
            spec, tracing=None, shadow=False, poison=0, import_log="", pause=0, timeout=None, other_day=None
        )
        for name, found in manifest.lookalikes.items():
            self.decided.setdefault(name, not found.values)
            if found.values:
                self._digests[name].add(found.values.digest)
                self._too_long.update([name] * found.too_long)
                if self._first.setdefault(name, (plain, manifest.seconds, found))[0] == plain:
                    self._repeated[name].append(found.values.digest)

    def tell_sides_apart(self, attempt: Attempt) -> bool:
        """Whether a number that differs between settings or sides has turned out to be a result."""
        return self._prove([name for name, digests in self._digests.items() if len(digests) > 1], attempt)

    def settled(self, capture: Bundle, attempt: Attempt) -> Bundle:
        """After its repeats: the capture, with those that have turned out to be results among its tensors."""
        from repro_audit.storage.capture import open_capture, write_manifest

        manifest, folder = capture.manifest, capture.folder
        assert manifest and folder
        entries = {name: found.values for name, found in manifest.lookalikes.items() if found.values}
        if not entries:
            return capture
        self._prove(list(entries), attempt)
        results = {name: entry for name, entry in entries.items() if self.decided[name]}
        kept = {name: replace(found, varies=self._varies(name)) for name, found in manifest.lookalikes.items()}
        manifest = replace(
            manifest,
            tensors=[*manifest.tensors, *results.values()],
            lookalikes=kept | dict.fromkeys(results, Lookalike()),
            left_out={name: why for name, why in manifest.left_out.items() if name not in results},
        )
        write_manifest(folder, manifest)
        return open_capture(folder)

    def _prove(self, names: list[str], attempt: Attempt) -> bool:
        names = [name for name in names if not self.decided[name]]
        for paused in range(ENOUGH):
            names = [name for name in names if not self._varies(name)]
            self.decided |= {name: True for name in names if self._is_proven(name, paused)}
            waiting = [name for name in names if not self.decided[name] and self._has_evidence(name)]
            if not waiting:
                break
            spec, seconds, _ = self._first[waiting[0]]
            pause = max(seconds / 20, _SHORTEST_PAUSE_SECONDS)
            spec = replace(spec, pause=pause, timeout=10 * seconds + _PATIENCE_SECONDS)
            if seconds > LONGEST_PAUSED_SECONDS or isinstance(
                attempt(spec, "with pauses, to find timings"), AuditError
            ):
                break
        return any(self.decided[name] for name in names)

    def _varies(self, name: str) -> bool:
        return len(set(self._repeated[name])) > 1

    def _has_evidence(self, name: str) -> bool:
        return len(self._repeated[name]) > 1 and self._first[name][2].digits > 0

    def _is_proven(self, name: str, paused: int) -> bool:
        return name in self._too_long or (self._has_evidence(name) and self._first[name][2].digits + paused >= ENOUGH)


@contextmanager
def pausing(group: int, seconds: float) -> Iterator[None]:
    """Stop a process group again and again for about this long, and let it run for half as long in between."""
    done, draw = threading.Event(), random.Random().uniform

    def pause() -> None:
        with suppress(ProcessLookupError, PermissionError):
            while not done.wait(draw(0, seconds)):
                os.killpg(group, signal.SIGSTOP)
                done.wait(draw(0.5, 1.5) * seconds)
                os.killpg(group, signal.SIGCONT)

    thread = threading.Thread(target=pause, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
