"""The report of `diff`."""

from collections import Counter
from copy import replace
from typing import Any

from repro_audit.audit.diff import DRAWN, MAX_ROWS, DiffResult
from repro_audit.compare.results import USUAL, Comparison
from repro_audit.report.document import Block, Case, Details, Document, Heading, Table, Text
from repro_audit.report.text import count, left_out, some
from repro_audit.report.views.diff_advice import hint_blocks, tolerance_blocks
from repro_audit.report.views.diff_context import context_blocks, warnings_of
from repro_audit.report.views.diff_json import comparison_data
from repro_audit.report.views.diff_table import (
    TABLE_ROWS,
    cases_of,
    moved_ops,
    name_lists,
    other_entries,
    printed_values,
    table_of,
    tensor_table,
)
from repro_audit.report.views.diff_tensor import tensor_blocks
from repro_audit.report.views.diff_words import TITLES, TONES, name_text, summary

# Among several groups: how many are shown against the largest, and the tensors shown for each.
GROUPS_SHOWN = 4
GROUP_ROWS = 5


def document(result: DiffResult, everything: bool) -> Document:
    if result.groups:
        blocks, cases = _group_blocks(result, everything), _group_cases(result)
    elif result.verdict == "within-rounding":
        comparison = result.comparisons[0]
        blocks = comparison_blocks(replace(comparison, verdict="within-tolerance"), everything)
        cases = [Case(case.name, "passed") if case.outcome == "failed" else case for case in cases_of(comparison)]
    else:
        blocks, cases = comparison_blocks(result.comparisons[0], everything), cases_of(result.comparisons[0])
    if result.closer:
        from repro_audit.report.views.diff_closer import closer_blocks

        blocks += closer_blocks(result.closer, everything)
    if (judgement := result.judgement) and judgement.nature:
        from repro_audit.report.views import rounding_or_bug

        blocks = [
            Text(headline(result), TONES[result.verdict]),
            *rounding_or_bug.blocks(judgement, everything),
            *blocks,
        ]
        first = next((origin.source for origin in judgement.origins), "")
        cases = [replace(case, source=first) if case.outcome == "failed" else case for case in cases]
    if result.origins and not (judgement and judgement.origins):
        from repro_audit.report.views.origins import first_bits_blocks, origin_blocks

        context = result.comparisons[0].context
        programs = context and (context.arguments or any(change.key == "target" for change in context.workload))
        if not programs:
            blocks += origin_blocks(result.origins, everything)
        elif result.verdict != "identical":
            advice = "To tell rounding from a bug, capture both sides with --shadow, or use explain."
            blocks += [*first_bits_blocks(result.origins, everything), *[Text(advice, "dim")] * (not judgement)]
        first = next((origin.source for origin in result.origins.origins), "")
        cases = [replace(case, source=first) if case.outcome == "failed" else case for case in cases]
    if result.refusal:
        blocks = [Text(f"--allow-rounding does not pass this. {result.refusal}", "bad"), *blocks]
    title = rounding_or_bug.headline(judgement) if judgement and judgement.nature else headline(result)
    return Document("diff", title, TONES[result.verdict], blocks, cases)


def data(result: DiffResult) -> dict[str, Any]:
    each = [comparison_data(comparison) for comparison in result.comparisons]
    if result.closer:
        each[0]["closer"] = result.closer
    if result.origins:
        from repro_audit.report.views.origins import origins_data

        each[0] |= origins_data(result.origins)
    if result.judgement:
        from repro_audit.report.views import rounding_or_bug

        each[0] |= rounding_or_bug.data(result.judgement)
    if not result.groups:
        return each[0] | {"verdict": result.verdict} | ({"refusal": result.refusal} if result.refusal else {})
    merged = {
        key: [{**entry, "input": fields["b"]} for fields in each for entry in fields[key]]
        for key in ("tensors", "hints")
    }
    rest = [{key: value for key, value in fields.items() if key not in merged} for fields in each]
    return {"verdict": result.verdict, "groups": result.groups, **merged, "comparisons": rest}


def headline(result: DiffResult) -> str:
    inputs = sum(map(len, result.groups))
    if len(result.groups) > 1:
        outcome = f"{inputs} inputs fall into {len(result.groups)} groups"
    else:
        outcome = f"all {inputs} inputs agree" if result.groups else outcome_of(result.comparisons[0])
    return f"{TITLES[result.verdict]}: {outcome}"


def outcome_of(comparison: Comparison) -> str:
    """What a comparison found, in one line."""
    tensors, others = comparison.tensors, comparison.others
    if not tensors:
        compared = count(comparison.others_compared, "entry", "entries")
        return f"the text of {len(others):,} of {compared} differs" if others else f"{compared} of text"
    if len(tensors) == 1 and not others:
        return summary(tensors[0])
    if comparison.verdict == "identical":
        return f"{count(len(tensors), 'tensor')}, {count(sum(tensor.elements for tensor in tensors), 'element')}"
    verdicts, problems = Counter(tensor.verdict for tensor in tensors), Counter(tensor.problem for tensor in tensors)
    moved = len(tensors) - verdicts["identical"]
    parts = [f"{moved:,} of {count(len(tensors), 'tensor')} differ{'s' * (moved == 1)}"]
    if verdicts["different"] and verdicts["within-tolerance"]:
        parts.append(f"{verdicts['different']:,} beyond the tolerance")
    parts += [
        f"{number:,} only in {side}"
        for side, number in (("A", problems["only-in-a"]), ("B", problems["only-in-b"]))
        if number
    ]
    if others and not moved:
        return f"the tensors are identical, but not {count(len(others), 'other entry', 'other entries')}"
    if others:
        parts.append(f"and {count(len(others), 'other entry', 'other entries')}")
    return ", ".join(parts)


