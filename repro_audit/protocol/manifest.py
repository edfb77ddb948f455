"""The records in `manifest.json`. docs/capture-format.md is their specification."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT = 1

Value = bool | int | str
Settings = dict[str, Value]
Status = Literal["applied", "emulated", "not-applicable", "overridden", "unsupported"]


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
        if not re.fullmatch("[0-9a-f]{32}", self.digest):
            raise ValueError("a digest is 32 hexadecimal digits")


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
    # How to read headerless inputs and collected files.
    dtype: str = ""
    shape: tuple[int, ...] | None = None
    byte_order: Literal["little", "big"] = "little"
    dims: dict[str, int] = field(default_factory=dict)
    frameworks: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    # Plain keyword arguments for a function.
    params: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        if self.kind == "suite":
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
    # The variables among the `env.NAME` settings that the user's own code read.
    variables_read: list[str] = field(default_factory=list)
