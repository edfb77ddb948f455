"""Which settings an export cannot carry, or carries only in part, and why."""

from repro_audit.profiles.passes import PASSES
from repro_audit.profiles.settings import CANNOT, EMULATED, PROCESS, Settings, setting_for
from repro_audit.profiles.switches import tensorflow_tf32

TITLES = {"torch": "PyTorch", "tensorflow": "TensorFlow", "onnx": "ONNX Runtime", "numpy": "NumPy"}

_PRECISIONS = ("matmul_precision", "conv_precision")
_AROUND_THE_WORKLOAD = {
    "output_dtype": "repro-audit casts the outputs itself",
    "batch_split": "repro-audit splits the inputs itself",
    "layout": "repro-audit lays the inputs out itself",
}
_COMPILE_BY_HAND = {
    "torch": "wrap your model in torch.compile(model, dynamic=False)",
    "tensorflow": "wrap your model in tf.function(model, jit_compile=True)",
}
_GPU_ONLY = "holds on a GPU that has TF32; anywhere else, needs repro-audit's emulation"


def emulated(framework: str, settings: Settings) -> dict[str, str]:
    """The keys that repro-audit carries out itself, each with the reason that an export gives."""
    reasons = {}
    for key, value in settings.items():
        if value == setting_for(key).neutral:
            continue
        if key in _AROUND_THE_WORKLOAD:
            reasons[key] = _AROUND_THE_WORKLOAD[key]
        elif key == "compile" and framework in _COMPILE_BY_HAND:
            reasons[key] = _COMPILE_BY_HAND[framework]
        elif key in EMULATED[framework]:
            native = value == "tf32" and _has_tf32_switch(framework, settings)
            reasons[key] = _GPU_ONLY if native else "needs repro-audit's emulation"
    return reasons


def omitted(framework: str, settings: Settings) -> dict[str, str]:
    """The emulated keys, and those that the framework cannot honour at all."""
    reasons = emulated(framework, settings)
    return {key: reason for key in settings if (reason := reasons.get(key) or _unsupported(framework, key, settings))}


def idle(framework: str, settings: Settings) -> list[str]:
    """The keys that have nothing to act on, in the framework or in the NumPy beside it."""
    acting = {framework, "numpy", PROCESS}
    return [key for key in settings if key.startswith("ascend.") or not acting & setting_for(key).meaning.keys()]


def caveats(framework: str, settings: Settings) -> list[str]:
    """Where the exported lines do less than a worker does."""
    notes = []
    if "seed" in settings:
        notes.append("seed reaches the global generators only. Pass a seed to each one you create, as default_rng(0).")
    if framework == "torch" and settings.get("autocast", "off") != "off":
        notes.append(
            "autocast holds on this thread only, and in backward passes too. "
            "Call backward() inside `with torch.autocast(device, enabled=False):`."
        )
    if settings.get("flush_denormals"):
        notes.append("flush_denormals does not reach GPU kernels.")
    if int(settings.get("threads", 1)) > 1:
        notes.append("NumPy's BLAS takes more threads than the machine has cores only if threadpoolctl is installed.")
    return notes


def _has_tf32_switch(framework: str, settings: Settings) -> bool:
    return framework == "torch" or (framework == "tensorflow" and tensorflow_tf32(settings))


def _unsupported(framework: str, key: str, settings: Settings) -> str | None:
    row, value, title = setting_for(key), settings[key], TITLES[framework]
    if key.startswith("passes.") and key.removeprefix("passes.") not in PASSES[framework]:
        return f"{title} has no pass of this name"
    if framework == "tensorflow" and key == "flush_denormals" and not value:
        return "TensorFlow's CPU ops always flush"
    if framework == "onnx" and key in _PRECISIONS and value == "tf32":
        return "holds with the CUDA provider only"
    cannot = row.meaning.get(framework) == CANNOT or (framework == "onnx" and key in _PRECISIONS)
    return f"{title} has no such mode" if cannot and value != row.neutral else None
