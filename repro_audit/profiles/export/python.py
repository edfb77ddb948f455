"""Settings as plain Python for one framework: the very lines that a worker runs."""

from repro_audit.profiles.export import coverage
from repro_audit.profiles.export.comments import header, joined
from repro_audit.profiles.export.environment import as_python, changes_for
from repro_audit.profiles.settings import Settings
from repro_audit.registry import BASE, FRAMEWORKS

_FLUSH = """\
import ctypes
import platform

# Flush subnormals to zero. A thread inherits the mode, so this goes before NumPy starts any.
if platform.system() == "Linux":
    _state = (ctypes.c_uint32 * 16)()
    _word, _bits = {"x86_64": (7, 0x8040), "aarch64": (0, 1 << 24)}[platform.machine()]
    ctypes.CDLL(None).fegetenv(_state)
    _state[_word] |= _bits
    ctypes.CDLL(None).fesetenv(_state)"""


def python_lines(framework: str, settings: Settings) -> list[str]:
    """The imports and statements that apply the settings at run time, for the top of a script.

    Environment variables are not among them.
    """
    sections = [_before_imports(settings)]
    for spec in {BASE.name: BASE, framework: FRAMEWORKS[framework]}.values():
        switches = [each for key in settings for each in coverage.switches_of(spec.name, key, settings) if each.write]
        used = {switch.module for switch in switches}
        imports = [
            f"import {module}" + f" as {alias}" * (alias != module)
            for alias, module in spec.switch_modules.items()
            if alias in used or module == spec.module
        ]
        sections += [imports, list(dict.fromkeys(switch.write for switch in switches)), spec.export_lines(settings)]
    return joined(*sections).splitlines()


def left_out(framework: str, settings: Settings) -> list[str]:
    """The keys that need repro-audit's emulation, so that `python_lines` does not reproduce them on a CPU."""
    return list(coverage.emulated(framework, settings))


def python_export(framework: str, settings: Settings, source: str) -> str:
    purpose = f"For {FRAMEWORKS[framework].title}: paste it at the top of your main script, before any other import."
    notes = coverage.caveats(framework, settings)
    omitted = coverage.omitted(framework, settings)
    if idle := [key for key in coverage.idle(framework, settings) if key not in omitted]:
        notes.append(f"{FRAMEWORKS[framework].title} has nothing for these to act on: {', '.join(idle)}.")
    return joined(
        header(purpose, source, settings, omitted, notes),
        as_python(changes_for(settings, framework)),
        python_lines(framework, settings),
    )


def _before_imports(settings: Settings) -> list[str]:
    flush = _FLUSH.split("\n") if settings.get("flush_denormals") else []
    seed = ["import random", "", f"random.seed({settings['seed']})"] if "seed" in settings else []
    return [*flush, "", *seed] if flush and seed else flush + seed
