"""Fills in the explanation once the control runs are done: for a side that varies, or for two sides that differ."""

from copy import replace
from pathlib import Path

from repro_audit.align.origins import Origin, origins_between
from repro_audit.audit.explain import locate
from repro_audit.audit.explain.causes import differing_keys, find_causes, find_passes, moved
from repro_audit.audit.explain.confirm import confirm
from repro_audit.audit.explain.control import Control, add_trace
from repro_audit.audit.explain.first_commit import first_commit
from repro_audit.audit.explain.fix import exact_fix, find_fix
from repro_audit.audit.explain.narrow_args import flags_that_matter
from repro_audit.audit.explain.outside.findings import add_findings, add_sources_of_causes, diagnose_with_sources
from repro_audit.audit.explain.repro_script import emit
from repro_audit.audit.explain.result import Cause, Emitted, Explanation, Instability
from repro_audit.audit.explain.rounding_or_bug import Shadows
from repro_audit.audit.explain.sides import kind_of, revision, shown_choices
from repro_audit.audit.explain.sides.kind import Role
from repro_audit.compare.named_tensors import compare_bundles
from repro_audit.compare.results import FEW_ROWS, Comparison, Detail
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import bits_of, manifest_of
from repro_audit.protocol.job import Tracing
from repro_audit.shadow.output_pairing import pair_names
from repro_audit.shadow.result import Judgement, undecided
from repro_audit.shadow.resumed import end_of
from repro_audit.storage.tensor import Bundle
from repro_audit.worker.machine import RECORDED_VARIABLES


def compared(a: Bundle, b: Bundle, *, resumed: bool = False) -> Comparison:
    """Two programs may name their only output differently, and one process's `loss` is `rank0.loss` among several."""
    pairs = [(max(pair.names, key=len), pair) for pair in pair_names(a.tensors, b.tensors, resumed=resumed)]
    if resumed or any(len(set(pair.names)) > 1 for _, pair in pairs):
        a = replace(a, tensors={name: a.tensors[pair.a] for name, pair in pairs if pair.a is not None})
        b = replace(b, tensors={name: b.tensors[pair.b] for name, pair in pairs if pair.b is not None})
    return compare_bundles(a, b, detail=Detail(rows=FEW_ROWS, hints=3))


def compared_after_resume(a: Bundle, b: Bundle, found: Judgement) -> Comparison:
    """Only what both runs cover, where one of them resumed from a checkpoint of the other."""
    assert found.resumed
    aside = set(found.outside_overlap)
    a, b = (
        replace(
            side,
            tensors={name: tensor for name, tensor in side.tensors.items() if name not in aside},
            others={name: text for name, text in side.others.items() if name not in aside},
        )
        for side in (a, b)
    )
    full, later = (a, b) if found.resumed[0] == "b" else (b, a)
    full.tensors = {name: end_of(tensor, later.tensors.get(name, tensor)) for name, tensor in full.tensors.items()}
    return compared(a, b, resumed=True)


def is_in_program(cache: RunCache, key: str, a: Control, b: Control) -> bool:
    """Whether a key changes the program or its data, as a variable does that the program itself reads."""
    name = key.removeprefix("env.")
    if name == key or name in RECORDED_VARIABLES:
        return kind_of(key).role is Role.PROGRAM
    # A program that is not Python cannot be watched, so any variable that no numerical library reads is its own.
    watched = cache.base.target.runs_in_worker
    return not watched or any(name in manifest_of(side.plain).variables_read for side in (a, b))


def explain_nondeterminism(
    cache: RunCache, result: Explanation, name: str, side: Control, emit_to: Path | None
) -> None:
    """`name` is empty unless the runs that disagreed were those of one of two sides."""
    assert side.disagreement
    cache.runs.stop_forking()
    cache.runs.free_spare_cores()
    cache.runs.known = f"{name or 'the workload'} disagrees with itself"
    result.comparison = compared(*side.disagreement)
    if side.traced is None:
        add_trace(cache, name or "the workload", side, Tracing(values=True))
    diagnosis, findings = diagnose_with_sources(cache, side)
    result.verdict = "unexplained" if diagnosis.kinds in (["unknown"], ["passing"]) else "explained"
    result.instability = Instability(name, diagnosis.kinds, diagnosis.too_rare)
    result.origins = locate.of_suite(result.comparison) if cache.base.target.is_suite else diagnosis.origins
    result.origins_complete = False
    result.judgement = undecided("runs with the same settings give other bits")
    add_findings(cache, result, findings)
    if "unseeded-generator" in result.instability.kinds:
        result.judgement = Judgement(nature="random", refusal="The runs draw other random numbers.")
    result.fix = diagnosis.fix
    settings = diagnosis.fix.settings if diagnosis.fix else {}
    result.causes = [Cause(key, side.choices.get(key), value) for key, value in settings.items()]
    if emit_to and result.origins:
        result.emitted = emit(cache, emit_to, dict.fromkeys("AB", side.choices), result.origins.origins[:1], racy=True)


