"""Reduces the choices that differ between two sides to those that turn A's bits into B's."""

from collections.abc import Sequence
from contextlib import suppress

from repro_audit.audit.explain.reduce import minimal
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import RunCache, idle_keys
from repro_audit.execute.runs import bits_of, manifest_of
from repro_audit.profiles.settings import Settings
from repro_audit.registry import FRAMEWORKS
from repro_audit.storage.tensor import Bundle


def differing_keys(a: Settings, b: Settings) -> list[str]:
    return [key for key in {**a, **b} if a.get(key) != b.get(key)]


def moved(a: Settings, b: Settings, keys: Sequence[str]) -> Settings:
    """A, with these keys as B has them."""
    return {key: value for key, value in a.items() if key not in keys} | {key: b[key] for key in keys if key in b}


def find_causes(cache: RunCache, a: Settings, b: Settings, captures: tuple[Bundle, Bundle]) -> list[str]:
    """Keys that turn A's bits into B's, with none to spare. One lucky run can mislead this, so `confirm` follows."""
    before, wanted = map(bits_of, captures)
    keys, idle = differing_keys(a, b), idle_keys(*captures)
    active = [key for key in keys if key not in idle]

    def suffice(some: list[str]) -> bool:
        return cache.bits(moved(a, b, some), keep=True) == wanted

    # Most differences have one cause, and halving finds it in the fewest runs.
    suspects = active
    while len(suspects) > 1:
        first, second = _halves(cache, a, b, suspects)
        if (bits := cache.bits(moved(a, b, first), keep=True)) not in (before, wanted):
            break
        suspects = first if bits == wanted else second
    if len(suspects) == 1 and suffice(suspects):
        return suspects
    # The keys that had nothing to act on are tried only if the others turn out not to be enough.
    likely = minimal(active, suffice)
    causes = likely if likely and suffice(likely) else minimal(sorted(keys, key=idle.__contains__), suffice)
    return causes if suffice(causes) else keys


def _halves(cache: RunCache, a: Settings, b: Settings, keys: list[str]) -> tuple[list[str], list[str]]:
    """Keys that need no other fork server go together, since trying them costs next to nothing."""
    if cache.runs.forking:
        with suppress(AuditError):
            cheap = [key for key in keys if cache.runs.share_a_server(cache.spec(moved(a, b, [key])), cache.spec(a))]
            if 0 < len(cheap) < len(keys):
                return cheap, [key for key in keys if key not in cheap]
        if len(keys) == 2:
            # The second is needed either way, as the cause or as its contrast, so both servers start at once.
            cache.bits_of_each([moved(a, b, [key]) for key in keys], keep=True)
    return keys[: len(keys) // 2], keys[len(keys) // 2 :]


def find_passes(
    cache: RunCache, a: Settings, b: Settings, causes: list[str], captures: Sequence[Bundle]
) -> dict[str, bool]:
    """The fewest rewrites to turn off for the bits of `fusion=false`, and whether each alone changes those bits."""
    pair = moved(a, b, causes), moved(a, b, [key for key in causes if key != "fusion"])
    unfused, fused = pair if pair[0].get("fusion") is False else pair[::-1]
    reports = [row for capture in captures for row in manifest_of(capture).settings if row.key == "fusion"]
    names = list(
        dict.fromkeys(name for row in reports if row.status == "applied" for name in FRAMEWORKS[row.framework].passes)
    )
    if unfused.get("fusion") is not False or not names:
        return {}
    wanted = cache.bits(unfused)

    def without(some: Sequence[str]) -> Settings:
        return fused | {f"passes.{name}": False for name in some}

    if wanted is None or cache.bits(without(names)) != wanted:
        return {}
    needed = minimal(names, lambda some: cache.bits(without(some)) == wanted)
    alone = cache.bits_of_each([without([other for other in needed if other != name]) for name in needed])
    return {name: bits != wanted for name, bits in zip(needed, alone, strict=True)}
