"""The lines behind a difference between two sides that each agree with themselves."""

from collections.abc import Sequence
from copy import replace

from repro_audit.audit.explain.outside.replays import Hold, holding, replay_spec
from repro_audit.audit.explain.outside_reads import Source, of_listing, of_read
from repro_audit.audit.explain.reduce import minimal
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import Bits, bits_of, discard, manifest_of
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Manifest
from repro_audit.protocol.outside import SORTED, Listing


def orders_of(ours: Sequence[Listing], theirs: Manifest) -> dict[str, str]:
    """The orders that make our listings come as they did in the other run, whose lines may have moved."""
    by_names = {each.names: each.order for each in theirs.listings}
    by_id = {each.id: each.order for each in theirs.listings}
    return {each.id: by_id.get(each.id, by_names[each.names]) for each in ours if each.names in by_names}


def listing_sources(
    cache: RunCache, choices: Settings, differing: Sequence[Listing], theirs: Manifest, wanted: Bits
) -> list[Source]:
    """The lines whose listings have to come in the other run's order, for `choices` to give that run's bits."""
    spec, every = cache.spec(choices), orders_of(differing, theirs)

    def at(lines: list[str]) -> dict[str, str]:
        return {each.id: every[each.id] for each in differing if each.source in lines}

    def suffice(lines: list[str]) -> bool:
        return _bits(cache, replace(spec, listing_orders=at(lines))) == wanted

    if not (lines := list(dict.fromkeys(each.source for each in differing))) or not suffice(lines):
        return []
    lines = minimal(lines, suffice)
    # With those lines sorted, the order of all the others must not matter.
    in_order = dict.fromkeys(at(lines), SORTED)
    results = {_bits(cache, replace(spec, listing_orders=orders | in_order)) for orders in ({}, every)}
    runs = 2 if len(results) == 1 and None not in results else 0
    firsts = (next(each for each in differing if each.source == line) for line in lines)
    return [replace(of_listing(each), verified_by=0 if each.inner_source else runs) for each in firsts]


def set_sources(cache: RunCache, a: Settings, b: Settings) -> list[Source]:
    """The sets that have to be sorted for two hash seeds to give the same bits."""
    logged = cache.runs.attempt(replay_spec(cache, a | holding([Hold.SET.key()])), "looking for sets")
    if isinstance(logged, AuditError):
        return []
    reads = {Hold.SET.key(read.id): read for read in manifest_of(logged).reads if read.kind == "hash-order"}

    def suffice(keys: list[str]) -> bool:
        first, second = (_bits(cache, replay_spec(cache, side | holding(keys))) for side in (a, b))
        return first is not None and first == second

    keys = minimal(list(reads), suffice) if reads and suffice(list(reads)) else []
    return [replace(of_read(reads[key]), verified_by=2) for key in keys]


def _bits(cache: RunCache, spec: RunSpec) -> Bits | None:
    capture = cache.runs.attempt(spec, "replaying outside state")
    if isinstance(capture, AuditError):
        return None
    discard(capture)
    return bits_of(capture)
