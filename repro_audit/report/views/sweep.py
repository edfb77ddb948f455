"""The report of `sweep`."""

from collections import defaultdict
from typing import Any, Literal

from repro_audit.audit.sweep import Row, Sweep
from repro_audit.execute.run_cache import MEASURABLE_SECONDS, describe
from repro_audit.profiles.layers import profile_text
from repro_audit.profiles.secrets import shown_settings
from repro_audit.profiles.settings import value_text
from repro_audit.report.document import Block, Case, Cell, Code, Document, Heading, Table, Text
from repro_audit.report.text import count, some
from repro_audit.report.views.diff_words import short_figure

_OUTCOMES: dict[str, Literal["passed", "failed", "error", "skipped"]] = {
    "identical": "passed",
    "different": "failed",
    "not-repeatable": "failed",
    "skipped": "skipped",
    "failed": "error",
}
_WORDS = {"identical": Cell("same", "good"), "not-repeatable": Cell("vary", "warn"), "failed": Cell("failed", "warn")}


def document(result: Sweep, everything: bool) -> Document:
    base = result.base
    about = f"{base.target}, which takes {base.seconds:.3g} s under {' + '.join(base.profiles)}; {result.runs} runs"
    blocks: list[Block] = [Text(about, "dim")]
    if result.steadied:
        blocks.append(Text(f"The base was not repeatable, so the sweep added {describe(result.steadied)}.", "warn"))
    ran = [row for row in result.rows if row.verdict != "skipped"]
    blocks.append(Table(["setting", "bits", ">tensors", ">max ULP", ">scale ULP", ">time"], list(map(_cells, ran))))
    if ran and base.seconds < MEASURABLE_SECONDS:
        blocks.append(Text("The workload is so short that these times are mostly noise.", "dim"))
    blocks += [Text(f"{_name(row)} failed: {row.detail}", "warn") for row in ran if row.verdict == "failed"]
    blocks += [Text(f"{_name(row)} is not blamed: {row.detail}.", "warn") for row in result.unsteady]
    blocks += _skipped(result)
    if (pinned := result.pinned) and pinned.settings and (result.moving or result.steadied):
        bits = "the base's bits" if pinned.same_as_base else "other bits than the base"
        blocks += [
            Heading("The cheapest profile that pins what matters"),
            Code(profile_text(shown_settings(pinned.settings))),
            Text(f"Verified: it is repeatable, gives {bits}, and takes {pinned.time_ratio:.2f}x the time.", "dim"),
        ]
    if result.notes:
        blocks += [Heading("Notes"), *(Text(note, "warn") for note in result.notes)]
    cases = [Case(_name(row), _OUTCOMES[row.verdict], row.detail) for row in result.rows]
    cases += [] if result.repeatable else [Case("the base", "failed", "not repeatable")]
    steady = result.repeatable and not result.moving
    return Document("sweep", _headline(result), "good" if steady else "bad", blocks, cases)


def data(result: Sweep) -> dict[str, Any]:
    return {
        "verdict": "different" if result.moving else "identical" if result.repeatable else "not-repeatable",
        "results": [
            {
                "key": row.key,
                "value": row.value,
                "verdict": row.verdict,
                "time_ratio": row.time_ratio,
                "tensors": row.tensors_moved,
                "max_ulp": row.worst and row.worst.max_ulp,
                "max_scale_ulp": row.worst and row.worst.max_scale_ulp,
                "detail": row.detail,
            }
            for row in result.rows
        ],
        "repeatable": result.repeatable,
        "profile": result.pinned and shown_settings(result.pinned.settings),
        "profile_time_ratio": result.pinned and result.pinned.time_ratio,
        "notes": result.notes,
        "runs": result.runs,
    }


def _headline(result: Sweep) -> str:
    if not result.rows:
        return "NOT REPEATABLE: the base disagrees with itself, and no setting stops it. `explain` looks for the op"
    tried = {row.key for row in result.rows if row.time_ratio}
    if result.moving:
        return (
            f"DIFFERENT: {len(result.moving)} of {count(len(tried), 'setting')} move the bits: {some(result.moving, 6)}"
        )
    if result.unsteady:
        return (
            "NOT REPEATABLE: runs with the same settings disagree, so no setting is blamed. `explain` looks for the op"
        )
    title = "IDENTICAL" if result.repeatable else "NOT REPEATABLE"
    return f"{title}: none of {count(len(tried), 'setting')} moves the bits"


def _name(row: Row) -> str:
    return f"{row.key}={value_text(row.value)}"


def _cells(row: Row) -> list[Cell | str]:
    time = "-" if row.time_ratio is None else f"{row.time_ratio:.2f}x"
    if row.verdict != "different":
        return [_name(row), _WORDS[row.verdict], "", "", "", time]
    worst = row.worst
    ulp, scale = map(short_figure, (worst.max_ulp, worst.max_scale_ulp) if worst else (None, None))
    how = (
        "Inf/NaN"
        if worst and worst.no_distance
        else f"to {worst.dtype_b}"
        if worst and worst.problem == "dtype"
        else "move"
    )
    return [_name(row), Cell(how, "bad"), f"{row.tensors_moved:,}", ulp, scale, time]


def _skipped(result: Sweep) -> list[Block]:
    ran = {row.key for row in result.rows if row.verdict != "skipped"}
    by_reason: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for row in result.rows:
        if row.verdict == "skipped":
            by_reason[row.detail.rstrip(".")][_name(row) if row.key in ran else row.key] = None
    lines: list[Block] = [Text(f"{', '.join(names)}: {reason}", "dim") for reason, names in by_reason.items()]
    return [Heading("Skipped"), *lines] if lines else []
