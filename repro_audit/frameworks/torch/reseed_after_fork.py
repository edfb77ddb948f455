"""Gives torch's global generator a new seed in each fork of a fork server."""

from collections.abc import Callable
from typing import Any

import torch


def reseeders(objects: list[Any]) -> list[Callable[[], object]]:
    return [torch.default_generator.seed]
