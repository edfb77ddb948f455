"""Looks for local settings that reproduce the bits of a capture from elsewhere."""

from collections.abc import Iterator, Mapping

from repro_audit.audit.variations import variations
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import bits_of, manifest_of
from repro_audit.profiles.settings import ISA_KEYS, Settings
from repro_audit.protocol.manifest import Manifest
from repro_audit.storage.tensor import Bundle
from repro_audit.worker.machine import RECORDED_VARIABLES

# What differs from machine to machine when nobody has asked for anything.
_MACHINE_KEYS = ("threads", *ISA_KEYS, "onednn", "flush_denormals", "matmul_precision", "conv_precision")


def reproduce(cache: RunCache, choices: Settings, capture: Bundle, local: Manifest) -> Settings | None:
    """`choices` are the capture's own settings, and `local` describes a run of the target on this machine."""
    wanted, theirs = bits_of(capture), manifest_of(capture).environment
    likely = dict(_implied(theirs, local.environment)) | choices
    variables: Settings = {
        key: theirs[key]
        for key in (f"env.{name}" for name in RECORDED_VARIABLES if "XLA" not in name)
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


def _implied(theirs: Mapping[str, str], ours: Mapping[str, str]) -> Iterator[tuple[str, bool | int | str]]:
    """The settings that make this machine behave as the manifest says the other did."""

    def differs(key: str) -> bool:
        return key in theirs and theirs[key] != ours.get(key)

    for key in ("torch.threads", "env.TF_NUM_INTRAOP_THREADS", "numpy.threads", "cpu.count"):
        if differs(key) and theirs[key].isdigit() and 0 < int(theirs[key]) <= 512:
            yield "threads", int(theirs[key])
            break
    level = _level(theirs.get("cpu.features", ""))
    if differs("cpu.features") and level not in ("native", _level(ours.get("cpu.features", ""))):
        yield from ((key, level) for key in ISA_KEYS)
    for key, fact in (("isa_aten", "torch.kernels"), ("isa_numpy", "numpy.kernels")):
        if differs(fact):
            yield key, _level(theirs[fact])
    if differs("numpy.blas_kernels"):
        core = theirs["numpy.blas_kernels"]
        yield "isa_openblas", "avx2" if core in ("Haswell", "Zen") else "baseline" if core == "Nehalem" else "native"
    for key, fact in (("onednn", "tensorflow.onednn"), ("flush_denormals", "float.flush_to_zero")):
        if differs(fact):
            yield key, theirs[fact] == "true"


def _level(features: str) -> str:
    names = features.lower()
    if "avx512" in names or "x86_v4" in names:
        return "native"
    return "avx2" if "avx2" in names or "x86_v3" in names else "baseline"
