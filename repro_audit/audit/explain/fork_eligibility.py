"""Decides whether the rest of an explanation may use forked runs, which skip the imports."""

from copy import replace

from repro_audit.audit.explain.control import Control
from repro_audit.execute.command import worker_environment
from repro_audit.execute.fork_server import fixes_hash_seed
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import POISONS, Forking, bits_of, discard, manifest_of
from repro_audit.protocol.outside import Watch


def try_forking(cache: RunCache, a: Control, b: Control) -> None:
    """A fork of each side has to give that side's bits. That also shows that each side's settings act in a fork.

    Forks share a hash seed, so these two runs are watched for code of the user's that depends on it. They are no
    evidence for a cause, since they would have been dropped had they come out otherwise.
    """
    runs, sides = cache.runs, {"A": a, "B": b}
    specs = {name: cache.spec(side.choices, poison=POISONS[0]) for name, side in sides.items()}
    unfixed = [name for name, spec in specs.items() if not fixes_hash_seed(worker_environment(spec))]
    for name in unfixed:
        if specs[name].target.is_users_code:
            specs[name] = replace(specs[name], watch=Watch(sets=True))
    captures = runs.try_forks([(spec, f"side {name}, forked") for name, spec in specs.items()])
    forked = [(capture, side) for capture, side in zip(captures, sides.values(), strict=True) if capture]
    for capture, _ in forked:
        discard(capture)
    if len(forked) < 2 or any(bits_of(capture) != bits_of(side.plain) for capture, side in forked):
        runs.stop_forking()
        return
    reads_hash_order = any(read.kind == "hash-order" for capture, _ in forked for read in manifest_of(capture).reads)
    runs.forking = Forking.TO_SEARCH if reads_hash_order or len(unfixed) == 1 else Forking.TO_PROVE