def explain_difference(
    cache: RunCache, shadows: Shadows, result: Explanation, a: Control, b: Control, emit_to: Path | None
) -> None:
    assert result.comparison and result.judgement
    captures = a.plain, b.plain
    with locate.locating(cache, a, b) as located:
        keys = find_causes(cache, a.choices, b.choices, captures)
        result.origins, result.origins_complete = located()
    if cache.base.target.is_suite:
        result.origins, result.origins_complete = locate.of_suite(result.comparison), True
    causes = [_cause(cache, key, a, b) for key in keys]

    known = f"{', '.join(keys)} (nature: {result.judgement.nature})"
    cache.runs.known = f"likely cause: {known}"
    if unsteady := confirm(cache, a, b, causes, result):
        name = "A" if unsteady.choices == a.choices else "B" if unsteady.choices == b.choices else ""
        if not name:
            result.notes.append(f"The runs that disagreed mixed the two sides: {cache.describe(unsteady.choices)}.")
        explain_nondeterminism(cache, result, name, unsteady, emit_to)
        return
    cache.runs.known = f"cause: {known}"
    result.causes = causes
    result.innocent = [key for key in differing_keys(a.choices, b.choices) if key not in keys]
    result.verdict = "explained" if causes else "unexplained"
    _narrow(cache, shadows, result, a, b)
    add_sources_of_causes(cache, result, a, b)

    sides = {"A": a.choices, "B": b.choices}
    # Pinning the arithmetic can reconcile two places only if they differ in rounding.
    beyond_settings = result.judgement.is_fault and any(kind_of(key).role is Role.PLACE for key in keys)
    if not (beyond_settings or any(cause.in_program for cause in causes)):
        worse = result.judgement.worse.side.upper() if result.judgement.worse else None
        result.fix = find_fix(cache, sides, dict(zip(sides, captures, strict=True)), keys, list(result.passes), worse)
    elif result.judgement.nature == "rounding":
        result.exact_fix = exact_fix(cache, sides, dict(zip(sides, captures, strict=True)))
    if result.fix:
        result.fix.settings = shown_choices(result.fix.settings)
    if emit_to and "batch_split" in keys:
        result.emitted = Emitted(None, "the sides give the op other shapes, and a script gives both the same")
    elif emit_to and any(kind_of(key).role is Role.PROGRAM for key in keys):
        result.emitted = Emitted(None, "the sides run other code or data, and a script gives both the same")
    elif emit_to and result.origins:
        result.emitted = emit(cache, emit_to, sides, _first_origins(a, b), racy=False)


def _cause(cache: RunCache, key: str, a: Control, b: Control) -> Cause:
    in_a, in_b = (shown_choices(side.choices).get(key) for side in (a, b))
    return Cause(key, in_a, in_b, kind_of(key).unset(key, cache.base), is_in_program(cache, key, a, b))


def _narrow(cache: RunCache, shadows: Shadows, result: Explanation, a: Control, b: Control) -> None:
    """Find the passes behind `fusion`, the flags behind `args`, and the commit behind `git`."""
    assert result.judgement
    keys = [cause.key for cause in result.causes]
    for cause in result.causes:
        if cause.key == "fusion":
            result.passes = find_passes(cache, a.choices, b.choices, keys, (a.plain, b.plain))
        elif cause.key == "args":
            cause.flags = flags_that_matter(cache, a.choices, moved(a.choices, b.choices, keys), bits_of(b.plain))
        elif cause.key == revision.KEY:
            result.bisection = first_commit(cache, a, b, keys, shadows, result.judgement)
            if result.bisection is None:
                result.notes.append("Neither revision descends from the other, so there is no history to bisect.")


def _first_origins(a: Control, b: Control) -> list[Origin]:
    """Where the sides run other ops, it may take A's op under B's settings to show it, or the reverse."""
    forward, backward = origins_between(a.traced, b.traced), origins_between(b.traced, a.traced)
    firsts = forward.origins[:1] if forward else []
    if backward and firsts and firsts[0].reason != "same-inputs":
        firsts += [replace(origin, side="a" if origin.side == "b" else "b") for origin in backward.origins[:1]]
    return firsts
