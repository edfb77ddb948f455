"""The order of `explain`: first runs, captures from elsewhere, control runs, findings. Every claim comes from a run."""

from copy import replace
from pathlib import Path

from repro_audit.align.origins import origins_between
from repro_audit.audit.explain import locate
from repro_audit.audit.explain.causes import differing_keys
from repro_audit.audit.explain.confirm import start_confirming
from repro_audit.audit.explain.control import Control, add_repeats, add_trace
from repro_audit.audit.explain.findings import (
    compared,
    compared_after_resume,
    explain_difference,
    explain_nondeterminism,
    is_in_program,
)
from repro_audit.audit.explain.fork_eligibility import try_forking
from repro_audit.audit.explain.outside.two_sides import listing_sources, orders_of
from repro_audit.audit.explain.outside_reads import of_differing_file
from repro_audit.audit.explain.repro_script import check_emit_folder
from repro_audit.audit.explain.reproduce_capture import reproduce
from repro_audit.audit.explain.result import Emitted, Explanation
from repro_audit.audit.explain.rounding_or_bug import NOT_IN_SHADOWS, Shadows
from repro_audit.audit.explain.side import Side, target_for
from repro_audit.audit.explain.sides import cache_for
from repro_audit.compare.files_read import differing_files, differing_listings
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import RunCache, idle_keys
from repro_audit.execute.runs import Progress, bits_of, manifest_of, runs_in
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.secrets import shown_target
from repro_audit.protocol.job import Tracing
from repro_audit.protocol.manifest import Manifest
from repro_audit.shadow.result import Judgement, undecided
from repro_audit.storage.trace import OTHER_DIGESTS, can_be_paired, has_trace, needs_whole_digests

# The fewest runs of each side, by the number of sides. With one side, they are all the evidence that it is repeatable.
REPEATS = {1: 4, 2: 2}
_REORDERED = "The sides read their files in another order."


def explain(
    base: RunSpec, a: Side, b: Side, repeats: int | None, emit_to: Path | None, progress: Progress, allow_rounding: bool
) -> Explanation:
    if emit_to:
        check_emit_folder(emit_to)
    whole = any(needs_whole_digests(manifest_of(side.capture)) for side in (a, b) if side.capture)
    base = replace(base, target=target_for(base.target, (a, b)), whole_digests=whole)
    alone = a.choices == b.choices and not (a.capture or b.capture)
    sides = {"A": a} if alone else {"A": a, "B": b}
    launched = base.launcher or any("launcher" in side.choices for side in sides.values())
    with runs_in(Path() if launched else None, progress) as runs:
        # The closer look that `repeats` asks for rests on fresh processes alone.
        runs.only_fresh = bool(repeats)
        for capture in filter(None, (a.capture, b.capture)):
            runs.lookalikes.adopt(manifest_of(capture))
        options = sides, repeats or REPEATS[len(sides)], emit_to, allow_rounding
        result = Pipeline(cache_for(runs, base), *options).run()
        if result.verdict == "identical" and runs.lookalikes.tell_sides_apart(runs.attempt):
            result = Pipeline(cache_for(runs, base), *options).run()
        result.notes += runs.notes
        if emit_to and not result.emitted:
            problem = "there is no difference" if result.verdict == "identical" else "no op was found"
            result.emitted = Emitted(None, problem)
        result.allow_rounding = allow_rounding
        return replace(result, runs=runs.count, forked_runs=runs.forked, notes=list(dict.fromkeys(result.notes)))


