"""The part of `explain`'s report that names the causes, and the commit."""

from typing import Any

from repro_audit.audit.explain.git.repository import SHORT
from repro_audit.audit.explain.result import Bisection, Cause, Explanation
from repro_audit.profiles.settings import value_text
from repro_audit.report.document import Block, Heading, Table, Text
from repro_audit.report.text import count, some

SKIPPED_SHOWN = 8


def cause_phrase(result: Explanation) -> str:
    """For the headline, such as "threads and onednn move the bits"."""
    names = [_subject(cause, result.bisection) for cause in result.causes]
    subject = f"{names[0]} moves" if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]} move"
    return f"{subject} the bits"


def cause_blocks(result: Explanation) -> list[Block]:
    if result.instability or not result.causes:
        return []
    blocks: list[Block] = [Heading("Cause" if len(result.causes) == 1 else "Causes, all of which are needed")]
    blocks += [Text(_cause(cause, result.passes)) for cause in result.causes]
    blocks += bisection_blocks(result.bisection)
    if result.innocent:
        blocks.append(Text(f"Not needed to get B's bits: {some(result.innocent, 8)}", "dim"))
    return blocks


def bisection_data(found: Bisection | None) -> dict[str, Any]:
    return {
        "commit": found.commit.hash if found and found.commit else None,
        "skipped_commits": [
            {"commit": each.hash, "reason": each.problem, "may_be_first": each.hash in found.untested}
            for each in found.skipped
        ]
        if found
        else [],
    }


def _subject(cause: Cause, bisection: Bisection | None) -> str:
    if cause.key != "git" or not bisection or bisection.untested:
        return cause.key
    return f"commit {bisection.commit.hash[:SHORT]}" if bisection.commit else "an uncommitted change"


def _cause(cause: Cause, passes: dict[str, bool]) -> str:
    a, b = (cause.unset if value is None else value_text(value) for value in (cause.a, cause.b))
    text = f"{cause.key}: {a} in A, {b} in B"
    if cause.flags:
        return f"{text}. What matters: {', '.join(cause.flags)}"
    if cause.key != "fusion" or not passes:
        return text
    each = ", each of which is enough" if len(passes) > 1 and all(passes.values()) else ""
    return f"{text}, through {', '.join(passes)}{each}"


def bisection_blocks(found: Bisection | None) -> list[Block]:
    if found is None:
        return []
    first = "your uncommitted changes"
    if found.commit:
        first = f"commit {found.commit.hash[:SHORT]} ({found.commit.subject})"
    blocks: list[Block] = [Text(f"The difference first shows in {first}.", "bad")]
    if found.untested:
        before = f"{count(len(found.untested), 'skipped commit')} just before"
        names = some([commit[:SHORT] for commit in found.untested], 4)
        blocks.append(Text(f"It may have begun in the {before}: {names}.", "warn"))
    if found.skipped:
        rows = [[each.hash[:SHORT], each.subject, each.problem] for each in found.skipped]
        blocks.append(Table(["skipped", "subject", "reason"], rows, SKIPPED_SHOWN, "the JSON lists them"))
    return blocks
