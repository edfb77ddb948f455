"""Adds the confirmed reads of outside state to an explanation."""

from repro_audit.align.origins import Origin, Origins
from repro_audit.audit.explain.causes import moved
from repro_audit.audit.explain.control import Control
from repro_audit.audit.explain.nondeterminism import REMEDIES, Diagnosis, remedies_for
from repro_audit.audit.explain.outside.between import listing_sources, set_sources
from repro_audit.audit.explain.outside.replays import ReplayTrials
from repro_audit.audit.explain.outside.search import Search
from repro_audit.audit.explain.result import Explanation, Nondeterminism
from repro_audit.audit.variations import HASH_SEED
from repro_audit.compare.outside import differing_listings
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import bits_of, manifest_of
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


def add_sources_of_nondeterminism(cache: RunCache, result: Explanation, side: Control, diagnosis: Diagnosis) -> None:
    assert side.disagreement and result.instability
    target = cache.spec(side.choices).target
    if not (diagnosis.trials and target.is_users_code and target.runs_in_worker):
        return
    fix = diagnosis.fix.settings if diagnosis.fix else None
    remedies = {key: value for key, value in (fix or remedies_for(side, [])).items() if key != "seed"}
    search = Search(ReplayTrials(diagnosis.trials), [*map(manifest_of, side.disagreement)])
    found = search.run(remedies, only_workers=fix is not None and "seed" not in fix)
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