class Pipeline:
    def __init__(
        self, cache: RunCache, sides: dict[str, Side], repeats: int, emit_to: Path | None, allow_rounding: bool = False
    ) -> None:
        self._cache = cache
        self._allow_rounding = allow_rounding
        self._shadows = Shadows(cache)
        self._sides = sides
        self._repeats = repeats
        self._emit_to = emit_to
        self._controls: dict[str, Control] = {}
        target = str(shown_target(cache.base.target, sides["A"].choices))
        self._result = Explanation(verdict="identical", target=target, sides=[side.label for side in sides.values()])

    def run(self) -> Explanation:
        self._first_runs()
        if not any(side.capture for side in self._sides.values()) or self._reproduce_captures():
            self._compare_runs()
        self._result.notes += (note for side in self._controls.values() for note in side.notes)
        return self._result

    def _first_runs(self) -> None:
        # Both sides are checked before either runs, so that a mistake in B does not cost a run of A.
        for running in (False, True):
            for name, side in self._sides.items():
                try:
                    if running:
                        if self._controls:
                            self._cache.runs.start_servers([self._cache.spec(s.choices) for s in self._sides.values()])
                        first = self._cache.run(side.choices, f"side {name}", log_imports=len(self._sides) > 1)
                        self._controls[name] = Control(side.choices, first)
                    elif (checkout := self._cache.spec(side.choices).checkout) and checkout.linked:
                        self._result.notes.append(_linked_note(checkout.linked))
                except AuditError as error:
                    where = f"side {name} ({side.label}): " * (len(self._sides) > 1)
                    raise AuditError(f"{where}{error}") from None
        notes = {name: manifest_of(side.plain).notes for name, side in self._controls.items()}
        for name, own in notes.items():
            self._result.notes += (
                note if all(note in each for each in notes.values()) else f"{name}: {note}" for note in own
            )

    def _compare_runs(self) -> None:
        result, plain = self._result, [side.plain for side in self._controls.values()]
        if len(set(map(bits_of, plain))) > 1:
            result.comparison = result.comparison or compared(*plain)
        # Two programs may give the same values under other names.
        differ = result.comparison is not None and result.comparison.verdict != "identical"
        if len(plain) == 1:
            add_trace(self._cache, "the workload", self._controls["A"], Tracing(values=True))
        elif differ:
            differ = self._measure_difference()
        else:
            self._cache.runs.stop_forking()
            self._look_below_printed_digits()
        if not all(self._is_steady(name) for name in reversed(self._controls)):
            return
        if differ:
            explain_difference(
                self._cache, self._shadows, result, self._controls["A"], self._controls["B"], self._emit_to
            )
            return
        result.as_printed = manifest_of(plain[0]).printed_decimals is not None
        result.notes += plain[0].notes
        if len(plain) > 1:
            keys = differing_keys(*(side.choices for side in self._sides.values()))
            if keys and idle_keys(*plain).issuperset(keys):
                result.notes.append(f"In this workload, {', '.join(keys)} had nothing to act on.")

    def _look_below_printed_digits(self) -> None:
        """Sides that print the same digits may have computed other bits. The traced runs also serve as repeats."""
        a, b = self._controls["A"], self._controls["B"]
        if manifest_of(a.plain).printed_decimals is None:
            return
        for name, side in self._controls.items():
            add_trace(self._cache, name, side, Tracing())
        found = origins_between(a.traced, b.traced, outputs_differ=False) if a.tracing and b.tracing else None
        # Two programs are expected to have other ops and arguments.
        if first := next((each for each in found.origins if each.reason == "same-inputs"), None) if found else None:
            self._result.notes.append(
                f"{first.op} at {first.source} gives other bits in A and B, which the printed digits do not show. "
                "To have that explained, print more digits or save the array."
            )

    def _measure_difference(self) -> bool:
        """False if the sides turn out to agree: one resumed the other's run, and gives its bits from there on."""
        runs, a, b = self._cache.runs, self._controls["A"], self._controls["B"]
        runs.known = "the sides differ"
        if not self._allow_rounding:
            try_forking(self._cache, a, b)
        forking, agreeing = runs.forking, (a.agreeing, b.agreeing)
        found = self._result.judgement = self._shadows.judge_sides(a, b)
        if found.resumed:
            self._result.comparison = compared_after_resume(a.plain, b.plain, found)
            if found.nature is None and self._result.comparison.verdict == "identical":
                runs.stop_forking()
                if forking:
                    # A pass never rests on a fork, so the shadowed runs do not count as repeats.
                    a.agreeing, b.agreeing = agreeing
                return False
            if found.nature is None:
                found = self._result.judgement = undecided(NOT_IN_SHADOWS)
        runs.known = f"the sides differ (nature: {found.nature})"
        if self._allow_rounding and found.allowed:
            # Any later run could still overturn the pass, and a fork is less likely to.
            runs.stop_forking()
        elif self._allow_rounding:
            try_forking(self._cache, a, b)
            forking, agreeing = runs.forking, (a.agreeing, b.agreeing)
        if self._needs_traces():
            if self._repeats == REPEATS[2]:
                start_confirming(self._cache, a, b, repeats_to_come=1)
            self._trace_both()
        if forking:
            a.forked, b.forked = a.agreeing - agreeing[0], b.agreeing - agreeing[1]
        return True

    def _needs_traces(self) -> bool:
        """Two programs rarely share bits, so once the shadows have found a fault's line, traces add nothing."""
        a, b, found = self._controls["A"], self._controls["B"], self._result.judgement
        programs = all(is_in_program(self._cache, key, a, b) for key in differing_keys(a.choices, b.choices))
        located = found and found.is_fault and found.origins and (programs or found.is_from_sampler)
        return not located or self._emit_to is not None

    def _trace_both(self) -> None:
        """B goes first, so that A has to store only the values that B does not have."""
        a, b = self._controls["A"], self._controls["B"]
        add_trace(self._cache, "B", b, Tracing())
        if not b.disagreement:
            rest = replace(b.tracing, values=True, unless_in=str(b.traced.folder)) if b.traced and b.tracing else None
            add_trace(self._cache, "A", a, rest or Tracing())

    def _is_steady(self, name: str) -> bool:
        """Repeat a side. If it disagrees with itself, that is the finding."""
        side = self._controls[name]
        add_repeats(self._cache, name, side, self._repeats)
        if side.disagreement:
            explain_nondeterminism(self._cache, self._result, name * (len(self._sides) > 1), side, self._emit_to)
        return not side.disagreement

    def _reproduce_captures(self) -> bool:
        """Put local choices in the place of each capture. False if the pipeline ends here."""
        theirs = (side.capture or self._controls[name].plain for name, side in self._sides.items())
        self._result.comparison = compared(*theirs)
        if self._result.comparison.verdict == "identical":
            return False
        missed = []
        for name, side in self._sides.items():
            local = self._controls[name].plain
            if side.capture is None or bits_of(side.capture) == bits_of(local):
                continue
            there, here = manifest_of(side.capture), manifest_of(local)
            same_arguments = (there.target.args, there.target.params) == (here.target.args, here.target.params)
            if not same_arguments:
                self._result.notes.append(
                    f"{side.label} ran with other arguments than these runs. A capture's arguments are reused only if "
                    "they cannot name a file or code. To test them, give them as args= or arg.NAME=."
                )
            comparable = same_arguments and not there.unstable and there.inputs == here.inputs
            listings = differing_listings(here, there)
            # The other machine's listings are replayed, since no setting gives their order.
            cache = cache_for(self._cache.runs, replace(self._cache.base, listing_orders=orders_of(listings, there)))
            found = (
                reproduce(cache if listings else self._cache, side.choices, side.capture, here) if comparable else None
            )
            again = None if found is None else self._cache.run(found, f"side {name}, reproduced")
            if found is None or again is None:
                missed.append(name)
                continue
            side.choices, added = found, dict(found.items() - side.choices.items())
            self._controls[name] = Control(found, again)
            if bits_of(again) != (wanted := bits_of(side.capture)):
                if not (sources := listing_sources(self._cache, found, listings, there, wanted)):
                    # The run that matched was luck.
                    self._controls[name].disagreement = side.capture, again
                add_repeats(self._cache, name, self._controls[name], REPEATS[1])
                if not self._is_steady(name):
                    return False
                self._result.sources += (each for each in sources if each not in self._result.sources)
            if added or not self._result.sources:
                described = self._cache.describe(dict(sorted(added.items())))
                self._result.notes.append(f"This machine gave the bits of {side.label} with {described}.")
        if missed:
            self._give_up(missed)
            return False
        if self._result.sources and len({bits_of(side.plain) for side in self._controls.values()}) == 1:
            self._result.verdict, self._result.judgement = "explained", Judgement(nature="data", refusal=_REORDERED)
            return False
        if not differing_listings(*self._manifests()):
            # Both sides have one order, and it is only this machine that has another.
            self._result.sources = []
        return True

    def _manifests(self) -> list[Manifest]:
        return [manifest_of(side.capture or self._controls[name].plain) for name, side in self._sides.items()]

    def _give_up(self, missed: list[str]) -> None:
        result, target = self._result, self._cache.base.target
        for name, side in self._sides.items():
            if side.capture is None or name in missed:
                add_trace(self._cache, name, self._controls[name], Tracing())
                if not self._is_steady(name):
                    return
        result.verdict = "unexplained"
        result.sources += map(of_differing_file, differing_files(*self._manifests()))
        result.judgement = self._shadows.judge_sides(
            *(
                side.capture if side.capture and name in missed else self._controls[name]
                for name, side in self._sides.items()
            )
        )
        result.notes += (f"No settings on this machine give the bits of {self._sides[name].label}." for name in missed)
        assert result.comparison
        if target.is_suite:
            result.origins = locate.of_suite(result.comparison)
        elif all(has_trace(side.capture) for side in self._sides.values() if side.capture):
            a, b = (side.capture or self._controls[name].traced for name, side in self._sides.items())
            result.origins = origins_between(a, b)
            if a and b and not can_be_paired(a, b):
                result.notes.append(OTHER_DIGESTS)
        elif target.is_traceable:
            result.notes.append("To see the op where it starts, capture again on that machine with --trace.")


def _linked_note(paths: tuple[str, ...]) -> str:
    names = ", ".join(paths[:3]) + f" and {len(paths) - 3:,} more" * (len(paths) > 3)
    return (
        f"These untracked paths are too large to copy, so each revision has links to your own: {names}. "
        "A write to one goes to a copy, unless it uses the path that the link resolves to."
    )
