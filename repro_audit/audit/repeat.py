"""`run`: capture a target, and see whether its repeats agree."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from repro_audit.audit.explain.outside_reads import Source
from repro_audit.audit.seed_check import SeedCheck
from repro_audit.audit.tracing import checked_trace
from repro_audit.audit.unconfirmed_sources import sources_seen
from repro_audit.execute.repeats import differing_repeats
from repro_audit.execute.runs import POISONS, Progress, Runs, bits_of, discard, manifest_of, runs_in
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.manifest import Manifest
from repro_audit.protocol.shadow import FOLDER as SHADOW_FOLDER
from repro_audit.storage.atomic_move import check_destination, place, place_beside

if TYPE_CHECKING:
    from repro_audit.compare.results import Comparison
    from repro_audit.storage.tensor import Bundle

CAPTURES = Path("captures")


class RunResult(Struct):
    verdict: Literal["repeatable", "not-repeatable", "captured"]
    capture: Path
    manifest: Manifest
    spec: RunSpec
    # The first pair of runs that disagreed.
    difference: Comparison | None = None
    # Whether it repeats only because the `seed` setting seeded a generator that the workload does not.
    needs_seed: bool = False
    # The outside state that it reads, if it is not repeatable. None of it is confirmed as the cause.
    sources_seen: list[Source] = []


def run(spec: RunSpec, repeats: int, output: Path | None, force: bool, progress: Progress) -> RunResult:
    if output:
        check_destination(output, force)
    with _made(output.resolve().parent if output else CAPTURES) as parent, runs_in(parent, progress) as runs:
        result = repeat(runs, spec, repeats, list_sources=True)
        if output:
            place(result.capture, output, force)
        else:
            label = re.sub(r"[^\w.+-]", "_", "+".join(Path(name).stem for name in spec.profiles))[:60]
            output = place_beside(result.capture, CAPTURES / f"{time.strftime('%Y%m%d-%H%M%S')}-{label or 'default'}")
    return replace(result, capture=output)


def repeat(runs: Runs, spec: RunSpec, repeats: int, list_sources: bool = False) -> RunResult:
    """Run `repeats` times, one after another so that races are not hidden. The capture stays in the workspace."""
    shadowed = runs.run(replace(spec, tracing=None), "capturing with shadows") if spec.shadow else None
    plain = replace(spec, tracing=None, shadow=False)
    first = kept = shadowed if shadowed and repeats == 1 and not spec.tracing else runs.run(plain, "capturing")
    # These import NumPy, which the first run has no need to wait for.
    from repro_audit.compare.named_tensors import compare_bundles
    from repro_audit.compare.results import FEW_ROWS, Detail
    from repro_audit.storage.capture import write_manifest

    notes: list[str] = []
    pairs: list[tuple[Bundle, Bundle]] = []
    done = 1
    if spec.tracing:
        traced = runs.run(replace(spec, shadow=False, poison=POISONS[1] if repeats > 1 else 0), "tracing")
        checked = checked_trace(runs, plain, spec.tracing, traced, first)
        pairs += filter(None, [checked.disagreement])
        notes += filter(None, [checked.note])
        kept = _with_trace_of(first, checked.capture) if not checked.faithful else checked.capture
        # The traced run counts as a repeat, if one was asked for.
        done = min(repeats, 2)
    seed_check = SeedCheck(runs, plain, first) if repeats > 1 and not pairs and SeedCheck.applies_to(plain) else None
    done += bool(seed_check and seed_check.agrees)
    unstable = {name for pair in pairs for name in _differing(*pair)}
    for _, again in differing_repeats(runs, plain, first, repeats, done=done):
        unstable |= _differing(first, again)
        if pairs:
            discard(again)
        else:
            pairs.append((first, again))

    needs_seed = False
    if seed_check and not seed_check.agrees and not pairs:
        pairs += filter(None, [seed_check.disagreement()])
        unstable = {name for pair in pairs for name in _differing(*pair)}
        needs_seed = not pairs
        notes += [seed_check.note()] * needs_seed

    if shadowed and shadowed is not kept:
        assert shadowed.folder and kept.folder
        if bits_of(shadowed) == bits_of(kept):
            (shadowed.folder / SHADOW_FOLDER).rename(kept.folder / SHADOW_FOLDER)
        else:
            # Shadows belong to the outputs of their own run.
            kept = shadowed
            notes += (
                [] if unstable else ["Intercepting the ops for the shadows changed the outputs, which are that run's."]
            )
    manifest = manifest_of(kept if pairs else runs.lookalikes.settled(kept, runs.attempt))
    notes += runs.notes
    notes += _input_notes(*pairs[0]) if pairs else []
    manifest = replace(
        manifest,
        repeats=max(repeats, 2) if unstable else repeats,
        unstable=sorted(unstable),
        notes=[*manifest.notes, *notes],
        seconds=manifest_of(first).seconds,
    )
    assert kept.folder
    write_manifest(kept.folder, manifest)
    if pairs:
        difference = compare_bundles(*pairs[0], detail=Detail(rows=FEW_ROWS))
        seen = sources_seen(runs, plain, [*map(manifest_of, pairs[0])]) if list_sources else []
        return RunResult("not-repeatable", kept.folder, manifest, spec, difference, sources_seen=seen)
    return RunResult("repeatable" if repeats > 1 else "captured", kept.folder, manifest, spec, needs_seed=needs_seed)


def _differing(a: Bundle, b: Bundle) -> set[str]:
    return {str(entry[0]) for entry in bits_of(a) ^ bits_of(b)}


def _input_notes(a: Bundle, b: Bundle) -> list[str]:
    return ["The inputs changed between the runs."] if manifest_of(a).inputs != manifest_of(b).inputs else []


def _with_trace_of(plain: Bundle, traced: Bundle) -> Bundle:
    """The real outputs, with the best trace there is."""
    from repro_audit.storage.capture import open_capture, write_manifest

    assert plain.folder and traced.folder
    for path in traced.folder.glob("*trace*"):
        path.rename(plain.folder / path.name)
    trace, digests = manifest_of(traced).trace, manifest_of(traced).trace_digests
    write_manifest(plain.folder, replace(manifest_of(plain), trace=trace, trace_digests=digests))
    return open_capture(plain.folder)


@contextmanager
def _made(folder: Path) -> Iterator[Path]:
    """Make a folder, and take it away again if the block leaves it empty."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield folder
    finally:
        with suppress(OSError):
            for path in missing:
                path.rmdir()
