"""The registry of frameworks. The rest of repro-audit reaches a framework's folder only through its spec."""

import importlib
from collections.abc import Mapping
from pathlib import Path

from repro_audit.errors import AuditError, suggest
from repro_audit.interface.spec import FrameworkSpec

# The folders of `frameworks/`. Stored numerical classes name frameworks in this order, so a new one goes last.
_FOLDERS = (
    "numpy",
    "torch",
    "tensorflow",
    "onnx",
    "jax",
)

FRAMEWORKS: dict[str, FrameworkSpec] = {
    name: importlib.import_module(f"repro_audit.frameworks.{name}.spec").SPEC for name in _FOLDERS
}
# The framework that every workload has.
BASE = next(spec for spec in FRAMEWORKS.values() if spec.always_loaded)
MODEL_KINDS = (
    *(suffix for spec in FRAMEWORKS.values() for suffix in spec.model_suffixes),
    *(f"a folder with {marker}" for spec in FRAMEWORKS.values() for marker in spec.model_markers),
)


def framework_named(name: str) -> str:
    for spec in FRAMEWORKS.values():
        if name.lower() in (spec.name, *spec.aliases):
            return spec.name
    raise AuditError(f"unknown framework {name!r}. {suggest(name, FRAMEWORKS)}")


def frameworks_in(environment: Mapping[str, str]) -> list[str]:
    """The frameworks that a run used, from the `environment` of its manifest."""
    return [name for name, spec in FRAMEWORKS.items() if f"version.{spec.module}" in environment]


def model_framework(path: Path) -> str | None:
    """The framework that runs this model file or folder, or None if it is not one."""
    for spec in FRAMEWORKS.values():
        if path.suffix.lower() in spec.model_suffixes or any((path / name).is_file() for name in spec.model_markers):
            return spec.name
    return None
