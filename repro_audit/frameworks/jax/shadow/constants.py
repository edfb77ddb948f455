"""Remembers what a constant was before JAX rounded it.

JAX rounds a Python float or a NumPy array on the host, as soon as it meets an array, so a bfloat16 jaxpr has
0.044677734375 where the program wrote 0.044715. Each rounded constant is a `TypedNdArray`. One that is made during a
conversion, and equals the rounded source of that conversion, has that source attached.
"""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import dtypes, literals
from jax._src.interpreters import partial_eval
from jax._src.lax import lax
from jax._src.numpy import array_constructors

from repro_audit.frameworks.jax.hooks import is_unwatched
from repro_audit.frameworks.jax.shadow.weak_array_map import Attachments
from repro_audit.frameworks.jax.source_locations import JAX_FOLDER
from repro_audit.worker.shadow.constants import unrounded
from repro_audit.worker.shadow.source_locations import place_here, variables_of

# JAX's own formulas round these with NumPy: in the derivatives of erf and its inverse, and in its initialisers.
_JAX_CONSTANTS = (2 / math.sqrt(math.pi), math.sqrt(math.pi) / 2, 1 / math.log(2), 1 / math.log(10), 0.8796256610342398)
_HOST_VALUES = (float, int, np.ndarray, np.generic)


class Original(NamedTuple):
    # A Python float, or an array in its own dtype.
    value: Any
    # The variable that held a float, on the line that used it.
    variable: str = ""


class _Local(threading.local):
    def __init__(self) -> None:
        # What is being converted, from the outermost conversion inwards.
        self.sources: list[Any] = []


_local = _Local()
_originals: Attachments[Original] = Attachments()


def original_of(constant: Any) -> Original:
    """For a NumPy value or a Python number. Where JAX never saw a number unrounded, a well-known one is recognised."""
    if isinstance(constant, float):
        return Original(float(constant))
    if found := _originals.get(constant):
        return found
    array = np.asarray(constant)
    if array.ndim or not _is_float(array):
        return Original(array)
    scalar: Any = array[()]
    known = (sign * each for each in _JAX_CONSTANTS for sign in (1, -1) if type(scalar)(sign * each) == scalar)
    return Original(next(known, None) or unrounded(scalar))


def watch_conversions() -> None:
    create, cast = literals.TypedNdArray.__new__, lax.convert_element_type_p
    literals.TypedNdArray.__new__ = lambda *args, **kwargs: _labelled(create(*args, **kwargs))
    lax._convert_element_type = _converting(lax._convert_element_type)
    dtypes.canonicalize_value = _converting(dtypes.canonicalize_value)
    jax.numpy.array = array_constructors.array = _converting(array_constructors.array)
    jax.numpy.asarray = _converting(jax.numpy.asarray)
    partial_eval.const_fold_rules[cast] = _converting(partial_eval.const_fold_rules[cast], lambda given: given[0])


def _converting(convert: Callable[..., Any], source_in: Callable[[Any], Any] = lambda given: given) -> Any:
    @functools.wraps(convert)
    def watched(*args: Any, **kwargs: Any) -> Any:
        source = source_in(args[0]) if args else None
        if isinstance(source, list | tuple) and all(isinstance(x, _HOST_VALUES) for x in jax.tree.leaves(source)):
            source = np.asarray(source)
        if not isinstance(source, _HOST_VALUES) or is_unwatched():
            return convert(*args, **kwargs)
        _local.sources.append(source)
        try:
            converted = convert(*args, **kwargs)
            return _labelled(converted) if type(converted) is literals.TypedNdArray else converted
        finally:
            _local.sources.pop()

    return watched


def _labelled(constant: Any) -> Any:
    if not (_local.sources and _is_float(constant)) or _originals.get(constant):
        return constant
    rounded = np.asarray(constant)
    for source in _local.sources:
        values = np.asarray(source)
        if values.shape == rounded.shape and _rounds_to(values, rounded):
            if original := _originals.get(source) or _described(source, values, rounded):
                _originals.set(constant, original)
            break
    return constant


def _described(source: Any, values: Any, rounded: Any) -> Original | None:
    if values.ndim:
        # A copy, since the program may write to its array after JAX has taken the values.
        return Original(values.copy()) if _is_float(values) and values.dtype != rounded.dtype else None
    if values.dtype.itemsize < 8 and _is_float(values):
        return original_of(values)
    number = float(source)
    return Original(number, variables_of((("number", number),), place_here((JAX_FOLDER,))).get("number", ""))


def _rounds_to(values: Any, rounded: Any) -> bool:
    with np.errstate(all="ignore"):
        is_real = _is_float(values) or values.dtype.kind in "iu"
        return is_real and values.astype(rounded.dtype).tobytes() == rounded.tobytes()


def _is_float(array: Any) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, np.floating))
