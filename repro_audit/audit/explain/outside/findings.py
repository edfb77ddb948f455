"""Adds the confirmed reads of outside state to an explanation."""

from contextlib import suppress

from repro_audit.align.origins import Origin, Origins
from repro_audit.audit.explain.causes import moved
from repro_audit.audit.explain.chance import LIMIT
from repro_audit.audit.explain.control import Control
from repro_audit.audit.explain.nondeterminism import (
    REMEDIES,
    Diagnosis,
    diagnose_by_settings,
    fix_of,
    origins_of_disagreement,
    reads_unwritten_memory,
    remedies_for,
    trials_for,
)
from repro_audit.audit.explain.outside.replays import ReplayTrials
from repro_audit.audit.explain.outside.search import Findings, Search
from repro_audit.audit.explain.outside.two_sides import listing_sources, set_sources
from repro_audit.audit.explain.remedies import RemedyTrials, TooRare
from repro_audit.audit.explain.result import Explanation, Fix, Nondeterminism
from repro_audit.audit.variations import HASH_SEED
from repro_audit.compare.files_read import differing_listings
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import bits_of, manifest_of
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.outside import Kind, TableRows
from repro_audit.protocol.trace import Step

_KINDS: dict[Kind, Nondeterminism] = {
    "entropy": "unseeded-generator",
    "clock": "clock",
    "directory-order": "directory-order",
    "file": "file",
    "hash-order": "hash-order",
    "workers": "race",
}


def diagnose_with_sources(cache: RunCache, side: Control) -> tuple[Diagnosis, Findings]:
    """Replays come before settings, since they need fewer runs."""
    assert side.disagreement
    target, traced = cache.spec(side.choices).target, origins_of_disagreement(cache, side)
    trials = trials_for(cache, side)
    if not (target.is_users_code and target.runs_in_worker) or reads_unwritten_memory(traced):
        return diagnose_by_settings(trials, side, traced), Findings()
    replays = ReplayTrials(trials)
    search = Search(replays, [*map(manifest_of, side.disagreement)])
    if (found := search.run()).sources:
        return Diagnosis(["unknown"], traced, _setting_for(found, trials, replays)), found
    diagnosis = diagnose_by_settings(trials, side, traced)
    # A workload may have a source and a race, and then neither a replay nor a setting for races was enough.
    if diagnosis.fix and "seed" in diagnosis.fix.settings:
        settings = diagnosis.fix.settings
    elif diagnosis.kinds == ["unknown"] and not diagnosis.too_rare:
        settings = remedies_for(side, traced.origins if traced else [])
    else:
        return diagnosis, found
    both = search.run_with({key: value for key, value in settings.items() if key != "seed"})
    return diagnosis, both if both and both.sources else found


def _setting_for(found: Findings, trials: RemedyTrials, replays: ReplayTrials) -> Fix | None:
    """The settings that do what the advice does, if each source has one.

    The sources have beaten luck, so a setting that is sure to reach them only has to be seen to work. `seed` does
    not decide which worker gets a task, so for a read in a worker it gets a test of its own.
    """
    if not all(source.setting for source in found.sources):
        return None
    remedy: Settings = {source.setting: REMEDIES[source.setting][0] for source in found.sources}
    with suppress(TooRare):
        if any(source.in_worker for source in found.sources):
            return fix_of(trials, remedy) if trials.steady(remedy, limit=LIMIT) else None
        runs = range(1 + replays.quick_repeats())
        if all(trials.outcome(remedy, number) and trials.all_agree(remedy) for number in runs):
            return fix_of(trials, remedy)
    return None


def add_findings(cache: RunCache, result: Explanation, found: Findings) -> None:
    assert result.instability
    result.notes += found.notes
    if found.first_table:
        _add_origin(result, found.first_table)
    if not found.sources:
        return
    result.verdict, result.sources = "explained", found.sources
    kinds = [*(_KINDS[source.kind] for source in found.sources), *(REMEDIES[key][1] for key in found.settings)]
    result.instability.kinds, result.instability.too_rare = list(dict.fromkeys(kinds)), None
    if found.settings:
        result.notes.append(f"The runs agree only with {cache.describe(found.settings)} as well.")


def add_sources_of_causes(cache: RunCache, result: Explanation, a: Control, b: Control) -> None:
    """Where the order of listings or the hash seed is a cause, find the lines through which it acts."""
    keys = [cause.key for cause in result.causes]
    if not cache.base.target.runs_in_worker:
        return
    for key in {"directory_order", HASH_SEED}.intersection(keys):
        without = moved(a.choices, b.choices, [other for other in keys if other != key])
        if key == HASH_SEED:
            result.sources += set_sources(cache, without, moved(a.choices, b.choices, keys))
        else:
            ours, theirs = manifest_of(a.plain), manifest_of(b.plain)
            result.sources += listing_sources(
                cache, without, differing_listings(ours, theirs), theirs, bits_of(b.plain)
            )


def _add_origin(result: Explanation, table: TableRows) -> None:
    """The op trace does not see into data frames, so it finds only a later statement that takes an array from one."""
    source = table.read.source
    result.origins = found = result.origins or Origins([], 0, (0, 0), [])
    traced = [
        origin for origin in found.origins if origin.source != source and origin.reason not in ("inputs", "unseen")
    ]
    found.origins = [Origin(table.call, source, "unseen", "a", Step(table.call, source)), *traced]
