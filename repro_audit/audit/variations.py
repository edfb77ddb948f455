"""The single changes that are worth trying on a run, and why the others cannot apply to it."""

from collections.abc import Iterator
from typing import NamedTuple

from repro_audit.interface.setting import CUDA, Way
from repro_audit.profiles.settings import ISA_KEYS, meanings_of, observations
from repro_audit.profiles.table import TABLE
from repro_audit.profiles.variables import variables_of
from repro_audit.protocol.manifest import Manifest, Value
from repro_audit.registry import frameworks_in

HASH_SEED = "env.PYTHONHASHSEED"


class Variation(NamedTuple):
    key: str
    value: Value
    # Why it cannot apply, or empty.
    skip: str


def variations(base: Manifest) -> list[Variation]:
    return [
        Variation(key, value, _obstacle(key, value, base))
        for key, values in _values(base)
        for value in values
        if value != effective(key, base)
    ]


def effective(key: str, base: Manifest) -> Value | None:
    """The value that a key had in a run, whether or not it was set."""
    if key == HASH_SEED:
        return str(base.requested.get(key, base.requested.get("seed", 0)))
    if key == "directory_order" and base.requested.get(key, "native") == "native":
        return None
    row = TABLE[key]
    # A library's best kernels are "native" whichever they are.
    seen = [] if key in ISA_KEYS else observations(key, base.environment).values()
    return base.requested.get(key, next(iter(seen), row.neutral if row.usual is None else row.usual))


def _values(base: Manifest) -> Iterator[tuple[str, tuple[Value, ...]]]:
    cores = int(base.environment["cpu.count"])
    yield "threads", tuple(dict.fromkeys((1, 2, cores if cores > 2 else 4)))
    yield from ((key, row.sweep) for key, row in TABLE.items())
    yield HASH_SEED, ("1", "2")


def _obstacle(key: str, value: Value, base: Manifest) -> str:
    if key == HASH_SEED:
        return "" if base.target.is_users_code else "it runs none of your code"
    if key == "directory_order" and base.target.runs_in_worker:
        return "" if base.listings else "it lists no folder"
    facts, row, is_suite = base.environment, TABLE[key], base.target.is_suite
    if not base.target.runs_in_worker:
        return "" if any(variables_of(key, {key: value}).values()) else "a program takes only environment variables"
    if row.needs_inputs:
        return "" if base.inputs and not is_suite else "there is no --input"
    if key in ISA_KEYS and value != "native" and "avx2" not in facts.get("cpu.features", ""):
        return "the CPU has no AVX2"
    ways = (Way.NATIVE, Way.EMULATED, *[Way.SUITE_ONLY] * is_suite)
    used = {name: each for name, each in meanings_of(key).items() if name in frameworks_in(facts) and each.way in ways}
    if not used:
        return "" if row.process else "no framework in use has it"
    ran = {name: {CUDA, *facts.get(f"{name}.compiler", "").split()} for name in used}
    if all(meaning.needs and ran[name].isdisjoint(meaning.needs) for name, meaning in used.items()):
        return "nothing is compiled"
    if key == "compile" and value and is_suite and not base.target.ops:
        return "compiling the whole suite takes too long; narrow it with --ops"
    return ""
