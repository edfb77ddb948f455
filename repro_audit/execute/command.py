"""A worker's command line and environment."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from repro_audit import __version__
from repro_audit.errors import AuditError, suggest
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.variables import environment_for

QEMU = "qemu-x86_64"
# Where the package is missing, Python prints this and nothing else tells.
NOT_INSTALLED = re.compile(r"No module named '?repro_audit|Unknown option: -P")

_QUIET = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PYTHONUNBUFFERED": "1",
}

# Set for this machine, these would make an emulated CPU run the host's kernels, or die on them.
_FORCE_KERNELS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "ATEN_CPU_CAPABILITY", "NPY_ENABLE_CPU_FEATURES")


def worker_command(spec: RunSpec, job_file: Path) -> list[str]:
    # -P keeps the user's folder off the path until the worker's own imports are done.
    return [*python_command(spec), "-P", "-m", "repro_audit.worker", __version__, str(job_file)]


def python_command(spec: RunSpec) -> list[str]:
    return [*_launcher(spec.launcher), *emulator(spec.cpu), _python(spec.python)]


def worker_environment(spec: RunSpec) -> dict[str, str]:
    changes = environment_for(spec.settings, os.environ)
    if spec.poison:
        changes["MALLOC_PERTURB_"] = str(spec.poison ^ 0xFF)
    if spec.cpu:
        changes = dict.fromkeys(_FORCE_KERNELS) | changes
    if spec.target.path.lower().endswith(".keras"):
        changes["KERAS_BACKEND"] = "tensorflow"
    if spec.target.kind == "suite" and "cuda" in spec.device:
        # TensorFlow would take all of the GPU's memory, and ONNX Runtime runs after it.
        changes["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    if spec.device.startswith("cuda:"):
        changes["CUDA_VISIBLE_DEVICES"] = _visible_gpu(int(spec.device.removeprefix("cuda:")))
    elif spec.device == "cpu" or (not spec.device and spec.target.kind in ("suite", "model")):
        changes["CUDA_VISIBLE_DEVICES"] = ""
    return {name: value for name, value in (os.environ | _QUIET | changes).items() if value is not None}


def emulator(cpu: str) -> tuple[str, ...]:
    if not cpu:
        return ()
    if not shutil.which(QEMU):
        raise AuditError(f"--cpu needs {QEMU}, which is not installed.\nInstall it with: apt-get install qemu-user")
    model = cpu.partition(",")[0]
    if model not in _cpu_models():
        raise AuditError(f"QEMU has no CPU model {model!r}. {suggest(model, _cpu_models())}")
    return QEMU, "-cpu", f"{cpu},check=off"


def emulator_defects(with_tensorflow: bool) -> list[str]:
    """Differences that come from the emulator would otherwise be put down to the CPU."""
    defects = ["Unlike a real CPU, QEMU flushes float16 subnormals in TensorFlow."] * with_tensorflow
    if "version 7.2" in subprocess.run([QEMU, "--version"], capture_output=True, text=True).stdout:
        defects.append("QEMU 7.2 gets some AVX2 gathers wrong, which reorders the ties in NumPy's argsort.")
    return defects


def install_hint(python: str) -> str:
    """How to install this same copy of repro-audit for another Python."""
    import importlib.metadata
    import json

    source = f"repro-audit=={__version__}"
    if origin := importlib.metadata.distribution("repro-audit").read_text("direct_url.json"):
        record = json.loads(origin)
        vcs = record.get("vcs_info")
        source = f"{vcs['vcs']}+{record['url']}@{vcs['commit_id']}" if vcs else record["url"]
    return (
        f"repro-audit is not installed for {python}, or that is older than Python 3.11.\n"
        f"Install it with: {shlex.join([_python(python), '-m', 'pip', 'install', source])}"
    )


def _python(python: str) -> str:
    if not python:
        return sys.executable
    found = shutil.which(os.path.join(python, "bin", "python") if os.path.isdir(python) else python)
    if found is None:
        raise AuditError(f"there is no Python at {python}. Give the interpreter, or its virtual environment's folder.")
    # Not resolved: a virtual environment's Python is a link to one that does not see its packages.
    return os.path.abspath(found)


def _launcher(launcher: str) -> list[str]:
    try:
        words = shlex.split(launcher)
    except ValueError as error:
        raise AuditError(f"cannot read the launcher {launcher!r}: {error}.") from None
    if not words:
        return []
    program = shutil.which(words[0]) or shutil.which(words[0], path=os.path.dirname(sys.executable))
    if program is None:
        raise AuditError(f"there is no launcher {words[0]!r}, or it is not executable.")
    # torchrun expects a script, and is given a whole command line.
    wants_script = any(os.path.basename(word) in ("torchrun", "torch.distributed.run") for word in words)
    return [program, *words[1:], *(["--no-python"] if wants_script else [])]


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
