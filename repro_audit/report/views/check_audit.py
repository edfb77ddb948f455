"""The report on one audit: what was found, and the evidence for it."""

from repro_audit.audit.check.results import OtherClass, Outcome
from repro_audit.compare.context import Change
from repro_audit.compare.results import Comparison
from repro_audit.report.document import Block, Cell, Code, Heading, Table, Text
from repro_audit.report.text import count, some
from repro_audit.report.views.diff import outcome_of
from repro_audit.report.views.diff_advice import hint_blocks, tolerance_blocks
from repro_audit.report.views.diff_context import changes_table
from repro_audit.report.views.diff_table import other_entries, tensor_table
from repro_audit.report.views.diff_words import summary
from repro_audit.report.views.failure import gist
from repro_audit.report.views.origins import origin_blocks

ROWS = 8
_DOUBTS = {
    "ran-once": "a workload that is not repeatable (it ran once)",
    "unprobed": "the machine or the compiler (no probe covers this workload's kernels)",
}
_MATCHES = {True: Cell("match", "good"), False: Cell("differ", "bad"), None: Cell("stale", "warn")}


def brief(outcome: Outcome) -> str:
    """What goes beside the verdict."""
    if outcome.error:
        return gist(outcome.error)
    if outcome.definition:
        return f"changed: {some([change.key for change in outcome.definition], 3)}"
    if outcome.verdict in ("new-class", "libraries-changed"):
        versions = [_change_text(change) for change in outcome.other_classes[0].versions]
        matching = any(other.matches for other in outcome.other_classes)
        return "; ".join([*versions[:2], "outputs match another class's" if matching else "outputs match no baseline"])
    comparison = outcome.comparison
    if comparison is None or outcome.verdict == "no-baseline":
        return f"class {outcome.numerical_class}"
    if comparison.verdict == "identical":
        return count(len(comparison.tensors), "tensor")
    versions = [_change_text(change) for change in outcome.versions if comparison.verdict == "different"]
    return "; ".join([_moved(comparison), *versions[:2]])


def finding(outcome: Outcome) -> str:
    """The cause, as far as the evidence goes."""
    others = outcome.other_classes
    match outcome.verdict:
        case "not-repeatable":
            return (
                "Two runs on one machine disagreed, so neither can be a baseline. `repro-audit explain TARGET` finds "
                'the op. The usual fixes are profile = "deterministic", a tolerance, or `ignore` for a timing.'
            )
        case "stale":
            same = outcome.comparison and outcome.comparison.verdict != "different"
            outputs = "The outputs still match it." if same else "The outputs differ too."
            return f"The audit's definition has changed since its baseline was written. {outputs}"
        case "no-baseline":
            return f"This audit has no baseline yet. {_matching(others) if others else ''}".strip()
        case "new-class":
            return (
                "This machine has no baseline yet. With the same framework versions as the nearest class, "
                f"{_probes(others[0])}, so the hardware, the thread count, a setting or a variable differs. "
                f"{_matching(others)}"
            )
        case "libraries-changed":
            moved = "" if any(other.matches for other in others) else "The numbers moved. "
            hardware = ", though other hardware may have a part in it" if others[0].probes_moved else ""
            return (
                f"{moved}The libraries are not those of the nearest baseline "
                f"({some([_change_text(change) for change in others[0].versions], 3)}), and {_probes(others[0])}. "
                f"Review this as an upgrade{hardware}. {_matching(others)}"
            )
    return _cause(outcome)


def _cause(outcome: Outcome) -> str:
    """Of a difference from the run's own baseline. It blames the user's change only when nothing else is suspect."""
    if outcome.comparison and _only_names_differ(outcome.comparison):
        return "Outputs were added, removed or renamed, or `only` or `ignore` changed. The others still match."
    suspects = []
    if outcome.versions:
        suspects.append(f"other versions ({some([_change_text(change) for change in outcome.versions], 3)})")
    if outcome.other_classes:
        probes = _probes(outcome.other_classes[0])
        suspects.append(f"an audit that is not portable (the baseline is from another class: {probes})")
    elif kernels := [_change_text(change) for change in outcome.environment if change not in outcome.versions]:
        suspects.append(f"other kernels or threads ({some(kernels, 3)})")
    suspects += [_DOUBTS[doubt] for doubt in outcome.doubts]
    if suspects:
        return f"The numbers moved. The cause is your change, or {', or '.join(suspects)}."
    return "Your change moved the numbers: the numerical class and the recorded versions are the baseline's."


