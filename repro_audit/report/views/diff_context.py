"""The report on what differs between two captures apart from their tensors."""

from collections.abc import Sequence
from typing import Any

import msgspec

from repro_audit.compare.metadata_diff import Change, Context
from repro_audit.protocol.manifest import Value
from repro_audit.report.document import Block, Heading, Table, Text
from repro_audit.report.text import count, some

CHANGE_ROWS = 10


def warnings_of(context: Context | None) -> list[Block]:
    """What makes the comparison mean less than it seems to. It belongs at the top of a report."""
    if context is None:
        return []
    texts = []
    if context.inputs:
        names = some([change.key for change in context.inputs])
        texts.append(f"The inputs differ: {names}. The outputs were not computed from the same data.")
    for change in context.arguments:
        subject = "The arguments differ" if change.key == "args" else f"{change.key} differs"
        texts.append(f"{subject}: {change.a or 'none'} in A, {change.b or 'none'} in B.")
    if context.files:
        texts.append(files_text(context.files))
    if context.listings:
        texts.append(f"A folder's files were listed in another order at {some(context.listings)}.")
    for side, unstable in (("A", context.unstable_a), ("B", context.unstable_b)):
        if unstable:
            changed = f"{count(len(unstable), 'tensor')} changed between its own runs"
            texts.append(f"{side} is not repeatable: {changed} ({some(unstable, 3)}).")
    return [Text(text, "warn") for text in texts]


def files_text(paths: Sequence[str]) -> str:
    return f"Of the files that both runs read, {some(list(paths))} {'differs' if len(paths) == 1 else 'differ'}."


def context_blocks(context: Context | None, everything: bool = False) -> list[Block]:
    """Tables of the workload, settings and environment keys that differ."""
    if context is None:
        return []
    sections = (
        ("Workload", context.workload),
        ("Settings", [*context.settings, *context.statuses]),
        ("Environment", context.environment),
    )
    blocks: list[Block] = [
        changes_table(title.lower(), changes, None if everything else CHANGE_ROWS)
        for title, changes in sections
        if changes
    ]
    if not blocks and not (context.files or context.listings):
        return [Text("The workload, settings and environment are the same.", "dim")]
    return [Heading("What differs in the setup"), *blocks] if blocks else []


def changes_table(title: str, changes: Sequence[Change], limit: int | None = CHANGE_ROWS) -> Table:
    return Table([title, "A", "B"], [[change.key, _text(change.a), _text(change.b)] for change in changes], limit)


def context_data(context: Context) -> dict[str, Any]:
    return {key: value for key, value in msgspec.to_builtins(context).items() if key != "suite"}


def _text(value: Value | None) -> str:
    if value is None:
        return "(not set)"
    return str(value).lower() if isinstance(value, bool) else str(value)
