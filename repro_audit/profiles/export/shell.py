"""Settings as POSIX shell: the environment variables, and the names of the settings that need more."""

from repro_audit.profiles.export import coverage
from repro_audit.profiles.export.comments import header, joined
from repro_audit.profiles.export.environment import as_shell, changes_for, is_shell_name
from repro_audit.profiles.settings import Settings, meanings_of
from repro_audit.registry import FRAMEWORKS


def shell_export(settings: Settings, source: str, framework: str | None = None) -> str:
    """With a `framework`, the variables and the omissions of the others are not listed."""
    frameworks = [framework] if framework else list(FRAMEWORKS)
    omissions = {name: coverage.omitted(name, settings) for name in frameworks}
    left_out = {key: reason for key in settings if (reason := _reason(key, settings, omissions))}
    notes = []
    if int(settings.get("threads", 1)) > 1:
        notes.append("OpenBLAS takes no more threads from its variable than the machine has cores.")
    purpose = "For a POSIX shell: source it, then start your program from the same shell."
    return joined(header(purpose, source, settings, left_out, notes), as_shell(changes_for(settings, framework)))


def _reason(key: str, settings: Settings, omissions: dict[str, dict[str, str]]) -> str:
    if key.startswith("env."):
        return "" if is_shell_name(key.removeprefix("env.")) else "a shell cannot set a variable of this name"
    if key.startswith("ascend."):
        return "for Ascend: see --to ascend"
    by_reason: dict[str, list[str]] = {}
    for framework, omitted in omissions.items():
        reason = omitted.get(key) or (_needs_a_call(framework, key, settings) and "needs the Python export")
        if reason:
            by_reason.setdefault(reason, []).append(framework)
    return "; ".join(
        reason if len(names) == len(omissions) else f"{', '.join(names)}: {reason}"
        for reason, names in by_reason.items()
    )


def _needs_a_call(framework: str, key: str, settings: Settings) -> bool:
    if key == "seed" or (key == "flush_denormals" and settings[key]):
        return True
    meaning, lines = meanings_of(key).get(framework), FRAMEWORKS[framework].export_lines
    if meaning is None or meaning.variables_suffice:
        return False
    writes = any(switch.write for switch in coverage.switches_of(framework, key, settings))
    return writes or lines({key: settings[key]}) != lines({})