def _only_names_differ(comparison: Comparison) -> bool:
    failing = [tensor for tensor in comparison.tensors if tensor.verdict == "different"]
    return (
        len(failing) < len(comparison.tensors)
        and all(tensor.problem in ("only-in-a", "only-in-b") for tensor in failing)
        and all(None in (entry.a, entry.b) for entry in comparison.others)
    )


def audit_blocks(outcome: Outcome, everything: bool) -> list[Block]:
    if outcome.error:
        first, _, rest = outcome.error.partition("\n")
        return [Text(first), *([Code(rest)] if rest else [])]
    limit = None if everything else ROWS
    blocks: list[Block] = [Text(finding(outcome)), Text(f"Class: {outcome.numerical_class}", "dim")]
    if outcome.definition:
        return [*blocks, _changes("definition", outcome.definition, limit)]
    if outcome.other_classes and outcome.verdict != "different":
        rows: list[list[str | Cell]] = [
            [other.name, _MATCHES[other.matches], f"{len(other.probes_moved)} of {other.probes}", _versions(other)]
            for other in outcome.other_classes
        ]
        blocks.append(Table(["baseline, nearest first", "outputs", ">probes moved", "versions"], rows, limit))
    if outcome.environment:
        blocks.append(_changes("environment", outcome.environment, limit))
    comparison = outcome.comparison
    if comparison and comparison.verdict == "different":
        blocks += _difference(comparison, everything, outcome.verdict == "not-repeatable")
    if outcome.origins:
        blocks += origin_blocks(outcome.origins, everything)
    # Everything about an audit stays under the audit's own heading.
    return [Text(f"{block.text}:") if isinstance(block, Heading) else block for block in blocks]


def _difference(comparison: Comparison, everything: bool, between_runs: bool) -> list[Block]:
    limit = None if everything else ROWS
    moved = comparison.moved
    blocks: list[Block] = [Text(f"A is {comparison.a}, B is {comparison.b}.", "dim")]
    if moved and all(tensor.mismatches is None for tensor in moved):
        blocks.append(Table(["tensor", ""], [[tensor.name, summary(tensor)] for tensor in moved], limit))
    else:
        blocks.append(tensor_table(comparison, limit))
    blocks += [*other_entries(comparison, limit), *hint_blocks(comparison, everything)]
    if between_runs or not any(tensor.problem == "digest" for tensor in moved):
        return [*blocks, *map(_as_keys, tolerance_blocks(comparison))]
    if any(tensor.problem == "digest" and not tensor.tolerance.exact for tensor in moved):
        return [*blocks, Text("The baseline was written without values, so the tolerance could not apply.", "warn")]
    return [*blocks, Text("The baseline holds digests alone. With values = true, a failure gives ULPs.", "dim")]


def _as_keys(block: Block) -> Block:
    """`--max-ulp 2` as an audit spells it."""
    if not isinstance(block, Code):
        return block
    lines = (
        ", ".join(
            f"{key.replace('-', '_')} = {value.strip() or 'true'}"
            for key, _, value in (flag.partition(" ") for flag in line.split("--")[1:])
        )
        for line in block.text.splitlines()
    )
    return Code("\n".join(lines))


def _moved(comparison: Comparison) -> str:
    moved = comparison.moved
    if len(moved) == 1 and not comparison.others:
        return f"{moved[0].name}: {summary(moved[0])}"
    names = [*(tensor.name for tensor in moved), *(entry.name for entry in comparison.others)]
    return f"{outcome_of(comparison)}: {some(names, 3)}"


def _matching(others: list[OtherClass]) -> str:
    if names := [other.name for other in others if other.matches]:
        return f"The outputs match the baseline of {some(names, 2)} all the same."
    return "The outputs match no baseline, so a change in your code cannot be ruled out."


def _probes(other: OtherClass) -> str:
    if not other.probes_moved:
        return "other probe ops ran" if other.probes_unpaired else "every probe op gave the same bits"
    return f"{len(other.probes_moved)} of {other.probes} probe ops gave other bits ({some(other.probes_moved, 3)})"


def _versions(other: OtherClass) -> str:
    return some([_change_text(change) for change in other.versions], 2) or "same"


def _change_text(change: Change) -> str:
    return f"{change.key.removeprefix('version.')} {change.a or 'none'} -> {change.b or 'none'}"


def _changes(title: str, changes: list[Change], limit: int | None) -> Table:
    return Table([title, "baseline", "this run"], changes_table(title, changes).rows, limit)
