"""A place where every TensorFlow op passes: as it runs eagerly, and as it is added to a graph.

The public op callbacks can watch an eager op but not change it, so this stands in the functions that all the
generated op wrappers call.
"""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import core, execute, record
from tensorflow.python.framework import op_def_library, ops
from tensorflow.python.ops import handle_data_util

from repro_audit.floats.formats import DTYPES
from repro_audit.storage.tensor import ArrayTensor, Tensor

if TYPE_CHECKING:
    from repro_audit.worker.session_interface import Host

Run = Callable[[Sequence[Any]], list[Any]]


class Op(NamedTuple):
    type: str
    inputs: Sequence[Any]
    # Names and values in turn. Empty for an op in a graph.
    attrs: Sequence[Any]
    # Runs it, or adds it to the graph, on these inputs or on others.
    run: Run


Handler = Callable[[Op], list[Any]]

_state = threading.local()
_graph_handlers: list[Handler] = []


def add(handler: Handler, session: Host, in_graphs: bool) -> None:
    """Put a handler outside those that are there. The ops that it makes itself pass no handler."""
    inner = execute.execute

    def run_eagerly(op_name: Any, num_outputs: int, inputs: Any, attrs: Any, ctx: Any, name: Any = None) -> Any:
        if is_busy() or session.hooks_suspended():
            return inner(op_name, num_outputs, inputs, attrs, ctx, name)

        def run(given: Sequence[Any]) -> list[Any]:
            with _busy(False):
                return list(inner(op_name, num_outputs, list(given), attrs, ctx, name) or ())

        op = Op(op_name.decode() if isinstance(op_name, bytes) else op_name, inputs, attrs or (), run)
        # The op's wrapper tells the gradient tape about the op afterwards.
        with unhandled():
            return handler(op) or None

    execute.execute = run_eagerly
    pywrap_tfe.TFE_Py_FastPathExecute = _no_fast_path
    if in_graphs:
        _graph_handlers.append(handler)
        op_def_library._apply_op_helper = functools.partial(_add_to_graph, op_def_library._apply_op_helper)


def watch_unhandled_graph_ops(notice: Callable[[str, Sequence[Any]], None]) -> None:
    """In a graph, an op that has state or no output passes no handler. `notice` gets its type and its inputs."""
    add_op = op_def_library._apply_op_helper

    def add_and_notice(op_type_name: str, name: Any = None, **keywords: Any) -> Any:
        added = _, stateful, operation, outputs = add_op(op_type_name, name, **keywords)
        if (stateful or not outputs) and not is_busy():
            notice(operation.type, list(operation.inputs))
        return added

    op_def_library._apply_op_helper = add_and_notice


def handled_outputs(operation: Any) -> list[Any]:
    """The tensors to use in place of the outputs of an op that has just been added to a graph."""
    outputs = list(operation.outputs)

    def run(given: Sequence[Any]) -> list[Any]:
        same = all(new is old for new, old in zip(given, operation.inputs, strict=True))
        return list((operation if same else copy_of(operation, given)).outputs)

    with unhandled():
        for handler in _graph_handlers:
            results = handler(Op(operation.type, list(operation.inputs), (), run))
            outputs = [old if new is old else _in_place_of(old, new) for old, new in zip(outputs, results, strict=True)]
    return outputs


def after(owner: Any, name: str, then: Callable[..., None], when: Callable[[], bool] = lambda: True) -> None:
    """Call `then` with the result and the arguments of each of the program's own calls of a function."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        returned = original(*args, **kwargs)
        if when() and not is_busy():
            with unhandled():
                then(returned, *args, **kwargs)
        return returned

    # AutoGraph leaves a function with this mark alone, and Keras reads the signatures of constructors.
    vars(watched).update(autograph_info__=None, __signature__=inspect.signature(original))
    setattr(owner, name, watched)


def copy_of(operation: Any, inputs: Sequence[Any]) -> Any:
    dtypes = [output.dtype for output in operation.outputs]
    graph = tf.compat.v1.get_default_graph()
    return graph._create_op_internal(operation.type, list(inputs), dtypes, attrs=dict(operation.node_def.attr))


def peek(value: Any) -> Tensor | None:
    dtype = DTYPES.get(value.dtype.name) if issubclass(type(value), ops.EagerTensor) else None
    return ArrayTensor(np.asarray(value._numpy()).view(dtype.storage), dtype) if dtype else None


def variable_dtype(handle: Any) -> Any:
    """None for the handle of another resource, such as an iterator."""
    described = handle_data_util.get_handle_data(handle)
    return tf.as_dtype(described.shape_and_type[0].dtype) if described and described.shape_and_type else None


def is_busy() -> bool:
    """Whether this thread is inside a handler, or inside `unhandled`."""
    return getattr(_state, "busy", False)


@contextmanager
def unhandled() -> Iterator[None]:
    """A block whose ops pass no handler and no gradient tape."""
    with _busy(True), record.stop_recording():
        yield


def _no_fast_path(*args: Any) -> None:
    raise core._FallbackException


def _add_to_graph(add_op: Callable[..., Any], op_type_name: str, name: Any = None, **keywords: Any) -> Any:
    structure, stateful, operation, outputs = add_op(op_type_name, name, **keywords)
    if outputs and not stateful and not is_busy():
        with operation.graph.as_default():
            outputs = handled_outputs(operation)
    return structure, stateful, operation, outputs


def _in_place_of(old: Any, new: Any) -> Any:
    """`new`, with gradients flowing through `old`, as they do in eager execution."""
    result = tf.custom_gradient(lambda _: (tf.stop_gradient(new), lambda gradient: gradient))(old)
    result.set_shape(old.shape)
    return result


@contextmanager
def _busy(busy: bool) -> Iterator[None]:
    before, _state.busy = is_busy(), busy
    try:
        yield
    finally:
        _state.busy = before
