"""Compares two named sets of tensors."""

import json
import shlex
from typing import NamedTuple

from repro_audit.compare import pair
from repro_audit.compare.metadata_diff import compare_manifests
from repro_audit.compare.naming import Match, idle_renames, likely_rename, match_names
from repro_audit.compare.results import USUAL, Comparison, Detail, OtherDiff, TensorDiff, worst_of
from repro_audit.compare.tensors import compare_tensors, examine, tensors_agree
from repro_audit.compare.tied_weights import tie_notes, with_tied_weights
from repro_audit.compare.tolerance import NO_RULES, Rules, Tolerance, matches
from repro_audit.errors import AuditError
from repro_audit.protocol.manifest import digests_comparable
from repro_audit.protocol.trace import WHOLE_TRACE
from repro_audit.storage.tensor import Bundle, Tensor

# Tensors of these sizes are compared in parallel, one to a thread. A smaller one would hold the GIL throughout, and a
# larger one is split among the threads.
_SIDE_BY_SIDE = range(1 << 16, 1 << 22)


class _Job(NamedTuple):
    match: Match
    a: Tensor | None
    b: Tensor | None
    tolerance: Tolerance


def compare_bundles(a: Bundle, b: Bundle, rules: Rules = NO_RULES, detail: Detail = USUAL) -> Comparison:
    """A is the reference. A comparison of nothing, or of a damaged capture, is an AuditError."""
    tensors, others = _match_tensors(a, b, rules), match_names(a.others, b.others, rules.rename)
    jobs = _jobs(a, b, tensors, rules)
    results = _run(jobs, Detail(rows=detail.rows, hints=0))
    differing = _differing_others(a, b, others, rules)
    comparison = Comparison(
        verdict="different" if differing else worst_of(result.verdict for result in results),
        a=a.label,
        b=b.label,
        tensors=results,
        others=differing,
        others_compared=sum(rules.selects(*match.names) for match in others),
        skipped=[match.names[0] for match in (*tensors, *others) if not rules.selects(*match.names)],
        context=compare_manifests(a.manifest, b.manifest) if a.manifest and b.manifest else None,
        notes=[
            *dict.fromkeys((*a.notes, *b.notes)),
            *tie_notes(tensors, a, b, rules),
            *_idle_options(a, b, tensors, others, rules),
        ],
        rules=rules,
    )
    if len(results) == 1 and a.bare and not b.bare and jobs[0].a:
        results[0].name, results[0].name_b = jobs[0].match.names[-1], None
    _examine_worst(comparison, jobs, detail)
    return comparison


def bundles_agree(a: Bundle, b: Bundle, rules: Rules = NO_RULES) -> bool:
    """Whether `compare_bundles` would pass. It stops at the first failure, so then not every digest is verified."""
    jobs = _jobs(a, b, _match_tensors(a, b, rules), rules)
    others = match_names(a.others, b.others, rules.rename)
    return not _differing_others(a, b, others, rules) and all(
        tensors_agree(job.a, job.b, job.tolerance) for job in jobs
    )


def _match_tensors(a: Bundle, b: Bundle, rules: Rules) -> list[Match]:
    for side in (a, b):
        if not (side.tensors or side.text_columns):
            raise AuditError(f"{side.label} holds no tensors, so there is nothing to compare.")
    _refuse_other_digests(a, b)
    if a.bare or b.bare:
        # --only and --ignore do not apply to a bare tensor, which has no name of its own.
        left, right = ([name for name in side.tensors if side.bare or rules.selects(name)] for side in (a, b))
        if len(left) == len(right) == 1:
            return [
                Match(left[0], right[0]),
                *(Match(name, None) for name in a.tensors if name != left[0]),
                *(Match(None, name) for name in b.tensors if name != right[0]),
            ]
    return with_tied_weights(match_names(a.tensors, b.tensors, rules.rename), a.tensors, b.tensors)


def _refuse_other_digests(a: Bundle, b: Bundle) -> None:
    alike = not (a.manifest and b.manifest) or digests_comparable(a.manifest.trace_digests, b.manifest.trace_digests)
    if not alike and any(name.endswith(WHOLE_TRACE) and name in b.tensors for name in a.tensors):
        raise AuditError(
            f"{a.label} and {b.label} have only op traces as their results, with different kinds of digest.\n"
            "Capture both with this version of repro-audit."
        )


