"""What `check` found for one audit, in words: the line beside its verdict, and the paragraph on its cause."""

from repro_audit.audit.check.results import Doubt, OtherClass, Outcome
from repro_audit.compare.metadata_diff import Change
from repro_audit.compare.results import Comparison
from repro_audit.report.text import count, some
from repro_audit.report.views.diff import outcome_of
from repro_audit.report.views.diff_values import old_and_new
from repro_audit.report.views.diff_words import summary
from repro_audit.storage.baseline import ANY_CLASS

_DOUBTS: dict[Doubt, str] = {
    "ran-once": "a workload that is not repeatable (it ran once)",
    "unprobed": "the machine or the compiler (no probe covers this workload's kernels)",
    "unrecorded-versions": "a library whose version this older baseline does not record",
}
# More changed libraries than this are counted beside the verdict, and named below it.
_NAMED_IN_BRIEF = 4


def brief(outcome: Outcome) -> str:
    """What goes beside the verdict."""
    if outcome.error:
        return outcome.error_brief
    if outcome.definition:
        return f"changed: {some([change.key for change in outcome.definition], 3)}"
    if outcome.newly_seen:
        return f"{count(len(outcome.newly_seen), 'printed or written result')} that the baseline does not cover"
    if (judgement := outcome.judgement) and outcome.verdict == "within-rounding":
        return f"the outputs differ by {judgement.gap or 0:.1e}, and in float64 by {judgement.shadow_gap or 0:.1e}"
    if outcome.verdict in ("new-class", "libraries-changed"):
        matching = any(other.matches for other in outcome.other_classes)
        outputs = "outputs match another class's" if matching else "outputs match no baseline"
        return "; ".join(filter(None, (_libraries_in_brief(outcome), outputs)))
    comparison = outcome.comparison
    if comparison is None or outcome.verdict == "no-baseline":
        shared = outcome.passed and outcome.baseline and outcome.baseline.name == ANY_CLASS
        return "for every class" if shared else f"class {outcome.numerical_class}"
    if comparison.verdict == "identical":
        return count(len(comparison.tensors), "tensor") + f", {len(outcome.left_out):,} left out" * bool(
            outcome.left_out
        )
    libraries = _libraries_in_brief(outcome) if comparison.verdict == "different" else ""
    return "; ".join(filter(None, (_nature(outcome), _moved(comparison), libraries)))


def finding(outcome: Outcome) -> str:
    """The cause, as far as the evidence goes."""
    return " ".join(filter(None, (outcome.judgement.refusal if outcome.judgement else "", _by_verdict(outcome))))


def _by_verdict(outcome: Outcome) -> str:
    others = outcome.other_classes
    match outcome.verdict:
        case "not-repeatable":
            return (
                "Two runs on one machine disagreed, so neither can be a baseline. `repro-audit explain TARGET` finds "
                'the op. The usual fixes are profile = "deterministic", a tolerance, or `ignore` for a timing.'
            )
        case "stale" if outcome.newly_seen and not outcome.definition:
            return (
                "The baseline holds only a digest of the script's op trace, which can stay the same when its results "
                "change. What a script prints and writes is compared instead, and has no baseline yet: "
                f"{some(outcome.newly_seen, 8)}. Check that those are right, and update the baseline."
            )
        case "stale":
            same = outcome.comparison and outcome.comparison.verdict != "different"
            outputs = "The outputs still match it." if same else "The outputs differ too."
            return f"The audit's definition has changed since its baseline was written. {outputs}"
        case "no-baseline":
            return f"This audit has no baseline yet. {_matching(others) if others else ''}".strip()
        case "new-class":
            libraries = f"Other libraries differ too: {changes_text(outcome.versions)}. " * bool(outcome.versions)
            return (
                "This machine has no baseline yet. With the same framework versions as the nearest class, "
                f"{_probes(others[0])}, so the hardware, the thread count, a setting or a variable differs. "
                f"{libraries}{_matching(others)}"
            )
        case "libraries-changed":
            matching, versions = any(other.matches for other in others), _all_versions(outcome)
            untested = " Any of them may be the cause: none was tested alone." * (len(versions) > 1 and not matching)
            hardware = ", though other hardware may have a part in it" if others[0].probes_moved else ""
            return (
                f"{'' if matching else 'The numbers moved. '}The libraries are not those of the nearest baseline "
                f"({changes_text(versions)}), and {_probes(others[0])}.{untested} "
                f"Review this as an upgrade{hardware}. {_matching(others)}"
            )
    return _cause(outcome)


def changes_text(changes: list[Change]) -> str:
    def text(change: Change) -> str:
        name = change.key.removeprefix("version.")
        if change.is_version and None in (change.a, change.b):
            return f"{name} {'newly' if change.a is None else 'no longer'} imported"
        return f"{name} {change.a or 'none'} -> {change.b or 'none'}"

    return ", ".join(map(text, changes))


def _cause(outcome: Outcome) -> str:
    """Why a run differs from its own class's baseline. The user's change is blamed only if nothing else is suspect."""
    if outcome.comparison and _only_names_differ(outcome.comparison):
        return "Outputs were added, removed or renamed, or `only` or `ignore` changed. The others still match."
    suspects = []
    if versions := outcome.versions:
        suspects.append(
            f"{'any of these other versions' if versions[1:] else 'another version'} ({changes_text(versions)})"
        )
    if outcome.judgement and outcome.judgement.nature == "logic":
        # No other machine or kernel moves the shadows.
        causes = ", or ".join(["your change or its data", *suspects])
        return f"The cause is {causes}."
    if outcome.other_classes:
        probes = _probes(outcome.other_classes[0])
        suspects.append(f"an audit that is not portable (the baseline is from another class: {probes})")
    elif kernels := [change for change in outcome.environment if not change.is_version]:
        suspects.append(f"other kernels or threads ({changes_text(kernels)})")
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


def _all_versions(outcome: Outcome) -> list[Change]:
    """Those of every library, and that of the set of probes."""
    nearest = outcome.other_classes[0].versions if outcome.other_classes else []
    return [*outcome.versions, *(change for change in nearest if change not in outcome.versions)]


def _libraries_in_brief(outcome: Outcome) -> str:
    """Names every library that changed version, or none of them, since naming a few would blame those."""
    versions = _all_versions(outcome)
    if len(versions) <= _NAMED_IN_BRIEF:
        return changes_text(versions)
    upgraded = [change for change in versions if None not in (change.a, change.b)]
    if 0 < len(upgraded) <= _NAMED_IN_BRIEF:
        return f"{changes_text(upgraded)}, and {count(len(versions) - len(upgraded), 'changed import')}"
    return f"{len(versions):,} libraries changed"


def _nature(outcome: Outcome) -> str:
    if not (judgement := outcome.judgement) or judgement.allowed:
        return ""
    return {"rounding": "less accurate", "undecided": "undecided"}.get(judgement.nature or "", "not rounding")


def _moved(comparison: Comparison) -> str:
    moved = comparison.moved
    if len(moved) == 1 and not comparison.others:
        return f"{moved[0].name}: {old_and_new(moved[0]) or summary(moved[0])}"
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
