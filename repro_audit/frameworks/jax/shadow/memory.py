"""Keeps the shadow of each live JAX array, and gives one to each value that comes from outside."""

from typing import Any, NamedTuple

import jax
import numpy as np

from repro_audit.frameworks.jax.float64 import widened
from repro_audit.frameworks.jax.shadow.constants import Original, original_of
from repro_audit.frameworks.jax.shadow.weak_array_map import Attachments
from repro_audit.protocol.shadow import UNRECORDED, Call, Kind, Place
from repro_audit.worker.shadow.recorder import ShadowRecorder
from repro_audit.worker.shadow.results import record, stored
from repro_audit.worker.shadow.values import Tracked, Value


class Pair(NamedTuple):
    """Both are NumPy arrays, except that random keys stay JAX's and are their own shadows."""

    actual: Any
    shadow: Any
    node: int = UNRECORDED
    # Set if it is a plain number of the program's, which is shown as an argument of the ops that use it.
    number: Original | None = None
    # It is a parameter that an optimiser has just updated.
    updated: bool = False

    def tracked(self) -> Tracked | None:
        found = stored(self.actual) if isinstance(self.actual, np.ndarray) else None
        return Tracked(Value(*found, self.shadow), self.node) if found else None


def on_host(x: Any) -> Any:
    is_numeric = isinstance(x, jax.Array) and not jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended)
    return np.asarray(x) if is_numeric else x


class Memory:
    def __init__(self, recorder: ShadowRecorder) -> None:
        self._recorder = recorder
        # Without `actual`, which would keep the array alive.
        self._pairs: Attachments[Pair] = Attachments()

    def keep(self, array: Any, pair: Pair) -> None:
        if isinstance(pair.shadow, np.ndarray):
            self._pairs.set(array, pair._replace(actual=None, updated=False))

    def has(self, array: Any) -> bool:
        return self._pairs.get(array) is not None

    def read(self, x: Any, aval: Any, place: Place) -> Pair:
        """`x` is a JAX array, a NumPy value or a Python number, which JAX takes as `aval`."""
        if known := self._pairs.get(x):
            return known._replace(actual=np.asarray(x))
        if not hasattr(aval, "dtype") or jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended):
            return Pair(x, x)
        if isinstance(x, jax.Array):
            self.keep(x, pair := self._entered(np.asarray(x), np.asarray(x), aval, place))
            return pair
        with np.errstate(all="ignore"):
            actual = np.asarray(x).astype(aval.dtype, copy=False)
        original = original_of(x)
        if actual.ndim:
            return self._entered(original.value, actual, aval, place)
        if not isinstance(original.value, float):
            return Pair(actual, widened(x, aval), number=Original(np.asarray(x).item()))
        # A number that came out of a tensor is known by the bits that it had there.
        found = (self._recorder.number(each) for each in (original.value, np.asarray(x).item()))
        shadow, node = next((each for each in found if each[1] != UNRECORDED), self._recorder.number(original.value))
        return Pair(actual, widened(shadow, aval), node, original if node == UNRECORDED else None)

    def recorded(self, call: Call, actual: Any, shadow: Any, inputs: list[int], detail: float = 0.0) -> Pair:
        """The result of an op. With no `shadow`, it is lost."""
        if not isinstance(actual, np.ndarray):
            return Pair(actual, actual)
        if (found := stored(actual)) is None:
            return Pair(actual, widened(actual, actual) if shadow is None else shadow)
        value, node = record(self._recorder, call, *found, shadow, inputs, detail)
        return Pair(actual, value.shadow, node)

    def _entered(self, source: Any, actual: Any, aval: Any, place: Place) -> Pair:
        """`actual` is `source` after JAX has cast it."""
        if (found := stored(source)) is None:
            return Pair(actual, widened(actual, aval).copy())
        value, node = self._recorder.enter(*found, place)
        shadow = widened(value.shadow, aval)
        if source.dtype == actual.dtype:
            return Pair(actual, shadow, node)
        return self.recorded(Call("convert_element_type", Kind.COPY, place), actual, shadow, [node])
