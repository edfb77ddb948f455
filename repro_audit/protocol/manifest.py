"""The records in `manifest.json`. docs/capture-format.md is their specification."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from repro_audit.protocol.outside import FileRead, Listing, Read, TableRows

MANIFEST = "manifest.json"
# The newest format. A capture is of format 1 unless its trace has chunked digests.
FORMAT = 2

Value = bool | int | str
Settings = dict[str, Value]
Status = Literal["applied", "emulated", "not-applicable", "overridden", "unsupported"]
# chunked: large tensors are digested in chunks, data frames are values, and timings are not. whole: as in the first
# release, none of that holds. either: the trace came across no such value, so it goes with a trace of any kind.
TraceDigests = Literal["whole", "chunked", "either"]

_DIGEST = re.compile("[0-9a-f]{32}")


@dataclass
class Entry:
    name: str
    dtype: str
    shape: tuple[int, ...]
    digest: str
    # Relative to the capture. Absent where only the digest was kept.
    file: str | None = None
    nan: int = 0
    inf: int = 0

    def __post_init__(self) -> None:
        if len(self.shape) > 64 or min(self.shape, default=0) < 0:
            raise ValueError("a shape has at most 64 lengths, none of them negative")
        if not _DIGEST.fullmatch(self.digest):
            raise ValueError("a digest is 32 hexadecimal digits")


@dataclass
class Lookalike:
    """A series that looks like a timing, where no source says what it is."""

    # None if it has turned out to be a result, and so is among the tensors.
    values: Entry | None = None
    # Its first values, for a report.
    text: str = ""
    # How many of its digits a timing would be unlikely to repeat.
    digits: int = 0
    # Whether it is longer than the run was, on all the cores together.
    too_long: bool = False
    # Whether the repeats gave other values.
    varies: bool = False


@dataclass
class SettingReport:
    key: str
    value: Value
    framework: str
    status: Status
    detail: str = ""


@dataclass(frozen=True)
class Target:
    """What a worker runs."""

    kind: Literal["suite", "function", "script", "model", "exec"]
    # A file, a module name, or empty.
    path: str = ""
    function: str = ""
    # A script's arguments, or a program's whole command line.
    args: tuple[str, ...] = ()
    inputs: dict[str, str] = field(default_factory=dict)
    collect: tuple[str, ...] = ()
    # Globs that overrule which of the things that it prints and writes are results.
    keep: tuple[str, ...] = ()
    leave_out: tuple[str, ...] = ()
    # How to read headerless inputs and collected files.
    dtype: str = ""
    shape: tuple[int, ...] | None = None
    byte_order: Literal["little", "big"] = "little"
    dims: dict[str, int] = field(default_factory=dict)
    frameworks: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    # Plain keyword arguments for a function.
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def is_suite(self) -> bool:
        return self.kind == "suite"

    @property
    def is_script(self) -> bool:
        return self.kind == "script"

    @property
    def runs_in_worker(self) -> bool:
        """Whether it runs in the worker's own Python, where all settings reach it. A program gets only variables."""
        return self.kind != "exec"

    @property
    def is_traceable(self) -> bool:
        """Whether an op trace says more than its outputs do. Each output of the suite is already one op's."""
        return self.kind in ("function", "script", "model")

    @property
    def is_users_code(self) -> bool:
        """Whether it is code that takes arguments, and that may print, write files and draw random numbers."""
        return self.kind in ("function", "script", "exec")

    @property
    def is_observed(self) -> bool:
        """Whether what it prints and writes is read, even before it turns out to have no other result."""
        return bool(self.keep) or (self.kind in ("script", "exec") and not self.collect)

    @property
    def writes_results(self) -> bool:
        """Whether two of its runs at once could overwrite each other's results."""
        return self.is_observed or bool(self.collect)

    def __str__(self) -> str:
        if self.is_suite:
            return "op suite"
        return " ".join(filter(None, (f"{self.path}:{self.function}" if self.function else self.path, *self.args)))


@dataclass(kw_only=True)
class Manifest:
    format: int
    tool: str
    created: str = ""
    target: Target
    profiles: tuple[str, ...] = ()
    # What was asked for, after layering, and what became of it in each framework.
    requested: dict[str, Value] = field(default_factory=dict)
    settings: list[SettingReport] = field(default_factory=list)
    # Flat, with dotted keys: cpu.model, version.torch, env.OMP_NUM_THREADS.
    environment: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Ops of the suite that could not run, with the reason.
    skipped: dict[str, str] = field(default_factory=dict)
    # Time in the workload, without the imports of frameworks.
    seconds: float = 0.0
    # How many runs were compared with this one, and the tensors that changed between them.
    repeats: int = 1
    unstable: list[str] = field(default_factory=list)
    inputs: list[Entry] = field(default_factory=list)
    tensors: list[Entry]
    others: dict[str, str] = field(default_factory=dict)
    trace: Entry | None = None
    trace_digests: TraceDigests = "whole"
    # Where the trace stops short, as sentences.
    trace_gaps: list[str] = field(default_factory=list)
    # Whether some of the tensors are printed numbers or written files that the workload did not declare.
    observed: bool = False
    # Their names, where the workload also declared some.
    observed_names: list[str] = field(default_factory=list)
    # The fewest decimal places that one of its results was printed to.
    printed_decimals: int | None = None
    # What it printed or wrote that is not a result, with the reason.
    left_out: dict[str, str] = field(default_factory=dict)
    lookalikes: dict[str, Lookalike] = field(default_factory=dict)
    # Whether the target is a program, or a script that starts some.
    runs_programs: bool = False
    # Whether it changed a file under the working folder, or one that its source names.
    changes_files: bool = False
    # The variables among the `env.NAME` settings that the user's own code read.
    variables_read: list[str] = field(default_factory=list)
    # The data and source files that it read, and the order in which it got the names in folders.
    files: list[FileRead] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)
    # Only in a watched run, whose capture is never kept.
    reads: list[Read] = field(default_factory=list)
    tables: list[TableRows] = field(default_factory=list)


def digests_comparable(a: TraceDigests, b: TraceDigests) -> bool:
    """Whether a tensor has the same digest in traces of these two kinds."""
    return a == b or "either" in (a, b)
