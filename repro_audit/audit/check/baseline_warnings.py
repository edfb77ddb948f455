"""What the user should know about the baselines folder, beyond the audits' results."""

import os
import shutil
import subprocess
from collections.abc import Iterator

from repro_audit.audit.check.baseline_store import BaselineStore
from repro_audit.audit.check.config import Config
from repro_audit.audit.check.results import Outcome
from repro_audit.storage.baseline import ANY_CLASS, RECORD


def baseline_warnings(config: Config, outcomes: list[Outcome]) -> list[str]:
    """Call this from the project's folder."""
    return [*_left_behind(config, outcomes), *_ignored(outcomes), *_orphans(config)]


def _left_behind(config: Config, outcomes: list[Outcome]) -> Iterator[str]:
    """For each audit that just got a baseline, names the baselines of its other classes, which may be out of date."""
    seen = {outcome.baseline for outcome in outcomes}
    for name in dict.fromkeys(each.name for each in outcomes if each.verdict in ("created", "updated")):
        policy = config.audits[name].policy
        left = [
            folder.name for folder in BaselineStore(config.baselines / name, policy).folders() if folder not in seen
        ]
        if unused := [each for each in left if policy.any_class or each == ANY_CLASS]:
            folders = ", ".join(str(config.baselines / name / each) for each in unused)
            yield f"{name}: any_class or allow_rounding has changed, so nothing reads {folders} now. Delete that."
        if others := [each for each in left if each not in unused]:
            yield f"{name}: the baselines of other classes were left as they are: {', '.join(others)}."


def _ignored(outcomes: list[Outcome]) -> Iterator[str]:
    """Names the baselines that `git add` would skip silently, such as that of an audit named `build`."""
    places = [str(outcome.baseline) for outcome in outcomes if outcome.passed and outcome.baseline]
    if places and shutil.which("git"):
        listing = subprocess.run(["git", "check-ignore", "--", *places], capture_output=True).stdout
        for place in os.fsdecode(listing).splitlines():
            yield f"git ignores {place}, so CI will have no baseline. Rename the audit, or change .gitignore."


def _orphans(config: Config) -> Iterator[str]:
    names = {path.parent.parent.name for path in config.baselines.glob(f"[!.]*/[!.]*/{RECORD}")}
    for name in sorted(names - config.audits.keys()):
        yield f"{config.baselines / name} belongs to no audit. Delete it if the audit is gone."
