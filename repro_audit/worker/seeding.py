"""Gives a repeatable seed to generators that would have taken one from the operating system."""

import os
import random
import sys
from collections import Counter
from typing import Any

from repro_audit.protocol.digests import new_hasher
from repro_audit.worker.user_code import is_plumbing


class Entropy:
    """Seeds that depend on the run's seed, the calling module and how many it has had.

    Counting per module keeps a library that makes a generator only now and then, on a cache miss say, from shifting
    the workload's seeds. Each forked child gets seeds of its own.
    """

    def __init__(self, seed: int) -> None:
        self._lineage = str(seed)
        self._given: Counter[str] = Counter()
        os.register_at_fork(before=lambda: self._given.update(["fork"]), after_in_child=self._descend)

    def draw(self, caller: str) -> int:
        self._given[caller] += 1
        return int(new_hasher(f"{self._lineage}/{caller}/{self._given[caller]}".encode()).hexdigest(), 16)

    def draw_for_caller(self, *ignored: object) -> int:
        return self.draw(_calling_module())

    def _descend(self) -> None:
        self._lineage += f".{self._given['fork']}"
        random.seed(self.draw("random"))


def seed_python(seed: int, entropy: Entropy) -> None:
    generator: Any = random.Random
    reseed = generator.seed

    def seed_or_draw(self: random.Random, a: Any = None, version: int = 2) -> None:
        # Names of temporary files have to stay unpredictable.
        if a is None and (caller := _calling_module()) != "tempfile":
            a = entropy.draw(caller)
        reseed(self, a, version)

    generator.seed = seed_or_draw
    random.seed = seed_or_draw.__get__(random.seed.__self__)  # type: ignore[attr-defined]
    random.seed(seed)


def _calling_module() -> str:
    frame = sys._getframe(1)
    while frame.f_back and (frame.f_globals.get("__name__") == "random" or is_plumbing(frame.f_code.co_filename)):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))
