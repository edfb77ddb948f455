"""The order of the pipeline: control, causes, origins, fix. Every claim in the result comes from a run."""

from copy import replace
from pathlib import Path

from repro_audit.align.origins import Origin, origins_between
from repro_audit.audit.explain import locate
from repro_audit.audit.explain.causes import differing_keys, find_causes, find_passes
from repro_audit.audit.explain.control import Control, control
from repro_audit.audit.explain.emit import check_emit_folder, emit
from repro_audit.audit.explain.fix import find_fix
from repro_audit.audit.explain.nondeterminism import diagnose
from repro_audit.audit.explain.reproduce_capture import reproduce
from repro_audit.audit.explain.result import Cause, Emitted, Explanation, Instability
from repro_audit.audit.explain.sides import Side, target_for
from repro_audit.compare.bundles import compare_bundles
from repro_audit.compare.results import Comparison, Detail
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import RunCache, describe, idle_keys
from repro_audit.execute.runs import Progress, bits_of, manifest_of, runs_in
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.secrets import shown_settings
from repro_audit.protocol.job import Tracing
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.trace import has_trace

# Runs of each side. With one side, these are all the evidence there is that it is repeatable.
REPEATS = {1: 4, 2: 2}


def explain(
    base: RunSpec, a: Side, b: Side, repeats: int | None, emit_to: Path | None, progress: Progress
) -> Explanation:
    if emit_to:
        check_emit_folder(emit_to)
    base = replace(base, target=target_for(base.target, (a, b)))
    alone = a.choices == b.choices and not (a.capture or b.capture)
    sides = {"A": a} if alone else {"A": a, "B": b}
    launched = base.launcher or any("launcher" in side.choices for side in sides.values())
    with runs_in(Path() if launched else None, progress) as runs:
        pipeline = _Pipeline(RunCache(runs, base), sides, repeats or REPEATS[len(sides)], emit_to)
        pipeline.conduct()
        result = pipeline.result
        if emit_to and not result.emitted:
            result.emitted = Emitted(
                None, "there is no difference" if result.verdict == "identical" else "no op was found"
            )
        return replace(result, runs=runs.count, notes=list(dict.fromkeys(result.notes)))


