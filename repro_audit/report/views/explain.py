"""The report of `explain`."""

import shlex
from typing import Any

from repro_audit.audit.explain.outside_reads import Source
from repro_audit.audit.explain.result import Explanation, Fix, Instability, Nondeterminism
from repro_audit.compare.metadata_diff import Change
from repro_audit.execute.run_cache import MEASURABLE_SECONDS
from repro_audit.profiles.settings import Settings, value_text
from repro_audit.report.document import Block, Case, Document, Heading, Text, Tone
from repro_audit.report.text import count, some
from repro_audit.report.views import explain_origins, explain_resumed, rounding_or_bug
from repro_audit.report.views.diff_context import changes_table, warnings_of
from repro_audit.report.views.diff_json import comparison_data
from repro_audit.report.views.diff_table import other_entries, printed_values, tensor_table
from repro_audit.report.views.explain_causes import bisection_blocks, bisection_data, cause_blocks, cause_phrase
from repro_audit.report.views.outside_reads import source_blocks, sources_data, sources_phrase

TENSORS_SHOWN = 4

_NONDETERMINISM: dict[Nondeterminism, str] = {
    "race": "a race between threads",
    "unseeded-generator": "an unseeded random number generator",
    "hash-order": "the hash order of a set",
    "clock": "the clock",
    "directory-order": "the order of a folder's files",
    "file": "a file that changes between runs",
    "autotuning": "kernels that are chosen by timing",
    "uninitialised-memory": "uninitialised memory",
    "passing": "something that later runs did not show, such as a cache that the first run filled, or a rare race",
    "unknown": "something that no setting or replay stops, such as native code, another program or the network",
}
_TONES: dict[str, Tone] = {"identical": "good", "explained": "bad", "unexplained": "warn"}


def document(result: Explanation, everything: bool) -> Document:
    sides = (f"{name}: {label}" for name, label in zip("AB", result.sides, strict=False))
    about = f"under {result.sides[0]}" if len(result.sides) == 1 else "; ".join(sides)
    blocks: list[Block] = [
        *_second_lines(result),
        Text(f"{result.target}; {about}; {count(result.runs, 'run')}", "dim"),
        *source_blocks(result.sources, everything),
    ]
    if result.comparison and result.verdict != "identical":
        limit = None if everything else TENSORS_SHOWN
        names = ("one run", "another") if result.instability else ("A", "B")
        # Where runs showed the cause, it says more than a warning that the inputs or the arguments differ.
        blocks += [] if result.causes or result.sources else warnings_of(result.comparison.context)
        blocks += [*printed_values(result.comparison, limit, names), tensor_table(result.comparison, limit)]
        blocks += other_entries(result.comparison, limit)
    blocks += explain_resumed.not_compared(result.judgement, everything)
    if result.verdict != "identical":
        blocks += [*(() if _cause_is_plain(result) else cause_blocks(result)), *_environment(result, everything)]
    blocks += explain_origins.blocks(result, everything)
    if result.verdict == "explained":
        blocks += [*explain_resumed.advice(result.judgement), *_fix(result)]
    if emitted := result.emitted:
        written = f"{emitted.script} reproduces the first origin without repro-audit (verified)."
        blocks += [Heading("Script"), Text(written if emitted.script else f"None was written: {emitted.problem}.")]
    if result.notes:
        blocks += [Heading("Notes"), *(Text(note, "warn") for note in result.notes)]
    headline = _headline(result)
    sources = [source.source for source in result.sources if source.source]
    sources += [origin["source"] or "" for origin in explain_origins.data(result)["origins"]]
    outcome = Case(result.target, "failed", headline, sources[0] if sources else "")
    cases = [Case(result.target, "passed") if result.passed else outcome]
    return Document("explain", headline, "good" if result.passed else _TONES[result.verdict], blocks, cases)


def data(result: Explanation) -> dict[str, Any]:
    compared = comparison_data(result.comparison) if result.comparison else {}
    fix, emitted, instability = result.fix, result.emitted, result.instability
    return {
        "verdict": result.verdict,
        "causes": [*(cause.key for cause in result.causes), *(f"passes.{name}" for name in result.passes)],
        "changes": [{"key": cause.key, "a": cause.a, "b": cause.b} for cause in result.causes],
        "innocent": result.innocent,
        **bisection_data(result.bisection),
        "not_repeatable": instability and {"side": instability.side.lower() or None, "kinds": instability.kinds},
        "sources": sources_data(result.sources),
        **explain_origins.data(result),
        "origins_complete": result.origins_complete,
        "fix": fix and fix.settings,
        "fix_time_ratio": fix and _time_ratio(fix),
        "exact_time_ratio": result.exact_fix and _time_ratio(result.exact_fix),
        "script": str(emitted.script) if emitted and emitted.script else None,
        "runs": result.runs,
        "forked_runs": result.forked_runs,
        "tensors": compared.get("tensors", []),
        "environment": [{"key": each.key, "a": each.a, "b": each.b} for each in _environment_changes(result)],
        "notes": result.notes,
    }


def set_flags(settings: Settings) -> str:
    return " ".join(f"--set {shlex.quote(f'{key}={value_text(value)}')}" for key, value in settings.items())


def _headline(result: Explanation) -> str:
    if result.judgement and explain_origins.nature_leads(result):
        return rounding_or_bug.headline(result.judgement)
    return _verdict(result)


