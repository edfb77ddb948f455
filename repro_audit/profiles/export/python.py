"""Settings as plain Python for one framework: the very lines that a worker runs."""

import textwrap

from repro_audit.profiles.export import coverage
from repro_audit.profiles.export.comments import WIDTH, header, joined
from repro_audit.profiles.export.environment import as_python, changes_for
from repro_audit.profiles.onnx_options import session_plan
from repro_audit.profiles.settings import Settings
from repro_audit.profiles.switches import MODULES, switches_of

_IMPORTS = {"torch": "import torch", "tensorflow": "import tensorflow as tf", "onnx": "import onnxruntime as ort"}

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

_BLAS_THREADS = """\
try:
    import threadpoolctl
except ImportError:
    pass  # OPENBLAS_NUM_THREADS decides, up to the number of cores.
else:
    threadpoolctl.threadpool_limits({}, "blas")"""


def python_lines(framework: str, settings: Settings) -> list[str]:
    """The imports and statements that apply the settings at run time, for the top of a script.

    Environment variables are not among them. For "onnx" they define `onnx_session(path)`.
    """
    sections = [_before_imports(settings), _numpy(framework, settings)]
    if framework != "numpy":
        sections += [_imports(framework, settings), _statements(framework, settings)]
    if framework == "onnx":
        sections.append(_onnx_session(settings))
    return joined(*sections).splitlines()


def left_out(framework: str, settings: Settings) -> list[str]:
    """The keys that need repro-audit's emulation, so that `python_lines` does not reproduce them on a CPU."""
    return list(coverage.emulated(framework, settings))


def python_export(framework: str, settings: Settings, source: str) -> str:
    purpose = f"For {coverage.TITLES[framework]}: paste it at the top of your main script, before any other import."
    notes = coverage.caveats(framework, settings)
    omitted = coverage.omitted(framework, settings)
    if idle := [key for key in coverage.idle(framework, settings) if key not in omitted]:
        notes.append(f"{coverage.TITLES[framework]} has nothing for these to act on: {', '.join(idle)}.")
    return joined(
        header(purpose, source, settings, omitted, notes),
        as_python(changes_for(settings, framework)),
        python_lines(framework, settings),
    )


def _before_imports(settings: Settings) -> list[str]:
    flush = _FLUSH.split("\n") if settings.get("flush_denormals") else []
    seed = ["import random", "", f"random.seed({settings['seed']})"] if "seed" in settings else []
    return [*flush, "", *seed] if flush and seed else flush + seed


def _numpy(framework: str, settings: Settings) -> list[str]:
    statements = [f"np.random.seed({settings['seed']})"] if "seed" in settings else []
    if "threads" in settings:
        statements.append(_BLAS_THREADS.format(settings["threads"]))
    if statements:
        return ["import numpy as np", "", *statements]
    return ["import numpy as np"] if framework == "numpy" else []


def _imports(framework: str, settings: Settings) -> list[str]:
    modules = {switch.module for key in settings for switch in switches_of(framework, key, settings)}
    return [_IMPORTS[framework], *([f"import {MODULES['inductor']} as inductor"] if "inductor" in modules else [])]


def _statements(framework: str, settings: Settings) -> list[str]:
    writes = [switch.write for key in settings for switch in switches_of(framework, key, settings) if switch.write]
    if framework == "torch" and "flush_denormals" in settings:
        # Threads copy the mode when the first parallel op creates them.
        writes.insert(0, f"torch.set_flush_denormal({settings['flush_denormals']})")
    if framework == "onnx" and "seed" in settings:
        writes.append(f"ort.set_seed({settings['seed']})")
    return list(dict.fromkeys(writes))


def _onnx_session(settings: Settings) -> list[str]:
    plans = [session_plan(key, settings) for key in settings]
    body = ["options = ort.SessionOptions()"]
    for plan in plans:
        body += [f"options.{name} = {source}" for name, source in plan.attributes.items()]
        body += [f"options.add_session_config_entry({name!r}, {text!r})" for name, text in plan.entries.items()]
    body = list(dict.fromkeys(body))
    if cuda := {name: text for plan in plans for name, text in plan.cuda.items()}:
        body.append(f"cuda = {cuda!r}")
        body.append("providers = [(name, cuda if name == 'CUDAExecutionProvider' else {}) for name in providers]")
    arguments = "path, options, list(providers)"
    if disabled := list(dict.fromkeys(name for plan in plans for name in plan.disabled)):
        body += textwrap.wrap(f"disabled = {disabled!r}", WIDTH - 4, subsequent_indent="    ")
        arguments += ", disabled_optimizers=disabled"
    body.append(f"return ort.InferenceSession({arguments})")
    return ["def onnx_session(path, providers=('CPUExecutionProvider',)):", *(f"    {line}" for line in body)]
