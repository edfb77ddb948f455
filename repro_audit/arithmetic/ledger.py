"""What became of the ops that an emulation is about, in the worker and in the processes that it starts."""

from pathlib import Path


class Ledger:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._written: set[tuple[str, str, str]] = set()

    def add(self, event: str, key: str, op: str = "") -> None:
        if (event, key, op) not in self._written:
            self._written.add((event, key, op))
            with self._file.open("a") as file:
                file.write(f"{event}\t{key}\t{op}\n")

    def ops(self, event: str, key: str) -> list[str]:
        """Those that this was added for. An entry that names no op gives an empty name."""
        lines = self._file.read_text().splitlines() if self._file.exists() else []
        return sorted({line.split("\t")[2] for line in lines if line.startswith(f"{event}\t{key}\t")})
