"""Gives NumPy's generators new seeds in each fork of a fork server."""

import functools
import sys
from collections.abc import Callable
from typing import Any


def reseeders(objects: list[Any]) -> list[Callable[[], object]]:
    if "numpy.random" not in sys.modules:
        return []
    base = sys.modules["numpy.random"].BitGenerator
    return [functools.partial(_reseed, each) for each in objects if issubclass(type(each), base)]


def _reseed(generator: Any) -> None:
    generator.state = type(generator)().state