class _Pipeline:
    def __init__(self, cache: RunCache, sides: dict[str, Side], repeats: int, emit_to: Path | None) -> None:
        self._cache = cache
        self._sides = sides
        self._repeats = repeats
        self._emit_to = emit_to
        labels = [side.label for side in sides.values()]
        self.result = Explanation(verdict="identical", target=str(cache.base.target), sides=labels)

    def conduct(self) -> None:
        plain = {name: self._first_run(name, side) for name, side in self._sides.items()}
        notes = {name: manifest_of(capture).notes for name, capture in plain.items()}
        for name, own in notes.items():
            self.result.notes += (
                note if all(note in each for each in notes.values()) else f"{name}: {note}" for note in own
            )
        if any(side.capture for side in self._sides.values()) and not self._reproduce_captures(plain):
            return
        controls = self._controls(plain)
        if unsteady := next((name for name, each in controls.items() if each.disagreement), None):
            self._explain_nondeterminism(unsteady, controls[unsteady])
        elif len(set(map(bits_of, plain.values()))) > 1:
            self._explain_difference(controls["A"], controls["B"])
        elif len(plain) > 1:
            keys = differing_keys(*(side.choices for side in self._sides.values()))
            if keys and idle_keys(*plain.values()).issuperset(keys):
                self.result.notes.append(f"In this workload, {', '.join(keys)} had nothing to act on.")

    def _first_run(self, name: str, side: Side) -> Bundle:
        try:
            capture = self._cache.run(side.choices, f"side {name}")
        except AuditError as error:
            raise AuditError(f"side {name} ({side.label}): {error}" if len(self._sides) > 1 else str(error)) from None
        return capture

    def _controls(self, plain: dict[str, Bundle]) -> dict[str, Control]:
        """B goes first, so that A has to store only the values that B does not have."""
        controls: dict[str, Control] = {}
        differ = len(set(map(bits_of, plain.values()))) > 1
        tracing = Tracing(values=len(plain) == 1) if differ or len(plain) == 1 else None
        for name in reversed(plain):
            done = control(self._cache, name, self._sides[name].choices, plain[name], self._repeats, tracing)
            controls[name] = done
            self.result.notes += done.notes
            if done.disagreement:
                break
            if done.traced and done.tracing:
                tracing = replace(done.tracing, values=True, unless_in=str(done.traced.folder))
        return controls

    def _reproduce_captures(self, plain: dict[str, Bundle]) -> bool:
        """Put local choices in the place of each capture. False if the pipeline ends here."""
        theirs = {name: side.capture or plain[name] for name, side in self._sides.items()}
        self.result.comparison = _compared(*theirs.values())
        if self.result.comparison.verdict == "identical":
            return False
        missed = []
        for name, side in self._sides.items():
            if side.capture is None or bits_of(side.capture) == bits_of(plain[name]):
                continue
            manifest = manifest_of(side.capture)
            comparable = not manifest.unstable and manifest.inputs == manifest_of(plain[name]).inputs
            found = reproduce(self._cache, side.choices, side.capture, manifest_of(plain[name])) if comparable else None
            if found is None:
                missed.append(name)
                continue
            added = {key: value for key, value in found.items() if side.choices.get(key) != value}
            self.result.notes.append(f"This machine gives the bits of {side.label} with {describe(added)}.")
            side.choices = found
            plain[name] = self._cache.run(found, f"side {name}, reproduced")
        if missed:
            self._give_up(missed, theirs, plain)
        return not missed

    def _give_up(self, missed: list[str], theirs: dict[str, Bundle], plain: dict[str, Bundle]) -> None:
        traced: dict[str, Bundle | None] = {}
        for name, side in self._sides.items():
            if side.capture is None or name in missed:
                done = control(self._cache, name, side.choices, plain[name], self._repeats, Tracing())
                if done.disagreement:
                    self._explain_nondeterminism(name, done)
                    return
                traced[name] = done.traced
            if side.capture:
                traced[name] = side.capture
        self.result.verdict = "unexplained"
        self.result.notes += (
            f"No settings on this machine give the bits of {self._sides[name].label}." for name in missed
        )
        assert self.result.comparison
        if self._cache.base.target.kind == "suite":
            self.result.origins = locate.of_suite(self.result.comparison)
        elif all(has_trace(side.capture) for side in self._sides.values() if side.capture):
            self.result.origins = origins_between(traced["A"], traced["B"])
        elif self._cache.base.target.kind != "exec":
            self.result.notes.append("To see the op where it starts, capture again on that machine with --trace.")

    def _explain_nondeterminism(self, name: str, side: Control) -> None:
        assert side.disagreement
        result = self.result
        result.comparison = _compared(*side.disagreement)
        if side.traced is None and self._cache.base.target.kind not in ("suite", "exec"):
            traced = control(self._cache, name, side.choices, side.plain, 2, Tracing(values=True))
            side = replace(side, traced=traced.traced, tracing=traced.tracing)
        diagnosis = diagnose(self._cache, side)
        result.verdict = "unexplained" if diagnosis.kinds in (["unknown"], ["passing"]) else "explained"
        result.instability = Instability(name if len(self._sides) > 1 else "", diagnosis.kinds)
        suite = self._cache.base.target.kind == "suite"
        result.origins = locate.of_suite(result.comparison) if suite else diagnosis.origins
        result.fix = diagnosis.fix
        settings = diagnosis.fix.settings if diagnosis.fix else {}
        result.causes = [Cause(key, side.choices.get(key), value) for key, value in settings.items()]
        if self._emit_to and result.origins:
            both = dict.fromkeys("AB", side.choices)
            result.emitted = emit(self._cache, self._emit_to, both, result.origins.origins[:1], racy=True)

    def _explain_difference(self, a: Control, b: Control) -> None:
        cache, result, captures = self._cache, self.result, (a.plain, b.plain)
        result.comparison = result.comparison or _compared(*captures)
        with locate.locating(cache, a, b) as located:
            causes = find_causes(cache, a.choices, b.choices, captures)
            if "fusion" in causes:
                result.passes = find_passes(cache, a.choices, b.choices, causes, captures)
            result.origins, result.origins_complete = located()
        if cache.base.target.kind == "suite":
            result.origins, result.origins_complete = locate.of_suite(result.comparison), True
        shown_a, shown_b = shown_settings(a.choices), shown_settings(b.choices)
        result.causes = [Cause(key, shown_a.get(key), shown_b.get(key)) for key in causes]
        result.innocent = [key for key in differing_keys(a.choices, b.choices) if key not in causes]
        result.verdict = "explained" if causes else "unexplained"

        sides = {"A": a.choices, "B": b.choices}
        result.fix = find_fix(cache, sides, dict(zip(sides, captures, strict=True)), causes, list(result.passes))
        if result.fix:
            result.fix.settings = shown_settings(result.fix.settings)
        if self._emit_to and "batch_split" in causes:
            result.emitted = Emitted(None, "the sides give the op other shapes, and a script gives both the same")
        elif self._emit_to and result.origins:
            result.emitted = emit(cache, self._emit_to, sides, _first_origins(a, b), racy=False)


def _compared(a: Bundle, b: Bundle) -> Comparison:
    return compare_bundles(a, b, detail=Detail(rows=0, hints=3))


def _first_origins(a: Control, b: Control) -> list[Origin]:
    """Where the sides run other ops, it may take A's op under B's settings to show it, or the reverse."""
    forward, backward = origins_between(a.traced, b.traced), origins_between(b.traced, a.traced)
    firsts = forward.origins[:1] if forward else []
    if backward and firsts and firsts[0].reason != "same-inputs":
        firsts += [replace(origin, side="a" if origin.side == "b" else "b") for origin in backward.origins[:1]]
    return firsts
