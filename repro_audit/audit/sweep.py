"""`sweep`: change one setting at a time, and see which move the bits and what each costs."""

from collections.abc import Sequence
from copy import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from msgspec import Struct

from repro_audit.audit.explain.chance import LIMIT, luck
from repro_audit.audit.explain.control import Control, add_repeats
from repro_audit.audit.explain.nondeterminism import diagnose
from repro_audit.audit.variations import Variation, effective, variations
from repro_audit.compare.named_tensors import compare_bundles
from repro_audit.compare.results import FIGURES_ONLY, TensorDiff
from repro_audit.errors import AuditError, UnsupportedError, suggest
from repro_audit.execute.run_cache import CLEARLY_FASTER, MEASURABLE_SECONDS, RunCache, describe, idle_keys
from repro_audit.execute.runs import Bits, Progress, bits_of, discard, manifest_of, runs_in
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.settings import ISA_KEYS, Settings, conflicting
from repro_audit.protocol.manifest import Manifest, Value
from repro_audit.storage.tensor import Bundle


class Row(Struct):
    key: str
    value: Value
    verdict: Literal["identical", "different", "not-repeatable", "skipped", "failed"]
    detail: str = ""
    time_ratio: float | None = None
    tensors_moved: int = 0
    worst: TensorDiff | None = None


class Pinned(Struct):
    settings: Settings
    time_ratio: float
    same_as_base: bool


class Sweep(Struct, kw_only=True):
    base: Manifest
    # False if the base disagreed with itself. `steadied` is then what was added to stop that, if anything could.
    repeatable: bool = True
    steadied: Settings = {}
    rows: list[Row] = []
    pinned: Pinned | None = None
    notes: list[str] = []
    runs: int = 0

    @property
    def moving(self) -> list[str]:
        return list(dict.fromkeys(row.key for row in self.rows if row.verdict == "different"))

    @property
    def unsteady(self) -> list[Row]:
        return [row for row in self.rows if row.verdict == "not-repeatable"]


def sweep(spec: RunSpec, only: Sequence[str], progress: Progress) -> Sweep:
    with runs_in(Path() if spec.launcher else None, progress) as runs:
        result = sweep_with(RunCache(runs, spec), only)
        if runs.lookalikes.tell_sides_apart(runs.attempt):
            result = sweep_with(RunCache(runs, spec), only)
        return replace(result, runs=runs.count, notes=[*result.notes, *runs.notes])


def sweep_with(cache: RunCache, only: Sequence[str]) -> Sweep:
    choices = cache.base.settings
    control = Control(choices, cache.run(choices, "the base"))
    result = Sweep(base=manifest_of(control.plain))
    chosen = _chosen(variations(result.base), only)
    add_repeats(cache, "the base", control, 3)
    if not control.disagreement:
        # The first run may have had to fill caches, so this is the one to time against.
        base = cache.run(choices, "timing the base")
        if bits_of(base) != bits_of(control.plain):
            control.disagreement = control.plain, base
    if control.disagreement:
        result.repeatable = False
        diagnosis = diagnose(cache, control)
        if diagnosis.fix:
            result.steadied, choices = diagnosis.fix.settings, choices | diagnosis.fix.settings
        elif diagnosis.kinds == ["passing"]:
            result.notes.append("The base's first runs disagreed, and later ones did not. Those are the base here.")
        else:
            return result
        base = cache.run(choices, "timing the base")
    result.base = manifest_of(base)
    result.notes += base.notes
    result.rows = [_try(cache, choices, base, each) for each in chosen if each.key not in result.steadied]
    if result.repeatable and not any(row.time_ratio for row in result.rows):
        reasons = "\n".join(dict.fromkeys(f"{row.key}: {row.detail}" for row in result.rows))
        raise AuditError(f"no variation could run, so nothing was compared.\n{reasons}")
    _confirm(cache, choices, base, result, repeats=control.agreeing if result.repeatable else 0)
    if not result.unsteady:
        _pin(cache, choices, base, result)
    return result


def _chosen(every: list[Variation], only: Sequence[str]) -> list[Variation]:
    globs = ["isa_*" if glob == "isa" else glob for glob in only]
    for glob in globs:
        if not any(fnmatchcase(variation.key, glob) for variation in every):
            raise AuditError(f"--only {glob} matches no setting. {suggest(glob, (each.key for each in every))}")
    return [variation for variation in every if not globs or any(fnmatchcase(variation.key, glob) for glob in globs)]


