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
from repro_audit.profiles.variables import environment_for
from repro_audit.protocol.borrowed import borrowed_paths

QEMU = "qemu-x86_64"
_LAUNCH_SCRIPT = str(Path(__file__).absolute().parents[1] / "worker" / "launch" / "repro_audit.py")

_QUIET = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PYTHONUNBUFFERED": "1",
}

# Set for this machine, these would make an emulated CPU run the host's kernels, or die on them.
_FORCE_KERNELS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "ATEN_CPU_CAPABILITY", "NPY_ENABLE_CPU_FEATURES")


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
    return {
        name: value for name, value in (os.environ | _QUIET | borrowed_paths() | changes).items() if value is not None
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


def emulator_defects(with_tensorflow: bool) -> list[str]:
    """Differences that come from the emulator would otherwise be put down to the CPU."""
    defects = ["Unlike a real CPU, QEMU flushes float16 subnormals in TensorFlow."] * with_tensorflow
    if "version 7.2" in subprocess.run([QEMU, "--version"], capture_output=True, text=True).stdout:
        defects.append("QEMU 7.2 gets some AVX2 gathers wrong, which reorders the ties in NumPy's argsort.")
    return defects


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
