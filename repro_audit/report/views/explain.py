"""The report of `explain`."""

import shlex
from typing import Any

from repro_audit.audit.explain.result import Cause, Explanation, Fix, Nondeterminism
from repro_audit.compare.context import Change
from repro_audit.execute.run_cache import MEASURABLE_SECONDS
from repro_audit.profiles.settings import Settings, value_text
from repro_audit.protocol.manifest import Value
from repro_audit.report.document import Block, Case, Document, Heading, Text, Tone
from repro_audit.report.text import count, some
from repro_audit.report.views.diff_context import changes_table, warnings_of
from repro_audit.report.views.diff_data import comparison_data
from repro_audit.report.views.diff_table import other_entries, tensor_table
from repro_audit.report.views.origins import origin_blocks, origins_data

TENSORS_SHOWN = 4

_NONDETERMINISM: dict[Nondeterminism, str] = {
    "race": "a race between threads",
    "unseeded-generator": "an unseeded random number generator",
    "hash-order": "the hash order of a set",
    "autotuning": "kernels that are chosen by timing",
    "uninitialised-memory": "uninitialised memory",
    "passing": "something that later runs did not show, such as a cache that the first run filled, or a rare race",
    "unknown": "something that no setting stops, such as the clock, a file or a thread of its own",
}
_TONES: dict[str, Tone] = {"identical": "good", "explained": "bad", "unexplained": "warn"}


def document(result: Explanation, everything: bool) -> Document:
    sides = (f"{name}: {label}" for name, label in zip("AB", result.sides, strict=False))
    about = f"under {result.sides[0]}" if len(result.sides) == 1 else "; ".join(sides)
    blocks: list[Block] = [Text(f"{result.target}; {about}; {count(result.runs, 'run')}", "dim")]
    if result.comparison and result.verdict != "identical":
        limit = None if everything else TENSORS_SHOWN
        blocks += [*warnings_of(result.comparison.context), tensor_table(result.comparison, limit)]
        blocks += [*other_entries(result.comparison, limit), *_causes(result), *_environment(result, everything)]
    if result.origins:
        blocks += origin_blocks(result.origins, everything)
        if result.origins_complete:
            blocks.append(Text("That is all: with these ops' values made equal, the outputs are the same.", "dim"))
        elif result.origins.origins and not result.instability:
            blocks.append(Text("There may be more: an inherited difference can hide an origin.", "dim"))
    if result.verdict == "explained":
        blocks += _fix(result)
    if emitted := result.emitted:
        written = f"{emitted.script} reproduces the first origin without repro-audit (verified)."
        blocks += [Heading("Script"), Text(written if emitted.script else f"None was written: {emitted.problem}.")]
    if result.notes:
        blocks += [Heading("Notes"), *(Text(note, "warn") for note in result.notes)]
    headline = _headline(result)
    first = result.origins.origins[:1] if result.origins else []
    outcome = Case(result.target, "failed", headline, first[0].source if first else "")
    cases = [Case(result.target, "passed") if result.verdict == "identical" else outcome]
    return Document("explain", headline, _TONES[result.verdict], blocks, cases)


def data(result: Explanation) -> dict[str, Any]:
    compared = comparison_data(result.comparison) if result.comparison else {}
    fix, emitted, instability = result.fix, result.emitted, result.instability
    return {
        "verdict": result.verdict,
        "causes": [*(cause.key for cause in result.causes), *(f"passes.{name}" for name in result.passes)],
        "changes": [{"key": cause.key, "a": cause.a, "b": cause.b} for cause in result.causes],
        "innocent": result.innocent,
        "not_repeatable": instability and {"side": instability.side.lower() or None, "kinds": instability.kinds},
        "origins": [],
        **(origins_data(result.origins) if result.origins else {}),
        "origins_complete": result.origins_complete,
        "fix": fix and fix.settings,
        "fix_time_ratio": fix and max(after / max(before, 1e-6) for before, after in fix.seconds.values()),
        "script": str(emitted.script) if emitted and emitted.script else None,
        "runs": result.runs,
        "tensors": compared.get("tensors", []),
        "environment": [{"key": each.key, "a": each.a, "b": each.b} for each in _environment_changes(result)],
        "notes": result.notes,
    }


