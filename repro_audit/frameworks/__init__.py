"""The registry of frameworks. Each has a folder here, whose `runtime` is imported only after the framework is."""

from pathlib import Path
from typing import NamedTuple

from repro_audit.errors import AuditError, suggest


class FrameworkInfo(NamedTuple):
    module: str
    # What to give to pip.
    package: str
    aliases: tuple[str, ...] = ()


FRAMEWORKS = {
    "numpy": FrameworkInfo("numpy", "numpy", ("np",)),
    "torch": FrameworkInfo("torch", "torch", ("pytorch",)),
    "tensorflow": FrameworkInfo("tensorflow", "tensorflow", ("tf",)),
    "onnx": FrameworkInfo("onnxruntime", "onnxruntime onnx", ("onnxruntime", "ort")),
}


def model_framework(path: Path) -> str | None:
    """The framework that runs this model file, or None if it is not one."""
    if (path / "saved_model.pb").is_file():
        return "tensorflow"
    return {".onnx": "onnx", ".pt2": "torch", ".keras": "tensorflow"}.get(path.suffix.lower())


def framework_named(name: str) -> str:
    for known, framework in FRAMEWORKS.items():
        if name.lower() in (known, *framework.aliases):
            return known
    raise AuditError(f"unknown framework {name!r}. {suggest(name, FRAMEWORKS)}")
