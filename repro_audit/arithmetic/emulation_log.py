"""What became of the ops that an emulation is about, in the worker and in the processes that it starts."""

import enum
from pathlib import Path


class Event(enum.StrEnum):
    # The emulation replaced an op.
    ACTED = enum.auto()
    # The device did it itself.
    NATIVE = enum.auto()
    # An op ran unchanged, although the setting is about its arithmetic.
    MISSED = enum.auto()
    # An op ran unchanged, and may or may not hold such arithmetic, as a custom op does.
    OPAQUE = enum.auto()


class Ledger:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._written: set[tuple[str, str, str]] = set()

    def add(self, event: Event, key: str, op: str = "") -> None:
        if (event, key, op) not in self._written:
            self._written.add((event, key, op))
            with self._file.open("a") as file:
                file.write(f"{event}\t{key}\t{op}\n")

    def ops(self, event: Event, key: str) -> list[str]:
        """The ops that had this event. An entry that names no op gives an empty name."""
        lines = self._file.read_text().splitlines() if self._file.exists() else []
        return sorted({line.split("\t")[2] for line in lines if line.startswith(f"{event}\t{key}\t")})
