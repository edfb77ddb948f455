"""The end of a comparison's report: what the difference looks like, and what would let it pass."""

from collections import defaultdict
from collections.abc import Callable

from repro_audit.compare.judge import smallest_passing
from repro_audit.compare.results import Comparison, Hint, TensorDiff
from repro_audit.compare.tolerance import Tolerance
from repro_audit.report.document import Block, Code, Heading, Text
from repro_audit.report.text import count, left_out
from repro_audit.report.views.diff_words import problem_text

HINT_LINES = 8
# Nobody means a tolerance of more ULPs than this, so the absolute and the relative one are offered alone.
_MOST_ULP = 1e10


def hint_blocks(comparison: Comparison, everything: bool = False) -> list[Block]:
    """One line for each kind of finding, with the evidence from the worst tensor that shows it."""
    found: defaultdict[str, list[tuple[TensorDiff, Hint]]] = defaultdict(list)
    for tensor in comparison.moved:
        for hint in tensor.hints:
            found[hint.claim].append((tensor, hint))
    lines: list[Block] = []
    for claim, shown_by in found.items():
        tensor, hint = shown_by[0]
        where = f" ({tensor.name})" if len(comparison.tensors) > 1 else ""
        if len(shown_by) > 1:
            where = f" ({count(len(shown_by), 'tensor')}). In {tensor.name}"
        lines.append(Text(f"- {claim[0].upper()}{claim[1:]}{where}: {hint.evidence}."))
    if not everything and len(lines) > HINT_LINES:
        lines[HINT_LINES:] = [Text(left_out(len(lines) - HINT_LINES, "--all shows them"), "dim")]
    return [Heading("What it looks like"), *lines] if lines else []


def tolerance_blocks(comparison: Comparison, spelt: Callable[[Tolerance], str] = Tolerance.flags) -> list[Block]:
    """The smallest tolerances that pass every tensor, or why there is none."""
    if comparison.verdict != "different" or comparison.others:
        return []
    if choices := smallest_passing(comparison.tensors):
        choices = [each for each in choices if max(each.max_ulp or 0, each.max_scale_ulp or 0) < _MOST_ULP] or choices
        rules = comparison.rules
        instead = " in place of the present one" * bool(rules.by_name or not rules.default.exact)
        title = f"Smallest tolerance that would pass{instead}{' (any one line)' * (len(choices) > 1)}"
        blocks: list[Block] = [Heading(title), Code("\n".join(map(spelt, choices)))]
        if wide := next((tensor for tensor in comparison.moved if tensor.widened), None):
            blocks.append(Text(f"A tolerance counts ULPs of the stored format, such as {wide.dtype}.", "dim"))
        return blocks
    blocker = next(tensor for tensor in comparison.moved if tensor.no_distance or tensor.mismatches is None)
    reason = (
        f"{count(blocker.no_distance, 'element')} with no distance" if blocker.no_distance else problem_text(blocker)
    )
    where = f" in {blocker.name}" if blocker.no_distance else f" ({blocker.name})"
    return [Text(f"No tolerance would pass: {reason}{where * (len(comparison.tensors) > 1)}.", "dim")]