def _jobs(a: Bundle, b: Bundle, tensors: list[Match], rules: Rules) -> list[_Job]:
    jobs = [
        _Job(
            match,
            None if match.a is None else a.tensors[match.a],
            None if match.b is None else b.tensors[match.b],
            rules.rule_for(*match.names)[1],
        )
        for match in tensors
        if rules.selects(*match.names)
    ]
    texts = [name for side in (a, b) for name, text in side.others.items() if text in side.text_columns]
    if any(map(rules.selects, texts)):
        return jobs
    if not jobs:
        names = ", ".join(match.names[0] for match in tensors[:8]) + (", ..." if len(tensors) > 8 else "")
        raise AuditError(f"--only and --ignore leave no tensor to compare.\nThe names are: {names}")
    if not any(side and side.size for job in jobs for side in (job.a, job.b)):
        raise AuditError(f"every tensor compared in {a.label} and {b.label} is empty, so there is nothing to compare.")
    return jobs


def _run(jobs: list[_Job], detail: Detail) -> list[TensorDiff]:
    def run(job: _Job, threads: int | None = None) -> TensorDiff:
        result = compare_tensors(job.match.names[0], job.a, job.b, job.tolerance, detail, threads)
        result.name_b = None if job.match.b == result.name else job.match.b
        return result

    middling = [job for job in jobs if job.a and job.a.size in _SIDE_BY_SIDE]
    done: dict[Match, TensorDiff] = {}
    if len(middling) > pair.THREADS:
        results = pair.in_order(lambda job: run(job, 1), middling, pair.THREADS)
        done = {job.match: result for job, result in zip(middling, results, strict=True)}
    return [done.get(job.match) or run(job) for job in jobs]


def _examine_worst(comparison: Comparison, jobs: list[_Job], detail: Detail) -> None:
    by_result = {id(result): job for result, job in zip(comparison.tensors, jobs, strict=True)}
    paired = [(result, by_result[id(result)]) for result in comparison.moved if result.dtype_a and result.dtype_b]
    for place, (result, job) in enumerate(paired[: max(detail.hints, detail.heat_maps)]):
        assert job.a and job.b
        examine(result, job.a, job.b, hints=place < detail.hints, heat_map=place < detail.heat_maps)
    if 0 < detail.hints < len(paired) and any(result.hints for result, _ in paired):
        comparison.notes.append(f"Hints cover the worst {detail.hints:,} tensors. Use --only to examine others.")


def _differing_others(a: Bundle, b: Bundle, others: list[Match], rules: Rules) -> list[OtherDiff]:
    entries = (OtherDiff(match.names[0], *_texts(a, b, match)) for match in others if rules.selects(*match.names))
    return [entry for entry in entries if entry.a != entry.b]


def _texts(a: Bundle, b: Bundle, match: Match) -> tuple[str | None, str | None]:
    """What each side holds. Of two columns of text, only the first row that differs is given."""
    left, right = None if match.a is None else a.others[match.a], None if match.b is None else b.others[match.b]
    if left is None or right is None or left == right:
        return left, right
    cells = [json.loads(side.text_columns.get(text, "null")) for side, text in ((a, left), (b, right))]
    if None in cells:
        # A data frame in memory spells out its column, where a file's long column is a digest.
        return (left, left) if repr(cells[0]) == right or repr(cells[1]) == left else (left, right)
    rows = [row for row, (one, other) in enumerate(zip(*cells, strict=False)) if one != other]
    if not rows:
        return f"{len(cells[0]):,} rows", f"{len(cells[1]):,} rows"
    where = f"[{rows[0]}]" + f" and {len(rows) - 1:,} more" * (len(rows) > 1)
    return f"{cells[0][rows[0]]!r} at {where}", f"{cells[1][rows[0]]!r} at {where}"


def _idle_options(a: Bundle, b: Bundle, tensors: list[Match], others: list[Match], rules: Rules) -> list[str]:
    names = [name for match in (*tensors, *others) for name in match.names]
    deciding = {rules.rule_for(*match.names)[0] for match in tensors} if rules.by_name else set()
    notes = [
        f"--{option} {glob} matches no name."
        for option, globs in (("only", rules.only), ("ignore", rules.ignore))
        for glob in globs
        if not matches(glob, *names)
    ]
    for glob in (glob for glob, _ in rules.by_name if glob not in deciding):
        reason = "is overridden by later ones wherever it matches" if matches(glob, *names) else "matches no name"
        notes.append(f'The tolerance for "{glob}" {reason}.')
    idle = idle_renames({**a.tensors, **a.others}, {**b.tensors, **b.others}, rules.rename)
    notes += [f"--rename {old}={new} pairs no names." for old, new in idle]
    if not rules.rename and (guess := likely_rename(tensors)):
        old, new, gained = guess
        notes.append(f"--rename {shlex.quote(f'{old}={new}')} would pair {gained:,} more tensors.")
    elif tensors and not any(match.a is not None and match.b is not None for match in tensors):
        notes.append("The two sides have no name in common. Pair names with --rename, or pick one with FILE:NAME.")
    return notes