def _try(cache: RunCache, choices: Settings, base: Bundle, variation: Variation) -> Row:
    key, value, obstacle = variation
    if obstacle:
        return Row(key, value, "skipped", obstacle)
    try:
        capture = cache.run(_varied(choices, key, value), describe({key: value}))
    except AuditError as error:
        return Row(key, value, "skipped" if isinstance(error, UnsupportedError) else "failed", error.brief)
    row = Row(key, value, "identical", time_ratio=_ratio(capture, base))
    reports = [report for report in manifest_of(capture).settings if report.key == key]
    if bits_of(capture) != bits_of(base):
        comparison = compare_bundles(base, capture, detail=FIGURES_ONLY)
        row.verdict, row.tensors_moved = "different", len(comparison.moved) + len(comparison.others)
        row.worst = next(iter(comparison.moved), None)
    elif key in idle_keys(capture) or not any(report.status in ("applied", "emulated") for report in reports):
        details = [
            report.detail if report.status == "not-applicable" else f"{report.status}: {report.detail}"
            for report in reports
            if report.detail
        ]
        row = Row(key, value, "skipped", details[-1] if details else "nothing to act on")
    discard(capture)
    return row


def _varied(choices: Settings, key: str, value: Value) -> Settings:
    rivals = conflicting(key, choices | {key: value})
    return {name: given for name, given in choices.items() if name not in rivals} | {key: value}


def _confirm(cache: RunCache, choices: Settings, base: Bundle, result: Sweep, repeats: int) -> None:
    """Repeat the base and each row that moved, until the chance that any of them moved by luck is below the limit.

    A row that gave the base's bits is as good as a repeat of the base, for as long as no run disagrees with its own
    repeats. After that, only the base's own repeats count.
    """
    wanted, moving = bits_of(base), [row for row in result.rows if row.verdict == "different"]
    same = sum(row.verdict == "identical" for row in result.rows)
    # The limit is shared among the rows. Half of it is kept for the second count, of the base's own repeats.
    limit, misses = LIMIT / 2 / max(same + len(moving), 1), 1
    while moving and (now := luck(repeats + same, misses)) > limit:
        # One more run of the base serves every row, where one more of each row costs a run apiece.
        if (luck(repeats + same + 1, misses) / now) ** len(moving) <= luck(repeats + same, misses + 1) / now:
            (again,) = _bits_of_each(cache, [choices])
            if again != wanted:
                result.repeatable = False
                result.notes.append("A later run of the base gave other bits. `explain` looks for the reason.")
                for row in moving:
                    row.verdict, row.detail = "not-repeatable", "it gave other bits, but so did the base"
                return
            repeats += 1
            continue
        varied = [_varied(choices, row.key, row.value) for row in moving]
        for row, each, again in zip(list(moving), varied, _bits_of_each(cache, varied), strict=True):
            if again != cache.bits(each):
                same = 0
            # A setting that starts a race gives new bits each time. It still moves them, if never to the base's.
            if again in (wanted, None):
                result.repeatable = False
                row.verdict, row.detail = "not-repeatable", "its runs disagree with each other"
                moving.remove(row)
        misses += 1


def _bits_of_each(cache: RunCache, many: list[Settings]) -> list[Bits | None]:
    found: list[Bits | None] = []
    for outcome in cache.attempt_each(many, "confirming"):
        found.append(None if isinstance(outcome, AuditError) else bits_of(outcome))
        if not isinstance(outcome, AuditError):
            discard(outcome)
    return found


def _pin(cache: RunCache, choices: Settings, base: Bundle, result: Sweep) -> None:
    pins = {key: value for key in result.moving if (value := _cheapest(key, result)) is not None}
    if loose := [key for key in result.moving if key not in pins]:
        result.notes.append(f"No setting pins {', '.join(loose)}: keep it the same yourself.")
    if not pins:
        result.pinned = Pinned(choices, 1.0, True)
        return
    try:
        first, second = (cache.run(choices | pins, "verifying the profile") for _ in range(2))
    except AuditError as error:
        result.notes.append(f"The profile {describe(pins)} did not run: {error}")
        return
    if bits_of(first) != bits_of(second):
        result.notes.append(f"The profile {describe(pins)} was not repeatable.")
        return
    result.pinned = Pinned(
        choices | pins, min(_ratio(first, base), _ratio(second, base)), bits_of(first) == bits_of(base)
    )


def _cheapest(key: str, result: Sweep) -> Value | None:
    """The base's own value, where that is a value and not whatever the machine has. Else the fastest that was tried."""
    own = effective(key, result.base)
    if key == "directory_order":
        return own or "sorted"
    if key != "threads" and key not in ISA_KEYS:
        return own
    timed = [(row.value, row.time_ratio) for row in result.rows if row.key == key and row.time_ratio]
    cores = int(result.base.environment["cpu.count"])
    usable = [
        (value, ratio)
        for value, ratio in ((own, 1.0), *timed)
        if value != "native" and (key != "threads" or int(value or 0) <= cores)
    ]
    if not usable:
        return None
    best = usable[0]
    for candidate in usable[1:] if result.base.seconds >= MEASURABLE_SECONDS else ():
        best = candidate if candidate[1] < best[1] * CLEARLY_FASTER else best
    return best[0]


def _ratio(capture: Bundle, base: Bundle) -> float:
    return max(manifest_of(capture).seconds, 1e-6) / max(manifest_of(base).seconds, 1e-6)