def _second_lines(result: Explanation) -> list[Block]:
    """Whichever of the nature and the cause is not in the headline, and what --allow-rounding made of it."""
    found, lines = result.judgement, list[Block]()
    if found is None or result.verdict == "identical":
        return lines
    if explain_origins.nature_leads(result):
        if _cause_is_plain(result):
            lines += bisection_blocks(result.bisection)
        elif result.innocent or result.bisection or not result.causes:
            lines.append(Text(_verdict(result)))
    elif not result.instability and (result.causes or not result.sources or found.origins):
        lines.append(Text(rounding_or_bug.headline(found), "dim" if found.nature == "undecided" else "plain"))
    if result.allow_rounding:
        # For any nature but rounding, the headline has given the reason.
        why = f" {found.refusal}" if found.nature == "rounding" or not explain_origins.nature_leads(result) else ""
        lines.append(
            Text("--allow-rounding passes this.", "good")
            if found.allowed
            else Text(f"--allow-rounding does not pass this.{why}", "bad")
        )
    return lines


def _cause_is_plain(result: Explanation) -> bool:
    """Whether the sides are two programs that differ in one thing, which the line under the headline names already."""
    only = result.causes[0] if len(result.causes) == 1 and not result.innocent else None
    return bool(only and only.in_program and not only.flags and explain_origins.nature_leads(result))


def _verdict(result: Explanation) -> str:
    if result.verdict == "identical":
        if result.judgement and result.judgement.resumed:
            return f"IDENTICAL: {rounding_or_bug.resume_text(result.judgement)}, and gives the same bits from there on"
        same = "the same results, as far as they are printed" if result.as_printed else "the same bits"
        return f"IDENTICAL: {'every run gave' if len(result.sides) == 1 else 'A and B give'} {same}"
    title = result.verdict.upper()
    if result.instability:
        return f"{title}: {_instability(result.instability, result.sources)}"
    if result.sources and not result.causes:
        if files := [source.what for source in result.sources if not source.replayed]:
            return f"{title}: no setting on this machine accounts for the difference, but {some(files, 3)}"
        return f"{title}: A and B differ through {sources_phrase(result.sources)}"
    if not result.causes:
        return f"{title}: A and B differ, and no setting on this machine accounts for it"
    first = result.origins.origins[:1] if result.origins and not explain_origins.nature_leads(result) else []
    start = "".join(
        f", {'first seen' if origin.reason in ('arguments', 'inputs') else 'starting'} at {origin.op}"
        + f" ({origin.source})" * bool(origin.source)
        for origin in first
    )
    return f"{title}: {cause_phrase(result)}{start}"


def _instability(found: Instability, sources: list[Source]) -> str:
    who = f"side {found.side}" if found.side else "the workload"
    if sources:
        return f"{who} disagrees with itself, from {sources_phrase(sources)}"
    if found.too_rare:
        differing, total = found.too_rare
        return f"{who} disagrees with itself, too rarely ({differing} of {total} runs) to tell a remedy from luck"
    return f"{who} disagrees with itself, from {', and '.join(_NONDETERMINISM[kind] for kind in found.kinds)}"


def _environment_changes(result: Explanation) -> list[Change]:
    context = result.comparison.context if result.comparison else None
    return context.environment if context and not result.instability else []


def _environment(result: Explanation, everything: bool) -> list[Block]:
    """Settings explain what they change in the environment. Another machine or Python does not."""
    changes = _environment_changes(result)
    if result.verdict == "explained" and not everything:
        changes = [change for change in changes if change.key.startswith(("version.", "cpu.", "gpu."))]
        if result.causes and all(cause.in_program for cause in result.causes):
            # That two programs import other libraries explains nothing.
            changes = [change for change in changes if None not in (change.a, change.b)]
    if not changes:
        return []
    # No library is left out of the table, since the runs did not tell one from another.
    versions = [change for change in changes if change.key.startswith("version.")]
    others = [change for change in changes if change not in versions]
    table = changes_table("environment", [*versions, *others], None if everything else max(12, len(versions)))
    names = ", ".join(change.key.removeprefix("version.") for change in versions)
    untested = f"These changed version together, and any of them may be the cause: {names}."
    suspected = not result.causes or any(cause.key in ("python", "launcher") for cause in result.causes)
    return [table, *([Text(untested, "warn")] if len(versions) > 1 and suspected else [])]


def _fix(result: Explanation) -> list[Block]:
    if fix := result.exact_fix:
        verified = f"Verified: in exact arithmetic, both programs give the same bits. {_cost(fix)}"
        return [Heading("Fix"), Text(set_flags(fix.settings), "good"), Text(verified)]
    if result.fix is None:
        if result.sources:
            return []
        if result.instability:
            return [Heading("Fix"), Text("That memory has to be written before it is read. No setting does that.")]
        if any(cause.in_program for cause in result.causes):
            return []
        if result.judgement and result.judgement.is_fault:
            return [Heading("Fix"), Text("No setting is a fix: the difference is more than rounding.")]
        return [Heading("Fix"), Text("No settings that were tried make both sides agree.")]
    proof = f"{result.fix.runs} runs agreed" if result.instability else "both sides then give the same bits"
    title = "Fix by a setting, which holds only under repro-audit or an exported profile" if result.sources else "Fix"
    blocks: list[Block] = [Heading(title), Text(set_flags(result.fix.settings), "plain" if result.sources else "good")]
    blocks.append(Text(f"Verified: {proof}. {_cost(result.fix)}"))
    if result.instability and len(result.sides) > 1:
        blocks.append(Text("Add it to this command to compare A with B.", "dim"))
    return blocks


def _time_ratio(fix: Fix) -> float:
    return max(after / max(before, 1e-6) for before, after in fix.seconds.values())


def _cost(fix: Fix) -> str:
    if all(max(pair) < MEASURABLE_SECONDS for pair in fix.seconds.values()):
        return "Too short a run to time."
    costs = (
        f"{side and side + ' '}{after / max(before, 1e-6):.2f}x ({before:.2f} s to {after:.2f} s)"
        for side, (before, after) in fix.seconds.items()
    )
    return f"Time: {', '.join(costs)}."
