"""The report on one failing audit: the finding, and the tables of evidence for it."""

from repro_audit.audit.check.results import OtherClass, Outcome
from repro_audit.compare.metadata_diff import Change
from repro_audit.compare.results import Comparison
from repro_audit.compare.tolerance import Tolerance
from repro_audit.report.document import Block, Cell, Code, Heading, Table, Text
from repro_audit.report.views.check_finding import changes_text, finding
from repro_audit.report.views.diff_advice import hint_blocks, tolerance_blocks
from repro_audit.report.views.diff_context import changes_table, files_text
from repro_audit.report.views.diff_table import other_entries, table_of
from repro_audit.report.views.diff_values import values_table
from repro_audit.report.views.diff_words import summary
from repro_audit.report.views.origins import origin_blocks

ROWS = 8
# A tensor that moved by this share of its RMS moved by more than the rounding of any format.
_FAR = 0.05
_MATCHES = {True: Cell("match", "good"), False: Cell("differ", "bad"), None: Cell("stale", "warn")}


def audit_blocks(outcome: Outcome, everything: bool) -> list[Block]:
    if outcome.error:
        first, _, rest = outcome.error.partition("\n")
        return [Text(first), *([Code(rest)] if rest else [])]
    limit = None if everything else ROWS
    blocks: list[Block] = [Text(finding(outcome)), Text(f"Class: {outcome.numerical_class}", "dim")]
    if outcome.definition:
        return [*blocks, _changes("definition", outcome.definition, limit)]
    if outcome.newly_seen:
        return blocks
    if outcome.files:
        blocks.insert(1, Text(files_text(outcome.files), "warn"))
    if outcome.other_classes and outcome.verdict != "different":
        columns = ["baseline, nearest first", "outputs", ">probes moved", "versions under the probes"]
        blocks.append(Table(columns, [_class_row(other) for other in outcome.other_classes], limit))
    if outcome.environment:
        blocks.append(_changes("environment", outcome.environment, limit))
    comparison = outcome.comparison
    if comparison and comparison.verdict == "different":
        sides = ("run 1", comparison.b) if outcome.verdict == "not-repeatable" else ("baseline", "this run")
        blocks += _difference(comparison, everything, sides)
        # A tolerance that passes a bug is no advice.
        if not ((outcome.judgement and outcome.judgement.nature == "logic") or _is_far(comparison)):
            blocks += _tolerances(comparison)
    if outcome.origins:
        blocks += origin_blocks(outcome.origins, everything)
    # Everything about an audit stays under the audit's own heading.
    return [Text(f"{block.text}:") if isinstance(block, Heading) else block for block in blocks]


def _difference(comparison: Comparison, everything: bool, sides: tuple[str, str]) -> list[Block]:
    limit = None if everything else ROWS
    moved = comparison.moved
    return [
        Text(f"A is {comparison.a}, B is {comparison.b}.", "dim"),
        values_table(moved, limit, sides),
        # For a tensor of one element, the table above has said it all.
        table_of([tensor for tensor in moved if tensor.mismatches is not None and tensor.elements > 1], limit),
        Table(["tensor", ""], [[each.name, summary(each)] for each in moved if each.mismatches is None], limit),
        *other_entries(comparison, limit),
        *hint_blocks(comparison, everything),
    ]


def _is_far(comparison: Comparison) -> bool:
    return any((each.rms_error or 0) > _FAR * each.rms_a for each in comparison.moved if each.rms_a)


def _tolerances(comparison: Comparison) -> list[Block]:
    digests = [tensor for tensor in comparison.moved if tensor.problem == "digest"]
    if not digests:
        return tolerance_blocks(comparison, Tolerance.as_keys)
    # A script's printed text, or an image that it wrote, is only ever a digest. No setting stores more of it.
    if all(tensor.dtype == "uint8" and tensor.shape == (16,) and not tensor.estimate for tensor in digests):
        return []
    if any(not tensor.tolerance.exact for tensor in digests):
        return [Text("The baseline was written without values, so the tolerance could not apply.", "warn")]
    held = "a sample of each large tensor" if any(tensor.estimate for tensor in digests) else "digests alone"
    return [Text(f"The baseline holds {held}. With values = true, every element is measured.", "dim")]


def _class_row(other: OtherClass) -> list[str | Cell]:
    probes = f"{len(other.probes_moved)} of {other.probes}"
    return [other.name, _MATCHES[other.matches], probes, changes_text(other.versions) or "same"]


def _changes(title: str, changes: list[Change], limit: int | None) -> Table:
    return Table([title, "baseline", "this run"], changes_table(title, changes).rows, limit)
