"""Which settings an export cannot carry, or carries only in part, and why."""

from repro_audit.interface.setting import Choice, Switch, Way
from repro_audit.profiles.settings import Settings, is_foreign, meanings_of, setting_for
from repro_audit.registry import BASE, FRAMEWORKS

_GPU_ONLY = "holds on a GPU that has TF32; anywhere else, needs repro-audit's emulation"


def switches_of(framework: str, key: str, settings: Settings) -> list[Switch]:
    meaning = meanings_of(key).get(framework)
    return meaning.switches(Choice(key, settings)) if meaning else []


def emulated(framework: str, settings: Settings) -> dict[str, str]:
    """The keys that repro-audit carries out itself, each with the reason that an export gives."""
    return {key: reason for key in settings if (reason := _emulated(framework, key, settings))}


def omitted(framework: str, settings: Settings) -> dict[str, str]:
    """The emulated keys, and those that the framework cannot honour at all."""
    reasons = emulated(framework, settings)
    return {key: reason for key in settings if (reason := _unsupported(framework, key, settings) or reasons.get(key))}


def idle(framework: str, settings: Settings) -> list[str]:
    """The keys that have nothing to act on, in the framework or in the one that is always loaded beside it."""
    acting = [key for key in settings if setting_for(key).process or {framework, BASE.name} & meanings_of(key).keys()]
    return [key for key in settings if key.startswith("ascend.") or key not in acting]


def caveats(framework: str, settings: Settings) -> list[str]:
    """Where the exported lines do less than a worker does."""
    notes = []
    if "seed" in settings:
        notes.append("seed reaches the global generators only. Pass a seed to each one you create, as default_rng(0).")
    if settings.get("flush_denormals"):
        notes.append("flush_denormals does not reach GPU kernels.")
    return list(dict.fromkeys((*notes, *FRAMEWORKS[framework].export_notes(settings), *BASE.export_notes(settings))))


def _emulated(framework: str, key: str, settings: Settings) -> str:
    spec, row, value = FRAMEWORKS[framework], setting_for(key), settings[key]
    meaning = meanings_of(key).get(framework)
    if value == row.neutral:
        return ""
    if meaning and meaning.way in (Way.EMULATED, Way.SUITE_ONLY) and value not in meaning.own_values:
        return _GPU_ONLY if value == "tf32" and spec.native_tf32(settings) else "needs repro-audit's emulation"
    return spec.compile_advice if key == "compile" else row.wrapper


def _unsupported(framework: str, key: str, settings: Settings) -> str:
    spec, meaning, value = FRAMEWORKS[framework], meanings_of(key).get(framework), settings[key]
    if key.startswith("passes.") and key.removeprefix("passes.") not in spec.passes:
        return f"{spec.title} has no pass of this name"
    if meaning is None or value == setting_for(key).neutral:
        return ""
    cannot = meaning.way is Way.UNSUPPORTED or is_foreign(key, value, framework)
    return meaning.limits.get(value, f"{spec.title} has no such mode" if cannot else "")
