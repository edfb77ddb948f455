"""Installs the shadows, and follows arrays along the ways that pass no computation: to a device, and out of JAX."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax._src.array import ArrayImpl
from jax.extend.core.primitives import device_put_p

from repro_audit.frameworks.jax import hooks
from repro_audit.frameworks.jax.shadow.constants import watch_conversions
from repro_audit.frameworks.jax.shadow.interpreting import Shadows
from repro_audit.frameworks.jax.shadow.memory import Pair
from repro_audit.frameworks.jax.source_locations import place_here
from repro_audit.frameworks.jax.tensors import is_key
from repro_audit.worker.imports import Imports
from repro_audit.worker.shadow.recorder import ShadowRecorder
from repro_audit.worker.shadow.values import Tracked


def install(recorder: ShadowRecorder, imports: Imports) -> None:
    shadows = Shadows(recorder)
    ways = _Ways(shadows)
    hooks.watch(shadows.computation_called)
    watch_conversions()
    recorder.finders.append(ways.find)

    jax.device_put = _followed(jax.device_put, lambda moved, *args, **kwargs: ways.moved(args[:1], moved))
    device_put_p.def_impl(_followed(device_put_p.impl, lambda moved, *args, **kwargs: ways.moved(args, moved)))
    # `_value` is behind `float`, `item`, `tolist`, printing and pickling. NumPy takes the buffer where it can.
    ArrayImpl._value = property(_followed(ArrayImpl._value.fget, ways.left))
    for method in ("__buffer__", "__dlpack__"):
        setattr(ArrayImpl, method, _followed(getattr(ArrayImpl, method), ways.left))

    def watch_optax() -> None:
        optax: Any = sys.modules["optax"]
        optax.apply_updates = _followed(optax.apply_updates, ways.updated)

    imports.after("optax", watch_optax)


def _followed(function: Callable[..., Any], action: Callable[..., None]) -> Callable[..., Any]:
    """After each of the workload's calls, `action` gets what it returned, and then its arguments."""

    @functools.wraps(function)
    def followed(*args: Any, **kwargs: Any) -> Any:
        returned = function(*args, **kwargs)
        if not hooks.is_unwatched():
            with hooks.unwatched():
                action(returned, *args, **kwargs)
        return returned

    return followed


class _Ways:
    def __init__(self, shadows: Shadows) -> None:
        self._recorder, self._memory = shadows.recorder, shadows.memory

    def find(self, value: Any) -> Tracked | None:
        if not (self._recorder.active and _has_values(value)):
            return None
        with hooks.unwatched():
            if is_key(value):
                data = np.asarray(jax.random.key_data(value))
                return Pair(data, data).tracked()
            return self._memory.read(value, value.aval, place_here()).tracked()

    def left(self, returned: Any, array: Any, *args: Any, **kwargs: Any) -> None:
        if self._memory.has(array) and (tracked := self.find(array)):
            self._recorder.leave(tracked, place_here())

    def moved(self, sources: Iterable[Any], results: Any) -> None:
        for source, result in zip(jax.tree.leaves(sources), jax.tree.leaves(results), strict=False):
            is_known = isinstance(source, np.ndarray | float) or _has_values(source)
            if self._recorder.active and is_known and _has_values(result) and not self._memory.has(result):
                self._memory.keep(result, self._memory.read(source, result.aval, place_here()))

    def updated(self, parameters: Any, *args: Any, **kwargs: Any) -> None:
        """Inside jit these are tracers, and the step is counted when the function has run."""
        self._recorder.step("optimizer", [*filter(None, map(self.find, jax.tree.leaves(parameters)))])


def _has_values(value: Any) -> bool:
    is_array = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
    return is_array and not value.is_deleted() and value.is_fully_addressable
