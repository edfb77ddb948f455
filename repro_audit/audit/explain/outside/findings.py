"""Adds the confirmed reads of outside state to an explanation."""

from copy import replace

from repro_audit.align.origins import Origin, Origins
from repro_audit.audit.explain.causes import moved
from repro_audit.audit.explain.control import Control
from repro_audit.audit.explain.nondeterminism import REMEDIES, Diagnosis, examine, fix_of, remedies_for, with_remedy
from repro_audit.audit.explain.outside.between import listing_sources, set_sources
from repro_audit.audit.explain.outside.replays import ReplayTrials
from repro_audit.audit.explain.outside.search import Findings, Search
from repro_audit.audit.explain.result import Explanation, Nondeterminism
from repro_audit.audit.variations import HASH_SEED
from repro_audit.compare.outside import differing_listings
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import bits_of, manifest_of
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.outside import Kind, TableRows
from repro_audit.protocol.trace import Step

_SEED: Settings = {"seed": REMEDIES["seed"][0]}
_KINDS: dict[Kind, Nondeterminism] = {
    "entropy": "unseeded-generator",
    "clock": "clock",
    "directory-order": "directory-order",
    "file": "file",
    "hash-order": "hash-order",
    "workers": "race",
}


def diagnose_with_sources(cache: RunCache, side: Control) -> tuple[Diagnosis, Findings]:
    assert side.disagreement
    diagnosis, target = examine(cache, side), cache.spec(side.choices).target
    if not ((trials := diagnosis.trials) and target.is_users_code and target.runs_in_worker):
        return with_remedy(diagnosis, side), Findings()
    search = Search(ReplayTrials(trials), [*map(manifest_of, side.disagreement)])
    remedies = remedies_for(side, diagnosis.origins.origins if diagnosis.origins else [])
    if next(iter(remedies), "") == "seed" and trials.always_differs() and trials.seems_steady(_SEED):
        # Once the source is confirmed, the setting that seeds it needs no test of its own against luck.
        found = search.run({}, only_workers=False)
        if found.sources and trials.outcome(_SEED, 2) == trials.outcome(_SEED, 0):
            return replace(diagnosis, fix=fix_of(trials, _SEED)), found
        return with_remedy(diagnosis, side), found
    diagnosis = with_remedy(diagnosis, side)
    fix = diagnosis.fix.settings if diagnosis.fix else None
    settings = {key: value for key, value in (fix or remedies).items() if key != "seed"}
    return diagnosis, search.run(settings, only_workers=fix is not None and "seed" not in fix)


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
