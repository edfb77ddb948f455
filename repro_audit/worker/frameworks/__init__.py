"""One package per framework, each with a `Support` class. A package is imported only after its framework is."""

from pathlib import Path
from typing import NamedTuple

from repro_audit.errors import AuditError, suggest


class Known(NamedTuple):
    module: str
    # What to give to pip.
    package: str
    aliases: tuple[str, ...] = ()


FRAMEWORKS = {
    "numpy": Known("numpy", "numpy", ("np",)),
    "torch": Known("torch", "torch", ("pytorch",)),
    "tensorflow": Known("tensorflow", "tensorflow", ("tf",)),
    "onnx": Known("onnxruntime", "onnxruntime onnx", ("onnxruntime", "ort")),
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
