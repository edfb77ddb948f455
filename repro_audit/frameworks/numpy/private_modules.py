"""Imports NumPy's private modules by the names that they have in NumPy 2."""

import importlib
from typing import Any

import numpy as np


def private_module(name: str) -> Any:
    """NumPy 1 has the same modules, but `_core` and `_linalg` have no underscore there."""
    if np.__version__.startswith("1."):
        name = name.replace("_core", "core").replace("_linalg", "linalg")
    return importlib.import_module(f"numpy.{name}")
