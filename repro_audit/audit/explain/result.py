"""What `explain` found."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from repro_audit.align.origins import Origins
from repro_audit.audit.explain.outside_reads import Source
from repro_audit.compare.results import Comparison
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Value
from repro_audit.shadow.result import Judgement

Nondeterminism = Literal[
    "race",
    "unseeded-generator",
    "hash-order",
    "clock",
    "directory-order",
    "file",
    "autotuning",
    "uninitialised-memory",
    "passing",
    "unknown",
]


class Cause(Struct):
    key: str
    # None where a side leaves the key alone.
    a: Value | None
    b: Value | None
    # What such a side has instead, in words.
    unset: str = "not set"
    # It is part of the program or its data, so no setting is a fix for it.
    in_program: bool = False
    # For `args`: the flags that account for the difference, where fewer than all do.
    flags: list[str] = []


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
    # Set if runs differ too rarely for a remedy to be told from luck: how many differed, and how many were made.
    too_rare: tuple[int, int] | None = None


class Commit(Struct):
    hash: str
    subject: str
    # Why it was skipped, if it was.
    problem: str = ""


class Bisection(Struct):
    # The first commit that shows the difference. None if it takes changes that are not committed.
    commit: Commit | None
    skipped: list[Commit] = []
    # The hashes of skipped commits just before `commit`, in any of which the difference may have begun.
    untested: list[str] = []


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
    # Whether some of the results that agree are printed numbers, which have fewer digits than the program's values.
    as_printed: bool = False
    instability: Instability | None = None
    causes: list[Cause] = []
    # The reads of outside state that make the difference.
    sources: list[Source] = []
    # Choices that differ between the sides and are not needed to turn A's bits into B's.
    innocent: list[str] = []
    # If `fusion` is a cause: the rewrites that all have to be off, and whether each moves the bits alone.
    passes: dict[str, bool] = {}
    bisection: Bisection | None = None
    # Rounding or logic. None if there is no difference.
    judgement: Judgement | None = None
    allow_rounding: bool = False
    origins: Origins | None = None
    # Carrying on from one side's values after each origin made the other side's outputs equal.
    origins_complete: bool = False
    fix: Fix | None = None
    # Where the cause is in the program and only rounding differs: exact arithmetic, if both sides agree under it.
    exact_fix: Fix | None = None
    emitted: Emitted | None = None
    notes: list[str] = []
    runs: int = 0
    # How many of those were forks of a process that had imported the libraries.
    forked_runs: int = 0

    @property
    def passed(self) -> bool:
        return self.verdict == "identical" or bool(self.allow_rounding and self.judgement and self.judgement.allowed)
