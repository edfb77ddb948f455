"""What `check` found."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from repro_audit.align.origins import Origins
from repro_audit.compare.metadata_diff import Change
from repro_audit.compare.results import Comparison
from repro_audit.shadow.result import Judgement

# docs/ci.md defines each.
Verdict = Literal[
    "identical",
    "within-tolerance",
    "within-rounding",
    "different",
    "not-repeatable",
    "stale",
    "no-baseline",
    "new-class",
    "libraries-changed",
    "created",
    "updated",
    "unchanged",
    "error",
]
Doubt = Literal["ran-once", "unprobed", "unrecorded-versions"]
PASSING: tuple[Verdict, ...] = ("identical", "within-tolerance", "within-rounding", "created", "updated", "unchanged")


class OtherClass(Struct):
    """A baseline that was made in another class, against this run."""

    name: str
    # Whether the outputs would pass against it. None if it is of another definition of the audit.
    matches: bool | None
    # The probes that gave other bits, out of the `probes` that both ran. Another framework, device or number of ranks
    # runs other probes, which are counted as unpaired.
    probes_moved: list[str]
    probes: int
    probes_unpaired: int
    # The versions that changed among the libraries that compute the probes.
    versions: list[Change]


class Outcome(Struct, kw_only=True):
    name: str
    verdict: Verdict
    numerical_class: str = ""
    baseline: Path | None = None
    # The baseline against this run, or else the two runs that disagreed.
    comparison: Comparison | None = None
    # What changed from the baseline to this run.
    definition: list[Change] = []
    environment: list[Change] = []
    # The data and source files that differ from those that the baseline's run read.
    files: list[str] = []
    # Causes, other than a change to the workload, that nothing here rules out.
    doubts: list[Doubt] = []
    # Nearest first. Only where this class has no baseline of its own.
    other_classes: list[OtherClass] = []
    origins: Origins | None = None
    # What the shadows say of `comparison`. Only where rounding is allowed and the outputs differ.
    judgement: Judgement | None = None
    # What a script printed and wrote, where its baseline holds only its op trace.
    newly_seen: list[str] = []
    # What it printed or wrote that is not a result, with the reason.
    left_out: dict[str, str] = {}
    # file:line of the target's definition, relative to the project's folder.
    source: str = ""
    # The TARGET and the flags with which `explain` runs the same workload, if its numbers moved.
    explain_arguments: list[str] = []
    # The failing run's capture.
    kept: Path | None = None
    notes: list[str] = []
    error: str = ""
    # The same in one line.
    error_brief: str = ""

    @property
    def passed(self) -> bool:
        return self.verdict in PASSING

    @property
    def versions(self) -> list[Change]:
        return [change for change in self.environment if change.is_version]


class CheckResult(Struct, kw_only=True):
    # Paths in the outcomes are relative to this file's folder.
    config: Path
    updating: bool
    outcomes: list[Outcome]
    artifacts: Path | None = None
    # The flags that the user's next command needs too.
    flags: tuple[str, ...] = ()
    notes: list[str] = []

    @property
    def verdict(self) -> Literal["passed", "failed", "error"]:
        if any(outcome.verdict == "error" for outcome in self.outcomes):
            return "error"
        return "passed" if all(outcome.passed for outcome in self.outcomes) else "failed"
