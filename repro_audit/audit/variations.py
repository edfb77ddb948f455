"""The single changes that are worth trying on a run, and why the others cannot apply to it."""

from collections.abc import Iterator
from typing import NamedTuple

from repro_audit.execute.run_cache import frameworks_of
from repro_audit.profiles.settings import CANNOT, ISA_KEYS, PROCESS, TABLE
from repro_audit.profiles.variables import variables_of
from repro_audit.protocol.manifest import Manifest, Value

_FLIPPED = ("onednn", "deterministic", "flush_denormals", "approx_sqrt", "exact_sqrt", "fast_math", "fusion", "compile")
_CHOSEN = ("matmul_precision", "conv_precision", "autocast", "layout")
_COMPILER_KEYS = ("fusion", "fast_math", "isa_xla")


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
    facts = base.environment
    unset: dict[str, Value] = {
        "threads": int(facts.get("torch.threads") or facts.get("numpy.threads") or facts["cpu.count"]),
        "onednn": facts.get("tensorflow.onednn", "true") == "true",
        "flush_denormals": facts["float.flush_to_zero"] == "true",
        "fusion": True,
        "compile": "torch.compiler" in facts or "xla" in facts.get("tensorflow.compiler", ""),
    }
    return base.requested.get(key, unset.get(key, TABLE[key].neutral))


def _values(base: Manifest) -> Iterator[tuple[str, tuple[Value, ...]]]:
    cores = int(base.environment["cpu.count"])
    yield "threads", tuple(dict.fromkeys((1, 2, cores if cores > 2 else 4)))
    for key in (*ISA_KEYS, *_CHOSEN):
        values = TABLE[key].values
        assert isinstance(values, tuple)
        yield key, values[::-1] if key in ISA_KEYS else values
    yield from ((key, (False, True)) for key in _FLIPPED)
    yield "batch_split", (1,)


def _obstacle(key: str, value: Value, base: Manifest) -> str:
    facts, meaning = base.environment, TABLE[key].meaning
    if base.target.kind == "exec":
        return "" if any(variables_of(key, {key: value}).values()) else "a program takes only environment variables"
    if key in ("batch_split", "layout"):
        return "" if base.inputs and base.target.kind != "suite" else "there is no --input"
    if key in ISA_KEYS and value != "native" and "avx2" not in facts.get("cpu.features", ""):
        return "the CPU has no AVX2"
    used = [name for name in frameworks_of(base) if meaning.get(name, CANNOT) != CANNOT]
    used = [name for name in used if base.target.kind == "suite" or not meaning[name].startswith("op suite only")]
    if not used and PROCESS not in meaning:
        return "no framework in use has it"
    compilers = f"{facts.get('torch.compiler', '')} {facts.get('tensorflow.compiler', '')}".split()
    if key in _COMPILER_KEYS and "onnx" not in used and not ("xla" in compilers if key == "isa_xla" else compilers):
        return "nothing is compiled"
    if key == "compile" and value and base.target.kind == "suite" and not base.target.ops:
        return "compiling the whole suite takes too long; narrow it with --ops"
    return ""
