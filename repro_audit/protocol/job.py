"""What a parent tells a worker, and what the worker answers."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from repro_audit.errors import AuditError
from repro_audit.protocol.manifest import Entry, Manifest, Settings, Target
from repro_audit.protocol.outside import OtherDay, Watch

if TYPE_CHECKING:
    from repro_audit.protocol.shadow import ShadowHints

# Set in every process that a run starts, to the run's own folder.
MARKER = "REPRO_AUDIT_RUN"
PROGRESS = "progress"
# The name of a fork server's job file, which tells it from a worker's.
SERVER_JOB = "server-job"
# Written by a child process that raised or tried to record, since the workload may never learn that the child failed.
LOST = "lost"
# The files that hold what the worker printed. Those of its Python child processes have the prefix.
STREAMS, CHILDREN = ("stdout", "stderr"), "children"
# The worker puts these control characters round a timing that the script prints with no label.
TIMING_START, TIMING_END = "\x02", "\x03"
# Under a launcher, each worker first prints a line of this. What comes before the first such line is the launcher's.
WORKER_STARTS = "\x1f"
# The file to which the run's processes add each random id that they draw.
DRAWN_IDS = "drawn-ids"
# The file to which a worker adds the path of each file that it creates with the job's `open_mark`, and a zero byte.
WRITTEN = "written"


class WorkloadError(AuditError):
    """The workload failed, and what it printed may say why."""


@dataclass(frozen=True)
class Tracing:
    # Store the values of outputs too, except those that the traced capture `unless_in` also has.
    values: bool = False
    unless_in: str = ""
    # A capture with values: measure each op against it, then carry on from its values.
    follow: str = ""
    # In a replay, look inside each compiled step that gives a value which this capture's trace lacks.
    search_against: str = ""
    # Save what is needed to run one step alone: its op, the digests of its inputs, and the folder.
    extract: tuple[str, tuple[str, ...], str] | None = None
    # Record calls into the frameworks without intercepting their ops.
    coarse: bool = False


@dataclass(frozen=True)
class StagedInput:
    """An `--input` tensor, in C order and little-endian, at an offset of a file."""

    path: str
    dtype: str
    shape: tuple[int, ...]
    offset: int
    digest: str | None


@dataclass(frozen=True)
class Checkout:
    """A temporary copy of the user's project at another revision. Both folders are real, absolute paths."""

    project: str
    copy: str
    # Untracked files and folders that were too large to copy, and are links to the user's own.
    linked: tuple[str, ...] = ()
    # The revision's C, C++, CUDA, Cython, Fortran and Rust sources that are not the working tree's.
    changed_sources: tuple[str, ...] = ()

    def refuse_if_not_rebuilt(self, path: str) -> None:
        """The working tree's build of other sources would make the revision seem to give the working tree's results."""
        inside = os.path.relpath(self.moved(path), self.copy)
        used, own = os.path.join(self.copy, inside), os.path.join(self.project, inside)
        if not (self.changed_sources and os.path.isfile(used) and os.path.isfile(own)) or inside.startswith(os.pardir):
            return
        # A file that the revision holds, or that the run built, has a time of its own.
        with open(used, "rb") as file:
            if file.read(4) == b"\x7fELF" and os.stat(used).st_mtime_ns == os.stat(own).st_mtime_ns:
                raise AuditError(
                    f"{inside} was built from your working tree, but {self.changed_sources[0]} differs in this "
                    "revision.\nHave the workload build it first, or build and `run` that revision in another "
                    "folder, and `diff` the captures."
                )

    def moved(self, path: str) -> str:
        """Where a path of the project is in the copy. Any other path comes back as it is."""
        inside = os.path.relpath(os.path.realpath(path), self.project)
        elsewhere = inside.split(os.sep)[0] == os.pardir or f"{os.path.abspath(path)}/".startswith(f"{self.copy}/")
        return path if elsewhere else os.path.normpath(os.path.join(self.copy, inside))


@dataclass(kw_only=True)
class Job:
    """The parent pickles it, so it holds only built-in types and these records."""

    tool: str
    target: Target
    settings: Settings
    # "cpu", "cuda", or empty to leave the choice to the workload.
    device: str
    capture: str
    inputs: dict[str, StagedInput] = field(default_factory=dict)
    # Do not run the model, and give the dtype of each of its inputs in the manifest's `others`.
    describe_inputs: bool = False
    tracing: Tracing | None = None
    # Digest large tensors whole, as the stored trace that this one will be paired with does.
    whole_digests: bool = False
    # Keep a float64 shadow of every tensor, unless this is None.
    shadow: ShadowHints | None = None
    # Compile the target function itself, since it called no model that could be compiled.
    compile_target: bool = False
    # What it prints and writes is read as its result.
    observed: bool = False
    # For the inode of each of its streams, the pipe that its child processes print to.
    child_streams: dict[int, str] = field(default_factory=dict)
    # Bits of a file's mode that the kernel ignores. The parent does not pause an `open` that has them.
    open_mark: int = 0
    # Whether the script's threads may print.
    uses_threads: bool = False
    # For the real path and the line of each `print` that has a timing and no label: which arguments are timings.
    bare_timings: dict[tuple[str, int], tuple[bool, ...]] = field(default_factory=dict)
    # A launcher may have started several workers.
    launched: bool = False
    # The emulator's command line, for a program that the worker starts.
    emulator: tuple[str, ...] = ()
    checkout: Checkout | None = None
    watch: Watch | None = None
    other_day: OtherDay | None = None
    # For a `Listing.id`, the `Listing.order` to give that listing.
    listing_orders: dict[str, str] = field(default_factory=dict)
    # A file for the run's `ImportLog`.
    import_log: str = ""
    # Large outputs of earlier runs, with absolute paths. One that comes out again is linked to, and not written.
    stored_outputs: tuple[Entry, ...] = ()


@dataclass
class Outcome:
    rank: int
    manifest: Manifest | None = None
    error: str = ""
    show_log: bool = False
    # The error in one line, and whether it was an UnsupportedError.
    brief: str = ""
    unsupported: bool = False


class Rank(NamedTuple):
    number: int = 0
    # Put before the name of everything that this worker captures.
    prefix: str = ""


def launched_rank() -> Rank:
    """This worker's place among those that torchrun, Open MPI, MPICH or Slurm started."""
    for rank, size in (
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ):
        if rank in os.environ and int(os.environ.get(size, 1)) > 1:
            return Rank(int(os.environ[rank]), f"rank{os.environ[rank]}.")
    return Rank()
