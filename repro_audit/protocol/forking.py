"""What a fork server imports, and what it is asked to do. docs/causes.md says when `explain` uses one."""

from dataclasses import dataclass, field

from repro_audit.protocol.manifest import Settings

# A server sends this once it has imported the libraries and may be forked.
READY = b"ready"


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


@dataclass
class ServerJob:
    imports: ImportLog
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
