"""What `explain` found."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from repro_audit.align.origins import Origins
from repro_audit.compare.results import Comparison
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Value

Nondeterminism = Literal[
    "race", "unseeded-generator", "hash-order", "autotuning", "uninitialised-memory", "passing", "unknown"
]


class Cause(Struct):
    key: str
    # None where a side leaves the key alone.
    a: Value | None
    b: Value | None


class Fix(Struct):
    settings: Settings
    # The workload's seconds without the fix and with it, for each side that it changes.
    seconds: dict[str, tuple[float, float]]
    # How many runs showed that it works.
    runs: int


class Instability(Struct):
    # "A" or "B", or empty when there is only one side.
    side: str
    kinds: list[Nondeterminism]


class Emitted(Struct):
    # None if no script could be made that reproduces the difference, and then `problem` says why.
    script: Path | None
    problem: str = ""


class Explanation(Struct, kw_only=True):
    verdict: Literal["identical", "explained", "unexplained"]
    target: str
    # One for a side that was only compared with itself.
    sides: list[str]
    comparison: Comparison | None = None
    instability: Instability | None = None
    causes: list[Cause] = []
    # Choices that differ between the sides and are not needed to turn A's bits into B's.
    innocent: list[str] = []
    # If `fusion` is a cause: the rewrites that all have to be off, and whether each moves the bits alone.
    passes: dict[str, bool] = {}
    origins: Origins | None = None
    # Carrying on from one side's values after each origin made the other side's outputs equal.
    origins_complete: bool = False
    fix: Fix | None = None
    emitted: Emitted | None = None
    notes: list[str] = []
    runs: int = 0
