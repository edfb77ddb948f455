"""The records in `manifest.json`. docs/capture-format.md is their specification."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

FORMAT = 1

Value = bool | int | str
Settings = dict[str, Value]
Status = Literal["applied", "emulated", "not-applicable", "overridden", "unsupported"]


class Entry(Struct, omit_defaults=True):
    name: str
    dtype: str
    shape: Annotated[tuple[Annotated[int, Meta(ge=0)], ...], Meta(max_length=64)]
    digest: Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]
    # Relative to the capture. Absent where only the digest was kept.
    file: str | None = None
    nan: int = 0
    inf: int = 0


class SettingReport(Struct, omit_defaults=True):
    key: str
    value: Value
    framework: str
    status: Status
    detail: str = ""


class Target(Struct, frozen=True, omit_defaults=True):
    """What a worker runs."""

    kind: Literal["suite", "function", "script", "model", "exec"]
    # A file, a module name, or empty.
    path: str = ""
    function: str = ""
    # A script's arguments, or a program's whole command line.
    args: tuple[str, ...] = ()
    inputs: dict[str, str] = {}
    collect: tuple[str, ...] = ()
    # How to read headerless inputs and collected files.
    dtype: str = ""
    shape: tuple[int, ...] | None = None
    byte_order: Literal["little", "big"] = "little"
    dims: dict[str, int] = {}
    frameworks: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    # Plain keyword arguments for a function.
    params: dict[str, Any] = {}

    def __str__(self) -> str:
        if self.kind == "suite":
            return "op suite"
        return " ".join(filter(None, (f"{self.path}:{self.function}" if self.function else self.path, *self.args)))


class Manifest(Struct, kw_only=True):
    format: int
    tool: str
    created: str = ""
    target: Target
    profiles: tuple[str, ...] = ()
    # What was asked for, after layering, and what became of it in each framework.
    requested: dict[str, Value] = {}
    settings: list[SettingReport] = []
    # Flat, with dotted keys: cpu.model, version.torch, env.OMP_NUM_THREADS.
    environment: dict[str, str] = {}
    notes: list[str] = []
    # Ops of the suite that could not run, with the reason.
    skipped: dict[str, str] = {}
    # Time in the workload, without the imports of frameworks.
    seconds: float = 0.0
    # How many runs were compared with this one, and the tensors that changed between them.
    repeats: int = 1
    unstable: list[str] = []
    inputs: list[Entry] = []
    tensors: list[Entry]
    others: dict[str, str] = {}
    trace: Entry | None = None
