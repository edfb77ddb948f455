"""Remembers the shadows of values that left a framework, so that they can be found again where the values turn up."""

from collections import OrderedDict

import numpy as np

from repro_audit.storage.tensor import Array, digest_of
from repro_audit.worker.shadow.values import Tracked, Value

KEPT_BYTES = 1 << 28
KEPT_ARRAYS = 4096
KEPT_NUMBERS = 1 << 14


class Handover:
    def __init__(self) -> None:
        # The shadow and the node of each array, by the digest of the program's own bits. The oldest comes first.
        self.arrays: OrderedDict[str, tuple[Array, int]] = OrderedDict()
        self._numbers: OrderedDict[float, tuple[float, int]] = OrderedDict()
        self._bytes = 0

    def put(self, value: Value, node: int) -> None:
        digest = digest_of(value.actual)
        if digest in self.arrays:
            self._bytes -= self.arrays.pop(digest)[0].nbytes
        self.arrays[digest] = value.shadow.flatten(), node
        self._bytes += value.shadow.nbytes
        while len(self.arrays) > KEPT_ARRAYS or (self._bytes > KEPT_BYTES and len(self.arrays) > 1):
            self._bytes -= self.arrays.popitem(last=False)[1][0].nbytes

    def get(self, value: Value) -> Tracked | None:
        """`value` with the shadow that its bits had when they left. Its own shadow only gives the dtype."""
        found = self.arrays.get(digest_of(value.actual)) if self.arrays and value.actual.size > 1 else None
        if found and (found[0].size, found[0].dtype) == (value.shadow.size, value.shadow.dtype):
            return Tracked(value._replace(shadow=found[0].reshape(value.actual.shape).copy()), found[1])
        if value.dtype.kind == "float" and 0 < value.actual.size <= 256 and self._numbers:
            numbers = [self.get_number(number) for number in value.shadow.ravel().tolist()]
            if known := [number for number in numbers if number] if all(numbers) else None:
                shadow = np.array([number for number, _ in known]).reshape(value.actual.shape)
                return Tracked(value._replace(shadow=shadow), max(node for _, node in known))
        return None

    def put_number(self, actual: float, shadow: float, node: int) -> None:
        # A short number, such as 0.125, is more likely to come back as one of the program's constants.
        if float(f"{actual:.3g}") != actual:
            self._numbers[actual] = shadow, node
            self._numbers.move_to_end(actual)
            if len(self._numbers) > KEPT_NUMBERS:
                self._numbers.popitem(last=False)

    def get_number(self, actual: float) -> tuple[float, int] | None:
        return self._numbers.get(actual)
