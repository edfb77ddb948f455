"""The arguments with which `explain` runs an audit's workload as `check` does."""

from repro_audit.audit.check.config import Audit
from repro_audit.profiles.secrets import shown_settings, shown_target
from repro_audit.profiles.settings import value_text


def explain_arguments(audit: Audit) -> list[str]:
    """Empty where `explain` could not tell rounding from a bug. Call this from the project's folder."""
    spec, keys = audit.spec({}), audit.keys
    if not (keys.target and spec.target.is_traceable):
        return []
    target = shown_target(spec.target, spec.settings)
    settings = shown_settings(spec.settings) if keys.set else {}
    flags = {
        "--profile": [name for name in spec.profiles if name != "default" and not keys.set],
        "--set": [f"{key}={value_text(value)}" for key, value in settings.items()],
        "--input": [name if name == file else f"{name}={file}" for name, file in target.inputs.items()],
        "--dim": [f"{name}={size}" for name, size in target.dims.items()],
        "--collect": target.collect,
        "--keep": target.keep,
        "--leave-out": target.leave_out,
        "--dtype": [target.dtype],
        "--shape": [",".join(map(str, target.shape or ()))],
        "--byte-order": [target.byte_order] * (target.byte_order != "little"),
        "--device": [keys.device],
        "--python": [keys.python],
    }
    words = [word for flag, values in flags.items() for value in values if value for word in (flag, value)]
    return [keys.target, *words, *(["--", *target.args] if target.args else ())]
