"""The report of `fleet`."""

import shlex
from typing import Any

from repro_audit.audit.fleet.results import FleetResult, Group, Row
from repro_audit.report.document import Block, Case, Cell, Code, Document, Heading, Table, Text, Tone
from repro_audit.report.text import count, left_out, some
from repro_audit.report.views.diff import outcome_of
from repro_audit.report.views.diff_advice import hint_blocks
from repro_audit.report.views.diff_context import warnings_of
from repro_audit.report.views.diff_json import comparison_data
from repro_audit.report.views.diff_table import other_entries, tensor_table

GROUPS_SHOWN = 3
ROWS = 10


def document(result: FleetResult, everything: bool) -> Document:
    limit = None if everything else ROWS
    hosts = count(len({row.host for row in result.rows}), "host")
    where = "a new cluster on this machine alone (--scheduler reaches others)" if result.local else hosts
    shipped = count(result.files_shipped, "file")
    blocks: list[Block] = [
        Text(f"{result.target}, under {' + '.join(result.profiles)}, on {where}. {shipped} shipped.", "dim"),
        Table(
            [">group", ">size", "workers", "capture"],
            [
                [str(number), f"{len(group.workers):,}", _names(group, everything), str(group.capture or "not fetched")]
                for number, group in enumerate(result.groups, 1)
            ],
            limit,
        ),
    ]
    if len(result.groups) > 1 and len(result.groups[0].workers) == len(result.groups[1].workers):
        blocks.append(Text("No group is the largest, so the first serves as the reference.", "warn"))
    blocks += _troubled(result, limit)
    odd = list(enumerate(result.groups, 1))[1:]
    for number, group in odd if everything else odd[:GROUPS_SHOWN]:
        blocks += _group_blocks(number, group, everything)
    if len(odd) > GROUPS_SHOWN and not everything:
        blocks.append(Text(left_out(len(odd) - GROUPS_SHOWN, "--all shows every group"), "dim"))
    if result.notes:
        blocks += [Heading("Notes"), *(Text(note, "warn") for note in result.notes)]
    if len(captures := [str(group.capture) for group in result.groups[:2] if group.capture]) == 2:
        blocks += [Heading("To see the elements"), Code(shlex.join(["repro-audit", "diff", *captures]))]
    cases = [_case(result, row) for row in result.rows]
    return Document("fleet", *_verdict(result), blocks, cases)


def data(result: FleetResult) -> dict[str, Any]:
    return {
        "verdict": result.verdict,
        "workers": result.rows,
        "notes": result.notes,
        "groups": [
            {
                **(comparison_data(group.comparison) if group.comparison else {"verdict": None, "tensors": []}),
                "workers": group.workers,
                "capture": group.capture,
                "environment": group.distinctions,
            }
            for group in result.groups
        ],
    }


def shortfall(result: FleetResult) -> str:
    failed, total = len(result.having("failed")), len(result.rows)
    if total - failed < 2:
        return f"{total - failed} of {count(total, 'worker')} answered, so there is nothing to compare"
    return f"{failed:,} of {total:,} workers did not answer; the other {total - failed:,} agree"


def _verdict(result: FleetResult) -> tuple[str, Tone]:
    workers, failed = count(len(result.rows), "worker"), len(result.having("failed"))
    silent = f", and {failed:,} did not answer" if failed else ""
    match result.verdict:
        case "different":
            odd = [name for group in result.groups if group.differs for name in group.workers]
            verb = "disagrees" if len(odd) == 1 else "disagree"
            return f"DIFFERENT: {len(odd):,} of {workers} {verb} ({some(odd, 3)}){silent}", "bad"
        case "not-repeatable":
            unstable = len(result.having("not-repeatable"))
            return f"NOT REPEATABLE: {unstable:,} of {workers} gave other bits on another run{silent}", "bad"
        case "incomplete":
            return f"INCOMPLETE: {shortfall(result)}", "bad"
        case "within-tolerance":
            return f"WITHIN TOLERANCE: {workers}, in {len(result.groups)} groups", "good"
    return f"IDENTICAL: all {workers} gave the same bits", "good"


def _troubled(result: FleetResult, limit: int | None) -> list[Block]:
    rows: list[list[str | Cell]] = [
        [row.name, row.host, Cell(row.status, "bad"), _reason(row)] for row in result.rows if row.status != "answered"
    ]
    if not rows:
        return []
    blocks: list[Block] = [Heading("Workers in no group"), Table(["worker", "host", "status", ""], rows, limit)]
    if long := next((row for row in result.rows if "\n" in row.error), None):
        blocks += [Text(f"On {long.name}:"), Code(long.error)]
    if result.any_run_failed:
        shipped = "Workers get the target, its inputs and the Python files beside it."
        blocks.append(
            Text(f"{shipped} If a file or module is missing, send it with --ship PATH, or install it.", "warn")
        )
    if result.having("not-repeatable"):
        blocks.append(Text("A worker that disagrees with itself cannot be compared. Try -p deterministic.", "warn"))
    return blocks


def _group_blocks(number: int, group: Group, everything: bool) -> list[Block]:
    comparison, limit = group.comparison, None if everything else ROWS
    assert comparison
    rows = [[each.key, _values(each.largest), _values(each.own)] for each in group.distinctions]
    return [
        Heading(f"Group {number} ({_names(group, False)}) against group 1"),
        *warnings_of(comparison.context),
        Text(outcome_of(comparison), "bad" if group.differs else "good"),
        Table(["environment", "group 1", f"group {number}"], rows, limit)
        if rows
        else Text("Nothing in the recorded environment sets this group apart.", "warn"),
        tensor_table(comparison, limit),
        *other_entries(comparison, limit),
        *hint_blocks(comparison, everything)[1:],
    ]


def _case(result: FleetResult, row: Row) -> Case:
    if row.group is None:
        return Case(row.name, "error", row.error) if row.status == "failed" else Case(row.name, "failed", _reason(row))
    group = result.groups[row.group - 1]
    if group.comparison and group.differs:
        return Case(row.name, "failed", f"against group 1: {outcome_of(group.comparison)}")
    return Case(row.name, "passed")


def _reason(row: Row) -> str:
    if row.unstable:
        return f"changed between its own runs: {some(row.unstable, 3)}"
    return row.error_brief


def _names(group: Group, everything: bool) -> str:
    return some(group.workers, len(group.workers) if everything else 4)


def _values(values: list[str | None]) -> str:
    return some(["(not set)" if value is None else value for value in values], 3)
