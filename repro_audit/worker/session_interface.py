"""The part of a worker's session that frameworks, tracers and other hooks may use."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from repro_audit.protocol.job import Job, Rank
from repro_audit.protocol.manifest import Settings
from repro_audit.worker.imports import Imports
from repro_audit.worker.seeding import Entropy

# These import NumPy, which has to wait until the process has been set up.
if TYPE_CHECKING:
    from repro_audit.storage.tensor import Tensor
    from repro_audit.worker.shadow.recorder import ShadowRecorder


class Host(Protocol):
    job: Job
    rank: Rank
    # A folder that the worker shares with the processes that the workload starts.
    scratch: Path
    pid: int
    settings: Settings
    # Sentences for the report.
    notes: list[str]
    imports: Imports
    # Present only if `seed` is set.
    entropy: Entropy
    shadows: "ShadowRecorder | None"

    def suspend_hooks(self) -> AbstractContextManager[None]:
        """A block for our own work in the middle of the workload's: not emulated, traced or timed."""

    def hooks_suspended(self) -> bool: ...

    def untimed(self) -> AbstractContextManager[None]:
        """A block that does not count towards the workload's time."""

    def peek(self, value: object) -> "Tensor | None":
        """The values of any framework's tensor, with no effect on it, or None for anything else."""
