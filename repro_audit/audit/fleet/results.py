"""What `fleet` found."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from repro_audit.compare.results import Comparison
from repro_audit.protocol.manifest import Target


class Row(Struct):
    """One worker."""

    name: str
    address: str
    host: str
    status: Literal["answered", "not-repeatable", "failed"]
    # The number of its group, from 1. Only a worker that answered has one.
    group: int | None
    runs: int
    # Why it failed, in full and in one line.
    error: str
    error_brief: str
    # The tensors that changed between its own runs.
    unstable: list[str]
    environment: dict[str, str]


class Distinction(Struct):
    """A key of the environment in which no member of a group is like any member of the largest group."""

    key: str
    largest: list[str | None]
    own: list[str | None]


class Group(Struct):
    """Workers that gave the same bits."""

    workers: list[str]
    # None if no member could send it.
    capture: Path | None
    # How this group differs from the largest. Both are empty for the largest itself.
    comparison: Comparison | None = None
    distinctions: list[Distinction] = []

    @property
    def differs(self) -> bool:
        return self.comparison is not None and self.comparison.verdict == "different"


class FleetResult(Struct, kw_only=True):
    target: Target
    profiles: tuple[str, ...]
    rows: list[Row]
    # Largest first.
    groups: list[Group]
    files_shipped: int
    local: bool
    # Whether a run failed on a worker, as opposed to the worker itself being lost or unfit.
    any_run_failed: bool
    # From any run, such as a setting that did not hold.
    notes: list[str]

    def having(self, status: str) -> list[Row]:
        return [row for row in self.rows if row.status == status]

    @property
    def verdict(self) -> Literal["identical", "within-tolerance", "different", "not-repeatable", "incomplete"]:
        if any(group.differs for group in self.groups):
            return "different"
        if self.having("not-repeatable"):
            return "not-repeatable"
        if self.having("failed") or len(self.rows) < 2:
            return "incomplete"
        return "within-tolerance" if len(self.groups) > 1 else "identical"
