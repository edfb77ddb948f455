"""A worker's command line and environment."""

import functools
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from repro_audit.errors import AuditError, suggest
from repro_audit.execute.interpreter import audited_python, is_own
from repro_audit.execute.spec import RunSpec
from repro_audit.interface.spec import Launch
from repro_audit.profiles.variables import environment_for
from repro_audit.protocol.borrowed_libraries import borrowed_paths
from repro_audit.registry import FRAMEWORKS

QEMU = "qemu-x86_64"
_LAUNCH_SCRIPT = str(Path(__file__).absolute().parents[1] / "worker" / "launch" / "repro_audit.py")

_UNBUFFERED = {"PYTHONUNBUFFERED": "1"}


def worker_command(spec: RunSpec, job_file: Path) -> list[str]:
    # With -B, the worker keeps bytecode out of an environment that is not ours.
    return [*python_command(spec), *([] if is_own(spec.python) else ["-B"]), _LAUNCH_SCRIPT, str(job_file)]


def python_command(spec: RunSpec) -> list[str]:
    python = audited_python(spec.python)
    return [*_launcher(spec.launcher, python), *emulator(spec.cpu), python]


def worker_environment(spec: RunSpec) -> dict[str, str]:
    changes = environment_for(spec.settings, os.environ)
    if spec.poison:
        changes["MALLOC_PERTURB_"] = str(spec.poison ^ 0xFF)
    if spec.checkout:
        changes["PWD"] = spec.folder
    launch = Launch(spec.target, spec.device)
    for framework in FRAMEWORKS.values():
        # Set for this machine, `host_variables` would make an emulated CPU run the host's kernels, or die on them.
        changes = framework.quiet_variables | dict.fromkeys(framework.host_variables if spec.cpu else ()) | changes
        changes |= framework.launch_variables(launch)
    if spec.device.startswith("cuda:"):
        changes["CUDA_VISIBLE_DEVICES"] = _visible_gpu(int(spec.device.removeprefix("cuda:")))
    elif launch.hides_gpus:
        changes["CUDA_VISIBLE_DEVICES"] = ""
    return {
        name: value
        for name, value in (os.environ | _UNBUFFERED | borrowed_paths() | changes).items()
        if value is not None
    }


def emulator(cpu: str) -> tuple[str, ...]:
    if not cpu:
        return ()
    if not shutil.which(QEMU):
        raise AuditError(f"--cpu needs {QEMU}, which is not installed.\nInstall it with: apt-get install qemu-user")
    model = cpu.partition(",")[0]
    if model not in _cpu_models():
        raise AuditError(f"QEMU has no CPU model {model!r}. {suggest(model, _cpu_models())}")
    return QEMU, "-cpu", f"{cpu},check=off"


def emulator_defects(frameworks: list[str]) -> list[str]:
    """Differences that come from the emulator would otherwise be put down to the CPU."""
    version = subprocess.run([QEMU, "--version"], capture_output=True, text=True).stdout
    defects = (defect for name in frameworks for defect in FRAMEWORKS[name].emulator_defects.items())
    return [text for affected, text in defects if affected in version]


def _launcher(launcher: str, python: str) -> list[str]:
    try:
        words = shlex.split(launcher)
    except ValueError as error:
        raise AuditError(f"cannot read the launcher {launcher!r}: {error}.") from None
    if not words:
        return []
    program = shutil.which(words[0]) or shutil.which(words[0], path=os.path.dirname(python))
    if program is None:
        raise AuditError(f"there is no launcher {words[0]!r}, or it is not executable.")
    # A framework's launcher may expect a script, and is given a whole command line.
    known = {name: flags for framework in FRAMEWORKS.values() for name, flags in framework.launchers.items()}
    return [program, *words[1:], *(flag for word in words for flag in known.get(os.path.basename(word), ()))]


def _visible_gpu(index: int) -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return str(index)
    if index >= len(names := list(filter(None, visible.split(",")))):
        raise AuditError(f"--device cuda:{index}: CUDA_VISIBLE_DEVICES leaves {len(names)} GPUs visible.")
    return names[index]


@functools.cache
def _cpu_models() -> list[str]:
    listing = subprocess.run([QEMU, "-cpu", "help"], capture_output=True, text=True).stdout
    return re.findall(r"^(?:x86)? +(\S+)", listing.partition("Recognized")[0], re.MULTILINE)
