"""The report of `check`."""

import os
import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from repro_audit.audit.check.results import CheckResult, Outcome
from repro_audit.registry import FRAMEWORKS
from repro_audit.report.document import Block, Case, Cell, Code, Document, Heading, Table, Text, Tone
from repro_audit.report.text import count, left_out
from repro_audit.report.views import rounding_or_bug
from repro_audit.report.views.check_audit import audit_blocks
from repro_audit.report.views.check_finding import brief, finding
from repro_audit.report.views.diff_json import comparison_data
from repro_audit.report.views.left_out import blocks_of
from repro_audit.report.views.origins import origins_data

AUDIT_ROWS = 20
# How many failing audits are shown in full.
DETAILED = 3


def document(result: CheckResult, everything: bool) -> Document:
    failed = [outcome for outcome in result.outcomes if not outcome.passed]
    rows: list[list[str | Cell]] = [
        [_label(result, outcome), Cell(outcome.verdict, "good" if outcome.passed else "bad"), brief(outcome)]
        for outcome in sorted(result.outcomes, key=lambda outcome: outcome.passed)
    ]
    blocks: list[Block] = [Table(["audit", "result", ""], rows, None if everything else AUDIT_ROWS)]
    for outcome in failed if everything else failed[:DETAILED]:
        blocks += [Heading(f"{outcome.name}: {outcome.verdict}"), *audit_blocks(outcome, everything)]
    if len(failed) > DETAILED and not everything:
        blocks.append(Text(left_out(len(failed) - DETAILED, "--all, or an audit's name, shows them"), "dim"))
    for outcome in result.outcomes:
        # Shown when a user is about to accept a baseline, or has just written one.
        if outcome.left_out and (everything or outcome.newly_seen or outcome.verdict in ("created", "updated")):
            _, *listing = blocks_of(outcome.left_out, everything, "The key `keep`", "`leave_out`")
            blocks += [Heading(f"{outcome.name}: left out"), *listing]
    if notes := [*result.notes, *(f"{each.name}: {note}" for each in result.outcomes for note in _notes(each))]:
        blocks += [Heading("Notes"), *(Text(note, "warn") for note in notes)]
    verdict, tone = _verdict(result)
    return Document("check", verdict, tone, [*blocks, *_advice(result)], [_case(result, o) for o in result.outcomes])


def single_document(outcome: Outcome, advice: str) -> Document:
    """The report on one failure, outside any project."""
    verdict = f"{outcome.verdict.upper()}: {brief(outcome)}"
    return Document("check", verdict, "bad", [*audit_blocks(outcome, everything=False), Text(advice)])


def data(result: CheckResult) -> dict[str, Any]:
    audits = [
        {
            "name": outcome.name,
            "verdict": outcome.verdict,
            "passed": outcome.passed,
            "class": outcome.numerical_class or None,
            "baseline": outcome.baseline and _shown(result, outcome.baseline),
            "capture": outcome.kept and _shown(result, outcome.kept),
            "tensors": [],
            **_compared(outcome),
            **(origins_data(outcome.origins) if outcome.origins else {"origins": []}),
            "definition": outcome.definition,
            "environment": outcome.environment,
            "files": outcome.files,
            "other_classes": outcome.other_classes,
            **_judged(outcome),
            "newly_seen": outcome.newly_seen,
            "left_out": outcome.left_out,
            "notes": _notes(outcome),
            "error": outcome.error or None,
        }
        for outcome in result.outcomes
    ]
    return {"verdict": result.verdict, "config": _shown(result, result.config), "audits": audits, "notes": result.notes}


def _compared(outcome: Outcome) -> dict[str, Any]:
    fields = comparison_data(outcome.comparison) if outcome.comparison else {}
    return {key: fields[key] for key in ("tensors", "others", "hints", "smallest_passing") if key in fields}


def _judged(outcome: Outcome) -> dict[str, Any]:
    if not (judgement := outcome.judgement):
        return dict.fromkeys(("nature", "gap", "shadow_gap", "refusal"))
    fields = rounding_or_bug.data(judgement)
    return {key: fields[key] for key in ("nature", "gap", "shadow_gap")} | {"refusal": judgement.refusal or None}


def _notes(outcome: Outcome) -> list[str]:
    return [*outcome.notes, *(outcome.comparison.notes if outcome.comparison and outcome.passed else ())]