def comparison_blocks(comparison: Comparison, everything: bool) -> list[Block]:
    """The whole report on two sides, below the verdict."""
    sides = [
        Text(f"{side}: {label}", "dim") for side, label in (("A", comparison.a), ("B", comparison.b)) if label != side
    ]
    return [
        *warnings_of(comparison.context),
        *sides,
        *_remarks(comparison),
        *context_blocks(comparison.context, everything),
        *printed_values(comparison, None if everything else TABLE_ROWS),
        *_tensors(comparison, everything),
        *other_entries(comparison, None if everything else TABLE_ROWS),
        *hint_blocks(comparison, everything),
        *tolerance_blocks(comparison),
    ]


def _remarks(comparison: Comparison) -> list[Block]:
    rules, texts = comparison.rules, []
    limits = [rules.default.flags(), f"{count(len(rules.by_name), 'rule')} by name" if rules.by_name else ""]
    if len(comparison.tensors) == 1:
        limits = [comparison.tensors[0].tolerance.flags()]
    if any(limits):
        texts.append(f"Tolerance: {', and '.join(filter(None, limits))}")
    if comparison.skipped:
        texts.append(f"Left out: {some(comparison.skipped, 3)}")
    if same := comparison.others_compared - len(comparison.others):
        texts.append(f"Also the same: {count(same, 'entry that is not a tensor', 'entries that are not tensors')}")
    return [*(Text(text, "dim") for text in texts), *(Text(f"Note: {note}", "warn") for note in comparison.notes)]


def _tensors(comparison: Comparison, everything: bool) -> list[Block]:
    moved = comparison.moved
    if not moved:
        return []
    if len(comparison.tensors) == 1:
        more = f"--all lists up to {MAX_ROWS:,}" if (moved[0].mismatches or 0) > MAX_ROWS else "--all shows them"
        return tensor_blocks(moved[0], more=more)
    if len(moved) == 1:
        title = Heading(f"{name_text(moved[0])}: {summary(moved[0])}")
        return [title, *tensor_blocks(moved[0], None if everything else TABLE_ROWS)]
    paired = [tensor for tensor in moved if tensor.dtype_a and tensor.dtype_b]
    return [
        *_ops(comparison),
        Heading("Tensors, worst first" if paired else "Tensors"),
        table_of(paired, None if everything else TABLE_ROWS),
        *name_lists(comparison, everything),
        *[Text("--only NAME shows one tensor's histogram and elements.", "dim")] * bool(paired),
        *_folded(comparison),
    ]


def _ops(comparison: Comparison) -> list[Block]:
    return moved_ops(comparison.tensors) if comparison.context and comparison.context.suite else []


def _folded(comparison: Comparison) -> list[Block]:
    measured = [tensor for tensor in comparison.moved if tensor.mismatches][:DRAWN]
    return [
        Details(f"{name_text(tensor)}: {summary(tensor)}", tensor_blocks(tensor, USUAL.rows, "--only NAME --all"))
        for tensor in measured
    ]


def _group_blocks(result: DiffResult, everything: bool) -> list[Block]:
    rows = [
        [str(number), f"{len(group):,}", some(group, len(group) if everything else 6)]
        for number, group in enumerate(result.groups, 1)
    ]
    blocks: list[Block] = [Table([">group", ">size", "inputs"], rows, None if everything else TABLE_ROWS)]
    if len(result.groups) > 1 and len(result.groups[0]) == len(result.groups[1]):
        blocks.append(Text("No group is the largest, so the earliest serves as the reference.", "warn"))
    remarks = {str(block): block for comparison in result.comparisons for block in _remarks(comparison)}
    blocks += remarks.values()
    if result.verdict == "identical":
        return [*warnings_of(result.comparisons[0].context), *blocks]
    shown = result.comparisons if everything else result.comparisons[:GROUPS_SHOWN]
    for comparison in shown:
        blocks += [
            Heading(f"{comparison.b} (B) against {comparison.a} (A)"),
            *warnings_of(comparison.context),
            Text(outcome_of(comparison), TONES[comparison.verdict]),
            *context_blocks(comparison.context, everything),
            *_ops(comparison),
            tensor_table(comparison, None if everything else GROUP_ROWS),
            *other_entries(comparison, None if everything else GROUP_ROWS),
            *hint_blocks(comparison, everything)[1:],
            *_folded(comparison),
        ]
    if hidden := len(result.comparisons) - len(shown):
        blocks.append(Text(left_out(hidden, "--all shows every comparison"), "dim"))
    return blocks


def _group_cases(result: DiffResult) -> list[Case]:
    cases = [Case(label, "passed") for label in result.groups[0]]
    for group, comparison in zip(result.groups[1:], result.comparisons, strict=False):
        cases += [Case(label, "failed", f"against {comparison.a}: {outcome_of(comparison)}") for label in group]
    return cases
