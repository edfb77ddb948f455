"""The two libraries of the tool's that a worker needs. It loads them by path, so that they shadow no package."""

import importlib.util
import os

# The variable that gives a worker the path of each module's file.
_VARIABLES = {"xxhash._xxhash": "REPRO_AUDIT_XXHASH", "threadpoolctl": "REPRO_AUDIT_THREADPOOLCTL"}


def borrowed_paths() -> dict[str, str]:
    """The variables to set for a worker."""
    return {variable: path_of(module) for module, variable in _VARIABLES.items()}


def is_borrowed(module: str) -> bool:
    return _VARIABLES[module] in os.environ


def path_of(module: str) -> str:
    if is_borrowed(module):
        return os.environ[_VARIABLES[module]]
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin
    return spec.origin