def _verdict(result: CheckResult) -> tuple[str, Tone]:
    verdicts = Counter(outcome.verdict for outcome in result.outcomes)
    total, failed = len(result.outcomes), sum(not outcome.passed for outcome in result.outcomes)
    audits = count(total, "audit")
    if errors := verdicts["error"]:
        more = f", and {failed - errors:,} failed" if failed > errors else ""
        return f"TROUBLE: {errors:,} of {audits} could not be checked{more}", "bad"
    if failed:
        return f"{'NOT UPDATED' if result.updating else 'FAILED'}: {failed:,} of {audits}", "bad"
    if not result.updating:
        return f"PASSED: {audits} {'matches its baseline' if total == 1 else 'match their baselines'}", "good"
    if written := total - verdicts["unchanged"]:
        return f"UPDATED: {count(written, 'baseline')} written, {verdicts['unchanged']:,} unchanged", "good"
    return f"UNCHANGED: {count(total, 'baseline')} already up to date", "good"


def _advice(result: CheckResult) -> list[Block]:
    if written := [o.baseline for o in result.outcomes if o.verdict in ("created", "updated") and o.baseline]:
        return [Heading("To commit"), Code(shlex.join(["git", "add", _shown(result, written[0].parent.parent)]))]
    acceptable = [o for o in result.outcomes if not o.passed and o.verdict not in ("error", "not-repeatable")]
    if not acceptable:
        return []
    command = ["repro-audit", "check", "--update"]
    names = [outcome.name for outcome in acceptable] if len(acceptable) < len(result.outcomes) else []
    blocks: list[Block] = [
        *_next_steps(result, acceptable),
        Heading("If these results are right"),
        Text("Make them the baselines, and commit those:"),
        Code(shlex.join([*command, *result.flags, *names])),
    ]
    if result.artifacts and any(outcome.kept for outcome in acceptable):
        # --from runs nothing, so it takes none of the flags that say how to run.
        config = [*result.flags[:2]] if "--config" in result.flags else []
        config += [flag for flag in result.flags if flag == "--allow-rounding"]
        blocks += [
            Text("Or, on any machine, accept the captures that were kept (from CI, download them first):"),
            Code(shlex.join([*command, *config, "--from", _shown(result, result.artifacts), *names])),
        ]
    return blocks


def _next_steps(result: CheckResult, failed: list[Outcome]) -> list[Block]:
    blocks: list[Block] = []
    commands = [_explain_command(result, each) for each in failed[:DETAILED] if each.explain_arguments]
    if commands:
        blocks += [Heading("To find the commit, the line, and whether it is a bug"), Code("\n".join(commands))]
    if any(outcome.verdict == "new-class" and not outcome.judgement for outcome in failed):
        exact = " and ".join(spec.name for spec in FRAMEWORKS.values() if spec.has_exact_ops)
        choices = (
            "allow_rounding = true   # passes other bits if float64 shadows show that they are rounding\n"
            'profile = "portable"    # the same bits on x86-64 with AVX2, with slower kernels\n'
            f'profile = "exact"       # the same bits on any machine, for {exact}, with slower kernels'
        )
        blocks += [Heading("For one baseline on every machine, give the audit one of these and update"), Code(choices)]
    return blocks


def _explain_command(result: CheckResult, outcome: Outcome) -> str:
    """Side A is the commit that last wrote the baseline."""
    target, *rest = map(shlex.quote, outcome.explain_arguments)
    revision = f"git=$(git log -1 --format=%h -- {shlex.quote(str(outcome.baseline))})"
    command = " ".join(["repro-audit explain", target, "-a", revision, *rest])
    folder = _shown(result, Path())
    return command if folder == "." else f"(cd {shlex.quote(folder)} && {command})"


def _label(result: CheckResult, outcome: Outcome) -> str:
    """The audit's name, with its class if it is listed twice, as when `--from` accepts it for several classes."""
    shared = sum(each.name == outcome.name for each in result.outcomes) > 1
    return f"{outcome.name} ({outcome.numerical_class})" if shared and outcome.numerical_class else outcome.name


def _case(result: CheckResult, outcome: Outcome) -> Case:
    name = _label(result, outcome)
    if outcome.passed:
        return Case(name, "passed")
    origins = outcome.origins.origins if outcome.origins else []
    # An origin on the baseline's side has the line numbers of the code as it was then.
    lines = [o.source for o in origins if o.side == "b" and o.source]
    source = next((line for line in lines if (result.config.parent / line.rpartition(":")[0]).is_file()), "")
    place = _shown(result, Path(source or outcome.source)) if source or outcome.source else ""
    if outcome.error:
        return Case(name, "error", outcome.error, place)
    begins = [f"It begins in {origins[0].op}, at {origins[0].source}."] if origins and origins[0].source else []
    return Case(name, "failed", "\n".join([f"{outcome.verdict}: {brief(outcome)}", finding(outcome), *begins]), place)


def _shown(result: CheckResult, path: Path) -> str:
    """A path in the project is shown relative to the folder that the user is in, and any other in full."""
    whole = result.config.parent / path
    return os.path.relpath(whole) if whole.is_relative_to(result.config.parent) else str(whole)