def set_flags(settings: Settings) -> str:
    return " ".join(f"--set {shlex.quote(f'{key}={value_text(value)}')}" for key, value in settings.items())


def _headline(result: Explanation) -> str:
    if result.verdict == "identical":
        return "IDENTICAL: " + (
            "every run gave the same bits" if len(result.sides) == 1 else "A and B give the same bits"
        )
    title = result.verdict.upper()
    if instability := result.instability:
        who = f"side {instability.side}" if instability.side else "the workload"
        return f"{title}: {who} disagrees with itself, from {', and '.join(_NONDETERMINISM[kind] for kind in instability.kinds)}"
    if not result.causes:
        return f"{title}: A and B differ, and no setting on this machine accounts for it"
    first = result.origins.origins[:1] if result.origins else []
    start = "".join(
        f", {'first seen' if origin.reason in ('arguments', 'inputs') else 'starting'} at {origin.op}"
        + f" ({origin.source})" * bool(origin.source)
        for origin in first
    )
    keys = [cause.key for cause in result.causes]
    subject = f"{keys[0]} moves" if len(keys) == 1 else f"{', '.join(keys[:-1])} and {keys[-1]} move"
    return f"{title}: {subject} the bits{start}"


def _causes(result: Explanation) -> list[Block]:
    if result.instability or not result.causes:
        return []
    blocks: list[Block] = [Heading("Cause" if len(result.causes) == 1 else "Causes, which it takes all of")]
    blocks += [Text(_cause(cause, result.passes)) for cause in result.causes]
    if result.innocent:
        blocks.append(Text(f"Not needed to get B's bits: {some(result.innocent, 8)}", "dim"))
    return blocks


def _cause(cause: Cause, passes: dict[str, bool]) -> str:
    text = f"{cause.key}: {_value(cause.a)} in A, {_value(cause.b)} in B"
    if cause.key != "fusion" or not passes:
        return text
    each = ", each of which is enough" if len(passes) > 1 and all(passes.values()) else ""
    return f"{text}, through {', '.join(passes)}{each}"


def _value(value: Value | None) -> str:
    return "not set" if value is None else value_text(value)


def _environment_changes(result: Explanation) -> list[Change]:
    context = result.comparison.context if result.comparison else None
    return context.environment if context and not result.instability else []


def _environment(result: Explanation, everything: bool) -> list[Block]:
    """Settings explain what they change in the environment. Another machine or Python does not."""
    changes = _environment_changes(result)
    if result.verdict == "explained" and not everything:
        changes = [change for change in changes if change.key.startswith(("version.", "cpu.", "gpu."))]
    return [changes_table("environment", changes, None if everything else 12)] if changes else []


def _fix(result: Explanation) -> list[Block]:
    if result.fix is None:
        if result.instability:
            return [Heading("Fix"), Text("That memory has to be written before it is read. No setting does that.")]
        return [Heading("Fix"), Text("No settings that were tried make both sides agree.")]
    proof = f"{result.fix.runs} runs agreed" if result.instability else "both sides then give the same bits"
    blocks: list[Block] = [Heading("Fix"), Text(set_flags(result.fix.settings), "good")]
    blocks.append(Text(f"Verified: {proof}. {_cost(result.fix)}"))
    if result.instability and len(result.sides) > 1:
        blocks.append(Text("Add it to this command to compare A with B.", "dim"))
    return blocks


def _cost(fix: Fix) -> str:
    if all(max(pair) < MEASURABLE_SECONDS for pair in fix.seconds.values()):
        return "Too short a run to time."
    costs = (
        f"{side and side + ' '}{after / max(before, 1e-6):.2f}x ({before:.2f} s to {after:.2f} s)"
        for side, (before, after) in fix.seconds.items()
    )
    return f"Time: {', '.join(costs)}."
