"""The log of a watched run: one line for each place that reads outside state, and the values of held reads."""

from __future__ import annotations

import dataclasses
import fcntl
import hashlib
import os
import struct
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from repro_audit.protocol.outside import Kind, LogLine, Read, Stage, Watch
from repro_audit.worker.imports import Imports
from repro_audit.worker.outside.call_site import Callers, Place, current_task, in_worker, locate
from repro_audit.worker.outside.files import append

# A held clock runs free after this many reads at one place.
MAX_TAPED_READS = 1 << 23
_READ_AHEAD_BYTES = 1 << 13

Number = TypeVar("Number", int, float)


class Reader(NamedTuple):
    """One way to read outside state."""

    kind: Kind
    name: str
    advice: str
    stage: Stage = Stage.SEEDS
    # Adds what only the running call can tell. It is called once for each place.
    describe: Callable[[Read, Place], Read] = lambda read, place: read
    orders_tasks: bool = False
    setting: str = ""


class Site:
    """One reader at one line of the user's and one line of a library."""

    def __init__(self, log: Log, read: Read) -> None:
        self.read = read
        self.held = read.id in log.watch.held
        self.variant = log.watch.variants.get(read.id) or log.watch.variants.get(read.generator, 0)
        self._log = log
        # The part of a tape that was read last: its name, the number of its first value, and the values.
        self._ahead = "", 0, b""

    def random_bytes(self, size: int) -> bytes:
        """The next random bytes of a held read. They depend only on the place, the task and the number of the read."""
        name, count = self._next()
        return hashlib.shake_128(f"{name}/{count}".encode(errors="replace")).digest(size)

    def seed(self) -> int:
        return int.from_bytes(self.random_bytes(4), "little")

    def taped(self, live: Number) -> Number:
        """What this read gave in the first run that held it.

        Past the end of the tape it gives `live`, so a loop that waits for a deadline always ends.
        """
        name, count = self._next()
        if count >= MAX_TAPED_READS:
            return live
        form = "q" if isinstance(live, int) else "d"
        tape, start, stored = self._ahead
        if tape != name or not 0 <= count - start < len(stored) // 8:
            descriptor = os.open(self._log.tape_path(name), os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                if not (stored := os.pread(descriptor, _READ_AHEAD_BYTES, 8 * count)):
                    os.pwrite(descriptor, stored := struct.pack(form, live), 8 * count)
            finally:
                os.close(descriptor)
            self._ahead = name, (start := count), stored
        value: Number = struct.unpack_from(form, stored, 8 * (count - start))[0]
        return value

    def amend(self, **changes: Any) -> None:
        append(self._log.scratch, LogLine(dataclasses.replace(self.read, **changes)))

    def _next(self) -> tuple[str, int]:
        task = current_task()
        counts = task.counts if task else self._log.counts
        counts[self] += 1
        name = f"{self.variant}/{self._log.rank}/{self.read.id}/{self.read.inner_source}/{task and task.name}"
        return name, counts[self] - 1


class Log:
    def __init__(self, watch: Watch, scratch: str, rank: int, imports: Imports, all_seeded: bool) -> None:
        self.all_seeded = all_seeded
        self.watch = watch
        self.scratch = scratch
        self.rank = rank
        self.after_import = imports.after
        self.counts: Counter[object] = Counter()
        # For a library that takes its seeds from a global generator: its folder, and the call that seeds it.
        self.seeding_calls: dict[str, str] = {}
        self._sites: dict[tuple[str, Place], Site] = {}
        self._local = threading.local()

    def site(self, reader: Reader, callers: Callers = Callers.WORKLOAD) -> Site | None:
        """Note a read by the running call. None if it is not one of `callers` that reads."""
        if getattr(self._local, "quiet", False) or not (place := locate(callers)):
            return None
        return self._sites.get((reader.name, place)) or self.site_at(reader, place)

    def site_at(self, reader: Reader, place: Place) -> Site:
        if not (site := self._sites.get((reader.name, place))):
            site = self._sites[reader.name, place] = Site(self, self.quietly(self._read, reader, place))
            append(self.scratch, LogLine(site.read))
        return site

    def quietly(self, function: Callable[..., Any], *args: Any, **named: Any) -> Any:
        """Call a function whose own reads are part of a read that has been noted already."""
        before, self._local.quiet = getattr(self._local, "quiet", False), True
        try:
            return function(*args, **named)
        finally:
            self._local.quiet = before

    def tape_path(self, name: str) -> str:
        return f"{self.watch.tape}{os.sep}{hashlib.shake_128(name.encode(errors='replace')).hexdigest(16)}"

    def _read(self, reader: Reader, place: Place) -> Read:
        by_library = place.importing or (reader.stage is Stage.USER and bool(place.inner_source))
        read = Read(
            id=f"{reader.name}@{place.source}" + " in a library" * by_library,
            kind=reader.kind,
            what=reader.name,
            advice=reader.advice,
            stage=Stage.LIBRARY if by_library else reader.stage,
            source=place.source,
            inner_source=place.inner_source,
            in_worker=in_worker(),
            orders_tasks=reader.orders_tasks and not place.inner_source,
            setting=reader.setting,
        )
        return reader.describe(read, place)
