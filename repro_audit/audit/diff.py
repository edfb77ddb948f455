"""How far apart are these inputs, and which of them agree?"""

import functools
from collections.abc import Sequence
from copy import replace
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from repro_audit.compare.groups import group_bundles
from repro_audit.compare.lookalikes import with_same_lookalikes
from repro_audit.compare.named_tensors import bundles_agree, compare_bundles
from repro_audit.compare.naming import renamed
from repro_audit.compare.results import USUAL, Comparison, Detail, TensorDiff, Verdict, worst_of
from repro_audit.compare.tolerance import NO_RULES, Rules
from repro_audit.errors import AuditError
from repro_audit.storage.readers import ReadOptions, open_all
from repro_audit.storage.tensor import Bundle

if TYPE_CHECKING:
    from repro_audit.align.origins import Origins
    from repro_audit.audit.accuracy.results import Closer
    from repro_audit.shadow.result import Judgement

# With --all, the most differing elements that one comparison lists.
MAX_ROWS = 1_000_000
# How many of the worst tensors a web page shows in full.
DRAWN = 20


class DiffResult(Struct, kw_only=True):
    verdict: Verdict | Literal["within-rounding"]
    # Of two inputs: the one comparison. Of more: the largest group's first member against that of each other group,
    # or, if all agree, against each member that is not identical to it.
    comparisons: list[Comparison]
    # Labels of the inputs that agree, largest group first. Empty for two inputs.
    groups: list[list[str]] = []
    # Set for two captures that both have traces.
    origins: Origins | None = None
    # Set for two captures that both have shadows.
    judgement: Judgement | None = None
    # For two captures of the op suite: each differing op that has a reference.
    closer: list[Closer] = []
    # Why the difference did not pass as rounding, if that was asked for.
    refusal: str = ""

    @property
    def passed(self) -> bool:
        return self.verdict != "different"

    @property
    def tensors(self) -> list[TensorDiff]:
        return [tensor for comparison in self.comparisons for tensor in comparison.tensors]


def open_sides(specs: Sequence[str], read: ReadOptions, rules: Rules) -> list[Bundle]:
    return open_all(specs, read, functools.partial(renamed, renames=rules.rename))


def detail_for(bundles: Sequence[Bundle], rules: Rules, *, everything: bool, html: bool) -> Detail:
    rows = USUAL.rows
    if everything:
        selected = max(sum(map(rules.selects, bundle.tensors)) for bundle in bundles)
        rows = max(rows, MAX_ROWS // max(selected, 1))
    return Detail(rows=rows, heat_maps=DRAWN if html else 0)


def diff_bundles(
    bundles: Sequence[Bundle], rules: Rules = NO_RULES, detail: Detail = USUAL, *, allow_rounding: bool = False
) -> DiffResult:
    """The first is the reference."""
    bundles = with_same_lookalikes(bundles)
    if len(bundles) == 2:
        comparison = compare_bundles(*_across_ranks(bundles[0], bundles[1], rules), rules, detail)
        result = DiffResult(
            verdict=comparison.verdict,
            comparisons=[comparison],
            origins=_origins(bundles, comparison),
            judgement=_judgement(bundles, comparison, rules),
            closer=_closer(bundles, comparison),
        )
        if result.judgement and result.judgement.nature != "undecided":
            comparison.drop_size_hints()
        if allow_rounding and not result.passed:
            result.refusal = _refusal(result.judgement)
            result.verdict = "different" if result.refusal else "within-rounding"
        return result
    if allow_rounding:
        raise AuditError(f"--allow-rounding compares two captures, and was given {len(bundles)}.")

    groups = [[bundles[position] for position in group] for group in group_bundles(bundles, rules)]
    reference, *members = groups[0]
    others = [group[0] for group in groups[1:]]
    if not others:
        exact = NO_RULES.naming(rules.only, rules.ignore, rules.rename)
        inexact = [member for member in members if rules != exact and not bundles_agree(reference, member, exact)]
        others = inexact or members[:1]
    comparisons = [compare_bundles(reference, other, rules, detail) for other in others]
    return DiffResult(
        verdict="different" if len(groups) > 1 else worst_of(comparison.verdict for comparison in comparisons),
        comparisons=comparisons,
        groups=[[bundle.label for bundle in group] for group in groups],
    )


def _across_ranks(a: Bundle, b: Bundle, rules: Rules) -> tuple[Bundle, Bundle]:
    """A capture of one process against one of several ranks: its `loss` stands beside each rank's."""
    if not (a.manifest and b.manifest) or rules.rename or not a.tensors.keys().isdisjoint(b.tensors):
        return a, b
    from repro_audit.shadow.output_pairing import rank_of

    # A pattern may pick an output by the name that it would lose.
    for one, several in ((a, b), (b, a)) if all(map(rules.selects, [*a.tensors, *b.tensors])) else ():
        own_names = {name: rank_of(name)[1] for name in several.tensors}
        if set(own_names.values()) == one.tensors.keys():
            ranks = replace(one, tensors={name: one.tensors[own] for name, own in own_names.items()})
            return (ranks, b) if one is a else (a, ranks)
    return a, b


def _origins(bundles: Sequence[Bundle], comparison: Comparison) -> Origins | None:
    traced = [bundle.label for bundle in bundles if bundle.manifest and bundle.manifest.trace]
    if len(traced) == 1 and comparison.verdict != "identical":
        comparison.notes.append(f"Only {traced[0]} has a trace. With --trace on both runs, diff names the op.")
    if len(traced) < 2:
        return None
    from repro_audit.align.origins import origins_between
    from repro_audit.storage.trace import OTHER_DIGESTS, can_be_paired

    if not can_be_paired(bundles[0], bundles[1]) and comparison.verdict != "identical":
        comparison.notes.append(OTHER_DIGESTS)
    # A capture's notes say what its trace left out. One that both captures have is given once.
    notes = [bundle.manifest.notes if bundle.manifest else [] for bundle in bundles]
    comparison.notes += dict.fromkeys(
        f"{'each side' if all(note in other for other in notes) else bundle.label}: {note}"
        for bundle, own in zip(bundles, notes, strict=True)
        for note in own
    )
    return origins_between(bundles[0], bundles[1], outputs_differ=comparison.verdict != "identical")


def _judgement(bundles: Sequence[Bundle], comparison: Comparison, rules: Rules) -> Judgement | None:
    if not any(bundle.manifest for bundle in bundles):
        return None
    from repro_audit.shadow.graph import has_shadow

    shadowed = [bundle.label for bundle in bundles if has_shadow(bundle)]
    if len(shadowed) == 1 and comparison.verdict != "identical":
        comparison.notes.append(
            f"Only {shadowed[0]} has shadows. With --shadow on both, diff tells rounding from a bug."
        )
    if len(shadowed) < 2:
        return None
    from repro_audit.shadow.verdict import judge

    return judge(bundles[0], bundles[1], rules)


def _refusal(judgement: Judgement | None) -> str:
    """Why a difference may not pass as rounding. Empty if it may."""
    if judgement is None:
        return "Only shadows can tell rounding from a bug. Capture both sides with `repro-audit run --shadow`."
    return judgement.refusal if judgement.nature else "What differs is not the value of a tensor."


def _closer(bundles: Sequence[Bundle], comparison: Comparison) -> list[Closer]:
    # Under --rename, a name no longer says which op a tensor came from.
    if not (comparison.context and comparison.context.suite and comparison.moved) or comparison.rules.rename:
        return []
    from repro_audit.audit.accuracy.closer import closer_sides

    return closer_sides(bundles[0], bundles[1], [tensor.name for tensor in comparison.moved])
