"""What a fork server imports, and what it is asked to do. docs/causes.md says when `explain` uses one."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from repro_audit.protocol.manifest import Settings

# A server sends this once it has imported the libraries and may be forked.
READY = b"ready"
# A server that follows a run gets this once the run's `ImportLog` lies beside its job file, under this name.
LOG_IS_WHOLE, WHOLE_LOG = b"whole", "whole-log"


@dataclass(frozen=True)
class LibraryImport:
    """An import of a library's module that no other library's import led to."""

    module: str
    file: str
    # The environment variables that the workload had changed by then. None is one that it removed.
    variables: tuple[tuple[str, str | None], ...] = ()
    # How many modules it brought in.
    modules: int = field(default=0, compare=False)


@dataclass
class ImportLog:
    """What one fresh run imported."""

    libraries: list[LibraryImport] = field(default_factory=list)
    # The names of the user's own modules.
    own: list[str] = field(default_factory=list)
    # How long the libraries took.
    seconds: float = 0.0
    # The frameworks that were imported, by the workload or by a library.
    frameworks: list[str] = field(default_factory=list)


class LiveImports:
    """The file beside a run's log that gets a line as each import starts, and an empty line as it ends."""

    def __init__(self, log_file: str) -> None:
        self._path = Path(f"{log_file}.live")

    def note(self, started: LibraryImport | None) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps([started.module, started.file, started.variables]) + "\n" if started else "\n")

    def started(self) -> list[LibraryImport]:
        rows = map(json.loads, filter(None, self._lines()))
        return [LibraryImport(module, file, tuple(map(tuple, variables))) for module, file, variables in rows]

    def in_progress(self) -> str:
        """The line of the import that has not ended, if there is one."""
        return "".join(self._lines()[-1:])

    def _lines(self) -> list[str]:
        return self._path.read_text().split("\n")[:-1] if self._path.exists() else []


@dataclass
class ServerJob:
    # The run's log, or the name that its file will have if that run is still going.
    imports: ImportLog | str
    # Those that act on the process before any library is loaded.
    settings: Settings
    # The socket on which requests arrive.
    descriptor: int


@dataclass
class ForkRequest:
    """It comes with three descriptors: the worker's stdout, its stderr, and a pipe for its id and its exit status."""

    job_file: str
    # Where this run's environment differs from the server's. None removes a variable.
    variables: dict[str, str | None]
