"""Where shadows are kept: on each eager tensor, and on each variable's handle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import ops

from repro_audit.floats.formats import DTYPES
from repro_audit.frameworks.tensorflow.intercept import variable_dtype
from repro_audit.protocol.shadow import UNRECORDED, Call, Kind, Place
from repro_audit.storage.tensor import Array
from repro_audit.worker.shadow import results
from repro_audit.worker.shadow.recorder import ShadowRecorder
from repro_audit.worker.shadow.values import Tracked, Unfollowed, Value

_SHADOW, _CELL = "_repro_audit_shadow", "_repro_audit_cell"
# An integer vector up to this long is taken for a shape or for axes, if no tensor's values went into it.
_LONGEST_SHAPE = 8


class Shadow(NamedTuple):
    # An eager tensor. None for integers that equal their shadow, and for a list of tensors whose shadow was lost.
    wide: Any
    node: int = UNRECORDED
    # It is a number or a shape, which ops take as a plain argument.
    is_plain: bool = False
    # The tensors inside an Optional, which have shadows of their own.
    members: Sequence[Any] | None = None


PLAIN = Shadow(None, is_plain=True)


@dataclass
class Cell:
    """A variable's dtype, and its value when it was last seen. That tensor carries the shadow."""

    dtype: Any
    value: Any = None
    is_parameter: bool = False


class Tensors:
    def __init__(self, recorder: ShadowRecorder) -> None:
        self.recorder = recorder

    def of(self, tensor: Any, place: Place) -> Shadow | None:
        """A numeric tensor that has no shadow yet gets one."""
        if (shadow := shadow_of(tensor)) is not None or tensor.dtype.name not in DTYPES:
            return shadow
        return PLAIN if is_shape(tensor) else self.enter(tensor, place)

    def enter(self, tensor: Any, place: Place, computed: Unfollowed | None = None) -> Shadow:
        return keep(tensor, self.recorder.enter(bits_of(tensor), DTYPES[tensor.dtype.name], place, computed=computed))

    def tracked(self, tensor: Any, place: Place) -> Tracked | None:
        if tensor.dtype.name not in DTYPES or (shadow := self.of(tensor, place)) is None:
            return None
        actual = bits_of(tensor)
        wide = actual if shadow.wide is None else array_of(shadow.wide)
        return Tracked(Value(actual, DTYPES[tensor.dtype.name], wide), shadow.node)

    def record(self, call: Call, tensor: Any, wide: Any, inputs: list[int], detail: float = 0.0) -> None:
        """Make `wide`, a tensor or an array, the shadow of an op's result. With None, the shadow is lost."""
        if dtype := DTYPES.get(tensor.dtype.name):
            shadow = array_of(wide) if isinstance(wide, ops.EagerTensor) else wide
            keep(tensor, results.record(self.recorder, call, bits_of(tensor), dtype, shadow, inputs, detail))
        elif tensor.dtype == tf.variant:
            node = self.recorder.add(call._replace(kind=Kind.LOST if wide is None else Kind.JOIN), None, inputs)
            attach(tensor, Shadow(wide, node))

    def inherit(self, tensor: Any, replayed: Any, place: Place, inputs: list[int]) -> None:
        """`replayed` is what the same graph gave when it was run op by op, or None if that could not be done."""
        call = Call("tf.function", Kind.COPY, place)
        if replayed is None:
            self.record(call, tensor, None, inputs)
        elif tensor.dtype.name not in DTYPES or same_bits(tensor, replayed):
            share(replayed, tensor)
        elif own := self.tracked(replayed, place):
            if results.describes(own.value, bits_of(tensor)):
                self.record(call, tensor, own.value.shadow, [own.node])
            else:
                self.record(results.unlike_its_graph(call), tensor, None, [own.node])

    def read(self, handle: Any, place: Place) -> Any:
        """The variable's value, with its shadow. None for another resource, or before the variable has a value."""
        if (cell := cell_of(handle)) is None:
            return None
        try:
            value = read_variable(handle, cell.dtype)
        except tf.errors.OpError:
            return None
        if cell.value is None or cell.dtype.name not in DTYPES:
            cell.value = value
        elif not same_bits(value, cell.value):
            self.record(Call("variable update", Kind.LOST, place), value, None, [])
            cell.value = value
        self.of(cell.value, place)
        return cell.value


def shadow_of(tensor: Any) -> Shadow | None:
    return getattr(tensor, _SHADOW, None)


def attach(tensor: Any, shadow: Shadow) -> Shadow:
    setattr(tensor, _SHADOW, shadow)
    return shadow


def keep(tensor: Any, tracked: Tracked) -> Shadow:
    value, node = tracked
    is_own = not value.dtype.inexact and np.array_equal(value.actual, value.shadow)
    return attach(tensor, Shadow(None if is_own else tensor_of(value.shadow), node))


def share(source: Any, tensor: Any) -> None:
    """`tensor` has the same values as `source`, or is a handle of the same variable."""
    if tensor.dtype == tf.resource:
        setattr(tensor, _CELL, cell_of(source))
    else:
        setattr(tensor, _SHADOW, shadow_of(source))


def cell_of(handle: Any) -> Cell | None:
    cell: Cell | None = getattr(handle, _CELL, None)
    if cell is None and handle.dtype == tf.resource and (dtype := variable_dtype(handle)):
        setattr(handle, _CELL, cell := Cell(dtype))
    return cell


def new_variable(value: Any) -> Any:
    """The handle of a variable that is freed with it."""
    dtype = value.dtype.as_datatype_enum
    naming = "container", "", "shared_name", context.anonymous_name()
    (handle,) = run_op("VarHandleOp", 1, [], ("dtype", dtype, "shape", None, *naming))
    run_op("AssignVariableOp", 0, [handle, value], ("dtype", dtype))
    setattr(handle, _CELL, Cell(value.dtype, value))
    return handle


def read_variable(handle: Any, dtype: Any) -> Any:
    return run_op("ReadVariableOp", 1, [handle], ("dtype", dtype.as_datatype_enum))[0]


def run_op(op_type: str, output_count: int, inputs: Sequence[Any], attrs: Sequence[Any]) -> list[Any]:
    return list(execute.quick_execute(op_type, output_count, list(inputs), tuple(attrs), context.context()) or ())


def tensor_of(array: Array) -> Any:
    return ops.EagerTensor(np.asarray(array, order="C"), context.context().device_name, None)


def array_of(tensor: Any) -> Array:
    return np.asarray(tensor._numpy_internal())


def bits_of(tensor: Any) -> Array:
    return array_of(tensor).view(DTYPES[tensor.dtype.name].storage)


def same_bits(first: Any, second: Any) -> bool:
    x, y = array_of(first), array_of(second)
    return x.shape == y.shape and x.tobytes() == y.tobytes()


def is_inexact(dtype: Any) -> bool:
    return bool(dtype.is_floating or dtype.is_complex)


def is_shape(tensor: Any) -> bool:
    is_whole = tensor.dtype.is_integer or tensor.dtype.is_bool
    return bool(is_whole and tensor._rank() <= 1 and tensor._num_elements() <= _LONGEST_SHAPE)
