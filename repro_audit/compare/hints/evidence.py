"""What a hint may look at. A guess is tried on a few mismatches first, and only then on the whole tensor."""

from collections.abc import Callable

import numpy as np

from repro_audit.compare.pair import Block, Pair
from repro_audit.compare.results import TensorDiff
from repro_audit.floats.convert import widen
from repro_audit.storage.tensor import Array

PROBE = 1024
_WINDOW = 1 << 16

# Takes the values of A and B, and says where something holds.
Test = Callable[[Array, Array], Array]


class Evidence:
    def __init__(self, pair: Pair, result: TensorDiff, first: int) -> None:
        self.pair, self.result, self.dtype = pair, result, pair.dtype
        self.mismatches = result.mismatches or 0
        # A stretch that holds the first mismatch, and starts at an even index.
        start = first - first % _WINDOW
        self.window = pair.read(start, min(first + _WINDOW, pair.size))
        at = self.window.unequal().nonzero()[0][:PROBE]
        # The first mismatches: their flat indices and their values.
        self.at: Array = at + start
        self.a, self.b = widen(self.window.a[at], self.dtype), widen(self.window.b[at], self.dtype)

    def everywhere(self, test: Test) -> bool:
        """Whether `test` holds for every element, the matching ones too."""
        return bool(test(self.a, self.b).all()) and all(self.pair.scan(lambda block: self._apply(test, block).all()))

    def count(self, test: Test) -> int:
        return sum(self.pair.scan(lambda block: int(np.count_nonzero(self._apply(test, block)))))

    def _apply(self, test: Test, block: Block) -> Array:
        return test(widen(block.a, self.dtype), widen(block.b, self.dtype))


def both_ways(test: Test) -> list[tuple[str, str, Test]]:
    """A test of (original, changed) applied each way round.

    Each item is the name of the side taken as changed, the name of the other, and the test as a function of (A, B).
    """
    return [("B", "A", test), ("A", "B", lambda a, b: test(b, a))]


def distinct(values: Array) -> int:
    return len(set(values.tolist()))
