"""Looks for local settings that reproduce the bits of a capture from elsewhere."""

from collections.abc import Iterator, Mapping

from repro_audit.audit.variations import variations
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import bits_of, manifest_of
from repro_audit.interface.setting import isa_level
from repro_audit.profiles.settings import ISA_KEYS, Settings, observations
from repro_audit.protocol.manifest import Manifest, Value
from repro_audit.registry import FRAMEWORKS
from repro_audit.storage.tensor import Bundle
from repro_audit.worker.machine import RECORDED_VARIABLES

# What differs from machine to machine when nobody has asked for anything.
_MACHINE_KEYS = ("threads", *ISA_KEYS, "onednn", "flush_denormals", "matmul_precision", "conv_precision")
# Another machine's flags may name its files, or be unknown to this version and abort it.
_COMPILER_FLAGS = {name for spec in FRAMEWORKS.values() for name in spec.flag_lists}


def reproduce(cache: RunCache, choices: Settings, capture: Bundle, local: Manifest) -> Settings | None:
    """`choices` are the capture's own settings, and `local` describes a run of the target on this machine."""
    wanted, theirs = bits_of(capture), manifest_of(capture).environment
    likely = dict(_implied(theirs, local.environment)) | choices
    variables: Settings = {
        key: theirs[key]
        for key in (f"env.{name}" for name in RECORDED_VARIABLES if name not in _COMPILER_FLAGS)
        if key in theirs and theirs[key] != local.environment.get(key)
    }
    # One library may have kept to its best kernels where the others did not.
    one_less = [{key: value for key, value in likely.items() if key != left} for left in likely.keys() - choices.keys()]
    one_more = [
        likely | {variation.key: variation.value}
        for variation in variations(local)
        if variation.key in _MACHINE_KEYS and not variation.skip
    ]
    pairs = (one_more[start : start + 2] for start in range(0, len(one_more), 2))
    for batch in ([choices], [likely], [likely | variables, choices | variables], one_less, *pairs):
        for candidate, bits in zip(batch, cache.bits_of_each(batch), strict=True):
            if bits == wanted:
                return candidate
    return None


def _implied(theirs: Mapping[str, str], ours: Mapping[str, str]) -> Iterator[tuple[str, Value]]:
    """The settings that make this machine behave as the manifest says the other did. Later ones win."""
    level = isa_level(theirs.get("cpu.features"))
    if level and level not in ("native", isa_level(ours.get("cpu.features", ""))):
        yield from ((key, level) for key in ISA_KEYS)
    for key in _MACHINE_KEYS:
        here = observations(key, ours)
        for source, value in observations(key, theirs).items():
            if value != here.get(source) and (key != "threads" or 0 < int(value) <= 512):
                yield key, value
                break
